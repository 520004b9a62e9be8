// Tells from a job's curves whether it has diverged or overfits, and what to do then.

import { count, loss } from "../lib/format.js";
import { figuresOf } from "../lib/results.js";
import { scoreValue } from "../lib/scores.js";

const LOSS_MARGIN = 0.02; // by which the validation loss must have risen
const STRETCHES = 10; // the training loss is averaged over each, since one step's is noisy
const LEAST_STEPS = 50; // before a smaller rise can be told from that noise

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** Tells whether the training loss itself has risen far. A model that overfits has a training loss that falls. */
export function hasDiverged(job, rows) {
  if (job.error?.code === "diverged") return true;
  const batches = rows.filter((row) => row.step > job.results.initial_step); // a fitted head's loss is far below theirs
  const losses = batches.map((row) => row.train_loss).filter((value) => value !== null);
  if (losses.length < 2) return false;
  const size = Math.ceil(losses.length / STRETCHES);
  const recent = mean(losses.slice(-size));
  const { initial_valid_loss: initial, valid_loss: latest, best_valid_loss: best } = job.results;
  const isBetterThanAtFirst = latest < initial; // then the first batch was merely an easy one
  if (recent > 2 * losses[0] + 1 && !isBetterThanAtFirst) return true;
  if (losses.length < LEAST_STEPS) return false;
  const stretches = Array.from({ length: Math.floor(losses.length / size) }, (_, place) =>
    mean(losses.slice(place * size, (place + 1) * size)),
  );
  return latest > best + LOSS_MARGIN && recent > 1.25 * Math.min(losses[0], ...stretches) + 0.5;
}

function byScore({ score_name: name, score, best_score: best, best_step: step }) {
  if (!step)
    return { text: "No step has beaten the base model. Try more rows for each answer, or another learning rate." };
  if (score >= best) return null;
  const text = `Step ${count(step)} scored higher, with ${scoreValue(name, best)}. It was picked on these very rows, which flatters it a little.`;
  return { text, step };
}

function byLoss({ valid_loss: latest, best_valid_loss: best, best_step: step }) {
  if (latest < best + LOSS_MARGIN) return null;
  if (!step) return { text: "The validation loss is above the base model's. Try a lower learning rate, or more data." };
  const text =
    `The model overfits: its validation loss has risen from ${loss(best)} at step ${count(step)} to ${loss(latest)}. ` +
    "Use that step, or train for fewer epochs.";
  return { text, step };
}

/**
 * Returns a warning's `text`, with the `step` that is better if there is one. Returns null if all is well, or the job's
 * own error already says it.
 */
export function verdictOn(job, rows) {
  if (job.error?.code === "diverged") return null;
  if (hasDiverged(job, rows)) {
    return {
      text: "Training has diverged: even its training loss has risen. Run it again with a tenth of the learning rate.",
    };
  }
  const results = { ...job.results, ...figuresOf(job) };
  if (results.valid_loss === null) return null;
  return results.score === null ? byLoss(results) : byScore(results);
}
