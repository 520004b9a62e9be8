// Some rows of a preview, each with its answer marked in the form that suits the task.

import { html } from "../lib/html.js";
import { Text } from "../parts/blocks.js";
import { Mark } from "../parts/marks.js";

const marked = (text) => html`<mark>${text}</mark>`;

/** A span comes with its kind in brackets after it. */
function span(text, { labels }) {
  const label = labels?.find((each) => text.endsWith(` [${each.label}]`))?.label;
  return label ? html`<${Mark} text=${text.slice(0, -` [${label}]`.length)} label=${label} />` : marked(text);
}

function tags(text) {
  try {
    const own = JSON.parse(text);
    return own.length ? own.flatMap((tag) => [marked(tag), " "]) : html`<span class="faint">No tag</span>`;
  } catch {
    return marked(text); // a very long list has been cut
  }
}

const ANSWERS = { spans: span, tags };

export function Examples({ preview: { data, examples } }) {
  const segment = ({ text, trained }) => (trained ? (ANSWERS[data.task] ?? marked)(text, data) : text);
  return examples.map(
    ({ segments, truncated }) => html`<${Text} value=${[segments.map(segment), truncated && " …"]} />`,
  );
}

/** Offsets cannot be checked by eye in the file, so these rows stand among the findings too. */
export const showsExamples = (task) => task === "spans";
