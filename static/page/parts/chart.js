// A line chart that keeps its zoom as its data grows, and that a run whose loss has exploded cannot flatten.

import { count, loss, percent, range, rough } from "../lib/format.js";
import { useLatest } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { Swatch } from "./colours.js";
import { Button, Check } from "./controls.js";
import { columnsOf, createPlot } from "./plot.js";

const HEADROOM = 1.5; // over the highest loss that any line starts with
const MOST_ZOOM = 10_000;
const KEYS = "Drag to zoom. With the keyboard, the arrows read the values, and + and - zoom.";

// A tick is a round number, so it is written whole: rounding it again would make its neighbours read the same.
const TICK_DIGITS = 12;
const inFull = (value) => value.toLocaleString("en", { maximumSignificantDigits: TICK_DIGITS });
function shortNumber(value) {
  const isLong = value >= 1e5 || (value > 0 && value < 1e-3);
  return isLong ? Number(value.toPrecision(TICK_DIGITS)).toExponential() : inFull(value);
}
const UNITS = {
  share: { value: percent, tick: (share) => `${inFull(100 * share)}%` },
  score: { value: loss, tick: inFull }, // of at most 1, such as a correlation
  loss: { value: loss, tick: shortNumber },
  amount: { value: rough, tick: shortNumber },
};

/** Returns what writes an x with enough decimals to tell the places in this range apart. */
function writerFor([from, to]) {
  const decimals = Math.min(TICK_DIGITS, Math.max(0, 2 - Math.floor(Math.log10(to - from))));
  return (value) => value?.toLocaleString("en", { maximumFractionDigits: decimals }) ?? "–";
}

/** Returns the range of the y axis, and whether any point lies above it. */
function verticalRange(lines, [from, to], { unit, isLog }) {
  const ys = lines.flatMap(({ points }) => points.filter(([x]) => x >= from && x <= to).map(([, y]) => y));
  const highest = Math.max(0, ...ys);
  if (["share", "score"].includes(unit)) return { y: [Math.floor(10 * Math.min(0.9, ...ys)) / 10, 1] };
  if (unit === "amount") return { y: [0, 1.1 * highest || 1] };
  const ceiling = HEADROOM * Math.max(1, ...lines.map(({ points }) => points[0]?.[1] ?? 0));
  const isCut = highest > 2 * ceiling;
  if (isLog) return { isCut, y: [Math.max(1e-4, Math.min(1, ...ys)) / 2, 2 * Math.max(1, highest)] };
  const top = isCut ? ceiling : highest;
  const bottom = Math.min(top, ...ys);
  const margin = 0.08 * (top - bottom) || 0.1;
  return { isCut, y: [Math.max(0, bottom - margin), top + margin] };
}

/** Returns a range of half or twice the width around `centre`, or null if that is the whole. */
function zoomed([from, to], centre, factor, [first, last]) {
  const width = Math.max((to - from) * factor, (last - first) / MOST_ZOOM);
  if (width >= last - first) return null;
  const start = Math.min(Math.max(centre - width / 2, first), last - width);
  return [start, start + width];
}

/** Names each line, with its latest value at or before `x`. */
function Legend({ lines, x, write }) {
  const item = ({ label, hue, points }) => html`
    <li><${Swatch} hue=${hue} /> ${label} <b>${write(points.findLast(([at]) => at <= x)?.[1])}</b></li>
  `;
  return html`<ul class="legend">
    ${lines.map(item)}
  </ul>`;
}

/** Each line has a `label`, a `hue`, a `style` and its [x, y] `points`. The `unit` is one of `UNITS`. */
export function Chart({ title, xLabel = "Step", lines: given, unit, height = 220 }) {
  const [zoom, setZoom] = useState(null);
  const [place, setPlace] = useState(null);
  const [wantsLog, setWantsLog] = useState(false);
  const node = useRef();
  const plot = useRef();

  const lines = given.map((line) => ({ ...line, points: line.points.filter(([, y]) => y !== null) }));
  const columns = columnsOf(lines);
  const [xs] = columns;
  const whole = [0, xs.at(-1) || 1];
  const x = zoom ?? whole;
  const isLog = wantsLog && unit === "loss";
  const { y, isCut } = verticalRange(lines, x, { unit, isLog });
  const ranges = useLatest({ x, y });
  const isWhole = xLabel === "Step";

  useLayoutEffect(() => {
    const leaving = new AbortController();
    const gestures = { onZoom: setZoom, onPoint: setPlace };
    const ticks = { x: inFull, y: UNITS[unit].tick };
    const options = { lines, height, isWhole, isLog, ticks, ranges: () => ranges.current };
    plot.current = createPlot(node.current, { ...options, ...gestures }, leaving.signal);
    return () => leaving.abort();
  }, [lines.map(({ hue, style }) => `${hue}${style}`).join(), unit, isWhole, isLog]);
  useLayoutEffect(() => plot.current.setData(columns), [given, zoom, isLog]);

  function onKeyDown(event) {
    const current = place ?? xs.length - 1;
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
    if (!xs.length || event.ctrlKey || event.metaKey || event.altKey || !(move || factor)) return;
    event.preventDefault();
    if (factor) return setZoom(zoomed(x, xs[current], factor, whole));
    const next = Math.min(Math.max(current + move, 0), xs.length - 1);
    if (xs[next] < x[0] || xs[next] > x[1]) setZoom(zoomed(x, xs[next], 1, whole));
    else plot.current.setCursor({ left: plot.current.valToPos(xs[next], "x"), top: 0 });
    setPlace(next);
  }

  const at = xs[place] ?? xs.at(-1);
  const writeX = isWhole ? count : writerFor(x);
  const whenCut = isLog ? "Log scale" : `Losses above ${rough(y[1])} are off the chart. Show them on a log scale`;
  return html`
    <div class="chart" role="group" aria-label=${title} data-points=${xs.length}>
      <div ref=${node} role="img" aria-label="${title}. ${KEYS}" title=${KEYS} tabindex="0" onKeyDown=${onKeyDown} />
      <div class="row">
        <span class="faint">${xLabel} ${writeX(at)}</span>
        <${Legend} lines=${lines} x=${at} write=${UNITS[unit].value} />
      </div>
      ${(isCut || isLog) && html`<${Check} label=${whenCut} value=${wantsLog} onChange=${setWantsLog} />`}
      ${
        zoom &&
        html`
          <p class="row faint">
            Zoomed to ${range(x, writeX)}.
            <${Button} kind="quiet" label="Show the whole run" onClick=${() => setZoom(null)} />
          </p>
        `
      }
    </div>
  `;
}
