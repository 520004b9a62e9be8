// Which of a job's checkpoints is put to work. The choice is in the query of the tab Use, and holds on the other tabs too.

import { count } from "../lib/format.js";
import { checkpointName } from "../lib/results.js";
import { choicesAsLeft } from "../lib/route.js";
import { hasEnded } from "../lib/state.js";

export const CHECKPOINTS = "checkpoints?limit=1000";

/** Returns the choices on one of a job's tabs, as the user left them. */
export const choicesOn = (job, tab) => choicesAsLeft(`jobs/${job.id}/${tab}`);

function absenceInWords(job, all, step) {
  if (all.length) return `Step ${count(Number(step))} is no longer kept. Choose another checkpoint.`;
  return hasEnded(job)
    ? "This job ended before it saved any weights."
    : "This job has saved no weights yet. Pausing does.";
}

/**
 * Returns the `chosen` checkpoint and its `model`: that of `step`, or without one the job's own, or else its latest.
 * No other stands in for a step that has been pruned, and `absence` then says why there is none.
 */
export function weightsOf(job, all, step) {
  const own = all.find((saved) => saved.chosen) ?? all[0];
  const chosen = step ? all.find((saved) => String(saved.step_number) === step) : own;
  return chosen ? { chosen, model: checkpointName(job, chosen) } : { absence: absenceInWords(job, all, step) };
}

/** Tells whether a job will train no further, and so prunes no checkpoint. */
export const isSettled = (job) => hasEnded(job) && !job.resumable;

/** Returns the model that “Try it” opens. A job's id stands for its latest weights, and outlasts any checkpoint. */
export function modelToTry(job, all, step) {
  if (!all.length) return null;
  const isFixed = job.status === "succeeded" || (step && isSettled(job));
  return isFixed ? weightsOf(job, all, step).model : job.id;
}
