// The machine that the service runs on, its workers, and the nodes of its cluster.

import { bytes, count, duration, energyBasis, shortId } from "./lib/format.js";
import { html } from "./lib/html.js";
import { href } from "./lib/route.js";
import { isStalled, useService } from "./lib/state.js";
import { Card, Figures, Heading, Notice } from "./parts/blocks.js";
import { Table } from "./parts/table.js";

function workInWords(ids) {
  const item = (id) =>
    id.startsWith("ftjob-")
      ? html`<p><a href=${href(`jobs/${id}`)}>job ${shortId(id)}</a></p>`
      : html`<p><a href=${href(`evaluations/${id}`)}>answering a file</a></p>`;
  return ids.length ? ids.map(item) : "nothing";
}

const WORKER_COLUMNS = [
  { title: "Process", cell: (worker) => worker.pid },
  { title: "State", cell: (worker) => (isStalled(worker) ? `silent for ${duration(worker.silent_seconds)}` : "alive") },
  { title: "Threads", kind: "number", cell: (worker) => worker.threads },
  { title: "Working on", cell: (worker) => workInWords(worker.work) },
];
const NODE_COLUMNS = [
  { title: "Node", cell: (node) => html`${node.name} <span class="faint">${node.address}</span>` },
  { title: "Cores", kind: "number", cell: (node) => count(node.cores) },
  { title: "Memory", kind: "number", cell: (node) => bytes(node.memory_bytes) },
  { title: "Processor", kind: "prose", cell: (node) => (node.cpu ? `${node.cpu} (${node.kernel})` : "–") },
  { title: "Energy", cell: (node) => (node.energy_source ? energyBasis(node.energy_source) : "–") },
  { title: "Working on", cell: (node) => (node.refusal ? "refused" : workInWords(node.running)) },
];

function Nodes({ nodes }) {
  if (!nodes.length) {
    return html`<p class="faint">None. With <code>tiletune serve --ray ADDRESS</code>, jobs run on a Ray cluster.</p>`;
  }
  const refusals = nodes.filter((node) => node.refusal).map((node) => html`<${Notice} text=${node.refusal} />`);
  return html`${refusals} <${Table} label="Nodes" columns=${NODE_COLUMNS} rows=${nodes} />`;
}

export function MachinesView() {
  const { version, cpu, kernel, threads, memory, disk, energy, workers, nodes } = useService().system;
  const figures = [
    ["Threads", count(threads), `with the kernel ${kernel}`],
    ["Free memory", bytes(memory.available_bytes), `measured, of ${bytes(memory.total_bytes)}`],
    ["Free disk", bytes(disk.available_bytes), `measured, of ${bytes(disk.total_bytes)}`],
  ];
  return html`
    <${Heading} title="Machines" />
    <${Card} title="This machine" basis="${cpu}, tiletune ${version}">
      <${Figures} entries=${figures} />
      <p class="faint">Energy: ${energy.note}</p>
    <//>
    <${Card} title="Workers">
      ${
        workers.length
          ? html`<${Table} label="Workers" columns=${WORKER_COLUMNS} rows=${workers} />`
          : html`<${Notice} text=${"No worker is running, so no job can. Start one with `tiletune worker`."} />`
      }
    <//>
    <${Card} title="Cluster nodes"><${Nodes} nodes=${nodes} /><//>
  `;
}
