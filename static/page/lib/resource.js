// Reading from the service. A reply is shown only for the key that it was asked for, so a late one changes nothing.

import { get, service } from "./api.js";
import { useLatest, useListener } from "./hooks.js";
import { useEffect, useState } from "./html.js";

const RETRY_MS = 1500;

const canPass = (error) => error.status === 0 || error.status === 503;

/** Calls `next` after a pause, or if the page is hidden then, once it is seen again. */
function later(milliseconds, next, signal) {
  setTimeout(() => {
    if (signal.aborted) return;
    if (document.hidden) document.addEventListener("visibilitychange", next, { once: true, signal });
    else next();
  }, milliseconds);
}

/**
 * Returns the `data` or the `error` that `load(signal)` gave for this key, and neither while it is on its way.
 * `earlier` is the latest data for any key. A key of null loads nothing.
 *
 * It loads again every `everyMs`, when `version` changes, when the page changes something (unless it `isCostly`), and
 * for as long as the service does not answer. The data stays meanwhile, so a view keeps its scroll and its focus.
 */
export function useResource(key, load, { everyMs = null, version = null, isCostly = false } = {}) {
  const [outcome, setOutcome] = useState({});
  const [attempt, setAttempt] = useState(0);
  const latest = useLatest({ key, load });
  const loadAgain = () => setAttempt((count) => count + 1);
  useListener(service, "changed", () => isCostly || loadAgain());

  useEffect(() => {
    if (key === null) return;
    const leaving = new AbortController();
    const { signal } = leaving;
    async function round() {
      if (latest.current.key !== key) return;
      let pause = everyMs;
      try {
        const data = await latest.current.load(signal);
        if (!signal.aborted) setOutcome({ key, data, earlier: data });
      } catch (error) {
        if (signal.aborted) return;
        const keeps = (before) => before.key === key && canPass(error);
        setOutcome((before) => ({
          key,
          error,
          data: keeps(before) ? before.data : undefined,
          earlier: before.earlier,
        }));
        if (canPass(error)) pause = RETRY_MS;
      }
      if (pause) later(pause, round, signal);
    }
    round();
    return () => leaving.abort();
  }, [key, version, everyMs, attempt]);

  function retry() {
    setOutcome((before) => ({ ...before, error: undefined }));
    loadAgain();
  }
  return outcome.key === key ? { ...outcome, retry } : { earlier: outcome.earlier, retry };
}

export const useGet = (path, options) => useResource(path, (signal) => get(path, signal), options);
