// What lies behind a score: how each label or field did, the pairs that were confused, and the rows that were wrong.

import { count, loss, percent, scoreName } from "../lib/format.js";
import { html } from "../lib/html.js";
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
const BY_LABEL = {
  title: "By label",
  columns: [named("Label", "label"), ROWS, shareColumn("Found", (row) => row.recall), PRECISION],
  sortedBy: "Found",
};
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

function ByLabel({ labels }) {
  const note =
    "Found is the share of a label's rows that got it. Precision is how often it was right when given. " +
    "A dash means that it has no rows, or was never given.";
  return html`<${Part} ...${BY_LABEL} rows=${withKnownShares(labels)} note=${note} />`;
}

/** Shows every score of a job or of an evaluation. */
export function Scores({ of: scores }) {
  const write = (name) => (["loss", "perplexity"].includes(name) ? loss : percent);
  const figure = ([name, value]) => [scoreName(name), write(name)(value), "measured"];
  return html`<${Figures} entries=${Object.entries(scores).map(figure)} />`;
}

/** Shows the tables of a job's scores or of an evaluation, with the weakest label or field first. */
export function Breakdown({ of: { labels, fields, confusions } }) {
  if (!labels && !fields) return null;
  return html`
    <div class="columns">
      ${labels && html`<${ByLabel} labels=${labels} />`} ${fields && html`<${Part} ...${BY_FIELD} rows=${fields} />`}
      ${confusions?.length > 0 && html`<${Part} ...${CONFUSED} rows=${confusions} />`}
    </div>
  `;
}

function Answer({ location, prompt, expected, predicted, confidence, needs_review: needsReview, old_predicted: old }) {
  return html`
    <li>
      <div>
        ${location && html`<p class="faint">${location}</p>`}
        <p class="prompt" tabindex=${prompt.length > 200 || prompt.includes("\n") ? 0 : null}>${prompt}</p>
      </div>
      <dl>
        ${
          expected !== null &&
          html`
            <div>
              <dt>The file says</dt>
              <dd class="written">${expected || "a label that training never saw"}</dd>
            </div>
          `
        }
        ${
          old !== undefined &&
          html`
            <div>
              <dt>The old model said</dt>
              <dd class="written">${old}</dd>
            </div>
          `
        }
        <div>
          <dt>The ${old !== undefined && "new "}model said</dt>
          <dd>
            <span class="written">${predicted || (confidence === null && "Nothing: the row was skipped.")}</span>
            <span class="faint">${confidence !== null && `${percent(confidence)} sure`}</span>
            ${needsReview && html`<span class="status warn">needs review</span>`}
          </dd>
        </div>
      </dl>
    </li>
  `;
}

/** Lists rows with the model's answers. */
export function Answers({ label, rows }) {
  return html`<ul class="answers" aria-label=${label}>
    ${rows.map((row) => html`<${Answer} ...${row} />`)}
  </ul>`;
}
