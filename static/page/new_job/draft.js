// A draft is the form's content: strings under the settings' dotted names. This turns it into a request, and back.
// Beside the settings it has `lora`, `minutes`, `other` (any further fields, as JSON), `grid.NAME` and `stops_early`.

import { ApiError } from "../lib/api.js";
import { SETTINGS, asNumber, flattened, nested } from "../lib/settings.js";

const DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
export const INPUT_COLUMNS = ["data.text_column", "data.prompt_column"];
export const ANSWER_COLUMNS = ["data.label_column", "data.completion_column"];
export const SWEPT = [
  "hyperparameters.learning_rate",
  "hyperparameters.n_epochs",
  "hyperparameters.batch_size",
  "lora.rank",
  "seed",
  "model",
];

const cleared = (names) => Object.fromEntries(names.map((name) => [name, ""]));
export const NO_COLUMNS = cleared(["task", ...INPUT_COLUMNS, ...ANSWER_COLUMNS]);
/** Clears all that was said about one file, and would be wrong for the next. */
export const NO_FILE = {
  ...NO_COLUMNS,
  ...cleared(["training_file", "validation_file", "data.prompt_template"]),
  ...cleared(["data.sheet", "data.format", "data.encoding", "data.delimiter"]),
};
const NULL_HAS_A_MEANING = ["hyperparameters.max_grad_norm", "eval_tokens"];

function typed(name, text) {
  const { isNumber, choices } = SETTINGS[name];
  if (choices) return choices.find(([value]) => String(value) === text)?.[0] ?? text;
  return isNumber ? asNumber(text) : text;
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
  return !(INPUT_COLUMNS.includes(name) && draft["data.prompt_template"]);
}

/** Returns the body of a job. Throws an ApiError if the minutes or the other settings cannot be read. */
export function jobBody(draft) {
  const names = Object.keys(SETTINGS).filter((name) => draft[name] && isInUse(name, draft));
  const pairs = names.map((name) => [name, typed(name, draft[name])]);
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

/** Returns the draft that a URL's query holds. Release 0.1.0 wrote the training file as `file`, and `lora=1`. */
export function draftInQuery({ file, lora, ...query }) {
  return { model: DEFAULT_MODEL, training_file: file, lora: lora ? "on" : "", ...query };
}

/** Tells whether a value leaves the choice to the service. A name or a column can really be "auto". */
function isDefault(name, value) {
  if (value === null) return !NULL_HAS_A_MEANING.includes(name);
  return value === "auto" && !SETTINGS[name]?.isText;
}

/** Returns the draft that gives this body again. */
export function draftOf({ lora, ...body }) {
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
    if (name in SETTINGS && value !== "") draft[name] = String(value);
    else others.push([name, value]);
  }
  return { ...draft, other: others.length ? JSON.stringify(nested(others)) : "" };
}
