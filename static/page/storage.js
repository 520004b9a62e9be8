// What the service has stored, how large each thing is, and ways to find and delete it.

import { useAction } from "./lib/action.js";
import { pathOf, remove } from "./lib/api.js";
import { bytes, count, counted, date, modelName } from "./lib/format.js";
import { html, useState } from "./lib/html.js";
import { useResource } from "./lib/resource.js";
import { useQuery } from "./lib/route.js";
import { stateOf, useService } from "./lib/state.js";
import { Card, Failure, Figures, Heading, Pending } from "./parts/blocks.js";
import { Button, Input } from "./parts/controls.js";
import { Status } from "./parts/status.js";
import { Table, minor } from "./parts/table.js";
import { KINDS, loadContents, ofKind, readersOf, sizeOf } from "./storage/contents.js";
import { Selection } from "./storage/selection.js";

const SHOWN_KINDS = ["job", "upload", "evaluation", "labeling"];
const NAME = {
  title: "Name",
  kind: "prose",
  cell: ({ name, link }) => (link ? html`<a href=${link}>${name}</a>` : name),
  sortKey: (thing) => thing.name,
  lowFirst: true,
};
const CREATED = { title: "Created", cell: (thing) => date(thing.created_at), sortKey: (thing) => thing.created_at };
const STATUS = { title: "Status", cell: (thing) => html`<${Status} of=${thing} />` };
const ROWS = { title: "Rows", kind: "number", cell: ({ progress }) => count(progress.rows) };
const ANSWERS = { title: "Answers", kind: "number", cell: (thing) => count(thing.answered) };
const SIZE = { title: "Size", kind: "number", cell: (thing) => bytes(thing.bytes), sortKey: (thing) => thing.bytes };
const ACTION = { title: "Action", kind: "number", cell: (thing) => html`<${Delete} thing=${thing} />` };

/** Deletes one thing. A refusal shows beside the button, wherever in a long table that is. */
function Delete({ thing: { id, kind, name } }) {
  const deleting = useAction(() => remove(pathOf(KINDS[kind].list, id)));
  const ask = () => confirm(`Delete ${name}? ${KINDS[kind].loses}`) && deleting.run();
  return html`
    <${Button} kind="quiet" label="Delete" aria-label="Delete ${name}" isOff=${deleting.isBusy} onClick=${ask} />
    <${Failure} of=${deleting} />
  `;
}

/** Returns a column of boxes to tick. The one in its header ticks all the `rows`, also those that are folded away. */
function tickColumn(rows, allLabel, { ticked, tick }) {
  function box(label, things) {
    const isOn = things.every(({ id }) => ticked.has(id));
    return html`<input type="checkbox" aria-label=${label} checked=${isOn} onChange=${() => tick(things, !isOn)} />`;
  }
  return { title: box(allLabel, rows), kind: "tick", cell: (thing) => box(`Select ${thing.name}`, [thing]) };
}

function Stored({ kind, things, found, ticks, query, change }) {
  const { title, nouns } = KINDS[kind];
  const rows = ofKind(found, kind);
  if (!rows.length) {
    const words = ofKind(things, kind).length ? "None has these words." : "None.";
    return html`<${Card} title=${title}><p class="faint">${words}</p><//>`;
  }
  const readBy = {
    title: "Read by",
    cell(upload) {
      const readers = (each) => ofKind(readersOf(upload, things), each).length;
      const kinds = ["job", ...["evaluation", "labeling"].filter(readers)];
      return kinds.map((each) => counted(readers(each), ...KINDS[each].nouns)).join(", ");
    },
  };
  const details = { job: [STATUS], upload: [readBy], evaluation: [STATUS, ROWS], labeling: [ANSWERS] }[kind];
  const boxes = tickColumn(rows, `Select all: ${counted(rows.length, ...nouns)}`, ticks);
  return html`
    <${Card} title=${title}>
      <${Table}
        label=${title}
        columns=${[boxes, NAME, ...[...details, CREATED].map(minor), SIZE, ACTION]}
        rows=${rows}
        sortedBy=${query[kind] ?? "Size"}
        onSort=${(order) => change({ [kind]: order })}
        most=${10}
      />
    <//>
  `;
}

function Totals({ things }) {
  const { disk } = useService().system;
  function total(kind) {
    const some = ofKind(things, kind);
    return [KINDS[kind].title, bytes(sizeOf(some)), `measured, ${counted(some.length, ...KINDS[kind].nouns)}`];
  }
  const free = ["Free on the disk", bytes(disk.available_bytes), `measured, of ${bytes(disk.total_bytes)}`];
  return html`
    <div class="card">
      <${Figures} entries=${[...SHOWN_KINDS.map(total), free]} />
      <p class="faint">Base models are not counted. They are in Hugging Face's cache, which other programs share.</p>
    </div>
  `;
}

function Contents({ things, query, change }) {
  const service = useService();
  const [ticked, setTicked] = useState(new Set());
  function tick(some, isOn) {
    const ids = new Set(some.map(({ id }) => id));
    setTicked((before) => new Set(isOn ? [...before, ...ids] : [...before].filter((id) => !ids.has(id))));
  }
  const words = (query.search ?? "").toLowerCase().split(/\s+/);
  function matches(thing) {
    const isWork = ["job", "evaluation"].includes(thing.kind);
    const work = isWork ? [stateOf(thing, service).name, modelName(thing.model)] : [];
    const text = [thing.name, thing.training_filename, ...work].join(" ").toLowerCase();
    return words.every((word) => text.includes(word) || word === thing.id);
  }
  const shared = { things, found: things.filter(matches), ticks: { ticked, tick }, query, change };
  return html`
    <${Totals} things=${things} />
    <div class="search">
      <${Input}
        label="Search what is stored"
        type="search"
        placeholder="Name, file, model or status"
        value=${query.search}
        onChange=${(search) => change({ search })}
      />
    </div>
    ${SHOWN_KINDS.map((kind) => html`<${Stored} kind=${kind} ...${shared} />`)}
    <${Selection}
      things=${things}
      chosen=${things.filter(({ id }) => ticked.has(id))}
      found=${shared.found}
      untick=${(some) => tick(some, false)}
    />
  `;
}

export function StorageView({ query: initial }) {
  const [query, change] = useQuery(initial);
  const stored = useResource("all", loadContents, { everyMs: 10_000 });
  return html`
    <${Heading} title="Storage" />
    ${
      stored.data
        ? html`<${Contents} things=${stored.data} query=${query} change=${change} />`
        : html`<${Pending} of=${stored} />`
    }
  `;
}
