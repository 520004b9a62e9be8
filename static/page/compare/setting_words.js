// The values of a job's settings in words.

import { modelName } from "../lib/format.js";
import { SETTINGS, flattened, labelOf, valueInWords } from "../lib/settings.js";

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
    return `${labelOf(name)} ${filename || (value === null ? "none" : settingValue(name, value))}`;
  }
  const pairsOf = ([name, value]) => {
    const pairs = flattened({ [name]: value });
    return pairs.length ? pairs : [[name, "by default"]];
  };
  return Object.entries(combination).flatMap(pairsOf).map(inWords).join(", ");
}
