// Changing something in the service: one request at a time, with its error kept for the view to show.

import { announce } from "./api.js";
import { useLatest } from "./hooks.js";
import { useEffect, useRef, useState } from "./html.js";

/**
 * Returns `run(argument)`, which calls `act(argument, signal)`, with `isBusy`, `error` and `retry`.
 *
 * A second `run` does nothing while the first is busy, or with `latestWins` takes its place. `onDone` gets the result,
 * unless the run was replaced or the user has left the view.
 */
export function useAction(act, { onDone, latestWins = false } = {}) {
  const [state, setState] = useState({ isBusy: false });
  const running = useRef(null);
  const latest = useLatest({ act, onDone });
  useEffect(() => () => running.current?.abort(), []);

  async function run(argument) {
    if (running.current && !latestWins) return;
    running.current?.abort();
    running.current = new AbortController();
    const { signal } = running.current;
    setState({ isBusy: true, argument });
    let result, error;
    try {
      result = await latest.current.act(argument, signal);
    } catch (thrown) {
      error = thrown;
    }
    announce("changed");
    if (signal.aborted) return;
    running.current = null;
    setState({ isBusy: false, argument, error });
    if (!error) latest.current.onDone?.(result);
  }

  function reset() {
    running.current?.abort();
    running.current = null;
    setState({ isBusy: false });
  }
  return { ...state, run, reset, retry: () => run(state.argument) };
}
