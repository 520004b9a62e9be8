// A job: its state and its buttons, above a tab for its results, its use, its training or its NPU.

import { JOBS, pathOf } from "../lib/api.js";
import { html, useState } from "../lib/html.js";
import { useGet } from "../lib/resource.js";
import { checkpointName } from "../lib/results.js";
import { go, href } from "../lib/route.js";
import { Pending } from "../parts/blocks.js";
import { useDrop } from "../parts/files.js";
import { Header } from "./header.js";
import { NpuTab } from "./npu.js";
import { useReport } from "./report.js";
import { ResultsTab } from "./results.js";
import { TrainingTab } from "./training.js";
import { UseTab, useEvaluating } from "./use.js";

const TABS = new Map([
  ["results", { title: "Results", Tab: ResultsTab }],
  ["use", { title: "Use", Tab: UseTab }],
  ["training", { title: "Training", Tab: TrainingTab }],
  ["npu", { title: "NPU", Tab: NpuTab }],
]);

/** Returns the job's checkpoints, and the one that the user has chosen, or else the job's own, with its `model`. */
function useWeights(job) {
  const [step, choose] = useState(null);
  const resource = useReport(job, "checkpoints?limit=1000");
  const all = resource.data?.data ?? [];
  const wanted = all.find((saved) => saved.step_number === step);
  const chosen = wanted ?? all.find((saved) => saved.chosen) ?? all[0];
  const model = chosen && checkpointName(job, chosen);
  return { resource, all, chosen, model, choose, prunedStep: wanted ? null : step };
}

function Job({ job, tab }) {
  const metrics = useReport(job, "metrics?points=500");
  const weights = useWeights(job);
  const evaluating = useEvaluating(weights.model);
  const isOver = useDrop((members) => {
    go(`jobs/${job.id}/use`);
    if (weights.model) evaluating.run(members);
  });

  const names = [...TABS.keys()].filter((name) => name !== "npu" || job.backend === "npu");
  const current = names.includes(tab) ? tab : "results";
  const link = (name) => html`
    <a href=${href(`jobs/${job.id}/${name}`)} aria-current=${name === current ? "page" : null}>
      ${TABS.get(name).title}
    </a>
  `;
  return html`
    <${Header} job=${job} model=${weights.model} />
    <nav class="tabs" aria-label="This job">${names.map(link)}</nav>
    <${TABS.get(current).Tab} ...${{ job, metrics, weights, evaluating, isOver }} />
  `;
}

export function JobView({ id, tab }) {
  const job = useGet(pathOf(JOBS, id), { everyMs: 1500 });
  return job.data ? html`<${Job} job=${job.data} tab=${tab} />` : html`<${Pending} of=${job} />`;
}
