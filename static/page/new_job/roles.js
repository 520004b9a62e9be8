// A file's two roles: its input column and its answer column. A draft holds them as `GROUP.input` and `GROUP.answer`,
// so that they outlast a change of task. The API names them by the task, and takes some choices only together.

import { TASKS, taskOf } from "../lib/tasks.js";

/** Gives the field of each file, by the group of settings that says how it is read. */
export const FILES = { data: "training_file", validation_data: "validation_file" };
export const TEMPLATE = "data.prompt_template";
export const ANSWERS = "data.answer_columns"; // they take the place of the answer column

const ROLES = { text_column: "input", prompt_column: "input", label_column: "answer", completion_column: "answer" };
export const COLUMN_FIELDS = Object.keys(ROLES);
const PAIR = { input: "prompt_column", answer: "completion_column" };
const LABELLED = { input: "text_column", answer: "label_column" };

/** Gives each role of a task its field. */
function fieldsOf(name) {
  const task = taskOf(name);
  if (!task.has_prompts) return { input: "text_column" };
  return task.has_label_column ? LABELLED : PAIR;
}

const fieldsIn = (draft, group) =>
  draft[`${group}.answer_columns`] || draft[ANSWERS] ? { input: "text_column" } : fieldsOf(draft.task);

export const isPairOfColumns = (task) => fieldsOf(task) === PAIR;

/** Returns the draft's name for a field of the API. They differ only for a column. */
export function draftName(name) {
  const [group, field] = name.split(".");
  return Object.hasOwn(FILES, group) && Object.hasOwn(ROLES, field) ? `${group}.${ROLES[field]}` : name;
}

/** Returns the roles for which a file can be given a column. Running text has no answer, and a template is the input. */
export function rolesOf(draft, group) {
  const roles = Object.keys(fieldsIn(draft, group));
  return roles.filter((role) => !(role === "input" && group === "data" && draft[TEMPLATE]));
}

function chosenRoles(draft) {
  const groups = Object.keys(FILES).filter((group) => draft[FILES[group]]);
  const all = groups.flatMap((group) => rolesOf(draft, group).map((role) => [group, role]));
  return all.filter(([group, role]) => draft[`${group}.${role}`]);
}

/** Lists the choices that the API needs beside those that were made: a task for any column, and both of a pair. */
export function openChoices(draft) {
  const chosen = chosenRoles(draft);
  if (!chosen.length || draft[ANSWERS]) return [];
  if (!Object.hasOwn(TASKS, draft.task)) return ["task"];
  if (!isPairOfColumns(draft.task) || !chosen.some(([group]) => group === "data")) return [];
  const names = rolesOf(draft, "data").map((role) => `data.${role}`);
  return names.filter((name) => !draft[name]);
}

/** Lists the chosen columns as the API's [dotted name, value] pairs. The draft must have no open choice. */
export function columnFields(draft) {
  return chosenRoles(draft).map(([group, role]) => [
    `${group}.${fieldsIn(draft, group)[role]}`,
    draft[`${group}.${role}`],
  ]);
}

/**
 * Returns a pick with the open choices that it confirms: those that the form shows as `found` beside it.
 * It replaces nothing that was chosen, and never gives both roles to one column. The form asks for what stays open.
 */
export function confirmed(pick, draft, found) {
  const changes = { ...pick };
  const next = () => ({ ...draft, ...changes });
  const asked = openChoices(draft); // their pickers show nothing to confirm
  const isOpen = (name) => !(name in pick) && openChoices(next()).includes(name) && !asked.includes(name);
  const answer = next()["data.answer"];
  if (isOpen("task") && found.task && (taskOf(found.task).has_prompts || !answer)) changes.task = found.task;
  if (isOpen("data.answer") && found.answer && found.answer !== next()["data.input"]) {
    changes["data.answer"] = found.answer;
  }
  if (isOpen("data.input") && found.input && found.input !== answer) changes["data.input"] = found.input;
  if (isOpen("data.input") && found.prompt_template?.includes(`{${answer}}`) === false) {
    changes[TEMPLATE] = found.prompt_template;
  }
  return changes;
}

/** Returns how a preview has read one file, with its columns under their roles too. */
export function withRoles(reading) {
  const columns = Object.entries(ROLES).map(([field, role]) => [role, reading?.[field]]);
  return { ...reading, ...Object.fromEntries(columns.filter(([, column]) => column)) };
}
