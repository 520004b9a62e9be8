// Draws lines with uPlot. It holds no view of its own: the chart gives it the ranges, and hears of the user's gestures.

import uPlot from "../../vendor/uplot/uPlot.esm.js";
import { colourOf } from "./colours.js";

const WHOLE_STEPS = Array.from({ length: 27 }, (_, place) => [1, 2, 5][place % 3] * 10 ** Math.floor(place / 3));
const LETTER_PIXELS = 7;
const WIDTHS = { line: 1.5, faint: 1.25, dots: 2 };

const read = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const variable = (name) => () => read(name);

/** Returns the pixels that an axis needs for its labels, which grow longer as the user zooms. */
const widthFor = (_, labels) =>
  Math.max(52, 14 + LETTER_PIXELS * Math.max(0, ...(labels ?? []).map(({ length }) => length)));

function seriesOf({ hue, style = "line" }) {
  const stroke = () => colourOf(hue, read);
  const points = { show: style === "dots" ? true : undefined, size: style === "dots" ? 6 : 3, stroke, fill: stroke };
  return { stroke, points, width: WIDTHS[style], alpha: style === "faint" ? 0.7 : 1, spanGaps: true };
}

/** Returns uPlot's columns: every x of any line, and then each line's y at those, or null. */
export function columnsOf(lines) {
  const known = lines.map(({ points }) => new Map(points));
  const xs = [...new Set(known.flatMap((points) => [...points.keys()]))].sort((a, b) => a - b);
  return [xs, ...known.map((points) => xs.map((x) => points.get(x) ?? null))];
}

/** Returns a plot in `node`, which asks `ranges()` for its x and y at each draw. `leaving` ends it. */
export function createPlot(node, { lines, height, isWhole, isLog, ticks, ranges, onZoom, onPoint }, leaving) {
  const grid = { stroke: variable("line"), width: 1 };
  const axis = { stroke: variable("faint"), font: `12px ${getComputedStyle(node).fontFamily}`, ticks: { show: false } };
  const labels = (write) => (_, values) => values.map((value) => (value === null ? "" : write(value)));

  function selected({ select }) {
    if (select.width > 4) onZoom([select.left, select.left + select.width].map((left) => plot.posToVal(left, "x")));
    plot.setSelect({ width: 0, height: 0 }, false);
  }
  const options = {
    width: node.clientWidth,
    height,
    padding: [8, 16, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { setScale: false }, bind: { dblclick: () => () => onZoom(null) } },
    scales: { x: { time: false, range: () => ranges().x }, y: { distr: isLog ? 3 : 1, range: () => ranges().y } },
    axes: [
      {
        ...axis,
        grid: { show: false },
        size: 26,
        space: 70,
        values: labels(ticks.x),
        ...(isWhole && { incrs: WHOLE_STEPS }),
      },
      { ...axis, grid, size: widthFor, values: labels(ticks.y) },
    ],
    series: [{}, ...lines.map(seriesOf)],
    hooks: { setSelect: [selected], setCursor: [({ cursor }) => onPoint(cursor.idx)] },
  };
  const plot = new uPlot(options, columnsOf(lines), node);

  const fit = () => leaving.aborted || plot.setSize({ width: node.clientWidth, height });
  const resized = new ResizeObserver(() => requestAnimationFrame(fit));
  resized.observe(node);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(), { signal: leaving });
  leaving.addEventListener("abort", () => {
    resized.disconnect();
    plot.destroy();
  });
  return plot;
}
