// Tags as chips, and spans as marks in their text. One may have a `note`, which says how it differs from another answer.

import { html } from "../lib/html.js";
import { colourOf } from "./colours.js";

const hueOf = (kind) => [...kind].reduce((sum, letter) => (31 * sum + letter.codePointAt(0)) % 1009, 0) % 8;

export function Chips({ tags }) {
  if (!tags.length) return html`<span class="faint">No tag</span>`;
  const chip = ({ label, note }) =>
    html`<li class="chip ${note ? "differs" : ""}">${label} ${note && html`<small>${note}</small>`}</li>`;
  return html`<ul class="row">
    ${tags.map(chip)}
  </ul>`;
}

export function Mark({ text, label, note }) {
  const style = { textDecorationColor: colourOf(hueOf(label)) };
  return html`<span class="span ${note ? "differs" : ""}"
    ><mark style=${style}>${text}</mark> <small>${note ? `${label}, ${note}` : label}</small></span
  >`;
}

/** Offsets count code points. A span that overlaps another, or that is not in the text as it is shown, follows it. */
export function Marked({ text, spans }) {
  const letters = [...text];
  const between = (start, end) => letters.slice(start, end).join("");
  const [pieces, others] = [[], []];
  let at = 0;
  for (const span of spans) {
    const mark = html`<${Mark} ...${span} />`;
    if (span.start < at || between(span.start, span.end) !== span.text) {
      others.push(" ", mark);
      continue;
    }
    pieces.push(between(at, span.start), mark);
    at = span.end;
  }
  return [...pieces, between(at), others.length > 0 && html`<br /><span class="faint">Also:</span>${others}`];
}
