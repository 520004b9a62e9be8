// Rows with the file's answers and a model's, each in the form that suits its task.

import { percent } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Calls, withCalls } from "./calls.js";
import { Chips, Marked } from "./marks.js";

/** A long text scrolls, so it takes the keyboard's focus. */
const Passage = ({ text, children = text }) =>
  html`<p class="prompt" tabindex=${text.length > 60 || text.includes("\n") ? 0 : null}>${children}</p>`;

/** Returns the members of a list, with the `note` on those that the answer which it is set `against` lacks. */
function members({ answer, against, note }, asObject = (member) => member) {
  const others = against && JSON.parse(against).map((member) => JSON.stringify(member));
  const differs = (member) => Boolean(others) && !others.includes(JSON.stringify(member));
  return JSON.parse(answer).map((member) => ({ ...asObject(member), note: differs(member) && note }));
}

const WRITTEN = { show: ({ answer }) => html`<span class="written">${answer}</span>` };

function showReply({ answer }) {
  const { said, calls } = withCalls(answer);
  return html`${said && WRITTEN.show({ answer: said })} ${calls.length > 0 && html`<${Calls} of=${calls} />`}`;
}

const FORMS = {
  reply: { show: showReply },
  tags: { show: (one) => html`<${Chips} tags=${members(one, (label) => ({ label }))} />` },
  spans: {
    holdsPrompt: true,
    show: (one) => html`<${Passage} text=${one.prompt}><${Marked} text=${one.prompt} spans=${members(one)} /><//>`,
  },
  search: { isWide: true, show: ({ answer }) => html`<${Passage} text=${answer} />` },
};

function Answer({ form, row }) {
  const { location, prompt, expected, predicted, confidence, needs_review: needsReview, old_predicted: old } = row;
  const show = (answer, against, note) => answer && form.show({ prompt, answer, against, note });
  const entry = (title, content) =>
    html`<div>
      <dt>${title}</dt>
      <dd>${content}</dd>
    </div>`;
  const said = html`
    ${show(predicted, expected, "wrong") || (confidence === null && "Nothing: the row was skipped.")}
    <span class="faint">${confidence !== null && `${percent(confidence)} sure`}</span>
    ${needsReview && html`<span class="status warn">needs review</span>`}
  `;
  return html`
    <li class=${form.holdsPrompt || form.isWide ? "wide" : null}>
      <div>
        ${location && html`<p class="faint">${location}</p>`}
        ${!(form.holdsPrompt && predicted) && html`<${Passage} text=${prompt} />`}
      </div>
      <dl>
        ${expected !== null && entry("The file says", show(expected, predicted, "missed") || "a label that training never saw")}
        ${old !== undefined && entry("The old model said", show(old, expected, "wrong"))}
        ${entry(`The ${old === undefined ? "" : "new "}model said`, said)}
      </dl>
    </li>
  `;
}

export function Answers({ label, task, rows }) {
  return html`<ul class="answers" aria-label=${label}>
    ${rows.map((row) => html`<${Answer} form=${FORMS[task] ?? WRITTEN} row=${row} />`)}
  </ul>`;
}
