// Any of a job's settings in words, including those that New job has no control for.

import { modelName } from "../lib/format.js";
import { SETTINGS, flattened, valueInWords } from "../lib/settings.js";

const OTHERS = {
  lora: "LoRA",
  npu: "NPU",
  eval_tokens: "Tokens in each check",
  checkpoint_every: "Steps between checkpoints",
  "hyperparameters.max_grad_norm": "Largest gradient norm",
  "budget.fit": "Fitted to the budget",
  "npu.exact": "On the tile-accurate emulator",
  "npu.tile": "NPU tile",
};

export function settingName(name) {
  const words = name.split(".").at(-1).replaceAll("_", " ");
  return SETTINGS[name]?.label ?? OTHERS[name] ?? words.charAt(0).toUpperCase() + words.slice(1);
}

export function settingValue(name, value) {
  const choice = SETTINGS[name]?.choices?.find(([each]) => each === value);
  if (choice) return choice[1];
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (Array.isArray(value)) return value.map(valueInWords).join(", ");
  return name === "model" && value.startsWith("ft:") ? modelName(value) : valueInWords(value);
}

/** Names a sweep's job by its values of the grid's fields. A file stands as its name, once the `job` is loaded. */
export function combinationInWords({ combination, job }) {
  function inWords([name, value]) {
    if (name === "model") return modelName(value);
    const filename = name.endsWith("_file") && job[`${name}name`];
    return `${settingName(name)} ${filename || (value === null ? "none" : settingValue(name, value))}`;
  }
  const pairsOf = ([name, value]) => {
    const pairs = flattened({ [name]: value });
    return pairs.length ? pairs : [[name, "by default"]];
  };
  return Object.entries(combination).flatMap(pairsOf).map(inWords).join(", ");
}
