// Scores as people read them. The service says what each is called, and which of them are no shares.

import { loss, percent, range, rough } from "./format.js";
import { taskOf } from "./tasks.js";

const FORMS = await (await fetch("/scores.json")).json();
const OF_WHOLE_ROWS = ["accuracy", "exact_match"];

export const isShare = (name) => !FORMS.not_shares.includes(name);
const scoreWords = (name) => FORMS.titles[name] ?? name.replaceAll("_", " ");
export const scoreName = (name) => scoreWords(name).replace(/^./, (letter) => letter.toUpperCase());

/** Writes a share in percent, a score in the file's own units to at least three digits, and any other as a loss. */
export function scoreValue(name, value) {
  if (isShare(name)) return percent(value);
  if (!FORMS.in_units.includes(name) || value === null) return loss(value);
  return value < 100 ? rough(value) : value.toLocaleString("en", { maximumFractionDigits: 0 });
}

export const scoreInterval = (name, ends) => range(ends, (end) => scoreValue(name, end), " to ");

/** Writes a score that stands alone, with its name unless it is a share. */
export const scoreAlone = (name, value) => (isShare(name) ? "" : `${scoreWords(name)} `) + scoreValue(name, value);

/** Returns what follows "The model", such as "is right on 90.0% of 40 rows". */
export function scoreClaim(task, name, value, rows) {
  if (OF_WHOLE_ROWS.includes(name)) return `is ${taskOf(task).right} on ${percent(value)} of ${rows}`;
  return `has a ${scoreWords(name)} of ${scoreValue(name, value)} on ${rows}`;
}

/** Returns the unit of a chart that draws scores of these names. */
export const scoreUnit = (names) => (names.every(isShare) ? "share" : "score");
