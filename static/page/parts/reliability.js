// Whether a model's confidence can be trusted: how often its answers were right, against how sure it was of them.

import { count, counted, percent, roundPercent } from "../lib/format.js";
import { html } from "../lib/html.js";
import { scoreValue } from "../lib/scores.js";
import { Fold } from "./blocks.js";
import { Table } from "./table.js";

const TICKS = [0, 0.25, 0.5, 0.75, 1];
const LEAST_RADIUS = 2.5;
const MOST_RADIUS = 10;
const COLUMNS = [
  { title: "Mean confidence", kind: "number", cell: (bin) => percent(bin.confidence) },
  { title: "Right, measured", kind: "number", cell: (bin) => percent(bin.accuracy) },
  { title: "Rows", kind: "number", cell: (bin) => count(bin.rows) },
];

const across = (share) => `${100 * share}%`;
const up = (share) => across(1 - share);

function Plot({ bins }) {
  const most = Math.max(...bins.map(({ rows }) => rows));
  const tick = (share) => html`
    <line x1="0" x2="100%" y1=${up(share)} y2=${up(share)} />
    <text x="-8" y=${up(share)} dy="4" text-anchor="end">${roundPercent(share)}</text>
    <text x=${across(share)} y="100%" dy="18" text-anchor="middle">${roundPercent(share)}</text>
  `;
  const dot = ({ confidence, accuracy, rows }) => html`
    <circle
      cx=${across(confidence)}
      cy=${up(accuracy)}
      r=${Math.max(LEAST_RADIUS, MOST_RADIUS * Math.sqrt(rows / most))}
    >
      <title>${counted(rows, "row")}: ${percent(confidence)} sure, and ${percent(accuracy)} right</title>
    </circle>
  `;
  return html`
    <div class="reliability">
      <span class="faint">Right</span>
      <svg role="img" aria-label="The share that was right, against the confidence. The table below has its figures.">
        ${TICKS.map(tick)}
        <line class="ideal" x1="0" y1="100%" x2="100%" y2="0" />
        ${bins.map(dot)}
      </svg>
      <span class="faint">Confidence</span>
    </div>
  `;
}

/** Takes a job's scores or an evaluation. */
export function Reliability({ of: { reliability: bins, scores } }) {
  if (!bins?.length) return null;
  return html`
    <div class="stack tight">
      <h3>Is it as right as it is sure?</h3>
      <${Plot} bins=${bins} />
      <p class="faint">
        The calibration error is <b>${scoreValue("calibration_error", scores.calibration_error)}</b> (measured): the
        rows' mean distance from the dashed line. A dot below it was too sure, and a larger dot has more rows.
      </p>
      <${Fold} title="The plot as a table"><${Table} label="Reliability" columns=${COLUMNS} rows=${bins} /><//>
    </div>
  `;
}
