// A job: its state and its buttons, above a tab for its results, its use, its training or its NPU.

import { JOBS, pathOf } from "../lib/api.js";
import { html } from "../lib/html.js";
import { useGet } from "../lib/resource.js";
import { hrefAsLeft, useScreensAsLeft } from "../lib/route.js";
import { Pending } from "../parts/blocks.js";
import { useDrop } from "../parts/files.js";
import { Header } from "./header.js";
import { NpuTab } from "./npu.js";
import { useReport } from "./report.js";
import { ResultsTab } from "./results.js";
import { TrainingTab } from "./training.js";
import { UseTab, useEvaluating } from "./use.js";
import { CHECKPOINTS, choicesOn, modelToTry } from "./weights.js";

const TABS = new Map([
  ["results", { title: "Results", Tab: ResultsTab }],
  ["use", { title: "Use", Tab: UseTab }],
  ["training", { title: "Training", Tab: TrainingTab }],
  ["npu", { title: "NPU", Tab: NpuTab }],
]);

function Job({ job, tab, query }) {
  useScreensAsLeft();
  const linkTo = (name) => hrefAsLeft(`jobs/${job.id}/${name}`);
  const metrics = useReport(job, "metrics?points=500");
  const checkpoints = useReport(job, CHECKPOINTS);
  const evaluating = useEvaluating(job);
  const isOver = useDrop((members) => {
    location.hash = linkTo("use");
    evaluating.run(members);
  });

  const names = [...TABS.keys()].filter((name) => name !== "npu" || job.backend === "npu");
  const current = names.includes(tab) ? tab : "results";
  const link = (name) => html`
    <a href=${linkTo(name)} aria-current=${name === current ? "page" : null}> ${TABS.get(name).title} </a>
  `;
  const model = modelToTry(job, checkpoints.data?.data ?? [], choicesOn(job, "use").checkpoint);
  const initial = { ...choicesOn(job, current), ...query }; // a link that names no choice takes none away
  return html`
    <${Header} job=${job} model=${model} />
    <nav class="tabs" aria-label="This job">${names.map(link)}</nav>
    <${TABS.get(current).Tab}
      key=${JSON.stringify(query)}
      ...${{ job, metrics, checkpoints, initial, evaluating, isOver }}
    />
  `;
}

export function JobView({ id, tab, query }) {
  const job = useGet(pathOf(JOBS, id), { everyMs: 1500 });
  return job.data ? html`<${Job} job=${job.data} tab=${tab} query=${query} />` : html`<${Pending} of=${job} />`;
}
