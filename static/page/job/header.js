// A job's name, its state, what to do about that state, and its buttons.

import { hasLabels, useOpening } from "../label/opening.js";
import { useAction } from "../lib/action.js";
import { JOBS, pathOf, post, remove } from "../lib/api.js";
import { counted, date, duration, jobName, modelName } from "../lib/format.js";
import { html, useEffect } from "../lib/html.js";
import { isHeadOnly, fitsHead } from "../lib/results.js";
import { href, hrefAsLeft, leave } from "../lib/route.js";
import { hasEnded, isActive } from "../lib/state.js";
import { Failure, Heading, Notice } from "../parts/blocks.js";
import { Button } from "../parts/controls.js";
import { Progress, Status } from "../parts/status.js";

const QUESTIONS = {
  cancel: "Cancel this job? It cannot be resumed, but the weights that it has trained stay.",
  delete: "Delete this job, with its model and its checkpoints?",
};
const END_REASONS = {
  budget_seconds: "its time was spent",
  budget_joules: "its energy was spent",
  patience: "it stopped improving",
};

const canBeChecked = (job) => job.training_filename && hasLabels(job.data_summary?.task);

function modelInWords(job) {
  if (job.model === "auto") return hasEnded(job) ? "No model was chosen" : "The model is still to be chosen";
  const whole = fitsHead(job) ? "a head, then fine-tuning" : "all weights";
  const method = job.lora ? `LoRA of rank ${job.lora.rank}` : whole;
  return `${modelName(job.model)}, ${isHeadOnly(job) ? "frozen, with a head" : method}`;
}

function description(job) {
  const { results, progress } = job;
  const work = hasEnded(job) && progress.step && `${counted(progress.step, "step")} in ${duration(results.seconds)}`;
  return [
    modelInWords(job),
    job.training_filename ?? "a deleted file",
    date(job.created_at),
    work && `${work} (measured)`,
    END_REASONS[results.end_reason] && `ended early, since ${END_REASONS[results.end_reason]}`,
    job.node && `on the node ${job.node}`,
  ];
}

function Trouble({ job }) {
  if (job.stop_reason) return html`<${Notice} tone="plain" text=${job.stop_reason} />`;
  if (!job.error) return null;
  const canResume = job.resumable && job.error.code !== "diverged"; // the same steps would diverge again
  const next = canResume ? "Once that is mended, press Resume." : "“Run again” opens its settings, to change them.";
  return html`<${Notice} tone=${job.status === "failed" ? "bad" : "warn"} text="${job.error.message} ${next}" />`;
}

export function Header({ job, model }) {
  const path = pathOf(JOBS, job.id);
  const steering = useAction(async (verb) => {
    if (verb !== "delete") return post(`${path}/${verb}`);
    await remove(path);
    leave(`jobs/${job.id}`, "new"); // an update may have found the job gone first, and removed this view
  });
  const checking = useOpening();
  useEffect(() => {
    if (steering.error) steering.reset();
  }, [job.status]);

  function button(label, verb) {
    const click = () => (!QUESTIONS[verb] || confirm(QUESTIONS[verb])) && steering.run(verb);
    return html`<${Button} label=${label} isOff=${steering.isBusy} onClick=${click} />`;
  }
  const { step, total_steps: total } = job.progress;
  return html`
    <${Heading} title=${jobName(job)} badge=${html`<${Status} of=${job} isLive />`}>
      ${model && html`<a class="button primary" href=${href("playground", { model })}>Try it</a>`}
      ${job.resumable ? button("Resume", "resume") : isActive(job) && button("Pause", "pause")}
      ${!hasEnded(job) && button("Cancel", "cancel")}
      ${canBeChecked(job) && html`<${Button} label="Check the labels" isOff=${checking.isBusy} onClick=${() => checking.run({ job: job.id })} />`}
      <a class="button" href=${href("new", { from: job.id })}>Run again</a>
      ${job.status !== "running" && button("Delete", "delete")}
    <//>
    <p class="faint byline">
      ${description(job).filter(Boolean).join(" · ")}
      ${job.sweep && html`· <a href=${hrefAsLeft(`sweeps/${job.sweep}`)}>part of a sweep</a>`}
    </p>
    ${!hasEnded(job) && html`<${Progress} of=${job} unit="Step" done=${step} total=${total} />`}
    <${Trouble} job=${job} />
    <${Failure} of=${steering} />
    <${Failure} of=${checking} />
  `;
}
