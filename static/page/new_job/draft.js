// A draft is the form's content: strings under the settings' dotted names. This turns it into a request, and back.
// Beside the settings it has each file's roles, `lora`, `minutes`, `other` (further fields, as JSON), `grid.NAME`,
// `stops_early`, and `replaced.FILE`: the upload that was there before.
//
// It holds only what the user chose, with one name for each control, and nothing but the user changes it. The request
// follows from the draft alone. A choice that does not apply for the moment, such as a rank without LoRA, stays in the
// draft, and is neither shown nor sent.

import { ApiError } from "../lib/api.js";
import { listedNumbers } from "../lib/numbers.js";
import { SETTINGS, flattened, nested, numberIn, typed, valueInWords } from "../lib/settings.js";
import { columnFields, draftName, openChoices, rolesOf } from "./roles.js";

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
const NAME = /^\P{Cc}{0,64}$/u;
const NULL_HAS_A_MEANING = ["hyperparameters.max_grad_norm", "eval_tokens"];

/** Returns the properties that tie a control to one of the draft's fields. */
export function bound(name, { draft, change, errorOf }) {
  return { name, value: draft[name], error: errorOf(name), onChange: (value) => change({ [name]: value }) };
}

const refusalOf = (param, message) => new ApiError({ message, param });

/** Lists the pairs in "Other settings". None may contradict the `given` ones, which the form's own controls show. */
function otherSettings(draft, given) {
  if (!draft.other?.trim()) return [];
  const refusal = refusalOf("other", 'Write one JSON object, such as {"seed": 1}.');
  let fields;
  try {
    fields = JSON.parse(draft.other);
  } catch {
    throw refusal;
  }
  if (fields?.constructor !== Object) throw refusal;
  const pairs = flattened(fields);
  const twice = pairs.find(([name]) => given.some(([own]) => own === name || own.startsWith(`${name}.`)));
  if (twice) throw refusalOf("other", `\`${twice[0]}\` has a value in its own field too. Give it once.`);
  if ("lora" in fields && Boolean(fields.lora) !== Boolean(draft.lora)) {
    throw refusalOf("other", "This contradicts `lora`. Choose between all weights and LoRA there.");
  }
  return pairs;
}

function timeFields(draft) {
  if (!draft.minutes?.trim()) return [];
  const seconds = 60 * numberIn(draft.minutes, "minutes");
  if (seconds <= 0) throw refusalOf("minutes", "Give a number of minutes above 0, such as 5 or 1.5.");
  if (draft["budget.seconds"]?.trim())
    throw refusalOf("minutes", "`budget.seconds` limits the time too. Give only one.");
  return Object.entries({ "budget.seconds": seconds, "budget.fit": true });
}

function isInUse(name, draft) {
  if (!draft[name] || (SETTINGS[name].isNumber && !draft[name].trim())) return false;
  if (name.startsWith("lora.")) return Boolean(draft.lora);
  if (name.startsWith("validation_data.") && !draft.validation_file) return false;
  return draftName(name) === name;
}

function checkRoles(draft) {
  const [open] = openChoices(draft);
  if (open) throw refusalOf(open, QUESTIONS[open]);
  if (rolesOf(draft, "data").length > 1 && draft["data.input"] && draft["data.input"] === draft["data.answer"]) {
    throw refusalOf("data.answer", "The input and the answer must be two different columns.");
  }
}

/** Returns the body of a job. Throws an ApiError if a choice is missing, or if what was typed cannot be read. */
export function jobBody(draft) {
  checkRoles(draft);
  const names = Object.keys(SETTINGS).filter((name) => isInUse(name, draft));
  const given = [
    ...names.map((name) => [name, typed(name, draft[name])]),
    ...columnFields(draft),
    ...timeFields(draft),
  ];
  return nested([...(draft.lora ? [["lora", {}]] : []), ...otherSettings(draft, given), ...given]);
}

/** Lists the values to try of one setting. Throws an ApiError if they cannot be read. */
function valuesToTry(name, draft) {
  const field = `grid.${name}`;
  const { isNumber, isWhole } = SETTINGS[name];
  const text = draft[field] ?? "";
  const texts = isNumber ? listedNumbers(text, isWhole) : text.split(/[\s,;]+/).filter(Boolean);
  if (texts.length && name.startsWith("lora.") && !draft.lora) {
    throw refusalOf(field, "Only adapters have a rank. Set `lora` to “LoRA adapters”, or try no ranks.");
  }
  return texts.map((each) => typed(name, each, field));
}

/**
 * Returns the `grid`, which has the values to try by their settings' names, and is empty unless the draft is a sweep.
 * With it comes the `error` in what no preview sees, if there is one: the grid, and the job's name.
 */
export function beyondThePreview(draft) {
  try {
    if (!NAME.test(draft.suffix ?? "")) throw refusalOf("suffix", "A name has at most 64 characters, on one line.");
    const lists = SWEPT.map((name) => [name, valuesToTry(name, draft)]);
    return { grid: Object.fromEntries(lists.filter(([, values]) => values.length)) };
  } catch (error) {
    return { grid: {}, error };
  }
}

/** Returns the draft that a URL's query holds. */
export const draftInQuery = (query) => ({ model: "auto", ...query });

/** Tells whether a value leaves the choice to the service. A name or a column can really be "auto". */
function isDefault(name, value) {
  if (value === null) return !NULL_HAS_A_MEANING.includes(name);
  return value === "auto" && !SETTINGS[name]?.isText;
}

/** Returns the draft that gives a job's body again. Its columns are named by the `task` that the job came to have. */
export function draftOf({ lora, ...body }, task) {
  const given = new Map(flattened({ ...body, lora: lora ?? {} }));
  const draft = { model: "auto", lora: lora ? "on" : "" };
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
    if (name in SETTINGS && value !== "") draft[draftName(name)] = valueInWords(value);
    else others.push([name, value]);
  }
  if (openChoices(draft).includes("task") && task !== "auto") draft.task = task;
  return { ...draft, other: others.length ? JSON.stringify(nested(others)) : "" };
}
