// A labeling's labels, and the form that adds, describes, renames or merges one.

import { useAction } from "../lib/action.js";
import { put } from "../lib/api.js";
import { count, counted, percent, quoted } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { Card, Failure, Fold } from "../parts/blocks.js";
import { Button, Input, Select } from "../parts/controls.js";
import { Table, minor } from "../parts/table.js";

const EMPTY = { old: "", name: "", description: "", into: "" };
const COLUMNS = [
  { title: "Label", kind: "prose", cell: (label) => label.name },
  minor({ title: "Description", kind: "prose", cell: (label) => label.description }),
  { title: "Your answers", kind: "number", cell: (label) => count(label.answers), sortKey: (label) => label.answers },
];

export function Labels({ path, labeling: { labels, confused } }) {
  const [form, setForm] = useState(EMPTY);
  const change = (changes) => setForm((before) => ({ ...before, ...changes }));
  const changing = useAction((body) => put(`${path}/labels`, body), { onDone: () => setForm(EMPTY) });
  const { old, name, description, into } = form;
  const named = (some) => some.map((label) => [label.name]);

  function merge(from, to) {
    const question = `Give every row of ${quoted(from)} the label ${quoted(to)}? This cannot be undone.`;
    if (confirm(question)) changing.run({ name: from, merge_into: to });
  }
  function save() {
    if (into) merge(old, into);
    else changing.run(old ? { name: old, rename_to: name, description } : { name, description: description || null });
  }
  function choose(chosen) {
    setForm({ ...EMPTY, ...labels.find((label) => label.name === chosen), old: chosen });
  }
  const pair = ({ labels: [first, second], rows, share }) => html`
    <li class="row">
      ${quoted(first)} and ${quoted(second)} are taken for each other in ${counted(rows, "row")}, which is
      ${percent(share)} of theirs (measured).
      <${Button} kind="quiet" label="Merge into ${quoted(first)}" onClick=${() => merge(second, first)} />
    </li>
  `;
  return html`
    <${Card} title="Labels">
      ${
        confused.length > 0 &&
        html`<ul class="stack tight" aria-label="Confused labels">
          ${confused.map(pair)}
        </ul>`
      }
      <${Table}
        label="All labels"
        columns=${COLUMNS}
        rows=${labels.map((label) => ({ ...label, id: label.name }))}
        most=${9}
      />
      <${Fold} title="Add, rename or merge a label">
        <div class="fields">
          <${Select}
            label="Label to change"
            value=${old}
            choices=${[["", "A new one"], ...named(labels)]}
            onChange=${choose}
          />
          ${
            old &&
            html`<${Select}
              label="Merge it into"
              value=${into}
              choices=${[["", "No other"], ...named(labels.filter((label) => label.name !== old))]}
              onChange=${(value) => change({ into: value })}
            />`
          }
          ${
            !into &&
            html`
              <${Input} label="Name" maxlength="200" value=${name} onChange=${(value) => change({ name: value })} />
              <${Input}
                label="Description"
                maxlength="1000"
                value=${description}
                onChange=${(value) => change({ description: value })}
              />
            `
          }
        </div>
        <${Button}
          label=${into ? "Merge" : old ? "Save" : "Add"}
          isOff=${changing.isBusy || !(into || name.trim())}
          onClick=${save}
        />
      <//>
      <${Failure} of=${changing} />
    <//>
  `;
}
