// The controls that say how one file is read. Each shows what was chosen, or else what the service has found.

import { html } from "../lib/html.js";
import { SETTINGS, labelOf } from "../lib/settings.js";
import { Fold } from "../parts/blocks.js";
import { Button, Select } from "../parts/controls.js";
import { bound } from "./draft.js";
import { FILES, TEMPLATE, confirmed, openChoices, rolesOf } from "./roles.js";
import { Setting } from "./setting.js";

const FOLDED = ["encoding", "delimiter", "format"];
const LABELLED_AS = { input: "text_column", answer: "label_column" };

/** Lists the draft's fields that are about one file. */
export function fieldsAbout(group) {
  const own = ["sheet", "header", "input", "answer", ...FOLDED].map((name) => `${group}.${name}`);
  return [FILES[group], ...own, ...(group === "data" ? ["task", TEMPLATE] : [])];
}

/** The first choice leaves it to the service. A chosen value stays among the others, even if the file lacks it. */
function Picker({ form, name, label = labelOf(name), choices, found, isAsked = false }) {
  const { draft, change, files } = form;
  const wordsFor = (value) => choices.find(([each]) => String(each) === String(value))?.at(-1);
  const isOpen = openChoices(draft).includes(name);
  let unchosen = isOpen || (!draft[name] && (isAsked || form.errorOf(name))) ? "Choose…" : "Find it from the file";
  if (!draft[name] && !isOpen && (found ?? null) !== null) unchosen = `Found: ${wordsFor(found) ?? found}`;
  const absent = draft[name] && !wordsFor(draft[name]) ? [[draft[name]]] : [];
  return html`<${Select}
    label=${label}
    choices=${[["", unchosen], ...choices, ...absent]}
    ...${bound(name, form)}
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
  return html`<${Picker}
    ...${{ form, name, label }}
    choices=${columns.map((column) => [column])}
    found=${found[role] ?? (role === "input" && found.prompt_template ? "several, joined" : null)}
    isAsked=${isUnclear}
  />`;
}

/** `group` is "data" for the training file, and "validation_data" for the other. A control that is set is always shown. */
export function Reading({ form, group }) {
  const { draft, change, errorOf } = form;
  const { columns, sheets, found } = form.files[group];
  const named = (option) => `${group}.${option}`;
  const matters = (name) => Boolean(draft[name] || errorOf(name));
  const picker = (name, choices, value) => html`<${Picker} key=${name} ...${{ form, name, choices }} found=${value} />`;
  const setting = (name) => html`<${Setting} key=${name} name=${name} form=${form} />`;

  const [sheet, header] = [named("sheet"), named("header")];
  const isTraining = group === "data";
  const hasColumns = columns.length > 1 || ["input", "answer"].map(named).some(matters);
  // A file that was refused may be a workbook whose sheets are not known, so one can be typed.
  const typesSheet = !sheets.length && (draft[sheet] || !found.format);
  const folded = [...FOLDED.map(named), ...(typesSheet ? [sheet] : [])];
  const chosen = fieldsAbout(group).filter((name) => name !== FILES[group] && draft[name]);
  const forget = () => change(Object.fromEntries(chosen.map((name) => [name, ""])));
  const sheetChoices = sheets.map((name) => [name]);
  return html`
    <div class="fields">
      ${sheets.length > (matters(sheet) ? 0 : 1) && picker(sheet, sheetChoices, found.sheet)}
      ${(found.header !== null || matters(header)) && picker(header, SETTINGS[header].choices, found.header)}
      ${isTraining && picker("task", SETTINGS.task.choices, found.task)}
      ${hasColumns && ["input", "answer"].map((role) => html`<${Column} key=${role} ...${{ form, group, role }} />`)}
    </div>
    ${isTraining && (hasColumns || matters(TEMPLATE)) && setting(TEMPLATE)}
    <${Fold} title="Encoding, delimiter and format" reveal=${folded.some(matters)}>
      <div class="fields">${folded.map(setting)}</div>
    <//>
    ${
      chosen.length > 0 &&
      html`<div class="row">
        <span class="faint">Your choices hold for a file that replaces this one too.</span>
        <${Button} kind="quiet" label="Find them all from the file" onClick=${forget} />
      </div>`
    }
  `;
}
