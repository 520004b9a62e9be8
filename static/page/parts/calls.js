// Calls of tools, each as its name with its arguments. An answer spells them within <tool_call> tags.

import { html } from "../lib/html.js";

const TAGGED = /\n?<tool_call>\n(.*)\n<\/tool_call>/g;

export function Calls({ of: calls }) {
  const argument = ([name, value], place) => `${place ? ", " : ""}${name}: ${JSON.stringify(value)}`;
  const call = ({ name, arguments: given }) =>
    html`<li>
      <code class="chip"><b>${name}</b>(${Object.entries(given).map(argument)})</code>
    </li>`;
  return html`<ul class="calls" aria-label="Calls">
    ${calls.map(call)}
  </ul>`;
}

/** Returns an answer's `calls`, and what it has `said` beside them. What only looks like a call stays in the text. */
export function withCalls(answer) {
  const calls = [];
  const said = answer.replace(TAGGED, (whole, json) => {
    try {
      const call = JSON.parse(json);
      if (typeof call.name !== "string" || Object(call.arguments) !== call.arguments) return whole;
      calls.push(call);
      return "";
    } catch {
      return whole;
    }
  });
  return { said, calls };
}
