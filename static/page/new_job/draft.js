// A draft is the form's content: strings under the settings' dotted names. This turns it into a request, and back.
// Beside the settings it has each file's roles, `lora`, `minutes`, `other` (further fields, as JSON), `grid.NAME` and
// `stops_early`.
//
// It holds only what the user chose, with one name for each control, and nothing but the user changes it. The request
// follows from the draft alone. A choice that does not apply for the moment, such as a rank without LoRA, stays in the
// draft, and is neither shown nor sent.

import { ApiError } from "../lib/api.js";
import { SETTINGS, flattened, nested, typed } from "../lib/settings.js";
import { columnFields, draftName, openChoices, rolesOf } from "./roles.js";

const DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
export const SWEPT = [
  "hyperparameters.learning_rate",
  "hyperparameters.n_epochs",
  "hyperparameters.batch_size",
  "lora.rank",
  "seed",
  "model",
];

const QUESTIONS = {
  task: "Choose the task, which says what the model learns from these columns.",
  "data.input": "Choose the input column too.",
  "data.answer": "Choose the answer column too.",
};
const NULL_HAS_A_MEANING = ["hyperparameters.max_grad_norm", "eval_tokens"];

/** Returns the properties that tie a control to one of the draft's fields. */
export function bound(name, { draft, change, errorOf }) {
  return { name, value: draft[name], error: errorOf(name), onChange: (value) => change({ [name]: value }) };
}

function otherSettings(text) {
  const refusal = new ApiError({ message: 'Write one JSON object, such as {"eval_tokens": 4096}.', param: "other" });
  let fields;
  try {
    fields = JSON.parse(text);
  } catch {
    throw refusal;
  }
  if (fields?.constructor !== Object) throw refusal;
  return flattened(fields);
}

function secondsIn(minutes) {
  const seconds = 60 * Number(minutes);
  if (seconds > 0 && Number.isFinite(seconds)) return seconds;
  throw new ApiError({ message: "Give a number of minutes above 0, such as 5 or 1.5.", param: "budget.seconds" });
}

function isInUse(name, draft) {
  if (name.startsWith("lora.")) return Boolean(draft.lora);
  if (name.startsWith("validation_data.") && !draft.validation_file) return false;
  return draftName(name) === name;
}

function checkRoles(draft) {
  const [open] = openChoices(draft);
  if (open) throw new ApiError({ message: QUESTIONS[open], param: open });
  if (rolesOf(draft, "data").length > 1 && draft["data.input"] && draft["data.input"] === draft["data.answer"]) {
    throw new ApiError({ message: "The input and the answer must be two different columns.", param: "data.answer" });
  }
}

/** Returns the body of a job. Throws an ApiError if a choice is missing, or if what was typed cannot be read. */
export function jobBody(draft) {
  checkRoles(draft);
  const names = Object.keys(SETTINGS).filter((name) => draft[name] && isInUse(name, draft));
  const pairs = [...names.map((name) => [name, typed(name, draft[name])]), ...columnFields(draft)];
  if (draft.lora) pairs.unshift(["lora", {}]);
  if (draft.other?.trim()) pairs.unshift(...otherSettings(draft.other));
  if (draft.minutes?.trim()) pairs.push(["budget.seconds", secondsIn(draft.minutes)], ["budget.fit", true]);
  return nested(pairs);
}

/** Returns the values to try, by their settings' names. It is empty unless the draft is a sweep. */
export function gridOf(draft) {
  const texts = (name) => (draft[`grid.${name}`] ?? "").split(/[\s,;]+/).filter(Boolean);
  const varied = SWEPT.filter((name) => texts(name).length);
  return Object.fromEntries(varied.map((name) => [name, texts(name).map((text) => typed(name, text))]));
}

/** Returns the draft that a URL's query holds. */
export const draftInQuery = (query) => ({ model: DEFAULT_MODEL, ...query });

/** Tells whether a value leaves the choice to the service. A name or a column can really be "auto". */
function isDefault(name, value) {
  if (value === null) return !NULL_HAS_A_MEANING.includes(name);
  return value === "auto" && !SETTINGS[name]?.isText;
}

/** Returns the draft that gives a job's body again. Its columns are named by the `task` that the job came to have. */
export function draftOf({ lora, ...body }, task) {
  const given = new Map(flattened({ ...body, lora: lora ?? {} }));
  const draft = { lora: lora ? "on" : "" };
  if (given.get("budget.fit")) {
    draft.minutes = String(given.get("budget.seconds") / 60);
    given.delete("budget.seconds");
  }
  given.delete("budget.fit");
  // Both are there only in resolved settings, where they would contradict a changed rate.
  if (given.has("hyperparameters.learning_rate")) given.delete("hyperparameters.learning_rate_multiplier");
  const others = [];
  for (const [name, value] of given) {
    if (isDefault(name, value)) continue;
    if (name in SETTINGS && value !== "") draft[draftName(name)] = String(value);
    else others.push([name, value]);
  }
  if (openChoices(draft).includes("task") && task !== "auto") draft.task = task;
  return { ...draft, other: others.length ? JSON.stringify(nested(others)) : "" };
}
