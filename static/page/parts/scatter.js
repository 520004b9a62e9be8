// The numbers that a model gave, against the right ones, on two axes of one scale.

import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Fold } from "./blocks.js";
import { Table } from "./table.js";

const MOST_TICKS = 5;

const written = (value) => value.toLocaleString("en", { maximumSignificantDigits: 12 });
const column = (title, sortKey) => ({ title, kind: "number", sortKey, cell: (point) => written(sortKey(point)) });
const COLUMNS = [column("The file says", ([right]) => right), column("The model said", ([, given]) => given)];

/** Returns round numbers at even steps, from below the least of some values to above the greatest. */
function ticksFor(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const rough = (most - least || Math.abs(most) || 1) / MOST_TICKS;
  const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
  const first = Math.floor(least / step);
  return Array.from({ length: Math.max(1, Math.ceil(most / step) - first) + 1 }, (_, place) => (first + place) * step);
}

/** Each of the `points` is a row's right number and its prediction. */
export function Scatter({ points }) {
  const ticks = ticksFor(points.flat());
  const share = (value) => (value - ticks[0]) / (ticks.at(-1) - ticks[0]);
  const across = (value) => `${100 * share(value)}%`;
  const up = (value) => `${100 * (1 - share(value))}%`;
  const short = (value) =>
    Math.abs(ticks[1] - ticks[0]) < 1000
      ? written(value)
      : value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 6 });
  const tick = (value) => html`
    <line x1="0" x2="100%" y1=${up(value)} y2=${up(value)} />
    <text x="-8" y=${up(value)} dy="4" text-anchor="end">${short(value)}</text>
    <text x=${across(value)} y="100%" dy="18" text-anchor="middle">${short(value)}</text>
  `;
  return html`
    <div class="stack tight">
      <div class="reliability scatter">
        <span class="faint">The model said</span>
        <svg role="img" aria-label="The model's numbers, against the file's. The table below has its figures.">
          ${ticks.map(tick)}
          <line class="ideal" x1="0" y1="100%" x2="100%" y2="0" />
          ${points.map(([right, given]) => html`<circle cx=${across(right)} cy=${up(given)} r="3" />`)}
        </svg>
        <span class="faint">The file says</span>
      </div>
      <p class="faint">
        The dots are ${count(points.length)} of the scored rows. One on the dashed line is exactly right.
      </p>
      <${Fold} title="The plot as a table"><${Table} label="Numbers" columns=${COLUMNS} rows=${points} most=${10} /><//>
    </div>
  `;
}
