// One file that a model answers: its progress, its scores or its predictions, and the file again to download.

import { useAction } from "../lib/action.js";
import { EVALUATIONS, getList, pathOf, post, remove, withQuery } from "../lib/api.js";
import { counted, date, interval, loss, modelName, percent, scoreName } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useGet, useResource } from "../lib/resource.js";
import { SETTINGS, typed } from "../lib/settings.js";
import { hasEnded } from "../lib/state.js";
import { Card, Failure, Figures, Fold, Notice, Pending } from "../parts/blocks.js";
import { Answers, Breakdown } from "../parts/breakdown.js";
import { Button, Input, Select } from "../parts/controls.js";
import { Download } from "../parts/download.js";
import { Progress, Status } from "../parts/status.js";

const ROWS_AT_FIRST = 5;
const SAME_ROLES = [
  ["text_column", "prompt_column", "prompt_template"],
  ["label_column", "completion_column"],
];

const FILE_FORMATS = [
  ["", "As it came"],
  ["xlsx", "Excel (xlsx)"],
  ["csv", "CSV"],
  ["tsv", "TSV"],
  ["jsonl", "JSON Lines"],
  ["parquet", "Parquet"],
];
const TYPED_FORMATS = ["xlsx", "jsonl", "json", "parquet"]; // in which a text cannot be taken for a formula

function resultInWords({ scores, interval: range, scored_rows: scored, progress, task }) {
  if (!scores) return `${counted(progress.rows, "row")} filled in. The file has no answers, so there is no score.`;
  if (!range) return `The model's loss on this text is ${loss(scores.loss)}. Lower is better.`;
  const right = task === "label" ? "right" : "exactly right";
  const [main] = Object.values(scores);
  return `The model is ${right} on ${percent(main)} of ${counted(scored, "row")} (95% interval: ${interval(range)}).`;
}

function Rows({ path, onlyMistakes }) {
  const [limit, setLimit] = useState(ROWS_AT_FIRST);
  const load = (signal) => getList(`${path}/rows`, { limit, right: onlyMistakes && "false" }, signal);
  const rows = useResource(path, load, { version: limit });
  if (!rows.data) return html`<${Pending} of=${rows} />`;
  if (!rows.data.items.length) return null;
  const title = onlyMistakes ? "Mistakes" : "Predictions";
  return html`
    <h3>${title}</h3>
    <${Answers} label=${title} rows=${rows.data.items} />
    ${rows.data.hasMore && html`<${Button} kind="quiet" label="Show more rows" onClick=${() => setLimit(4 * limit)} />`}
  `;
}

function Details({ evaluation, path, isLatest }) {
  const { scores, data, task } = evaluation;
  const write = (name) => (["loss", "perplexity"].includes(name) ? loss : percent);
  const figures = Object.entries(scores ?? {}).map(([name, value]) => [
    scoreName(name),
    write(name)(value),
    "measured",
  ]);
  return html`
    <${Fold} title="Details" reveal=${isLatest}>
      ${scores && html`<${Figures} entries=${figures} />`}
      <${Breakdown} of=${evaluation} />
      ${data && task !== "text" && html`<${Rows} path=${path} onlyMistakes=${Boolean(scores)} />`}
      ${evaluation.notes.map((note) => html`<${Notice} tone="plain" text=${note} />`)}
    <//>
  `;
}

/** Asks for the one option that kept the file from being read, and puts a new evaluation in the failed one's place. */
function Mend({ evaluation: { id, model, file, data, error } }) {
  const [value, setValue] = useState("");
  const option = error.param.slice("data.".length);
  const mending = useAction(async () => {
    const rivals = SAME_ROLES.find((names) => names.includes(option)) ?? [];
    const cleared = Object.fromEntries(rivals.map((name) => [name, null]));
    await post(EVALUATIONS, { model, file, data: { ...data, ...cleared, [option]: typed(error.param, value) } });
    await remove(pathOf(EVALUATIONS, id));
  });
  const field = { label: SETTINGS[error.param].label, value, error, onChange: setValue };
  const offered = SETTINGS[error.param].choices ?? error.choices?.map((name) => [name]);
  const choices = offered && error.param !== "data.prompt_template" && [["", "Choose…"], ...offered];
  return html`
    ${choices ? html`<${Select} choices=${choices} ...${field} />` : html`<${Input} ...${field} />`}
    <${Button} kind="primary" label="Read it again" isOff=${!value || mending.isBusy} onClick=${mending.run} />
    <${Failure} of=${mending} />
  `;
}

function Trouble({ evaluation }) {
  const { error, data } = evaluation;
  if (!error) return null;
  const canBeMended = data && error.param?.startsWith("data.") && error.param in SETTINGS;
  return canBeMended
    ? html`<${Mend} evaluation=${evaluation} />`
    : html`<${Notice} tone="bad" text=${error.message} />`;
}

/** Gives the user's own file back with the model's answers, as it came or in another format. */
function FilledFile({ evaluation: { status, format: own, guarded_cells: guarded }, path }) {
  const [format, setFormat] = useState("");
  const label = status === "succeeded" ? "Download with predictions" : "Download the rows so far";
  const isGuarded = guarded > 0 && !TYPED_FORMATS.includes(format || own);
  const guard = `${counted(guarded, "cell")} will start with an apostrophe, so that a spreadsheet runs no formula.`;
  return html`
    <div class="fields">
      <${Select} label="Save the file" value=${format} choices=${FILE_FORMATS} onChange=${setFormat} />
    </div>
    ${isGuarded && html`<${Notice} tone="plain" text=${guard} />`}
    <${Download} kind="primary" label=${label} path=${withQuery(`${path}/file`, { format })} />
  `;
}

function Actions({ evaluation, path }) {
  const { status, progress, data, task } = evaluation;
  const steering = useAction((verb) => (verb === "delete" ? remove(path) : post(`${path}/${verb}`)));
  function button(label, verb) {
    const click = () => (verb !== "delete" || confirm("Delete this result?")) && steering.run(verb);
    return html`<${Button} kind="quiet" label=${label} isOff=${steering.isBusy} onClick=${click} />`;
  }
  const hasRows = hasEnded(evaluation) && data && progress.rows > 0 && task !== "text";
  return html`
    ${hasRows && html`<${FilledFile} evaluation=${evaluation} path=${path} />`}
    <div class="row">
      ${evaluation.resumable && button("Go on", "resume")}
      ${hasEnded(evaluation) ? button("Delete this result", "delete") : button("Stop", "cancel")}
    </div>
    <${Failure} of=${steering} />
  `;
}

export function Evaluation({ evaluation, isLatest }) {
  const { id, model, status, progress, created_at: created } = evaluation;
  const path = pathOf(EVALUATIONS, id);
  const file = useGet(pathOf("/files", evaluation.file));
  const name = file.data?.filename ?? (file.error?.status === 404 ? "A deleted file" : "File");
  const byline = html`${modelName(model)} · ${date(created)} <${Status} of=${evaluation} isLive />`;
  const rows = { unit: "Row", done: progress.rows, total: progress.total_rows };
  return html`
    <${Card} title=${name} basis=${byline}>
      ${!hasEnded(evaluation) && html`<${Progress} of=${evaluation} ...${rows} />`}
      <${Trouble} evaluation=${evaluation} />
      ${evaluation.warnings.map((warning) => html`<${Notice} text=${warning} />`)}
      ${status === "succeeded" && html`<p class="lead">${resultInWords(evaluation)}</p>`}
      <${Actions} evaluation=${evaluation} path=${path} />
      ${status === "succeeded" && html`<${Details} evaluation=${evaluation} path=${path} isLatest=${isLatest} />`}
    <//>
  `;
}
