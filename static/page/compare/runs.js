// Keeps several jobs and their metrics up to date. A job that is deleted drops out, and the others go on.

import { JOBS, get, pathOf } from "../lib/api.js";
import { useRef } from "../lib/html.js";
import { useResource } from "../lib/resource.js";

/** The resource's data has a run for each job that exists: its `id`, `job`, metrics as `rows`, and `hue`. */
export function useRuns(ids, { isLive = true } = {}) {
  const known = useRef(new Map());

  async function loadRun(id, hue, signal) {
    const path = pathOf(JOBS, id);
    try {
      const job = await get(path, signal);
      const version = [job.progress.starts, job.progress.step, job.results.valid_loss].join();
      if (known.current.get(id)?.version !== version) {
        known.current.set(id, { version, rows: (await get(`${path}/metrics?points=300`, signal)).data });
      }
      return [{ id, job, hue, rows: known.current.get(id).rows }];
    } catch (error) {
      if (error.status === 404) return [];
      throw error;
    }
  }
  const load = async (signal) => (await Promise.all(ids.map((id, hue) => loadRun(id, hue, signal)))).flat();
  return useResource(ids.join(), load, { everyMs: isLive ? 2000 : null });
}
