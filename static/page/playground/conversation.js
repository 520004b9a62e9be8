// The turns of a conversation. Each turn has the row that was typed, and one reply for each of the models that are asked.

import { postForEvents } from "../lib/api.js";
import { useEffect, useRef, useState } from "../lib/html.js";

/** Streams a reply, and calls `update` with what has changed. Leaving the request makes the service stop its model. */
async function write({ path, body }, update, signal) {
  let text = "";
  try {
    for await (const { choices } of postForEvents(path, { ...body, stream: true }, signal)) {
      const [{ delta, text: piece, finish_reason: ending, label_probabilities: probabilities }] = choices;
      text += piece ?? delta.content ?? "";
      update({ text, ending, probabilities });
    }
  } catch (error) {
    update(signal.aborted ? { ending: "stopped" } : { error });
  }
  update({ isOpen: false });
}

export function useConversation() {
  const [turns, setTurns] = useState([]);
  const writing = useRef(null);
  const stop = () => writing.current?.abort();
  useEffect(() => stop, []);

  /** Adds a turn after those that are `kept`. An update finds its turn by its id, so a late one changes nothing. */
  function ask(row, requests, kept = turns) {
    stop();
    writing.current = new AbortController();
    const id = crypto.getRandomValues(new Uint32Array(1))[0];
    const replies = requests.map((request) => ({ request, text: "", isOpen: true }));
    setTurns([...kept, { id, row, replies }]);
    requests.forEach((request, lane) => {
      const changed = (turn, changes) => ({
        ...turn,
        replies: turn.replies.with(lane, { ...turn.replies[lane], ...changes }),
      });
      const update = (changes) =>
        setTurns((all) => all.map((turn) => (turn.id === id ? changed(turn, changes) : turn)));
      write(request, update, writing.current.signal);
    });
  }

  function clear() {
    stop();
    setTurns([]);
  }
  return { turns, ask, stop, clear, isWriting: Boolean(turns.at(-1)?.replies.some(({ isOpen }) => isOpen)) };
}

/** Returns the messages that one model has exchanged, without the turns that it failed to answer. */
export function historyOf(turns, lane) {
  const answered = turns.map(({ replies }) => replies[lane]).filter(({ text, error }) => text && !error);
  return answered.flatMap(({ request, text }) => [request.body.messages?.at(-1), { role: "assistant", content: text }]);
}
