// What the service has stored, how large each thing is, and a way to delete it.

import { useAction } from "./lib/action.js";
import { EVALUATIONS, JOBS, getList, pathOf, remove } from "./lib/api.js";
import { bytes, count, counted, date, jobName, modelName } from "./lib/format.js";
import { html } from "./lib/html.js";
import { useResource } from "./lib/resource.js";
import { href } from "./lib/route.js";
import { useService } from "./lib/state.js";
import { Card, Failure, Figures, Heading, Pending } from "./parts/blocks.js";
import { Button } from "./parts/controls.js";
import { Status } from "./parts/status.js";
import { Table } from "./parts/table.js";

const FILES = "/files";
const CREATED = {
  title: "Created",
  kind: "minor",
  cell: (row) => date(row.created_at),
  sortKey: (row) => row.created_at,
};
const STATUS = { title: "Status", kind: "minor", cell: (row) => html`<${Status} of=${row} />` };

const sizeColumn = (size) => ({ title: "Size", kind: "number", cell: (row) => bytes(size(row)), sortKey: size });
const sum = (sizes) => sizes.reduce((total, size) => total + size, 0);

async function loadAll(signal) {
  const lists = await Promise.all([JOBS, FILES, EVALUATIONS].map((path) => getList(path, {}, signal)));
  return lists.map(({ items }) => items);
}

/** Deletes one thing. A refusal shows beside the button, wherever in a long table that is. */
function Delete({ path, name, loses }) {
  const deleting = useAction(() => remove(path));
  const ask = () => confirm(`Delete ${name}? ${loses}`) && deleting.run();
  return html`
    <${Button} kind="quiet" label="Delete" aria-label="Delete ${name}" isOff=${deleting.isBusy} onClick=${ask} />
    <${Failure} of=${deleting} />
  `;
}

function Stored({ title, list, rows, nameOf, link, loses, columns, sortedBy }) {
  const cell = (row) => (link ? html`<a href=${link(row)}>${nameOf(row)}</a>` : nameOf(row));
  const name = { title: "Name", kind: "prose", cell, sortKey: nameOf, lowFirst: true };
  const action = {
    title: "Action",
    kind: "number",
    cell: (row) => html`<${Delete} path=${pathOf(list, row.id)} name=${nameOf(row)} loses=${loses} />`,
  };
  const table = { label: title, columns: [name, ...columns, action], rows, sortedBy, most: 10 };
  return html`
    <${Card} title=${title}>${rows.length ? html`<${Table} ...${table} />` : html`<p class="faint">None.</p>`}<//>
  `;
}

function Contents({ jobs, files, evaluations }) {
  const { disk } = useService().system;
  const filenames = new Map(files.map(({ id, filename }) => [id, filename]));
  const users = (file) => jobs.filter((job) => [job.training_file, job.validation_file].includes(file.id)).length;
  const totals = [
    ["Jobs", bytes(sum(jobs.map((job) => job.disk_bytes))), `measured, ${counted(jobs.length, "job")}`],
    ["Uploads", bytes(sum(files.map((file) => file.bytes))), `measured, ${counted(files.length, "file")}`],
    ["Free on the disk", bytes(disk.available_bytes), `measured, of ${bytes(disk.total_bytes)}`],
  ];
  return html`
    <div class="card">
      <${Figures} entries=${totals} />
      <p class="faint">Base models are not counted. They are in Hugging Face's cache, which other programs share.</p>
    </div>
    <${Stored}
      title="Jobs"
      list=${JOBS}
      rows=${jobs}
      nameOf=${jobName}
      link=${(job) => href(`jobs/${job.id}`)}
      loses="Its model and its checkpoints go with it."
      columns=${[STATUS, CREATED, sizeColumn((job) => job.disk_bytes)]}
      sortedBy="Size"
    />
    <${Stored}
      title="Uploads"
      list=${FILES}
      rows=${files}
      nameOf=${(file) => file.filename}
      loses="Predictions for its rows go with it. Models that were trained on it stay."
      columns=${[
        { title: "Read by", kind: "minor", cell: (file) => counted(users(file), "job") },
        CREATED,
        sizeColumn((file) => file.bytes),
      ]}
      sortedBy="Size"
    />
    <${Stored}
      title="Scores and predictions"
      list=${EVALUATIONS}
      rows=${evaluations}
      nameOf=${({ file, model }) => `${filenames.get(file) ?? "a deleted file"}, by ${modelName(model)}`}
      loses="The upload and the model stay."
      columns=${[STATUS, CREATED, { title: "Rows", kind: "number", cell: ({ progress }) => count(progress.rows) }]}
      sortedBy="Created"
    />
  `;
}

export function StorageView() {
  const stored = useResource("all", loadAll, { everyMs: 10_000 });
  const [jobs, files, evaluations] = stored.data ?? [];
  return html`
    <${Heading} title="Storage" />
    ${
      stored.data
        ? html`<${Contents} jobs=${jobs} files=${files} evaluations=${evaluations} />`
        : html`<${Pending} of=${stored} />`
    }
  `;
}
