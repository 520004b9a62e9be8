// Puts the service's messages, which speak to programs too, into the page's words.

import { quoted, shortId } from "./format.js";
import { SETTINGS } from "./settings.js";

const NAMES = new Map();
for (const [name, { label }] of Object.entries(SETTINGS)) {
  NAMES.set(name, label);
  const ending = name.split(".").at(-1);
  // A plain word, such as "sheet", reads well as it is. An ending that two files share is the training file's.
  if (ending.includes("_") && !NAMES.has(ending)) NAMES.set(ending, label);
}
NAMES.set("budget.fit", "Minutes you have");
NAMES.set("max_tokens", "Most tokens").set("temperature", "Temperature");

const TASKS = new Map(SETTINGS.task.choices);
const PHRASES = [
  [/Set budget\.fit to true/g, "Give “Minutes you have” instead"],
  [
    /Set (\w+)\.text_column, or \1\.prompt_column and \1\.completion_column, or \1\.label_column\./g,
    "Choose the input column and the answer column.",
  ],
  [
    /set (\w+)\.label_column, or \1\.prompt_column and \1\.completion_column/g,
    "choose the task, the input column and the answer column",
  ],
  [/, or set \w+\.text_column and no other column| or \w+\.prompt_column(?=\.)/g, ""],
  [
    /(?<=\b[Ss]et task to (?:'\w+' or )?)'(\w+)'/g,
    (whole, task) => (TASKS.has(task) ? quoted(TASKS.get(task)) : whole),
  ],
  [/(data\.header) to false/g, "$1 to “A row of data”"],
  [/(data\.header) to true/g, "$1 to “A header”"],
  [/^There is no file '[^']*'\./, "That upload has been deleted. Choose the file again."],
  [/^There is no (job|sweep) '.*'\./, "There is no such $1. It may have been deleted."],
  [/ GET \/v1\/models lists those that there are\.| Check the id against the list of \w+\./g, ""],
  [/ \(--[a-z-]+\)/g, ""],
];

// Either a name in backticks, or one with a dot or an underscore. One in straight quotes is the user's own.
const FIELD = /`([a-z_.]+)`|(?<!['\w./])([a-z]+(?:[._][a-z]+)+)(?![\w'])/g;
const ID = /\b(?:ftjob|eval|file)-[0-9a-f]{24}\b/g;

export function inPageWords(message) {
  const plain = PHRASES.reduce((words, [phrase, replacement]) => words.replace(phrase, replacement), message);
  const named = (whole, ticked, bare) => (NAMES.has(ticked ?? bare) ? quoted(NAMES.get(ticked ?? bare)) : whole);
  return plain.replace(FIELD, named).replace(ID, shortId);
}
