// The conversation as it is shown, with the box to write in below it.

import { modelName, percent } from "../lib/format.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { Bar, Failure, Text } from "../parts/blocks.js";
import { Code } from "../parts/code.js";
import { Button, TextArea } from "../parts/controls.js";
import { historyOf, useConversation } from "./conversation.js";
import { answersRows, requestFor } from "./request.js";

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

function hintFor({ mode, job }) {
  if (answersRows(job)) return "Write one input, as in the training file. Each is answered by itself.";
  return mode === "chat" ? "The model reads the earlier turns too." : "Begin a text, and the model continues it.";
}

/** Asks the model of each of `lanes`. The `prompt` is kept above this, so that it outlasts a change of model. */
export function Chat({ lanes, options, prompt, setPrompt }) {
  const { turns, ask, stop, clear, isWriting } = useConversation();
  const [seed, setSeed] = useState(randomSeed);
  const form = useRef();
  useLayoutEffect(() => {
    if (turns.length) form.current.scrollIntoView({ block: "nearest" });
  }, [turns.at(-1)?.id, isWriting]);

  const requestsFor = (text, before) =>
    lanes.map(({ model, mode, job }, lane) =>
      requestFor(model, text, { options, mode, job, seed, history: historyOf(before, lane) }),
    );
  function send(text, before) {
    ask(text, requestsFor(text, before), before);
    setSeed(randomSeed());
  }
  function submit() {
    if (isWriting || !prompt.trim()) return;
    send(prompt, turns);
    setPrompt("");
  }
  function onKeyDown(event) {
    if (event.key === "Escape") stop();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  }

  const turn = ({ id, prompt: asked, replies }, place) => {
    const retry = () => send(asked, turns.toSpliced(place, 1));
    return html`
      <div key=${id} class="turn stack tight">
        <${Text} value=${asked} isShort />
        <div class="columns">${replies.map((reply) => html`<${Reply} reply=${reply} retry=${retry} />`)}</div>
      </div>
    `;
  };
  const shown = turns.length && !prompt ? turns.at(-1).replies[0].request : requestsFor(prompt, turns)[0];
  return html`
    <div class="card">
      <div class="stack" role="log" aria-label="Conversation">${turns.map(turn)}</div>
      <div ref=${form} class="stack tight">
        <${TextArea}
          label="Prompt"
          rows="3"
          hint="${hintFor(lanes[0])} Enter sends, Shift+Enter starts a new line, and Escape stops."
          value=${prompt}
          onChange=${setPrompt}
          onKeyDown=${onKeyDown}
        />
        <div class="row">
          <${Button} kind="primary" label="Send" isOff=${isWriting || !prompt.trim()} onClick=${submit} />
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
