// Finds the weights that a chosen name stands for. A job's id stands for its latest, and for its model once it has one.

import { JOBS, get, getList, pathOf } from "../lib/api.js";
import { count } from "../lib/format.js";
import { useResource } from "../lib/resource.js";
import { checkpointInWords, checkpointName } from "../lib/results.js";

const OF_A_JOB = /^(?:ftjob-|ft:.*:)([0-9a-f]{24})(?::ckpt-step-(\d+))?$/;
const LOOK_EVERY_MS = 2000;
const ATTEMPTS = 8;

export const isPruned = (error) => error.code === "checkpoint_not_found";

/** Returns the id of the job that a name is from, and the step if it names one. A base model has neither. */
export function partsOf(name) {
  const [, tag, step] = name?.match(OF_A_JOB) ?? [];
  return { jobId: tag && `ftjob-${tag}`, step: step && Number(step) };
}

/** Calls `use` with a job's `latest` checkpoint, if it has one, and again with a newer one if the job prunes that. */
export async function withLatest(jobId, use, signal) {
  const path = pathOf(JOBS, jobId);
  for (let attempt = 1; ; attempt++) {
    const job = await get(path, signal);
    const { items: checkpoints } = await getList(`${path}/checkpoints`, {}, signal);
    const latest = checkpoints.find(({ chosen }) => chosen) ?? checkpoints[0];
    try {
      return await use({ job, checkpoints, latest });
    } catch (error) {
      if (!isPruned(error) || attempt === ATTEMPTS) throw error;
    }
  }
}

/** Returns the `model` to ask. A tuned one has its `job`, its `step` and, unless pruned, its `saved` checkpoint. */
async function describe(name, signal) {
  const { jobId, step } = partsOf(name);
  if (!jobId) return { name, model: await get(pathOf("/models", name), signal) };
  async function ofJob({ job, checkpoints, latest }) {
    if (!latest) return { name, job, checkpoints };
    const saved = step ? checkpoints.find((each) => each.step_number === step) : latest;
    const model = await get(pathOf("/models", checkpointName(job, latest)), signal); // all its steps are asked alike
    const id = saved ? checkpointName(job, saved) : name;
    return { name, job, checkpoints, saved, step: step || latest.step_number, model: { ...model, id } };
  }
  return withLatest(jobId, ofJob, signal);
}

/** Describes a name, and keeps that up to date for a job's. A base is looked up once, as that may ask the hub. */
export function useWeights(name) {
  const everyMs = partsOf(name).jobId ? LOOK_EVERY_MS : null;
  return useResource(name || null, (signal) => describe(name, signal), { everyMs });
}

/** Returns the `choices` among a job's weights, and as `value` the one that a name stands for. */
export function checkpointPicker(name, { job, checkpoints }) {
  const { step } = partsOf(name);
  const saved = checkpoints.find((each) => each.step_number === step);
  const choices = [
    !job.fine_tuned_model && [job.id, "Always the latest"],
    ...checkpoints.map((each, place) => [checkpointName(job, each), checkpointInWords(each, place).join(", ")]),
    step && !saved && [name, `Step ${count(step)}, deleted`],
  ];
  const value = saved ? checkpointName(job, saved) : step ? name : (job.fine_tuned_model ?? job.id);
  return { choices: choices.filter(Boolean), value };
}
