// The conversation as it is shown, with the box to write in below it.

import { modelName, percent } from "../lib/format.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { Bar, Failure, Text } from "../parts/blocks.js";
import { Code } from "../parts/code.js";
import { Button, TextArea } from "../parts/controls.js";
import { historyOf, useConversation } from "./conversation.js";
import { EMPTY_ROW, answersRows, columnsOf, requestFor } from "./request.js";

const ENDINGS = { length: "cut at its most tokens", stopped: "stopped" };

function Probabilities({ labels }) {
  const item = ([label, share]) =>
    html`<li><span>${label}</span> <b>${percent(share)}</b> <${Bar} share=${share} /></li>`;
  return html`
    <ul class="labels" aria-label="The model's probabilities">
      ${Object.entries(labels)
        .sort(([, a], [, b]) => b - a)
        .map(item)}
    </ul>
  `;
}

function Reply({ reply: { request, text, isOpen, ending, probabilities, error }, retry }) {
  const notes = [modelName(request.body.model), !probabilities && `seed ${request.body.seed}`, ENDINGS[ending]];
  return html`
    <div class="reply stack tight" aria-busy=${isOpen}>
      <p class="faint">${notes.filter(Boolean).join(" · ")}</p>
      ${text && html`<p class="written ${probabilities ? "lead" : ""}">${text}</p>`}
      ${isOpen && !text && html`<p class="faint">Waiting for the model…</p>`}
      ${probabilities && html`<${Probabilities} labels=${probabilities} />`}
      <${Failure} of=${{ error, retry }} />
    </div>
  `;
}

function hintFor({ mode, like }) {
  if (answersRows(like)) return "Write one input, as in the training file. Each is answered by itself.";
  return mode === "chat" ? "The model reads the earlier turns too." : "Begin a text, and the model continues it.";
}

/** Lists the boxes to write in: one for each column that a model's prompt is built from, and one for a plain text. */
function boxesFor(lanes) {
  const cellBox = (column) => ({
    key: `cell ${column}`,
    label: column,
    read: (row) => row.cells.get(column) ?? "",
    write: (row, text) => ({ ...row, cells: new Map(row.cells).set(column, text) }),
  });
  const textBox = { key: "text", label: "Prompt", read: (row) => row.text, write: (row, text) => ({ ...row, text }) };
  const takesText = lanes.some((lane) => !columnsOf(lane).length);
  return [...[...new Set(lanes.flatMap(columnsOf))].map(cellBox), ...(takesText ? [textBox] : [])];
}

/** Asks the model of each of `lanes`. The `row` is kept above this, so that it outlasts a change of model. */
export function Chat({ lanes, options, row, setRow }) {
  const { turns, ask, stop, clear, isWriting } = useConversation();
  const [seed, setSeed] = useState(randomSeed);
  const form = useRef();
  useLayoutEffect(() => {
    if (turns.length) form.current.scrollIntoView({ block: "nearest" });
  }, [turns.at(-1)?.id, isWriting]);

  const boxes = boxesFor(lanes);
  const isBlank = boxes.every(({ read }) => !read(row).trim());
  const requestsFor = (asked, before) =>
    lanes.map((lane, place) => requestFor(lane, asked, { options, seed, history: historyOf(before, place) }));
  function send(asked, before) {
    ask(asked, requestsFor(asked, before), before);
    setSeed(randomSeed());
  }
  function submit() {
    if (isWriting || isBlank) return;
    send(row, turns);
    setRow(EMPTY_ROW);
  }
  function onKeyDown(event) {
    if (event.key === "Escape") stop();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  }

  const turn = ({ id, row: asked, replies }, place) => {
    const retry = () => send(asked, turns.toSpliced(place, 1));
    const typed = boxes.map(({ label, read }) => (boxes.length > 1 ? `${label}: ${read(asked)}` : read(asked)));
    return html`
      <div key=${id} class="turn stack tight">
        <${Text} value=${typed.join("\n")} isShort />
        <div class="columns">${replies.map((reply) => html`<${Reply} reply=${reply} retry=${retry} />`)}</div>
      </div>
    `;
  };
  const hint = `${hintFor(lanes[0])} Enter sends, Shift+Enter starts a new line, and Escape stops.`;
  const box = ({ key, label, read, write }, place) =>
    html`<${TextArea}
      ...${{ key, label, onKeyDown }}
      rows=${boxes.length > 1 ? 2 : 3}
      hint=${place === boxes.length - 1 && hint}
      value=${read(row)}
      onChange=${(text) => setRow(write(row, text))}
    />`;
  const shown = turns.length && isBlank ? turns.at(-1).replies[0].request : requestsFor(row, turns)[0];
  return html`
    <div class="card">
      <div class="stack" role="log" aria-label="Conversation">${turns.map(turn)}</div>
      <div ref=${form} class="stack tight">
        ${boxes.map(box)}
        <div class="row">
          <${Button} kind="primary" label="Send" isOff=${isWriting || isBlank} onClick=${submit} />
          <${Button} label="Stop" isOff=${!isWriting} onClick=${stop} />
          <${Button} kind="quiet" label="Start over" isOff=${!turns.length} onClick=${clear} />
        </div>
      </div>
      <${Code} request=${shown} />
    </div>
  `;
}

function randomSeed() {
  return Math.floor(Math.random() * 1e6);
}
