// The conversation as it is shown, with the boxes to write in below it.

import { quoted } from "../lib/format.js";
import { useListener } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { Notice, Text } from "../parts/blocks.js";
import { Code } from "../parts/code.js";
import { Button, TextArea } from "../parts/controls.js";
import { boxesFor, inBoxes, inWords, isBlank, labelOf, rowOf } from "./boxes.js";
import { wholeFor } from "./by_task.js";
import { historyOf, isResult, isWithdrawn, useConversation } from "./conversation.js";
import { Reply } from "./reply.js";
import { answersRows, converses, predictionFor, requestFor } from "./request.js";
import { SAMPLING, readSampling } from "./sampling.js";

const KEYS = "Enter sends, Shift+Enter starts a new line, and Escape stops.";

const randomSeed = () => Math.floor(Math.random() * 1e6);

function hintFor(lane) {
  if (wholeFor(lane)?.hint) return wholeFor(lane).hint;
  if (answersRows(lane.like)) return "Write one input, as in the training file. Each is answered by itself.";
  if (lane.like.tools?.length) return "The model is offered the tools of its training. This page runs none of them.";
  return converses(lane) ? "The model reads the earlier turns too." : "Begin a text, and the model continues it.";
}

/** Gives a field the keyboard's focus, and unfolds it first. */
function goTo(name) {
  const [field] = document.getElementsByName(name);
  field?.closest("details")?.toggleAttribute("open", true);
  field?.focus();
}

/** Asks the model of each of `lanes`, which is empty until they are known. The children say what is in the way. */
export function Chat({ lanes, options, change, children }) {
  const { draft, turns, type, ask, stop, clear, isWriting } = useConversation();
  const [seed, setSeed] = useState(randomSeed);
  const [sent, setSent] = useState(null);
  const form = useRef();
  useLayoutEffect(() => {
    if (sent) form.current.scrollIntoView({ block: "nearest" });
  }, [sent, isWriting]);
  useListener(window, "keydown", (event) => event.key === "Escape" && !event.isComposing && stop());

  const boxes = boxesFor(lanes);
  const typed = inBoxes(draft, boxes);
  const wholes = [...new Set(lanes.map(wholeFor).filter(Boolean))];
  const unusable = lanes.length && lanes.every(wholeFor) ? [] : Object.keys(readSampling(options).errors);
  const isReady = !lanes.some((lane) => lane.isPruned) && wholes.every((whole) => whole.isReady?.({ draft }) ?? true);
  const canSend = (texts) => !isWriting && !isBlank(texts) && !unusable.length && isReady;
  const asksFor = (texts, before, chosen = options, isAnswer = false) =>
    lanes.map((lane, place) => {
      const whole = wholeFor(lane);
      if (whole)
        return { lane, request: predictionFor(lane, rowOf(texts), whole.fields?.({ draft, options: chosen }) ?? {}) };
      const history = historyOf(before, lane, place, isAnswer);
      return { lane, request: requestFor(lane, rowOf(texts), { options, seed, history }) };
    });
  function send(texts, before, chosen, isAnswer) {
    const asks = asksFor(texts, before, chosen, isAnswer);
    ask(texts, asks, before);
    setSent(asks[0]);
    setSeed(randomSeed());
  }
  const kept = turns.length && isWithdrawn(turns.at(-1)) ? turns.slice(0, -1) : turns;
  const calls = Math.max(0, ...(kept.at(-1)?.replies ?? []).map((reply) => reply.calls?.length ?? 0));
  function submit(isAnswer = false) {
    if (canSend(typed)) send(typed, kept, options, isAnswer);
  }
  /** Changes an option, and answers the last turn again with it. */
  function choose(changes) {
    change(changes);
    const again = inBoxes(turns.at(-1)?.typed ?? {}, boxes);
    if (canSend(again)) send(again, turns.slice(0, -1), { ...options, ...changes });
  }
  function onKeyDown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  }

  function turn({ id, typed: asked, replies }, place) {
    const again = inBoxes(asked, boxes);
    const cures = {
      retry: () => send(again, turns.toSpliced(place, 1), options, isResult(turns[place])),
      turns: () => send(again, []),
      system: () => goTo("system"),
      prompt: () => goTo(boxes.at(-1)),
    };
    return html`
      <div key=${id} class="turn stack tight">
        ${isResult(turns[place]) && html`<p class="faint">The result</p>`}
        <${Text} value=${inWords(asked)} isShort />
        <div class="columns">
          ${replies.map((reply) => html`<${Reply} reply=${reply} cures=${canSend(again) ? cures : null} />`)}
        </div>
      </div>
    `;
  }
  const box = (key, place) =>
    html`<${TextArea}
      ...${{ key, name: key, label: labelOf(key), onKeyDown }}
      rows=${boxes.length > 1 ? 2 : 3}
      hint=${place === boxes.length - 1 && `${hintFor(lanes[0])} ${KEYS}`}
      value=${typed[key]}
      onChange=${(text) => type(key, text)}
    />`;
  const correction = (name) => html`
    <${Notice} text="${quoted(SAMPLING[name].label)} cannot be used as it is.">
      <${Button} label="Correct it" onClick=${() => goTo(name)} />
    <//>
  `;
  const showsSent = isBlank(typed) && turns.length && sent && sent.lane.chosen === lanes[0]?.chosen;
  const shown = showsSent ? sent : asksFor(typed, turns)[0];
  return html`
    <div class="card">
      <div class="stack" role="log" aria-label="Conversation">${turns.map(turn)}</div>
      <div ref=${form} class="stack tight">
        ${children} ${unusable.map(correction)}
        ${wholes.map(({ Control }) => Control && html`<${Control} ...${{ draft, options, type, choose }} />`)}
        ${boxes.map(box)}
        <div class="row">
          <${Button} kind="primary" label="Send" isOff=${!canSend(typed)} onClick=${() => submit()} />
          ${
            calls > 0 &&
            html`<${Button}
              label=${calls > 1 ? "Send as the results, one on each line" : "Send as the result"}
              isOff=${!canSend(typed)}
              onClick=${() => submit(true)}
            />`
          }
          <${Button} label="Stop" isOff=${!isWriting} onClick=${stop} />
          <${Button} kind="quiet" label="Start over" isOff=${!turns.length} onClick=${clear} />
        </div>
      </div>
      ${shown && html`<${Code} request=${shown.request} />`}
    </div>
  `;
}
