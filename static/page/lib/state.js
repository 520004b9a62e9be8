// The true state of a job or an evaluation. Its stored status alone does not say whether anything is working on it.

import { bytes } from "./format.js";
import { createContext, useContext } from "./html.js";

const STALLED_AFTER_SECONDS = 10;
const TONES = { succeeded: "good", running: "busy", paused: "warn", failed: "bad" };

/** Holds the latest reply of /v1/system as `system`, and `isOffline`. */
export const Service = createContext();
export const useService = () => useContext(Service);

export const hasEnded = (work) => ["succeeded", "failed", "cancelled"].includes(work.status);
export const isActive = (work) => !hasEnded(work) && work.status !== "paused";
export const isStalled = (worker) => worker.silent_seconds >= STALLED_AFTER_SECONDS;

function activityInWords({ kind, bytes: done, total_bytes: total }) {
  if (total && kind === "preparing") return `Reading the data: ${Math.floor((100 * done) / total)}% (estimated).`;
  if (total) return `Downloading the model: ${bytes(done)} of ${bytes(total)}.`;
  return { downloading: "Downloading the model.", loading: "Loading the model.", preparing: "Reading the data." }[kind];
}

/** An evaluation goes before the jobs, so one that runs makes way for it. `held` has the ids of the work under way. */
function waitInWords(work, held) {
  const holdsJob = held.some((id) => id.startsWith("ftjob-"));
  if (!held.length) return "Waiting for its turn.";
  if (!holdsJob) return "Waiting for a file to be answered, which goes first.";
  if (work.object === "evaluation") return "Waiting for the running job to save and make way.";
  return "Waiting for another job to end or be paused.";
}

/** Returns the state's `name` and `tone`, with `doing` if it is not taking steps, or `advice` if it needs the user. */
export function stateOf(work, { system, isOffline }) {
  if (!isActive(work)) return { name: work.status, tone: TONES[work.status] };
  if (isOffline) return { name: "unknown", doing: "This is how it stood when the service last answered." };
  const { activity, stopping } = work.progress ?? {};
  const ids = work.jobs ?? [work.id]; // a sweep is held through its jobs
  const holder = system.workers.find((worker) => worker.work.some((id) => ids.includes(id)));
  if (holder && isStalled(holder)) {
    const cure = "Wake it, or start another with `tiletune worker`, which goes on from what was last saved.";
    return { name: "stalled", tone: "warn", advice: `Its worker (process ${holder.pid}) has stopped. ${cure}` };
  }
  if (!system.workers.length) {
    const advice = "No worker is running. Start one with `tiletune worker`, and this goes on from what was last saved.";
    return { name: "no worker", tone: "warn", advice };
  }
  if (stopping) return { name: "saving", tone: "busy", doing: `Saving, and will then be ${stopping}.` };
  if (activity) return { name: "starting", tone: "busy", doing: activityInWords(activity) };
  if (work.status === "running") return { name: "running", tone: "busy" };
  if (holder) return { name: "starting", tone: "busy", doing: "Checking the data." };
  return {
    name: "waiting",
    doing: waitInWords(
      work,
      system.workers.flatMap((worker) => worker.work),
    ),
  };
}
