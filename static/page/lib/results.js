// A job's model is the weights of one of its steps, which need not be the last.

import { count } from "./format.js";
import { taskOf } from "./tasks.js";

/**
 * Returns the `score`, `score_interval` and `valid_loss` of a job's model, or the latest until that is chosen.
 *
 * They are null until a trained step has been measured, as the last step of a job that has succeeded always is. Until
 * then the results hold the base model's own figures, to the last bit. An encoder's first figures are a trained step's.
 */
export function figuresOf({ results, status }) {
  const stored = (name) => results[results.chosen_step === null ? name : `chosen_${name}`];
  const isMeasured =
    status === "succeeded" || results.initial_step || stored("valid_loss") !== results.initial_valid_loss;
  const figure = (name) => [name, isMeasured ? stored(name) : null];
  return Object.fromEntries(["score", "score_interval", "valid_loss"].map(figure));
}

export const isOfEncoder = (job) => Boolean(job.data_summary?.for_encoder);

/** Tells whether a job's first step fits a head. That of a search changes nothing, and only measures the base. */
export const fitsHead = (job) => isOfEncoder(job) && !taskOf(job.task).has_passages;

/** Names the model that a job's training has to beat. */
export const startOf = (job) => (fitsHead(job) ? "head on the frozen encoder" : "base model");

/** Tells whether a job's rows are each scored by a model that is trained without them, in place of holding any out. */
export const isOutOfFold = (job) => job.data_summary?.out_of_fold_rows > 0;

/** Tells whether a job only fits a head, which is an encoder's first step. */
export const isHeadOnly = (job) => fitsHead(job) && job.progress.total_steps === 1;

/** Returns words such as "step 20 of 90" if a job's model is not its last step, and otherwise null. */
export function earlierStepOf({ results: { chosen_step: chosen }, progress: { step } }) {
  return chosen === null || chosen === step ? null : `step ${count(chosen)} of ${count(step)}`;
}

/** Returns the name by which one of a job's checkpoints is asked. */
export const checkpointName = (job, saved) =>
  (saved.chosen && job.fine_tuned_model) || saved.fine_tuned_model_checkpoint;

/** Lists what there is to say of a checkpoint, at its `place` among the newest first. */
export function checkpointInWords({ step_number: step, chosen, best }, place) {
  return [`Step ${count(step)}`, chosen && "the model", !place && "the latest", best && "the best"].filter(Boolean);
}
