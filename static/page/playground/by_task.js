// What differs between the tasks whose answers are more than a text: what they are asked with, and how they are shown.

import { percent } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Bar, Text } from "../parts/blocks.js";
import { Check, TextArea } from "../parts/controls.js";
import { Chips, Marked } from "../parts/marks.js";

const PASSAGES = "passages"; // their key in the draft, where they stay from one query to the next

const inFull = (value) => value.toLocaleString("en", { maximumSignificantDigits: 12 });
const linesOf = (text = "") => text.split("\n").filter((line) => line.trim());

export function Chances({ of: chances }) {
  const item = ([label, share]) =>
    html`<li><span>${label}</span> <b>${percent(share)}</b> <${Bar} share=${share} /></li>`;
  return html`
    <ul class="labels" aria-label="The model's probabilities">
      ${Object.entries(chances)
        .sort(([, a], [, b]) => b - a)
        .map(item)}
    </ul>
  `;
}

const Confidence = ({ of: { confidence } }) =>
  html`<p class="faint">The whole answer is right with a chance of ${percent(confidence)} (estimated).</p>`;

function showTags(answer) {
  const likeliest = Object.entries(answer.probabilities).slice(0, Math.max(5, answer.prediction.length + 2));
  return html`
    <${Chips} tags=${answer.prediction.map((label) => ({ label }))} />
    <${Chances} of=${Object.fromEntries(likeliest)} />
    <${Confidence} of=${answer} />
  `;
}

const showNumber = ({ prediction, interval }) => html`
  <p class="lead"><b>${inFull(prediction)}</b></p>
  <p class="faint">
    ${interval ? `95% interval: ${interval.map(inFull).join(" to ")}, estimated from its errors on scored rows.` : "Too few rows were scored to give an interval."}
  </p>
`;

function showSpans(answer, input) {
  if (answer.redacted !== undefined) return html`<p class="written lead">${answer.redacted}</p>`;
  const text = typeof input === "string" ? input : Object.values(input).join("\n\n");
  return html`
    <p class="written lead"><${Marked} text=${text} spans=${answer.prediction} /></p>
    ${!answer.prediction.length && html`<p class="faint">It marks nothing.</p>`}
    <${Confidence} of=${answer} />
  `;
}

function showPassages({ passages }) {
  const item = ({ text, similarity }) => html`
    <li><${Text} value=${text} isShort /> <span class="faint">Similarity ${similarity.toFixed(3)}, measured</span></li>
  `;
  return html`<ol class="ranked" aria-label="The nearest passages">
    ${passages.map(item)}
  </ol>`;
}

/**
 * Each task can `show(answer, input)`. It may have a `Control`, the `fields` that this adds to a request, and `isReady`.
 * Those take the conversation's `draft` and the screen's `options`. A control may `type` in one, or `choose` in the other.
 */
export const ASKED_WHOLE = {
  tags: { show: showTags },
  number: { show: showNumber },
  spans: {
    show: showSpans,
    fields: ({ options }) => ({ redact: Boolean(options.redact) }),
    Control: ({ options, choose }) =>
      html`<${Check}
        label="Redact"
        value=${Boolean(options.redact)}
        onChange=${(isOn) => choose({ redact: isOn ? "on" : "" })}
      />`,
  },
  search: {
    show: showPassages,
    fields: ({ draft }) => ({ passages: linesOf(draft[PASSAGES]) }),
    isReady: ({ draft }) => linesOf(draft[PASSAGES]).length > 0,
    hint: "Write a query, and the model ranks the passages.",
    Control: ({ draft, type }) =>
      html`<${TextArea}
        label="Passages"
        rows="5"
        hint="One on each line. It needs at least one."
        value=${draft[PASSAGES]}
        onChange=${(text) => type(PASSAGES, text)}
      />`,
  },
};

/** Returns how a lane is asked for a whole answer, or nothing if it writes one. */
export const wholeFor = (lane) => (lane.isEncoder ? ASKED_WHOLE[lane.like.task] : undefined);
