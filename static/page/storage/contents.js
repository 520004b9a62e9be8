// What the service has stored, and how several of those things are deleted together.

import { labelingName } from "../label/opening.js";
import { EVALUATIONS, JOBS, LABELINGS, getList, pathOf, remove } from "../lib/api.js";
import { jobName, modelName } from "../lib/format.js";
import { href } from "../lib/route.js";

/** The kinds of thing, in the order in which they can be deleted: each may need those that follow it. */
export const KINDS = {
  labeling: {
    title: "Labelings",
    list: LABELINGS,
    nouns: ["labeling"],
    loses: "A labeling's answers are lost, and its upload stays.",
  },
  evaluation: {
    title: "Scores and predictions",
    list: EVALUATIONS,
    nouns: ["set of predictions", "sets of predictions"],
    loses: "Scores and predictions are lost, and the model stays.",
  },
  job: { title: "Jobs", list: JOBS, nouns: ["job"], loses: "A job's model and its checkpoints go with it." },
  upload: {
    title: "Uploads",
    list: "/files",
    nouns: ["upload"],
    loses: "The predictions for an upload's rows go with it. Models that were trained on it stay.",
  },
};

export const sizeOf = (things) => things.reduce((total, { bytes }) => total + bytes, 0);
export const ofKind = (things, kind) => things.filter((thing) => thing.kind === kind);
export const readersOf = (upload, things) => things.filter(({ reads }) => reads.includes(upload.id));

/**
 * Lists every stored thing, with its `kind`, `name`, `bytes`, the ids of the uploads that it `reads`, and its `link`.
 * They come in an order that they can be deleted in, as a job is newer than the one whose model it goes on from.
 */
export async function loadContents(signal) {
  const lists = await Promise.all(Object.values(KINDS).map(({ list }) => getList(list, {}, signal)));
  const [labelings, evaluations, jobs, uploads] = lists.map(({ items }) => items);
  const filenames = new Map(uploads.map(({ id, filename }) => [id, filename]));
  return [
    ...labelings.map((labeling) => ({
      ...labeling,
      kind: "labeling",
      name: labelingName(labeling),
      bytes: labeling.disk_bytes,
      reads: [labeling.file],
      link: href(`label/${labeling.id}`),
    })),
    ...evaluations.map((evaluation) => ({
      ...evaluation,
      kind: "evaluation",
      name: `${filenames.get(evaluation.file) ?? "a deleted file"}, by ${modelName(evaluation.model)}`,
      bytes: evaluation.disk_bytes,
      reads: [evaluation.file],
      link: href(`evaluations/${evaluation.id}`),
    })),
    ...jobs.map((job) => ({
      ...job,
      kind: "job",
      name: jobName(job),
      bytes: job.disk_bytes,
      reads: [job.training_file, job.validation_file],
      link: href(`jobs/${job.id}`),
    })),
    ...uploads.map((upload) => ({ ...upload, kind: "upload", name: upload.filename, reads: [] })),
  ];
}

/** Parts the unchosen uploads that the `chosen` things read into those `freed`, and those `kept` for others. */
export function uploadsOf(chosen, things) {
  const others = things.filter((thing) => !chosen.includes(thing));
  const read = ofKind(others, "upload").filter((upload) => readersOf(upload, chosen).length);
  const kept = read.filter((upload) => readersOf(upload, others).length);
  return { kept, freed: read.filter((upload) => !kept.includes(upload)) };
}

/**
 * Deletes the `chosen` things, and then each `freed` upload that nothing reads by then. One refusal stops no other.
 * Returns those that are `deleted`, the uploads that are `kept`, and the `failures`, each a thing and its error.
 */
export async function deleteAll({ chosen, freed }) {
  const outcome = { deleted: [], kept: [], failures: [] };
  async function attempt(thing) {
    try {
      await remove(pathOf(KINDS[thing.kind].list, thing.id));
    } catch (error) {
      if (error.status !== 404) return outcome.failures.push({ thing, error });
    }
    outcome.deleted.push(thing);
  }
  for (const thing of chosen) await attempt(thing);
  try {
    const left = freed.length ? await loadContents() : [];
    for (const upload of freed) {
      if (readersOf(upload, left).length) outcome.kept.push(upload);
      else await attempt(upload);
    }
  } catch (error) {
    outcome.failures.push(...freed.map((thing) => ({ thing, error })));
  }
  return outcome;
}
