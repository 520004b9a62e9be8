// Gives a model an alias, moves one to it, or rolls one back.

import { useAction } from "../lib/action.js";
import { ALIASES, getList, pathOf, post, put, remove } from "../lib/api.js";
import { date, modelName, quoted } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useResource } from "../lib/resource.js";
import { Failure, Notice, Pending } from "./blocks.js";
import { Button, Input } from "./controls.js";
import { Table } from "./table.js";

export const useAliases = () => useResource(ALIASES, (signal) => getList(ALIASES, {}, signal), { everyMs: 5000 });

function Outcome({ id, model, deleted, warnings = [] }) {
  return html`
    <p role="status">${quoted(id)} ${deleted ? "is deleted" : `now names ${modelName(model)}`}.</p>
    ${warnings.map((text) => html`<${Notice} text=${text} />`)}
  `;
}

/** Lists the `aliases` of `useAliases`. Each can be moved to the `model`, and those that name it come first. */
export function Aliases({ aliases, model }) {
  const [name, setName] = useState("");
  const [outcome, setOutcome] = useState(null);
  const steering = useAction((send) => send(), { onDone: setOutcome });
  if (!aliases.data) return html`<${Pending} of=${aliases} />`;
  const all = aliases.data.items;

  function ask(question, send) {
    if (question && !confirm(question)) return;
    setOutcome(null);
    steering.run(send);
  }
  function move(id) {
    const old = all.find((alias) => alias.id === id);
    const question = old && `Move ${quoted(id)} from ${modelName(old.model)} to ${modelName(model)}?`;
    ask(question, () => put(pathOf(ALIASES, id), { model }));
  }
  function buttons({ id, model: named, history: [earlier] }) {
    const path = pathOf(ALIASES, id);
    const button = (label, onClick) =>
      html`<${Button} label=${label} aria-label="${label}: ${id}" isOff=${steering.isBusy} onClick=${onClick} />`;
    const back = () => ask(`Return ${quoted(id)} to ${modelName(earlier.model)}?`, () => post(`${path}/rollback`));
    const drop = () => ask(`Delete ${quoted(id)}? A program that asks for it will fail.`, () => remove(path));
    if (named !== model) return button("Move to this model", () => move(id));
    return html`<span class="row">${earlier && button("Roll back", back)} ${button("Delete", drop)}</span>`;
  }
  const columns = [
    { title: "Alias", cell: ({ id }) => html`<b>${id}</b>` },
    { title: "Names", kind: "prose", cell: (alias) => (alias.model === model ? "This model" : modelName(alias.model)) },
    { title: "Since", kind: "minor", cell: (alias) => date(alias.moved_at) },
    { title: "Change", cell: buttons },
  ];
  const rows = [...all].sort((a, b) => (b.model === model) - (a.model === model));
  const hint = "Your program asks for this name, and you can later move it to a better model.";
  return html`
    ${all.length > 0 && html`<${Table} label="Aliases" columns=${columns} rows=${rows} most=${5} />`}
    ${outcome && html`<${Outcome} ...${outcome} />`}
    <${Failure} of=${steering} />
    <div class="fields wide"><${Input} label="A new alias" hint=${hint} value=${name} onChange=${setName} /></div>
    <${Button}
      label="Give it this name"
      isOff=${steering.isBusy || !/\w/.test(name)}
      onClick=${() => move(name.trim())}
    />
  `;
}
