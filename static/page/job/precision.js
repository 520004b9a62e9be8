// How often the answers that nobody reviews must be right, and what share of the rows that leaves to review.
// The tabs Results and Use share the choice, as `precision` in their queries.

import { count, counted, percent, roundPercent } from "../lib/format.js";
import { html } from "../lib/html.js";
import { changeAsLeft, href } from "../lib/route.js";
import { labelOf } from "../lib/settings.js";
import { Card, Figures, Fold, Notice } from "../parts/blocks.js";
import { Input, Select } from "../parts/controls.js";
import { Reliability } from "../parts/reliability.js";
import { Table } from "../parts/table.js";

const USUAL = 0.95;
const LABEL = labelOf("min_precision");

/** Rounds the share that passes first, so that the two shares add up as they are written. */
const reviewed = ({ coverage }) => 1 - Number((100 * coverage).toFixed(1)) / 100;

const COLUMNS = [
  { title: LABEL, cell: (each) => roundPercent(each.min_precision) },
  { title: "Automated", kind: "number", cell: (each) => percent(each.coverage) },
  { title: "To review", kind: "number", cell: (each) => percent(reviewed(each)) },
  { title: "Right", kind: "number", cell: (each) => percent(each.precision) },
  { title: "Least confidence", kind: "number", cell: (each) => percent(each.threshold) },
];

/** Returns the precision that a tab's choices hold, or null if they leave it to the model. */
export const precisionIn = ({ precision }) => (precision > 0 && precision < 1 ? Number(precision) : null);

function choose(job, change, precision) {
  for (const tab of ["results", "use"]) changeAsLeft(`jobs/${job.id}/${tab}`, { precision });
  change({ precision });
}

function refusalInWords({ min_precision: wanted, rows_to_promise: needed }, rows) {
  const reason =
    rows < needed
      ? `The scored rows are too few to promise ${roundPercent(wanted)}: it takes at least ${count(needed)}, and there are ${count(rows)}.`
      : `${roundPercent(wanted)} cannot be promised: too few of the ${count(rows)} scored rows are both sure and right.`;
  return `${reason} Every row would go to review. Ask for less, or train on more rows.`;
}

const sharesInWords = (each) => `${percent(each.coverage)} automated, and ${percent(reviewed(each))} to review`;

function Slider({ job, scores: { thresholds, rows }, query: [values, change] }) {
  const wanted = precisionIn(values) ?? job.min_precision ?? USUAL;
  const chosen = thresholds.find((each) => each.min_precision >= wanted) ?? thresholds.at(-1);
  const words = roundPercent(chosen.min_precision);
  const column = (each) => html`
    <span class=${each === chosen ? "chosen" : null}><span style=${{ height: `${100 * each.coverage}%` }} /></span>
  `;
  const figures = [
    ["Automated", percent(chosen.coverage), "measured"],
    ["To review", percent(reviewed(chosen)), "measured"],
    ["Right, if automated", percent(chosen.precision), "measured"],
  ];
  const rule =
    `An answer passes from ${percent(chosen.threshold)} confidence. That is chosen on these ` +
    `${counted(rows, "row")}, with a margin for their number.`;
  return html`
    <div class="stack tight precision">
      <${Input}
        label="${LABEL}: ${words}"
        hint=${job.min_precision && `The model's own is ${roundPercent(job.min_precision)}.`}
        type="range"
        max=${thresholds.length - 1}
        value=${thresholds.indexOf(chosen)}
        aria-valuetext="${words}: ${sharesInWords(chosen)}"
        onChange=${(place) => choose(job, change, String(thresholds[place].min_precision))}
      />
      <div class="coverages" aria-hidden="true">${thresholds.map(column)}</div>
      <p class="row faint ends" aria-hidden="true">
        <span>${roundPercent(thresholds[0].min_precision)}</span> <span>The share automated, at each precision</span>
        <span>${roundPercent(thresholds.at(-1).min_precision)}</span>
      </p>
      <${Figures} entries=${figures} />
      ${
        chosen.threshold === null
          ? html`<${Notice} text=${refusalInWords(chosen, rows)} />`
          : html`<p class="faint">
              ${rule}
              <a href=${href(`jobs/${job.id}/use`, { precision: chosen.min_precision })}>Use it at ${words}</a>
            </p>`
      }
      <${Fold} title="Every precision as a table">
        <${Table} label="Precisions, measured" columns=${COLUMNS} rows=${thresholds} />
      <//>
    </div>
  `;
}

export function PrecisionCard({ job, scores, query }) {
  if (!scores.thresholds?.length) return null;
  return html`
    <${Card} title="What it can answer alone" basis="measured at step ${count(scores.step)}">
      <div class="columns"><${Slider} ...${{ job, scores, query }} /><${Reliability} of=${scores} /></div>
    <//>
  `;
}

/** The shares that it names are those of the step that `scores` are from, so it names none for another `step`. */
export function PrecisionPicker({ job, scores, step, query: [values, change] }) {
  const wanted = precisionIn(values);
  if (!scores?.thresholds?.length && !wanted) return null;
  const thresholds = scores?.thresholds ?? [];
  const precisions = [...new Set([...thresholds.map((each) => each.min_precision), wanted])].filter(Boolean).sort();
  const own = job.min_precision ? `The model's own: ${roundPercent(job.min_precision)}` : "None: review no row";
  const known =
    step === scores?.step && thresholds.find((each) => each.min_precision === (wanted ?? job.min_precision));
  const hint = "The column needs_review marks the less sure rows, so that the others are right this often.";
  return html`
    <${Select}
      label=${LABEL}
      value=${wanted ?? ""}
      choices=${[["", own], ...precisions.map((each) => [each, roundPercent(each)])]}
      hint=${known?.threshold ? `${hint} Of the job's scored rows: ${sharesInWords(known)} (measured).` : hint}
      onChange=${(precision) => choose(job, change, precision)}
    />
    ${known?.threshold === null && html`<${Notice} text=${refusalInWords(known, scores.rows)} />`}
  `;
}
