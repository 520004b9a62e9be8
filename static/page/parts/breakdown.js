// What lies behind a score: how each label or field did, and the pairs that were confused.

import { count, percent } from "../lib/format.js";
import { html } from "../lib/html.js";
import { scoreName, scoreValue } from "../lib/scores.js";
import { Bar, Figures } from "./blocks.js";
import { Table } from "./table.js";

const ROWS_AT_FIRST = 10;

const named = (title, field) => ({ title, kind: "prose", cell: (row) => row[field] });
const ROWS = { title: "Rows", kind: "number", cell: (row) => count(row.rows), sortKey: (row) => row.rows };

function shareColumn(title, share) {
  const cell = (row) => html`<span class="row"><${Bar} share=${share(row) ?? 0} /> ${percent(share(row))}</span>`;
  return { title, kind: "bars", cell, sortKey: share, lowFirst: true };
}

const PRECISION = {
  title: "Precision",
  kind: "number",
  cell: (row) => percent(row.precision),
  sortKey: (row) => row.precision,
  lowFirst: true,
};
const FOUND = shareColumn("Found", (row) => row.recall);
// What a task's labels are called, and what is counted of each.
const NOUNS = { tags: ["Tag", "Rows"], spans: ["Kind", "Spans"], reply: ["Tool", "Rows"] };
const BY_FIELD = {
  title: "By field",
  columns: [named("Field", "field"), ROWS, shareColumn("Right", (row) => row.accuracy)],
  sortedBy: "Right",
};
const CONFUSED = {
  title: "Most confused",
  columns: [named("The file says", "expected"), named("The model said", "predicted"), ROWS],
};

function Part({ title, note, ...table }) {
  return html`
    <div class="stack tight">
      <h3>${title}</h3>
      <${Table} label=${title} most=${ROWS_AT_FIRST} ...${table} />
      ${note && html`<p class="faint">${note}</p>`}
    </div>
  `;
}

/** Gives each label null for a share of no rows, where the service gives 0. */
function withKnownShares(labels) {
  return labels.map(({ label, rows, given, precision, recall }) => ({
    label,
    rows,
    recall: rows ? recall : null,
    precision: precision || given ? precision : null,
  }));
}

function ByLabel({ labels, task }) {
  const [title, countTitle] = NOUNS[task] ?? ["Label", "Rows"];
  const [noun, counted] = [title.toLowerCase(), countTitle.toLowerCase()];
  const note =
    `Found is the share of a ${noun}'s ${counted} that got it. Precision is how often it was right when given. ` +
    `A dash means that it has no ${counted}, or was never given.`;
  const columns = [named(title, "label"), { ...ROWS, title: countTitle }, FOUND, PRECISION];
  return html`<${Part}
    title="By ${noun}"
    sortedBy=${FOUND.title}
    rows=${withKnownShares(labels)}
    ...${{ columns, note }}
  />`;
}

/** Shows every score of a job or of an evaluation. */
export function Scores({ of: scores }) {
  const figure = ([name, value]) => [scoreName(name), scoreValue(name, value), "measured"];
  return html`<${Figures} entries=${Object.entries(scores).map(figure)} />`;
}

/** Shows the tables of a job's scores or of an evaluation, with the weakest label or field first. */
export function Breakdown({ of: { labels, fields, confusions }, task }) {
  if (!labels && !fields) return null;
  return html`
    <div class="columns">
      ${labels && html`<${ByLabel} labels=${labels} task=${task} />`}
      ${fields && html`<${Part} ...${BY_FIELD} rows=${fields} />`}
      ${confusions?.length > 0 && html`<${Part} ...${CONFUSED} rows=${confusions} />`}
    </div>
  `;
}
