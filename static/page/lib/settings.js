// A job's settings: the API's name for each, the page's words for it, and the kind of value that it takes.

const text = (label, hint) => ({ label, hint, isText: true });
const number = (label, hint) => ({ label, hint, isNumber: true });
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
  task: choice("Task", [
    ["label", "Labels"],
    ["reply", "Free replies"],
    ["json", "JSON objects"],
    ["text", "Running text"],
  ]),
  ...readingOf("data"),
  ...readingOf("validation_data", "Validation"),
  "data.system": text("System message", "An instruction before every row. It stays with the model."),
  "data.prompt_template": text("Prompt template", "Builds the input from several columns, as {subject}: {body}"),
  "data.validation_fraction": number("Share held out"),
  "data.max_examples": number("Most rows"),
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
  "hyperparameters.n_epochs": number("Epochs"),
  "hyperparameters.max_steps": number("Steps", "In place of epochs."),
  "hyperparameters.learning_rate": number("Learning rate"),
  "hyperparameters.batch_size": number("Batch size"),
  "hyperparameters.sequence_length": number("Sequence length"),
  "hyperparameters.gradient_accumulation_steps": number("Accumulation steps"),
  "hyperparameters.warmup_steps": number("Warm-up steps"),
  "hyperparameters.weight_decay": number("Weight decay"),
  "hyperparameters.word_dropout": number("Word dropout"),
  "hyperparameters.lr_schedule": choice("Schedule", [
    ["cosine", "Cosine"],
    ["linear", "Linear"],
    ["constant", "Constant"],
  ]),
  seed: number("Seed"),
  eval_every: number("Steps between checks"),
  "budget.seconds": number("Budget in seconds"),
  "budget.joules": number("Budget in joules"),
  "budget.patience": number("Patience, in checks"),
  "lora.rank": number("LoRA rank", "A higher rank can learn more."),
  "lora.alpha": number("LoRA alpha"),
  "lora.layers": number("LoRA on the last N blocks"),
  "lora.quantization": choice("Frozen weights", [
    ["q8_0", "8 bits (q8_0)"],
    ["q4_0", "4 bits (q4_0)"],
  ]),
  recompute: choice("Recompute activations", [
    [true, "Yes: less memory"],
    [false, "No: less time"],
  ]),
  backend: choice("Arithmetic", [
    ["npu", "The NPU's: bfloat16"],
    ["cpu", "float32, slower"],
  ]),
  "npu.device": choice("NPU to model", [
    ["xdna1", "xdna1"],
    ["xdna1-desktop", "xdna1-desktop"],
    ["xdna2", "xdna2"],
  ]),
};

export const labelOf = (name) => SETTINGS[name]?.label ?? name;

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
export const asNumber = (text) => (text.trim() && Number.isFinite(Number(text)) ? Number(text) : text);

/** Returns the value that a setting's control stands for. */
export function typed(name, text) {
  const { isNumber, choices } = SETTINGS[name];
  if (choices) return choices.find(([value]) => String(value) === text)?.[0] ?? text;
  return isNumber ? asNumber(text) : text;
}

export function valueInWords(value) {
  if (value === null || value === undefined) return "–";
  return typeof value === "string" ? value : JSON.stringify(value);
}

const GROUPS = ["hyperparameters", "lora", "data", "validation_data", "budget", "npu"];
const SINGLES = ["model", "task", "seed", "backend", "recompute", "eval_every", "eval_tokens", "checkpoint_every"];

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
