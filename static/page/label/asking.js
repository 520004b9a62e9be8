// Which row is shown, and the storing of its answer. The rows that follow are fetched ahead, so the next one is there
// as soon as the service has stored an answer, and never before.

import { useAction } from "../lib/action.js";
import { get, put, remove } from "../lib/api.js";
import { useLayoutEffect, useRef, useState } from "../lib/html.js";
import { useGet, useResource } from "../lib/resource.js";

export const labelsOf = (answer) => [answer ?? []].flat();

/** Returns the resource of the `next` rows, the `row` to show, and `storing`, which takes an `answer` or `undoes`. */
export function useAsking(path) {
  const next = useGet(`${path}/next`, { everyMs: 1000 });
  const labeling = next.data?.labeling;
  const passed = useRef(new Map()).current; // by their numbers: rows, each with the revision from which it is answered
  const [held, setHeld] = useState(null); // a row stays, with its suggestions, whatever is learnt while it is read
  const turn = useRef(0);

  const isWaiting = ({ row }) => !(passed.get(row)?.revision > labeling.revision);
  const row = held ?? (labeling && labeling.status !== "preparing" ? next.data.data.find(isWaiting) : null);
  useLayoutEffect(() => setHeld(row ?? null), [row, held]);
  function moveOn(from, revision, to = null) {
    passed.set(from.row, { ...from, revision });
    turn.current += 1;
    setHeld(to);
  }

  async function store(task) {
    if (task.undoes) {
      task.row ??= (await get(`${path}/rows?limit=1`)).data[0]; // kept, so that trying again takes no other row back
      if (!task.row) return {};
      await remove(`${path}/rows/${task.row.row}`);
      const again = { ...task.row, suggestions: (passed.get(task.row.row) ?? task.row).suggestions };
      return { from: again, revision: 0, to: again };
    }
    if (task.adds) await put(`${path}/labels`, { name: task.adds });
    const { revision } = await put(`${path}/rows/${task.row.row}`, { answer: task.answer });
    return { from: task.row, revision };
  }
  const storing = useAction(store, { onDone: ({ from, revision, to }) => from && moveOn(from, revision, to) });

  // Another tab may answer the row, and its labels may be renamed.
  const load = (signal) => get(`${path}/rows/${row.row}`, signal);
  const options = { version: labeling?.revision, isCostly: true };
  const now = useResource(row ? `${row.row}/${turn.current}` : null, load, options).data;
  const isTaken = Boolean(now && (now.answer !== null || now.skipped)) && !storing.isBusy && !storing.error;
  useLayoutEffect(() => {
    if (isTaken) moveOn(row, labeling.revision + 1);
  }, [isTaken]);

  if (!row || !labeling) return { next, storing };
  const names = new Set(labeling.labels.map(({ name }) => name));
  const isKnown = ({ answer }) => labelsOf(answer).every((name) => names.has(name));
  const suggestions = row.suggestions.every(isKnown) ? row.suggestions : (now?.suggestions ?? []).filter(isKnown);
  return { next, storing, row: { ...row, in_file: (now ?? row).in_file, suggestions } };
}
