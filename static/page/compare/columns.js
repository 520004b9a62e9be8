// The columns in which runs are compared, here and in a sweep. Each takes a run, whose `job` has the figures.

import { hasDiverged } from "../job/verdict.js";
import { count, duration, energyBasis, joules, loss } from "../lib/format.js";
import { html } from "../lib/html.js";
import { earlierStepOf, figuresOf, isOutOfFold } from "../lib/results.js";
import { href } from "../lib/route.js";
import { scoreAlone, scoreInterval } from "../lib/scores.js";
import { Message } from "../parts/blocks.js";
import { Swatch } from "../parts/colours.js";
import { Status } from "../parts/status.js";

const ownResult =
  (name) =>
  ({ job }) =>
    figuresOf(job)[name];

function figure(title, sortKey, write, note = () => null) {
  const cell = (run) =>
    html`${sortKey(run) === null ? loss(null) : write(sortKey(run), run.job)}
      <span class="faint">${sortKey(run) !== null && note(run.job)}</span>`;
  return { title, kind: "number", cell, sortKey, lowFirst: true };
}

export function nameColumn(title, nameOf) {
  const cell = (run) => html`
    <${Swatch} hue=${run.hue} /> <a href=${href(`jobs/${run.id}`)}>${nameOf(run)}</a>
    ${earlierStepOf(run.job) && html`<p class="faint">Its model is ${earlierStepOf(run.job)}.</p>`}
    ${run.note && html`<p class="faint"><${Message} text=${run.note} /></p>`}
  `;
  return { title, kind: "prose", cell };
}

/** Returns the runs in the order of a ranking's `rows`, each with its row's fields and its `place`. */
export function inOrderOf(rows, runs) {
  const byId = new Map(runs.map((run) => [run.id, run]));
  return rows.filter(({ job }) => byId.has(job)).map((row, place) => ({ ...row, ...byId.get(row.job), place }));
}

export const RANK = { title: "Rank", cell: (run) => count(run.rank), sortKey: (run) => run.place, lowFirst: true };
export const STATUS = {
  title: "Status",
  kind: "states",
  cell: ({ job, rows }) =>
    html`<${Status} of=${job} /> ${hasDiverged(job, rows) && html`<span class="status bad">diverged</span>`}`,
};
export const SCORE = {
  ...figure(
    "Score",
    ownResult("score"),
    (score, job) => scoreAlone(job.results.score_name, score),
    (job) =>
      scoreInterval(job.results.score_name, figuresOf(job).score_interval) + (isOutOfFold(job) ? ", out of fold" : ""),
  ),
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
