// The columns in which runs are compared, here and in a sweep. Each takes a run, whose `job` has the figures.

import { hasDiverged } from "../job/verdict.js";
import { duration, energyBasis, interval, joules, loss, percent } from "../lib/format.js";
import { html } from "../lib/html.js";
import { earlierStepOf, figuresOf } from "../lib/results.js";
import { href } from "../lib/route.js";
import { Swatch } from "../parts/blocks.js";
import { Status } from "../parts/status.js";

/** Before a run's first check, its score and its validation loss are still the base model's. */
function ownResult(name) {
  return ({ job, rows }) => (rows.some((row) => row.step && row.valid_loss !== null) ? figuresOf(job)[name] : null);
}

function figure(title, sortKey, write, note = () => null) {
  const cell = (run) =>
    html`${write(sortKey(run))} <span class="faint">${sortKey(run) !== null && note(run.job)}</span>`;
  return { title, kind: "number", cell, sortKey, lowFirst: true };
}

export function nameColumn(title, nameOf) {
  const cell = (run) => html`
    <${Swatch} hue=${run.hue} /> <a href=${href(`jobs/${run.id}`)}>${nameOf(run)}</a>
    ${earlierStepOf(run.job) && html`<p class="faint">Its model is ${earlierStepOf(run.job)}.</p>`}
  `;
  return { title, kind: "prose", cell };
}

export const STATUS = {
  title: "Status",
  cell: ({ job, rows }) =>
    html`<${Status} of=${job} /> ${hasDiverged(job, rows) && html`<span class="status bad">diverged</span>`}`,
};
export const SCORE = {
  ...figure("Score", ownResult("score"), percent, (job) => interval(figuresOf(job).score_interval)),
  lowFirst: false,
};
export const VALIDATION_LOSS = figure("Validation loss", ownResult("valid_loss"), loss, (job) =>
  job.results.best_valid_loss < figuresOf(job).valid_loss ? `best step: ${loss(job.results.best_valid_loss)}` : null,
);
export const TRAINING_LOSS = figure(
  "Training loss",
  ({ job }) => job.results.train_loss,
  loss,
  (job) => earlierStepOf(job) && "last step",
);
export const TIME = figure("Time", ({ job }) => job.results.seconds, duration);
export const ENERGY = figure(
  "Energy",
  ({ job }) => job.results.energy?.joules ?? null,
  joules,
  ({ results }) => energyBasis(results.energy.source, results.energy.shared),
);
