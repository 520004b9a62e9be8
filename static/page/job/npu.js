// What an NPU would change for a job: this machine beside the model of one, its tile plan, and its time by shape.

import { bytes, count, counted, energyBasis, joules, range, rough, shortTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useQuery } from "../lib/route.js";
import { hasEnded } from "../lib/state.js";
import { Card, Figures, Notice, Pending } from "../parts/blocks.js";
import { Swatch, colourOf } from "../parts/colours.js";
import { Select } from "../parts/controls.js";
import { Table } from "../parts/table.js";
import { useReport } from "./report.js";

const STAGE_HUES = { copy: 1, convert: 5, transpose: 3, sync: 4, reconfigure: 6, kernel: 0 };
const HOST_HUE = 2;

const dimensions = (values) => values.join(" × ");
const total = (stages) => Object.values(stages).reduce((sum, seconds) => sum + seconds, 0);

function effectInWords({ device, totals, projection }) {
  if (!totals.offloaded_calls_per_step) {
    return `With an ${device} NPU nothing would change, since the matmuls are too small for it: that is modelled.`;
  }
  const { speedup, step_seconds: seconds } = projection;
  let effect = speedup > 1 ? `${speedup.toFixed(1)} times as fast` : `${(1 / speedup).toFixed(1)} times as slowly`;
  if (effect.startsWith("1.0 ")) effect = "about as fast";
  const steps = `${shortTime(seconds)} a step in place of ${shortTime(totals.step_seconds)}`;
  return `With an ${device} NPU this job would train ${effect}, at ${steps}: that is modelled, and nothing ran on one.`;
}

function SideBySide({ report: { totals, projection, counts, device, steps }, basis }) {
  const { step_joules: energy, npu_watts: watts } = projection;
  const moved = (counts.traffic.a_bytes + counts.traffic.b_bytes + counts.traffic.c_bytes) / steps;
  const here = [
    ["A step", shortTime(totals.step_seconds), "measured"],
    ["Matmuls to offload", shortTime(projection.replaced_host_seconds), "measured, less updates"],
    ["Energy a step", joules(totals.step_joules), basis],
  ];
  const there = [
    ["A step", shortTime(projection.step_seconds), "modelled"],
    ["Offloaded matmuls", shortTime(projection.offload_seconds), "modelled"],
    ["Energy a step", `${range([energy.low, energy.high])} J`, "modelled"],
  ];
  return html`
    <div class="columns">
      <${Card} title="This machine">
        <${Figures} entries=${here} />
        <p class="faint">${counted(totals.calls_per_step, "matmul")} and ${rough(totals.flops / 1e9)} GFLOP a step.</p>
      <//>
      <${Card} title="With ${device}">
        <${Figures} entries=${there} />
        <p class="faint">
          ${bytes(moved)} through the shims a step. The NPU's ${range([watts.low, watts.high], rough, " to ")} W are
          assumed.
        </p>
      <//>
    </div>
  `;
}

function planInWords({ padded, tiling }) {
  const { row_blocks: rows, column_blocks: columns } = tiling;
  const blocks = rows * columns === 1 ? "1 block" : `${rows} × ${columns} blocks`;
  const alongK = tiling.k_blocks > 1 ? ` for each of ${tiling.k_blocks} parts of K, which the host adds` : "";
  return (
    `Padded to ${dimensions(padded)}, and cut into ${blocks}${alongK}. Each core makes ` +
    `${counted(tiling.tiles_per_core, "tile")} of C from ${counted(tiling.k_tiles, "product")} each. ` +
    `Dispatches: ${tiling.dispatches}.`
  );
}

function TilePlan({ report: { array, int8, tile, shapes }, query: [{ shape: place = "0" }, change] }) {
  const planned = shapes.filter((shape) => shape.tiling);
  const chosen = planned[place] ?? planned[0];
  const layout = chosen?.factor_type === "int8" ? int8 : { tile, l1: array.l1 };
  const [m, k, n] = layout.tile;
  const line = (kind, label) => Array.from({ length: array.columns }, () => html`<div class=${kind}>${label}</div>`);
  const choices = planned.map((each, index) => [index, `${dimensions(each.shape)}, ${each.factor_type}`]);
  return html`
    <${Card} title="The array" basis=${array.description}>
      <div class="columns">
        <div
          class="array"
          role="img"
          aria-label="${array.rows} by ${array.columns} cores, over memory and shim tiles"
          style=${{ gridTemplateColumns: `repeat(${array.columns}, 1fr)` }}
        >
          ${Array.from({ length: array.rows }, () => line("core", `${m}×${n}`))} ${line("memory", "memory")}
          ${line("shim", "shim")}
        </div>
        <div class="stack">
          <p>
            A core multiplies ${m} × ${k} of A by ${k} × ${n} of B, in ${count(layout.l1.used_bytes)} of its
            ${count(layout.l1.capacity_bytes)} bytes.
          </p>
          ${
            chosen &&
            html`
              <${Select} label="Shape" value=${place} choices=${choices} onChange=${(shape) => change({ shape })} />
              <p>${planInWords(chosen)}</p>
            `
          }
        </div>
      </div>
    <//>
  `;
}

function Shapes({ report: { shapes, totals } }) {
  const longest = Math.max(...shapes.flatMap((shape) => [shape.host_seconds, total(shape.modelled_seconds)]));
  const stages = Object.entries(STAGE_HUES).filter(([name]) => name !== "convert" || totals.modelled_seconds.convert);
  const part = (seconds, hue) =>
    html`<span style=${{ background: colourOf(hue), width: `${(100 * seconds) / longest}%` }} />`;
  const bars = (shape) => html`
    <div class="stages">${part(shape.host_seconds, HOST_HUE)}</div>
    <div class="stages">${stages.map(([name, hue]) => part(shape.modelled_seconds[name], hue))}</div>
  `;
  const modelled = (shape) => (shape.reason ? "stays on the host" : shortTime(total(shape.modelled_seconds)));
  const columns = [
    { title: "M × K × N", cell: (shape) => dimensions(shape.shape) },
    { title: "Type", cell: (shape) => shape.factor_type },
    { title: "Calls", kind: "number", cell: (shape) => rough(shape.calls_per_step) },
    { title: "Here, measured", kind: "number", cell: (shape) => shortTime(shape.host_seconds) },
    { title: "NPU, modelled", kind: "number", cell: modelled },
    { title: "Both", kind: "bars", cell: bars },
  ];
  const key = (hue, words, seconds) => html`<li><${Swatch} hue=${hue} /> ${words} <b>${shortTime(seconds)}</b></li>`;
  return html`
    <${Card} title="A step's matmuls, by shape and stage">
      <ul class="legend">
        ${key(HOST_HUE, "this machine, measured", totals.host_seconds)}
        ${stages.map(([name, hue]) => key(hue, `${name}, modelled`, totals.modelled_seconds[name]))}
      </ul>
      <${Table} label="Matmuls by shape" columns=${columns} rows=${shapes} />
    <//>
  `;
}

export function NpuTab({ job, initial }) {
  const query = useQuery(initial);
  const offload = useReport(job, "offload");
  const report = offload.data;
  if (!report) return html`<${Pending} of=${offload} />`;
  if (!report.projection) {
    const when = hasEnded(job) ? "This job took none." : "This job has taken none yet.";
    return html`<p class="lead">What an NPU would change is modelled from a job's steps. ${when}</p>`;
  }
  return html`
    <p class="lead">${effectInWords(report)}</p>
    <${SideBySide} report=${report} basis=${energyBasis(job.results.energy?.source, job.results.energy?.shared)} />
    <${TilePlan} report=${report} query=${query} />
    <${Shapes} report=${report} />
    ${report.notes.map((note) => html`<${Notice} tone="plain" text=${note} />`)}
  `;
}
