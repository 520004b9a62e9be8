// Ties the controls that say how one file is read to the draft.

import { html } from "../lib/html.js";
import { SETTINGS, labelOf } from "../lib/settings.js";
import { Button, Select } from "../parts/controls.js";
import { FILE_OPTIONS, Picker, TableControls, TextControls } from "../parts/reading.js";
import { bound } from "./draft.js";
import { FILES, TEMPLATE, confirmed, openChoices, rolesOf } from "./roles.js";
import { Setting } from "./setting.js";

const FOLDED = ["encoding", "delimiter", "format"];
const LABELLED_AS = { input: "text_column", answer: "label_column" };

/** Lists the draft's fields that are about one file. */
export function fieldsAbout(group) {
  const own = [...FILE_OPTIONS, "input", "answer"].map((name) => `${group}.${name}`);
  return [FILES[group], ...own, ...(group === "data" ? ["task", TEMPLATE] : [])];
}

/** Picks the task or a column, and so confirms the others that it needs. */
function RolePicker({ form, name, label = labelOf(name), choices, found, isAsked = false }) {
  const { draft, change, files } = form;
  const isOpen = openChoices(draft).includes(name);
  return html`<${Picker}
    ...${{ label, choices, ...bound(name, form) }}
    found=${isOpen ? null : found}
    isAsked=${isAsked || isOpen}
    onChange=${(value) => change(confirmed({ [name]: value }, draft, files.data.found))}
  />`;
}

function Column({ form, group, role }) {
  const name = `${group}.${role}`;
  const label = labelOf(`${group}.${LABELLED_AS[role]}`);
  const { columns, found, isUnclear } = form.files[group];
  if (!rolesOf(form.draft, group).includes(role)) {
    const unused = role === "input" ? "As in the prompt template" : "None, in running text";
    return html`<${Select}
      label=${label}
      name=${name}
      choices=${[["", unused]]}
      error=${form.errorOf(name)}
      disabled
    />`;
  }
  return html`<${RolePicker}
    ...${{ form, name, label }}
    choices=${columns.map((column) => [column])}
    found=${found[role] ?? (role === "input" && found.prompt_template ? "several, joined" : null)}
    isAsked=${isUnclear}
  />`;
}

/** `group` is "data" for the training file, and "validation_data" for the other. A control that is set is always shown. */
export function Reading({ form, group }) {
  const { draft, change, isNamed } = form;
  const { columns, sheets, found } = form.files[group];
  const named = (option) => `${group}.${option}`;
  const matters = (name) => Boolean(draft[name] || isNamed(name));
  const fieldOf = (option) => ({ label: labelOf(named(option)), found: found[option], ...bound(named(option), form) });

  const isTraining = group === "data";
  const hasColumns = columns.length > 1 || ["input", "answer"].map(named).some(matters);
  const chosen = fieldsAbout(group).filter((name) => name !== FILES[group] && draft[name]);
  const maybeOtherSheet = hasColumns && !found.format; // a refusal lists the columns, but not the sheets
  const forget = () => change(Object.fromEntries(chosen.map((name) => [name, ""])));
  return html`
    <div class="fields">
      <${TableControls} fieldOf=${fieldOf} sheets=${sheets} />
      ${isTraining && html`<${RolePicker} form=${form} name="task" choices=${SETTINGS.task.choices} found=${found.task} />`}
      ${hasColumns && ["input", "answer"].map((role) => html`<${Column} key=${role} ...${{ form, group, role }} />`)}
    </div>
    ${isTraining && (hasColumns || matters(TEMPLATE)) && html`<${Setting} name=${TEMPLATE} form=${form} />`}
    <${TextControls} fieldOf=${fieldOf} sheets=${sheets} reveal=${maybeOtherSheet || FOLDED.map(named).some(isNamed)} />
    ${
      chosen.length > 0 &&
      html`<div class="row">
        <span class="faint">Your choices hold for a file that replaces this one too.</span>
        <${Button} kind="quiet" label="Find them all from the file" onClick=${forget} />
      </div>`
    }
  `;
}
