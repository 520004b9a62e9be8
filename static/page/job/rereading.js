// Shows how an evaluation's file was read, or why it could not be, and has it read again in another way.

import { useAction } from "../lib/action.js";
import { EVALUATIONS, pathOf, post, remove } from "../lib/api.js";
import { modelName, quoted } from "../lib/format.js";
import { html } from "../lib/html.js";
import { labelOf, typed } from "../lib/settings.js";
import { hasEnded } from "../lib/state.js";
import { taskOf } from "../lib/tasks.js";
import { COLUMN_FIELDS, draftName, isPairOfColumns, withRoles } from "../new_job/roles.js";
import { Failure, Notice } from "../parts/blocks.js";
import { Button, TextArea } from "../parts/controls.js";
import {
  CellControls,
  FILE_OPTIONS,
  NamePicker,
  TableControls,
  TextControls,
  optionInWords,
} from "../parts/reading.js";

const TEMPLATE = "prompt_template";
const OPTIONS = [...FILE_OPTIONS, "input", "answer", TEMPLATE];
const LABELS = { input: labelOf("data.text_column"), answer: labelOf("data.label_column") };

/** Returns the names of the file's `columns` and `sheets`, and what was `found`, as far as its reading came. */
function knownOf(evaluation) {
  const { read_as: used, error, format, encoding, delimiter, sheet, has_header: header } = evaluation;
  const offered = (code) => (error?.code === code && error.choices) || [];
  if (!format) return { columns: offered("unclear_columns"), sheets: offered("unclear_sheet"), found: {} };
  const columns = evaluation.columns.filter(Boolean);
  const roles = withRoles(used);
  const [input, answer] = [roles.input, roles.answer].map((name) => (columns.includes(name) ? name : null));
  const found = { format, encoding, delimiter, sheet, header, input, answer, [TEMPLATE]: used?.[TEMPLATE] };
  return { columns, sheets: evaluation.sheets ?? [], found };
}

/** Returns the options that were asked for, as their controls hold them. A column that the file lacks was guessed. */
function askedOf({ data }, columns) {
  const asked = withRoles(data);
  const isLacking = (option) => option in LABELS && columns.length > 0 && !columns.includes(asked[option]);
  return Object.fromEntries(OPTIONS.map((option) => [option, isLacking(option) ? "" : String(asked[option] ?? "")]));
}

/** Returns the `data` that the controls stand for. The model's training decides a column that is left open. */
function dataOf({ data, task }, draft) {
  const hasSeveral = Boolean(data.answer_columns) && !draft.answer;
  const isPair = Boolean(task) && isPairOfColumns(task) && !hasSeveral;
  const chosen = [
    ...FILE_OPTIONS.map((option) => [option, typed(`data.${option}`, draft[option])]),
    [isPair ? "prompt_column" : "text_column", draft.input],
    [isPair ? "completion_column" : "label_column", draft.answer],
    ["answer_columns", hasSeveral ? data.answer_columns : ""],
    [TEMPLATE, draft.input ? "" : draft[TEMPLATE]],
  ];
  const others = Object.entries(data).filter(
    ([name]) => ![...OPTIONS, ...COLUMN_FIELDS, "answer_columns"].includes(name),
  );
  return Object.fromEntries([...others, ...chosen.filter(([, value]) => value !== "")]);
}

function readingInWords({ format, encoding, delimiter, sheet, header, input, answer, [TEMPLATE]: template }) {
  const parts = [
    `Read as ${optionInWords("format", format)}`,
    encoding && `encoding ${encoding}`,
    delimiter && `delimiter ${optionInWords("delimiter", delimiter).replace(/^\w+/, (word) => word.toLowerCase())}`,
    sheet && `sheet ${quoted(sheet)}`,
    header !== null && (header ? "with a header" : "with no header"),
    (input || template) && `input ${quoted(input ?? template)}`,
    answer && `answer ${quoted(answer)}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/** Returns the option beside whose control an error belongs, or null if it is about none. */
function optionAtFault(error) {
  const name = draftName(error?.param ?? "");
  return OPTIONS.find((option) => name === `data.${option}`) ?? null;
}

function Form({ evaluation, known: { columns, sheets, found }, changes, setChanges, standIn, onCreated }) {
  const { id, file, task, progress, min_precision: precision } = evaluation;
  const asked = askedOf(evaluation, columns);
  const draft = { ...asked, ...changes };
  const hasRows = progress.rows > 0;
  async function readAgain() {
    const model = standIn ?? evaluation.model;
    const created = await post(EVALUATIONS, {
      model,
      file,
      data: dataOf(evaluation, draft),
      min_precision: precision ?? undefined,
    });
    setChanges(null);
    onCreated?.(created);
    if (!hasRows) await remove(pathOf(EVALUATIONS, id));
  }
  const rereading = useAction(readAgain);

  const error = rereading.error ?? evaluation.error;
  const fieldOf = (option) => ({
    label: LABELS[option] ?? labelOf(`data.${option}`),
    value: draft[option],
    found: found[option],
    error: optionAtFault(error) === option ? error : null,
    onChange: (value) => setChanges({ ...changes, [option]: value }),
  });
  const column = (role) => html`<${NamePicker} key=${role} names=${columns} ...${fieldOf(role)} />`;
  const { found: usedTemplate, ...template } = fieldOf(TEMPLATE);
  const isChanged = OPTIONS.some((option) => draft[option] !== asked[option]);
  return html`
    <div class="fields">
      <${TableControls} fieldOf=${fieldOf} sheets=${sheets} />
      ${(taskOf(task).has_prompts ? ["input", "answer"] : ["input"]).map(column)}
      <${CellControls} fieldOf=${fieldOf} task=${task} />
    </div>
    ${taskOf(task).has_prompts && !draft.input && html`<${TextArea} placeholder=${usedTemplate ?? ""} ...${template} />`}
    <${TextControls}
      fieldOf=${fieldOf}
      sheets=${sheets}
      reveal=${namesAny(evaluation, ["encoding", "delimiter", "format"])}
    />
    ${standIn && html`<${Notice} text="Its checkpoint is no longer kept, so ${modelName(standIn)} will answer." />`}
    <div class="row">
      <${Button}
        kind="primary"
        label="Read it again"
        isOff=${!isChanged || rereading.isBusy}
        onClick=${rereading.run}
      />
      ${hasRows && html`<span class="faint">This result stays until you delete it.</span>`}
    </div>
    ${!optionAtFault(rereading.error) && html`<${Failure} of=${rereading} />`}
  `;
}

/** Tells whether one of an evaluation's messages names any of these options. */
function namesAny({ error, warnings, notes }, options) {
  const messages = [error?.message ?? "", ...warnings, ...notes];
  return messages.some((message) => options.some((option) => message.includes(`data.${option}`)));
}

/**
 * `query` is the screen's `useQuery`, which keeps what is being changed. `standIn` is the model to ask if the
 * evaluation's own has been pruned, and `onCreated` gets the evaluation that reads the file again.
 */
export function Rereading({ evaluation, query: [values, change], isModelGone = false, ...rest }) {
  const { id, error, data, warnings, notes } = evaluation;
  const known = knownOf(evaluation);
  const key = `reading.${id}`;
  const changes = Object.fromEntries(new URLSearchParams(values[key]));
  const setChanges = (next) => change({ [key]: next && new URLSearchParams({ ...next, open: "yes" }).toString() });

  const canChange = Boolean(data) && hasEnded(evaluation) && !isModelGone;
  const isRefused = /^(file|data)\b/.test(error?.param ?? "");
  const isAskedFor = isRefused || namesAny(evaluation, [...OPTIONS, ...COLUMN_FIELDS]);
  const isOpen = canChange && (isAskedFor || Boolean(changes.open));
  return html`
    ${error && !(isOpen && optionAtFault(error)) && html`<${Notice} tone="bad" text=${error.message} />`}
    ${warnings.map((warning) => html`<${Notice} text=${warning} />`)}
    ${notes.map((note) => html`<${Notice} tone="plain" text=${note} />`)}
    ${
      data &&
      known.found.format &&
      html`<div class="row">
        <span class="faint">${readingInWords(known.found)}</span>
        ${canChange && !isAskedFor && html`<${Button} kind="quiet" label="Change how it is read" aria-expanded=${isOpen} onClick=${() => setChanges(changes.open ? null : {})} />`}
      </div>`
    }
    ${isOpen && html`<${Form} ...${{ evaluation, known, changes, setChanges, ...rest }} />`}
  `;
}
