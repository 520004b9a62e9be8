// The draft and the turns of a conversation. A turn has what was `typed`, and a reply for each model that was asked.

import { ApiError, post, postForEvents } from "../lib/api.js";
import { useEffect, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { checkpointName } from "../lib/results.js";
import { inBoxes, inWords, isBlank } from "./boxes.js";
import { PREDICTIONS, converses } from "./request.js";
import { withLatest } from "./weights.js";

// The conversation outlasts leaving the screen and a reload. It is private text, so it stays out of the URL, in the
// tab's storage, which Sign out clears.
const KEY = "playground";
const VERSION = 1;

function keep(value) {
  try {
    sessionStorage.setItem(KEY, JSON.stringify({ version: VERSION, value }));
  } catch {
    sessionStorage.removeItem(KEY); // it has no room, and an older value must not come back in its place
  }
}

/** Streams a reply, and calls `update` with what has changed. Leaving the request makes the service stop its model. */
async function stream({ path, body }, update, signal) {
  const streamed = { ...body, stream: true, stream_options: { include_usage: true } };
  let [text, calls] = ["", []];
  for await (const { choices, usage } of postForEvents(path, streamed, signal)) {
    if (usage) update({ tokens: usage.completion_tokens });
    for (const { delta, text: piece, finish_reason: ending, label_probabilities: probabilities } of choices) {
      text += piece ?? delta.content ?? "";
      calls = [
        ...calls,
        ...(delta?.tool_calls ?? []).map(({ id, type, function: own }) => ({ id, type, function: own })),
      ];
      update({ text, calls, ending, probabilities });
    }
  }
}

async function predict({ path, body }, update, signal) {
  const {
    data: [answer],
    warnings,
  } = await post(path, body, { signal });
  if (answer.error) throw new ApiError(answer.error);
  update({ answer, warnings });
}

/** Writes a lane's reply, and returns whether it failed. One that follows a job is from that job's weights of now. */
async function write({ lane, request }, update, signal) {
  const send = request.path === PREDICTIONS ? predict : stream;
  function fromLatest({ job, latest }) {
    const body = { ...request.body, model: checkpointName(job, latest) };
    update({ model: body.model, step: latest.step_number });
    return send({ ...request, body }, update, signal);
  }
  try {
    await (lane.follows ? withLatest(lane.follows, fromLatest, signal) : send(request, update, signal));
    update({ isOpen: false });
    return false;
  } catch ({ message, code }) {
    update({ isOpen: false, ...(signal.aborted ? { ending: "stopped" } : { error: { message, code } }) });
    return !signal.aborted;
  }
}

/** Returns a reply that has not begun. `sizes` has the characters of each part of what its model is to read. */
function opened({ lane, request: { body } }) {
  const messages = body.messages ?? [{ content: body.prompt ?? JSON.stringify(body.input) }];
  const earlier = messages.slice(0, -1).filter(({ role }) => role !== "system");
  const size = (some) => some.reduce((sum, { content }) => sum + content.length, 0);
  const system = messages.filter(({ role }) => role === "system");
  return {
    chosen: lane.chosen,
    model: body.model,
    step: lane.step,
    ...(body.input && { task: lane.like.task, input: body.input[0] }),
    seed: body.seed,
    mostTokens: body.max_tokens,
    said: converses(lane) ? messages.at(-1).content : null,
    results: messages.slice(messages.findLastIndex(({ role }) => role !== "tool") + 1),
    turnsRead: earlier.filter(({ role }) => role === "assistant").length,
    sizes: { prompt: size(messages.slice(-1)), system: size(system), turns: size(earlier) },
    text: "",
    isOpen: true,
  };
}

/** Returns what was kept. A reply that was being written when the user left has been stopped by that. */
function resumed() {
  const { version, value: kept } = JSON.parse(sessionStorage.getItem(KEY)) ?? {};
  if (version !== VERSION || !kept) return { draft: {}, turns: [] };
  const closed = (reply) => (reply.isOpen ? { ...reply, isOpen: false, ending: "stopped" } : reply);
  return { ...kept, turns: kept.turns.map((turn) => ({ ...turn, replies: turn.replies.map(closed) })) };
}

const withTurn = (state, id, change) => ({
  ...state,
  turns: state.turns.map((turn) => (turn.id === id ? { ...turn, ...change(turn) } : turn)),
});

/** Puts what was typed back in its boxes, unless the user has written there since. */
function handedBack(state, id, typed) {
  if (!isBlank(inBoxes(state.draft, Object.keys(typed)))) return state;
  return { ...withTurn(state, id, () => ({ isHandedBack: true })), draft: { ...state.draft, ...typed } };
}

export function useConversation() {
  const [state, setState] = useState(resumed);
  useLayoutEffect(() => keep(state), [state]);
  const { draft, turns } = state;
  const writing = useRef(null);
  const stop = () => writing.current?.abort();
  useEffect(() => stop, []);

  /**
   * Adds a turn after those that are `kept`, and takes what is `typed` out of the boxes. Each of `asks` has a lane and
   * its request. An update finds its turn by its id, so a late one changes nothing.
   */
  async function ask(typed, asks, kept) {
    stop();
    const { signal } = (writing.current = new AbortController());
    const id = crypto.getRandomValues(new Uint32Array(1))[0];
    setState((before) => ({
      draft: Object.fromEntries(Object.entries(before.draft).filter(([key, text]) => text !== typed[key])),
      turns: [...kept, { id, typed, replies: asks.map(opened) }],
    }));
    const updating = (place) => (changes) => {
      const change = ({ replies }) => ({ replies: replies.with(place, { ...replies[place], ...changes }) });
      setState((before) => withTurn(before, id, change));
    };
    const failures = await Promise.all(asks.map((each, place) => write(each, updating(place), signal)));
    if (failures.some(Boolean) && !signal.aborted) setState((before) => handedBack(before, id, typed));
  }

  function clear() {
    stop();
    setState((before) => ({ ...before, turns: [] }));
  }
  const type = (key, text) => setState((before) => ({ ...before, draft: { ...before.draft, [key]: text } }));
  return { draft, turns, type, ask, stop, clear, isWriting: Boolean(turns.at(-1)?.replies.some((r) => r.isOpen)) };
}

/** Tells whether no model answered a turn and its text is back in the boxes, so that the next one takes its place. */
export const isWithdrawn = (turn) => turn.isHandedBack && turn.replies.every(({ error }) => error);

/** Tells whether a turn gave the results of the calls before it. */
export const isResult = (turn) => turn.replies.some(({ results }) => results?.length);

/**
 * Returns the earlier messages for the lane at a place. A model that joins a conversation takes over the replies that
 * another gave. Turns that failed are left out, and so are labels, continued texts and calls that got no result. The
 * last turn's calls stay if the next one `isAnswer` to them.
 */
export function historyOf(turns, lane, place, isAnswer = false) {
  const messages = [];
  for (const { typed, replies } of turns.toReversed()) {
    const own = replies.find(({ chosen }) => chosen === lane.chosen);
    const { said, text, calls = [], results = [], error } = own ?? replies[place] ?? replies[0];
    const hasResult = messages.length ? messages[0].role === "tool" : isAnswer;
    if (said === null || error || !(calls.length ? hasResult : text)) continue;
    const asked = results.length ? results : [{ role: "user", content: own ? said : inWords(typed) }];
    messages.unshift(...asked, { role: "assistant", content: text, ...(calls.length > 0 && { tool_calls: calls }) });
  }
  return messages;
}
