// The list of jobs, which stands beside every screen where there is room, and is a screen of its own too.

import { bytes, date, jobName, loss, modelName } from "./lib/format.js";
import { html } from "./lib/html.js";
import { earlierStepOf, figuresOf, isOutOfFold } from "./lib/results.js";
import { href } from "./lib/route.js";
import { scoreAlone } from "./lib/scores.js";
import { Heading } from "./parts/blocks.js";
import { JobSearch } from "./parts/job_search.js";
import { Status } from "./parts/status.js";

/** Returns the score of a job's model, or else its validation loss. */
export function headline(job) {
  const { score, valid_loss: validLoss } = figuresOf(job);
  if (score !== null) return scoreAlone(job.results.score_name, score);
  return validLoss === null ? "" : `loss ${loss(validLoss)}`;
}

const details = (job) => [
  date(job.created_at),
  isOutOfFold(job) && "out of fold",
  earlierStepOf(job),
  bytes(job.disk_bytes),
];

export function JobList({ current }) {
  const item = (job) => html`
    <a class="job" href=${href(`jobs/${job.id}`)} aria-current=${job.id === current ? "page" : null}>
      <span class="name">${jobName(job)}</span>
      <b>${headline(job)}</b>
      <span class="faint">${modelName(job.model)}</span>
      <${Status} of=${job} />
      <span class="faint">${details(job).filter(Boolean).join(" · ")}</span>
    </a>
  `;
  return html`<${JobSearch} label="Search the jobs" item=${item} none="No jobs yet. Each one will be listed here." />`;
}

export const JobsView = () => html`
  <${Heading} title="Jobs" />
  <div class="card"><${JobList} /></div>
`;
