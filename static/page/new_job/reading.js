// Ties the controls that say how one file is read to the draft.

import { html } from "../lib/html.js";
import { SETTINGS, labelOf, listIn } from "../lib/settings.js";
import { Fold } from "../parts/blocks.js";
import { Button, Check, FieldError, Select } from "../parts/controls.js";
import { CellControls, FILE_OPTIONS, Picker, TableControls, TextControls } from "../parts/reading.js";
import { bound } from "./draft.js";
import { ANSWERS, FILES, TEMPLATE, confirmed, openChoices, rolesOf } from "./roles.js";
import { Setting } from "./setting.js";

const FOLDED = ["encoding", "delimiter", "format"];
const LABELLED_AS = { input: "text_column", answer: "label_column" };

/** Lists the draft's fields that are about one file. */
export function fieldsAbout(group) {
  const own = [...FILE_OPTIONS, "input", "answer", "answer_columns"].map((name) => `${group}.${name}`);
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
    const noAnswer =
      form.draft[ANSWERS] || form.draft[`${group}.answer_columns`] ? "Several, as ticked" : "None, in running text";
    const unused = role === "input" ? "As in the prompt template" : noAnswer;
    return html`<${Select}
      label=${label}
      name=${name}
      choices=${[["", unused]]}
      error=${form.errorOf(name)}
      disabled
    />`;
  }
  const severalFound = { input: found.prompt_template && "several, joined", answer: found.answer_columns && "several" };
  return html`<${RolePicker}
    ...${{ form, name, label }}
    choices=${columns.map((column) => [column])}
    found=${found[role] ?? severalFound[role] ?? null}
    isAsked=${isUnclear}
  />`;
}

/** Shows those that were found until one is ticked. A ticked one stays on offer, even if the file lacks it. */
function AnswerColumns({ form, group }) {
  const name = `${group}.answer_columns`;
  const { value, error, onChange } = bound(name, form);
  const { columns, found } = form.files[group];
  const ticked = value ? listIn(value) : (found.answer_columns ?? []);
  const all = [...new Set([...columns, ...ticked])];
  function tick(column, isOn) {
    const next = all.filter((each) => (each === column ? isOn : ticked.includes(each)));
    onChange(next.length ? JSON.stringify(next) : "");
  }
  const box = (column) =>
    html`<${Check}
      key=${column}
      name=${name}
      label=${column}
      value=${ticked.includes(column)}
      onChange=${(isOn) => tick(column, isOn)}
    />`;
  return html`
    <${Fold} title="Several answer columns" reveal=${ticked.length > 0 || form.isNamed(name)}>
      <p class="faint">Tick a column of 0 and 1 for each tag, or the fields to find in the text.</p>
      <div class="row" role="group" aria-label=${labelOf(name)}>${all.map(box)}</div>
      <${FieldError} error=${error} />
    <//>
  `;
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
      <${CellControls} fieldOf=${fieldOf} task=${draft.task || form.files.data.found.task} />
    </div>
    ${((isTraining && columns.length > 2) || matters(named("answer_columns"))) && html`<${AnswerColumns} form=${form} group=${group} />`}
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
