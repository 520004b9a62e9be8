// One file that a model answers: its progress, its scores or its predictions, and the file again to download.

import { hasLabels, useOpening } from "../label/opening.js";
import { useAction } from "../lib/action.js";
import { EVALUATIONS, getList, pathOf, post, remove, withQuery } from "../lib/api.js";
import { count, counted, date, loss, modelName, percent, roundPercent } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useGet, useResource } from "../lib/resource.js";
import { scoreClaim, scoreInterval } from "../lib/scores.js";
import { hasEnded } from "../lib/state.js";
import { taskOf } from "../lib/tasks.js";
import { Answers } from "../parts/answers.js";
import { Card, Failure, Fold, Notice, Pending } from "../parts/blocks.js";
import { Breakdown, Scores } from "../parts/breakdown.js";
import { Button, Select } from "../parts/controls.js";
import { Download } from "../parts/download.js";
import { Reliability } from "../parts/reliability.js";
import { Progress, Status } from "../parts/status.js";
import { resultsOf } from "./by_task.js";
import { Rereading } from "./rereading.js";

const ROWS_AT_FIRST = 5;
const FILE_FORMATS = [
  ["", "As it came"],
  ["xlsx", "Excel (xlsx)"],
  ["csv", "CSV"],
  ["tsv", "TSV"],
  ["jsonl", "JSON Lines"],
  ["parquet", "Parquet"],
];
const TYPED_FORMATS = ["xlsx", "jsonl", "json", "parquet"]; // in which a text cannot be taken for a formula

function filledInWords({ progress: { rows }, skipped_rows: skipped }) {
  if (skipped === null) return `${counted(rows, "row")} read.`; // an earlier release did not count the skipped ones
  return `${counted(rows - skipped, "row")} filled in${skipped ? `, and ${count(skipped)} skipped` : ""}.`;
}

function resultInWords(evaluation) {
  const { scores, interval: range, scored_rows: scored, task } = evaluation;
  if (!scores) return `${filledInWords(evaluation)} The file has no answers, so there is no score.`;
  if (!range) return `The model's loss on this text is ${loss(scores.loss)}. Lower is better.`;
  const [[name, main]] = Object.entries(scores);
  return `The model ${scoreClaim(task, name, main, counted(scored, "row"))} (95% interval: ${scoreInterval(name, range)}).`;
}

function reviewInWords({ min_precision: wanted, coverage, precision }) {
  const right = precision === null ? "" : ` Of those, ${percent(precision)} are right.`;
  return `At a least precision of ${roundPercent(wanted)}, ${percent(coverage)} of the rows need no review (measured).${right}`;
}

function Rows({ path, task, onlyMistakes }) {
  const [limit, setLimit] = useState(ROWS_AT_FIRST);
  const load = (signal) => getList(`${path}/rows`, { limit, right: onlyMistakes && "false" }, signal);
  const rows = useResource(path, load, { version: limit });
  if (!rows.data) return html`<${Pending} of=${rows} />`;
  if (!rows.data.items.length) return null;
  const title = onlyMistakes ? "Mistakes" : "Predictions";
  return html`
    <h3>${title}</h3>
    <${Answers} label=${title} task=${task} rows=${rows.data.items} />
    ${rows.data.hasMore && html`<${Button} kind="quiet" label="Show more rows" onClick=${() => setLimit(4 * limit)} />`}
  `;
}

function Details({ evaluation, path, isLatest }) {
  const { scores, data, task } = evaluation;
  const { Own } = resultsOf(task);
  return html`
    <${Fold} title="Details" reveal=${isLatest}>
      ${scores && html`<${Scores} of=${scores} />`} ${scores && Own && html`<${Own} of=${evaluation} />`}
      <${Breakdown} task=${task} of=${evaluation} />
      <${Reliability} of=${evaluation} />
      ${data && taskOf(task).has_prompts && html`<${Rows} task=${task} path=${path} onlyMistakes=${Boolean(scores)} />`}
    <//>
  `;
}

/** Gives the user's own file back with the model's answers, as it came or in another format. */
function FilledFile({
  evaluation: { id, status, task, format: own, guarded_cells: guarded },
  path,
  query: [values, change],
}) {
  const key = `save.${id}`;
  const format = FILE_FORMATS.some(([name]) => name === values[key]) ? values[key] : "";
  const label = status === "succeeded" ? "Download with predictions" : "Download the rows so far";
  const isGuarded = guarded > 0 && !TYPED_FORMATS.includes(format || own);
  const guard = `${counted(guarded, "cell")} will start with an apostrophe, so that a spreadsheet runs no formula.`;
  return html`
    <div class="fields">
      <${Select}
        label="Save the file"
        value=${format}
        choices=${FILE_FORMATS}
        onChange=${(value) => change({ [key]: value })}
      />
    </div>
    ${isGuarded && html`<${Notice} tone="plain" text=${guard} />`}
    <${Download} kind="primary" label=${label} path=${withQuery(`${path}/file`, { format })} />
    ${resultsOf(task).redacts && html`<${Download} label="Download it redacted" path=${withQuery(`${path}/file`, { format, redact: true })} />`}
  `;
}

function Review({ evaluation: { id, status, task, data, coverage } }) {
  const opening = useOpening();
  if (status !== "succeeded" || !data || !hasLabels(task) || (coverage ?? 1) === 1) return null;
  const open = () => opening.run({ evaluation: id });
  return html`
    <${Button} label="Review the unsure rows" isOff=${opening.isBusy} onClick=${open} />
    <${Failure} of=${opening} />
  `;
}

function Actions({ evaluation, path, query, onDeleted }) {
  const { status, progress, data, task } = evaluation;
  const steering = useAction((verb) => (verb === "delete" ? remove(path).then(onDeleted) : post(`${path}/${verb}`)));
  function button(label, verb) {
    const click = () => (verb !== "delete" || confirm("Delete this result?")) && steering.run(verb);
    return html`<${Button} kind="quiet" label=${label} isOff=${steering.isBusy} onClick=${click} />`;
  }
  const hasRows = hasEnded(evaluation) && data && progress.rows > 0 && taskOf(task).has_prompts;
  return html`
    ${hasRows && html`<${FilledFile} ...${{ evaluation, path, query }} />`}
    <div class="row">
      ${evaluation.resumable && button("Go on", "resume")}
      ${hasEnded(evaluation) ? button("Delete this result", "delete") : button("Stop", "cancel")}
    </div>
    <${Failure} of=${steering} />
  `;
}

/** `query` is the screen's `useQuery`, in which each evaluation keeps its choices. The rest is for `Rereading`. */
export function Evaluation({ evaluation, isLatest, query, onDeleted, ...rest }) {
  const { id, model, status, progress, created_at: created } = evaluation;
  const path = pathOf(EVALUATIONS, id);
  const file = useGet(pathOf("/files", evaluation.file));
  const name = file.data?.filename ?? (file.error?.status === 404 ? "A deleted file" : "File");
  const byline = html`${modelName(model)} · ${date(created)} <${Status} of=${evaluation} isLive />`;
  const rows = { unit: "Row", done: progress.rows, total: progress.total_rows };
  return html`
    <${Card} title=${name} basis=${byline}>
      ${!hasEnded(evaluation) && html`<${Progress} of=${evaluation} ...${rows} />`}
      ${status === "succeeded" && html`<p class="lead">${resultInWords(evaluation)}</p>`}
      ${status === "succeeded" && evaluation.coverage !== null && html`<p>${reviewInWords(evaluation)}</p>`}
      <${Review} evaluation=${evaluation} />
      <${Rereading} ...${{ evaluation, query, ...rest }} />
      <${Actions} ...${{ evaluation, path, query, onDeleted }} />
      ${status === "succeeded" && html`<${Details} evaluation=${evaluation} path=${path} isLatest=${isLatest} />`}
    <//>
  `;
}
