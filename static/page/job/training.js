// How a job trained: its losses, speed and energy, its log and its settings.

import { settingValue } from "../compare/setting_words.js";
import { JOBS, pathOf } from "../lib/api.js";
import { bytes, count, duration, energyBasis, joules, loss } from "../lib/format.js";
import { html } from "../lib/html.js";
import { figuresOf, fitsHead, isHeadOnly, isOutOfFold } from "../lib/results.js";
import { settingsOf, labelOf } from "../lib/settings.js";
import { taskOf } from "../lib/tasks.js";
import { Card, Figures, Fold, Message, Pending } from "../parts/blocks.js";
import { Chart } from "../parts/chart.js";
import { Download } from "../parts/download.js";
import { Table } from "../parts/table.js";
import { LossChart } from "./loss_chart.js";
import { useReport } from "./report.js";

const ENCODER_LOSSES =
  "Step 1 fits the head on the frozen encoder. Fine-tuning starts by making that head less sure, so the loss jumps.";
const SETTING_COLUMNS = [
  { title: "Setting", cell: ([name]) => labelOf(name) },
  { title: "Value", kind: "prose", cell: ([name, value]) => settingValue(name, value) },
];

function Log({ job }) {
  const events = useReport(job, "events?limit=200");
  if (!events.data) return html`<${Pending} of=${events} />`;
  const item = ({ id, created_at: time, level, message }) => html`
    <li key=${id} class=${level}>
      <span class="faint">${new Date(time * 1000).toLocaleTimeString("en-GB")}</span>
      <span><${Message} text=${message} /></span>
    </li>
  `;
  return html`<ul class="log" aria-label="Log" tabindex="0">
    ${events.data.data.map(item)}
  </ul>`;
}

function Curves({ job, metrics, basis }) {
  if (!metrics.data) return html`<${Pending} of=${metrics} />`;
  const rows = metrics.data.data;
  const steps = rows.filter((row) => row.step);
  const line = (label, hue, value) => [{ label, hue, points: steps.map((row) => [row.step, value(row)]) }];
  const speed = line("Tokens a second", 2, (row) => row.tokens / row.seconds);
  const energy = line("Joules so far", 5, (row) => row.elapsed_joules);
  const note = fitsHead(job) ? ENCODER_LOSSES : taskOf(job.task).losses;
  return html`
    <${Card} title="Loss" basis="measured">
      <${LossChart} rows=${rows} />
      ${note && html`<p class="faint">${note}</p>`}
      <${Download} kind="quiet" label="Download every step as CSV" path="${pathOf(JOBS, job.id)}/metrics?format=csv" />
    <//>
    <div class="columns">
      <${Card} title="Speed" basis="measured"><${Chart} title="Speed" unit="amount" height=${130} lines=${speed} /><//>
      <${Card} title="Energy" basis=${basis}><${Chart} title="Energy" unit="amount" height=${130} lines=${energy} /><//>
    </div>
  `;
}

/** Returns the latest validation loss of a trained step, and its basis. */
function validationLossOf(job) {
  if (job.results.valid_loss === null && !isOutOfFold(job)) return [loss(null), "none is held out"];
  if (figuresOf(job).valid_loss === null) return [loss(null), "no step has been checked"];
  const when = job.status === "succeeded" ? "last step" : "latest check";
  return [loss(job.results.valid_loss), `measured${isOutOfFold(job) ? " out of fold" : ""}, ${when}`];
}

export function TrainingTab({ job, metrics }) {
  const { results } = job;
  const basis = energyBasis(results.energy?.source, results.energy?.shared);
  const figures = [
    ["Training loss", loss(results.train_loss), "measured, last step"],
    ["Validation loss", ...validationLossOf(job)],
    ["Tokens a second", count(results.tokens_per_second), "measured"],
    ["Time", duration(results.seconds), "measured"],
    ["Energy", joules(results.energy?.joules), basis],
    ["Peak memory", bytes(results.peak_memory_bytes), "measured"],
  ];
  const hasTrained = job.progress.step > 0;
  const settings = [["Id", job.id], ...[...settingsOf(job)].filter(([, value]) => value !== null)];
  return html`
    ${hasTrained && html`<div class="card"><${Figures} entries=${figures} /></div>`}
    ${hasTrained && !isHeadOnly(job) && html`<${Curves} job=${job} metrics=${metrics} basis=${basis} />`}
    <${Card} title="Log">
      <${Log} job=${job} />
      <${Fold} title="All settings"><${Table} label="Settings" columns=${SETTING_COLUMNS} rows=${settings} /><//>
    <//>
  `;
}
