// How two evaluations of one file differ: the verdict, the labels that got worse, and the rows that changed.

import { EVALUATIONS, getList, pathOf, withQuery } from "../lib/api.js";
import { count, counted, loss, modelName, percent, range } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useGet, useResource } from "../lib/resource.js";
import { scoreName, scoreValue } from "../lib/scores.js";
import { Aliases, useAliases } from "../parts/aliases.js";
import { Answers } from "../parts/answers.js";
import { Figures, Fold, Notice, Pending } from "../parts/blocks.js";
import { Button } from "../parts/controls.js";
import { Table } from "../parts/table.js";

const ROWS_AT_FIRST = 5;
const WORSE = "Labels that got worse";
const LABEL_COLUMNS = [
  { title: "Label", kind: "prose", cell: (row) => row.label },
  { title: "Rows", kind: "number", cell: (row) => count(row.rows) },
  { title: "The old found", kind: "number", cell: (row) => percent(row.old_recall) },
  { title: "The new found", kind: "number", cell: (row) => percent(row.new_recall) },
];

function figuresOf(comparison) {
  const { is_share: isShare, difference, interval, score_name: name } = comparison;
  const score = (value) => scoreValue(name, value);
  const signed = (value) =>
    (value < 0 ? "−" : "+") + (isShare ? (100 * Math.abs(value)).toFixed(1) : loss(Math.abs(value)));
  return [
    [`${scoreName(name)}, old`, score(comparison.old_score), `on ${counted(comparison.rows, "row")}`],
    [`${scoreName(name)}, new`, score(comparison.new_score), `on ${counted(comparison.rows, "row")}`],
    ["Difference", signed(difference) + (isShare ? " points" : ""), `95% interval: ${range(interval, signed, " to ")}`],
  ];
}

function Changed({ title, path, query, total, task }) {
  const [limit, setLimit] = useState(ROWS_AT_FIRST);
  const load = (signal) => getList(`${path}/rows`, { ...query, limit }, signal);
  const rows = useResource(total ? path : null, load, { version: limit, isCostly: true });
  if (!total) return null;
  return html`
    <${Fold} title="${title}: ${counted(total, "row")}">
      ${rows.data ? html`<${Answers} label=${title} task=${task} rows=${rows.data.items} />` : html`<${Pending} of=${rows} />`}
      ${rows.data?.hasMore && html`<${Button} kind="quiet" label="Show more rows" onClick=${() => setLimit(4 * limit)} />`}
    <//>
  `;
}

export function Outcome({ older, newer }) {
  const path = pathOf(EVALUATIONS, newer.id);
  const resource = useGet(withQuery(`${path}/comparison`, { with: older.id }), { isCostly: true });
  const aliases = useAliases();
  if (!resource.data) return html`<${Pending} of=${resource} />`;
  const { summary, warnings, worse_labels: labels } = resource.data;
  const changed = (title, change) =>
    html`<${Changed}
      task=${newer.task}
      title=${title}
      path=${path}
      query=${{ with: older.id, change }}
      total=${resource.data[change]}
    />`;
  return html`
    <p class="lead" role="status">${summary}</p>
    <${Figures} entries=${figuresOf(resource.data)} />
    ${warnings.map((text) => html`<${Notice} text=${text} />`)}
    ${
      labels.length > 0 &&
      html`<h3>${WORSE}</h3>
        <${Table} label=${WORSE} columns=${LABEL_COLUMNS} rows=${labels} most=${ROWS_AT_FIRST} />`
    }
    ${changed("Broken", "broken")} ${changed("Fixed", "fixed")}
    <h3>Put the new model to work: ${modelName(newer.model)}</h3>
    <${Aliases} aliases=${aliases} model=${newer.model} />
  `;
}
