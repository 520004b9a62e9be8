// The list of jobs, which stands beside every screen where there is room, and is a screen of its own too.

import { bytes, date, jobName, loss, modelName, percent } from "./lib/format.js";
import { html } from "./lib/html.js";
import { href } from "./lib/route.js";
import { Heading } from "./parts/blocks.js";
import { JobSearch } from "./parts/job_search.js";
import { Status } from "./parts/status.js";

/** Returns a job's score, or else its validation loss. Before its first step, both are still the base model's. */
export function headline({ results, progress }) {
  if (!progress.step) return "";
  if (results.score !== null) return percent(results.score);
  return results.valid_loss === null ? "" : `loss ${loss(results.valid_loss)}`;
}

export function JobList({ current }) {
  const item = (job) => html`
    <a class="job" href=${href(`jobs/${job.id}`)} aria-current=${job.id === current ? "page" : null}>
      <span class="name">${jobName(job)}</span>
      <b>${headline(job)}</b>
      <span class="faint">${modelName(job.model)}</span>
      <${Status} of=${job} />
      <span class="faint">${date(job.created_at)} · ${bytes(job.disk_bytes)}</span>
    </a>
  `;
  return html`<${JobSearch} label="Search the jobs" item=${item} none="No jobs yet. Each one will be listed here." />`;
}

export const JobsView = () => html`
  <${Heading} title="Jobs" />
  <div class="card"><${JobList} /></div>
`;
