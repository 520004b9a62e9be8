// The choice of a sheet, a task and two columns. Any one of them can be changed, and the others follow to suit it.

import { html } from "../lib/html.js";
import { SETTINGS } from "../lib/settings.js";
import { Select } from "../parts/controls.js";
import { ANSWER_COLUMNS, INPUT_COLUMNS, NO_COLUMNS } from "./draft.js";

/** Returns the task and the columns as the user has chosen them, or else as the service has found them. */
function rolesOf(draft, { found, error }) {
  const data = found?.data ?? {};
  const chosen = (names) => names.map((name) => draft[name]).find(Boolean);
  const input = chosen(INPUT_COLUMNS) ?? data.text_column ?? data.prompt_column ?? "";
  const answer = chosen(ANSWER_COLUMNS) ?? data.label_column ?? data.completion_column ?? "";
  let task = draft.task || data.task || (error?.param === "data.label_column" ? "label" : "");
  if (!draft.task && draft["data.completion_column"] && task !== "json") task = "reply";
  return { task, input, answer: task === "text" ? "" : answer };
}

/** Returns the draft's fields for some roles. The API names the same two columns by the task. */
function fieldsFor({ task, input, answer }, columns) {
  const clean = { ...NO_COLUMNS, task };
  if (task === "text") return { ...clean, "data.text_column": input };
  if (task === "label") return { ...clean, "data.text_column": input, "data.label_column": answer };
  if (!answer) return clean;
  const prompt = input || columns.find((name) => name !== answer);
  return { ...clean, "data.prompt_column": prompt, "data.completion_column": answer };
}

export function Columns({ form, preview }) {
  const { draft, change, errorOf } = form;
  const { columns, sheets, found } = preview;
  const roles = rolesOf(draft, preview);
  const set = (changes) => change(fieldsFor({ ...roles, ...changes }, columns));

  function setTask(task) {
    const isChosen = [...INPUT_COLUMNS, ...ANSWER_COLUMNS].some((name) => draft[name]);
    if (task === "text" || (task && isChosen)) set({ task });
    else change({ ...NO_COLUMNS, task });
  }
  // A column that is taken from the other role swaps with it.
  function setInput(input) {
    set({ input, answer: input === roles.answer ? roles.input : roles.answer, task: roles.task || "text" });
  }
  function setAnswer(answer) {
    if (!answer) return set({ task: "text" });
    const task = roles.task === "text" ? "" : roles.task;
    set({ answer, input: answer === roles.input ? roles.answer : roles.input, task });
  }

  const picker = (name, label, value, choices, onChange) =>
    html`<${Select} key=${name} ...${{ name, label, value, choices, onChange }} error=${errorOf(name)} />`;
  const named = (names, empty) => [...(empty ? [["", empty]] : []), ...names.map((name) => [name])];
  const sheet = draft["data.sheet"] || found?.data.sheet || "";
  const setSheet = (name) => change({ ...NO_COLUMNS, "data.sheet": name });
  const hasInput = !draft["data.prompt_template"] || errorOf("input");
  return html`
    <div class="fields">
      ${sheets.length > 1 && picker("data.sheet", "Sheet", sheet, named(sheets, !sheet && "Choose…"), setSheet)}
      ${picker("task", "Task", roles.task, [["", "Find it from the file"], ...SETTINGS.task.choices], setTask)}
      ${
        columns.length > 1 && [
          hasInput && picker("input", "Input column", roles.input, named(columns, !roles.input && "Choose…"), setInput),
          picker("answer", "Answer column", roles.answer, named(columns, "None"), setAnswer),
        ]
      }
    </div>
  `;
}
