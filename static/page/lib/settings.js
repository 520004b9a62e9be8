// A job's settings: the API's name for each, the page's words for it, and the kind of value that it takes.

import { TASKS } from "./tasks.js";
import { ApiError } from "./api.js";
import { readingsOf } from "./numbers.js";

const text = (label, hint) => ({ label, hint, isText: true });
const number = (label, hint) => ({ label, hint, isNumber: true });
const whole = (label, hint) => ({ label, hint, isNumber: true, isWhole: true });
const choice = (label, choices, hint) => ({ label, hint, choices });

const HEADERS = [
  [true, "A header"],
  [false, "A row of data"],
];

/** Returns the settings that say how one file is read. The labels of the validation file's start with its `word`. */
function readingOf(group, word) {
  const settings = {
    text_column: text("Input column"),
    prompt_column: text("Input column"),
    label_column: text("Answer column"),
    completion_column: text("Answer column"),
    answer_columns: { label: "Answer columns", isList: true },
    label_separator: text("Tag separator"),
    decimal_mark: choice("Decimal mark", [
      [".", "A point"],
      [",", "A comma"],
    ]),
    sheet: text("Sheet"),
    header: choice("First row", HEADERS),
    format: text("Format"),
    encoding: text("Encoding"),
    delimiter: text("Delimiter"),
  };
  const labelled = (setting) => (word ? { ...setting, label: `${word} ${setting.label.toLowerCase()}` } : setting);
  return Object.fromEntries(Object.entries(settings).map(([name, setting]) => [`${group}.${name}`, labelled(setting)]));
}

/** Each choice is a value and its words. */
export const SETTINGS = {
  model: text("Base model"),
  training_file: text("Training file"),
  validation_file: text("Validation file"),
  suffix: text("Name"),
  task: choice(
    "Task",
    Object.entries(TASKS).map(([name, task]) => [name, task.title]),
  ),
  min_precision: number(
    "Least precision",
    "For labels, tags and spans, such as 0.98. Less sure rows are marked for review.",
  ),
  ...readingOf("data"),
  ...readingOf("validation_data", "Validation"),
  "data.system": text("System message", "An instruction before every row. It stays with the model."),
  "data.prompt_template": text("Prompt template", "Builds the input from several columns, as {subject}: {body}"),
  "data.validation_fraction": number("Share held out"),
  "data.max_examples": whole("Most rows"),
  "data.template": choice("Layout of pairs", [
    ["chat", "As a chat"],
    ["raw", "As typed"],
  ]),
  "data.special_tokens": choice("Special tokens", [
    [false, "Read as letters"],
    [true, "Read as tokens"],
  ]),
  "data.thinking": choice("Think before replying", [
    [true, "Yes"],
    [false, "No"],
  ]),
  "hyperparameters.n_epochs": whole("Epochs"),
  "hyperparameters.max_steps": whole("Steps", "In place of epochs."),
  "hyperparameters.learning_rate": number("Learning rate"),
  "hyperparameters.batch_size": whole("Batch size"),
  "hyperparameters.sequence_length": whole("Sequence length"),
  "hyperparameters.gradient_accumulation_steps": whole("Accumulation steps"),
  "hyperparameters.warmup_steps": whole("Warm-up steps"),
  "hyperparameters.weight_decay": number("Weight decay"),
  "hyperparameters.word_dropout": number("Word dropout"),
  "hyperparameters.beta": number("Beta", "For preferences. A higher one stays nearer to the base."),
  "hyperparameters.lr_schedule": choice("Schedule", [
    ["cosine", "Cosine"],
    ["linear", "Linear"],
    ["constant", "Constant"],
  ]),
  seed: whole("Seed"),
  eval_every: whole("Steps between checks"),
  "budget.seconds": number("Budget in seconds"),
  "budget.joules": number("Budget in joules"),
  "budget.patience": whole("Patience, in checks"),
  "lora.rank": whole("LoRA rank", "A higher rank can learn more."),
  "lora.alpha": number("LoRA alpha"),
  "lora.layers": whole("LoRA on the last N blocks"),
  "lora.quantization": choice("Frozen weights", [
    ["q8_0", "8 bits (q8_0)"],
    ["q4_0", "4 bits (q4_0)"],
  ]),
  recompute: choice("Recompute activations", [
    [true, "Yes: less memory"],
    [false, "No: less time"],
  ]),
  continue_adapter: choice("A tuned model's adapter", [
    [true, "Train it further"],
    [false, "Fuse it into the weights"],
  ]),
  backend: choice("Backend", [
    ["npu", "The NPU's numerics"],
    ["cpu", "float32, slower"],
  ]),
  arithmetic: choice(
    "Arithmetic",
    [
      ["int8", "int8: all shortcuts"],
      ["sampled", "sampled: no 8 bits"],
      ["bfloat16", "bfloat16: no shortcut"],
    ],
    "Shortcuts in the backward pass. The default is the fastest here.",
  ),
  "npu.device": choice("NPU to model", [
    ["xdna1", "xdna1"],
    ["xdna1-desktop", "xdna1-desktop"],
    ["xdna2", "xdna2"],
  ]),
};

/** Gives the words for the settings that have no control of their own. */
export const OTHER_LABELS = {
  "hyperparameters.learning_rate_multiplier": "Learning rate multiplier",
  "hyperparameters.max_grad_norm": "Gradient clipping",
  "data.max_held_out": "Most rows held out",
  "data.split_by": "Hold out by",
  "data.shuffle": "Shuffle the rows",
  "budget.fit": "Plan to end on time",
  "npu.exact": "Emulate tile by tile",
  "npu.tile": "Tile size",
  "npu.c_buffers": "Output buffers",
  "npu.zero_copy": "Buffers shared with the NPU",
  "npu.packed_weights": "Weights kept packed",
  "npu.reconfiguration": "NPU reconfiguration",
  eval_tokens: "Tokens in each check",
  checkpoint_every: "Steps between checkpoints",
  sample_prompts: "Sample prompts",
  metadata: "Metadata",
  lora: "LoRA",
};

export const labelOf = (name) => SETTINGS[name]?.label ?? OTHER_LABELS[name] ?? name;

const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

/** Lists the [dotted name, value] pairs of a request's body. */
export function flattened(body) {
  return Object.entries(body).flatMap(([name, value]) =>
    isObject(value) && name !== "metadata"
      ? Object.entries(value).map(([inner, innerValue]) => [`${name}.${inner}`, innerValue])
      : [[name, value]],
  );
}

/** Builds a request's body from [dotted name, value] pairs. A later pair replaces an earlier one. */
export function nested(pairs) {
  const body = {};
  for (const [name, value] of pairs) {
    const [outer, inner] = name.split(".");
    body[outer] = inner ? { ...body[outer], [inner]: value } : value;
  }
  return body;
}

/** Reads a number as it was typed. Other text stays text, for the service to refuse by name. */
export function asNumber(text) {
  const readings = readingsOf(text);
  return readings.length === 1 ? readings[0] : text;
}

/** Returns the one number that a text stands for, or throws an ApiError about the field `param`. */
export function numberIn(text, param, isWhole = false) {
  const readings = readingsOf(text, isWhole);
  if (readings.length === 1) return readings[0];
  const message = readings.length
    ? `'${text}' can mean ${readings.join(" or ")}. Write the one that you mean.`
    : `'${text}' is not a ${isWhole ? "whole number, such as 8" : "number, such as 2 or 0.5"}.`;
  throw new ApiError({ message, param });
}

/** Reads a list, which a draft holds as JSON. Any other text is its one member. */
export function listIn(text) {
  try {
    return text ? [JSON.parse(text)].flat().map(String) : [];
  } catch {
    return [text];
  }
}

/** Returns the value that a setting's control stands for. Throws an ApiError if it should be a number, and is none. */
export function typed(name, text, param = name) {
  const { isNumber, isWhole, isList, choices } = SETTINGS[name];
  if (isList) return listIn(text);
  if (choices) return choices.find(([value]) => String(value) === text)?.[0] ?? text;
  return isNumber && text !== "auto" ? numberIn(text, param, isWhole) : text;
}

export function valueInWords(value) {
  if (value === null || value === undefined) return "–";
  return typeof value === "string" ? value : JSON.stringify(value);
}

const GROUPS = ["hyperparameters", "lora", "data", "validation_data", "budget", "npu"];
const SINGLES = [
  "model",
  "task",
  "min_precision",
  "seed",
  "backend",
  "arithmetic",
  "recompute",
  "eval_every",
  "eval_tokens",
  "checkpoint_every",
];

/** Returns the resolved settings that decide a job's model, by their dotted names. A file stands as its name. */
export function settingsOf(job) {
  const settings = new Map([
    ["training_file", job.training_filename],
    ["validation_file", job.validation_filename],
    ...SINGLES.map((name) => [name, job[name]]),
    ...flattened(Object.fromEntries(GROUPS.map((name) => [name, job[name] ?? {}]))),
  ]);
  settings.delete("hyperparameters.learning_rate_multiplier"); // it follows from the rate
  return settings;
}
