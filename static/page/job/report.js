// Reads what a job reports, and keeps it up to date for as long as the job runs.

import { JOBS, pathOf } from "../lib/api.js";
import { useGet } from "../lib/resource.js";

/** `name` is the rest of the route. A job that starts again takes back the steps past its checkpoint. */
export function useReport(job, name) {
  const version = `${job.status} ${job.progress.starts} ${job.progress.step > 0}`;
  return useGet(`${pathOf(JOBS, job.id)}/${name}`, { version, everyMs: job.status === "running" ? 2000 : null });
}

/** Reads the scores of a job's model, or its latest, once it has any. */
export function useScores(job) {
  const path = job.results.score === null ? null : `${pathOf(JOBS, job.id)}/scores`;
  return useGet(path, { version: `${job.results.valid_loss} ${job.status}` });
}
