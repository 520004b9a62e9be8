// Puts the service's messages, which speak to programs too, into the page's words.

import { quoted, shortId } from "./format.js";
import { OTHER_LABELS, SETTINGS, labelOf } from "./settings.js";

// Each way in which a message may spell a setting, with the setting's whole name.
const SPELLINGS = new Map();
for (const name of [...Object.keys(SETTINGS), ...Object.keys(OTHER_LABELS)]) {
  SPELLINGS.set(name, name);
  const ending = name.split(".").at(-1);
  // A plain word, such as "sheet", reads well as it is. An ending that two files share is the training file's.
  if (ending.includes("_") && !SPELLINGS.has(ending)) SPELLINGS.set(ending, name);
}
// The labels of controls that are no setting, or that stand for a setting under other words.
const CONTROLS = new Map([
  ["budget.fit", "Minutes you have"],
  ["lora", "Train"],
  ["early_stopping", "Stop the trailing jobs early"],
  ["max_tokens", "Most tokens"],
  ["temperature", "Temperature"],
]);
for (const name of CONTROLS.keys()) SPELLINGS.set(name, name);

export const controlLabel = (name) => CONTROLS.get(name) ?? labelOf(name);

/** Returns the words of a setting's choice, in quotes, or null if it has no such choice. */
function choiceInWords(name, value) {
  const choice = SETTINGS[name]?.choices?.find(([each]) => String(each) === value);
  return choice ? quoted(choice[1]) : null;
}

const PHRASES = [
  [/Set budget\.fit to true/g, "Give budget.fit instead"],
  [
    /([Ss]et) (\w+)\.text_column, or \2\.prompt_column and \2\.completion_column(, or \2\.label_column)?/g,
    "$1 $2.text_column and $2.label_column",
  ],
  [
    /set (\w+)\.label_column, or \1\.prompt_column and \1\.completion_column/g,
    "set `task`, $1.text_column and $1.label_column",
  ],
  [/, or set \w+\.text_column and no other column| or \w+\.prompt_column(?=\.)/g, ""],
  [
    /(?<=\btask (?:to (?:'\w+' or )?)?|job's is |task '\w+', not )'(\w+)'/g,
    (whole, task) => choiceInWords("task", task) ?? whole,
  ],
  [/(?<=\b[Ss]et |leave )task\b/g, "`task`"],
  [
    /(?<=\b[Ss]et )([a-z_.]+) to "?(\w+)"?/g,
    (whole, name, value) => (choiceInWords(name, value) ? `\`${name}\` to ${choiceInWords(name, value)}` : whole),
  ],
  [/(?<=use LoRA, )recompute/g, "`recompute`"],
  [/needs the backend npu/g, `needs \`backend\` to be ${choiceInWords("backend", "npu")}`],
  [/(?<=^With |, |is |has )([a-z_.]+)=/g, (whole, name) => (SPELLINGS.has(name) ? `\`${name}\` ` : whole)],
  [/(?<=^|: )`(?:data|validation_data|budget)` is wrong: (.)/g, (_, letter) => letter.toUpperCase()],
  [/\bThe grid has\b/g, "The sweep has"],
  [/(?<=should be a )valid integer/g, "whole number"],
  [/a finished job's fine_tuned_model/g, "one of your own models"],
  [/Use format=transformers/g, "Download it for transformers"],
  [/^There is no file '[^']*'\./, "That upload has been deleted. Choose the file again."],
  [/^There is no (job|sweep|labeling) '.*'\./, "There is no such $1. It may have been deleted."],
  [/ GET \/v1\/models lists those that there are\.| Check the id against the list of \w+\./g, ""],
  [/ \(--[a-z-]+\)/g, ""],
];

// Either a name in backticks, or one with a dot or an underscore. What stands in straight quotes is the user's own.
const FIELD = /(?<!\w)'[^'\n]*'(?!\w)|`([a-z_.]+)`|(?<![\w./-])([a-z]+(?:[._][a-z]+)+)(?![\w/])/g;
const ID = /\b(?:ftjob|eval|file|labeling)-[0-9a-f]{24}\b/g;
const ABOUT_TYPED_JSON = /There is no field `/; // its names are the ones to type

const rephrased = (message) => PHRASES.reduce((words, [phrase, better]) => words.replace(phrase, better), message);

export function inPageWords(message) {
  if (ABOUT_TYPED_JSON.test(message)) return message;
  function labelled(whole, ticked, bare) {
    const name = SPELLINGS.get(ticked ?? bare);
    return name ? quoted(controlLabel(name)) : whole;
  }
  return rephrased(message).replace(FIELD, labelled).replace(ID, shortId);
}

/** Lists the whole names of the settings that a message speaks of. */
export function settingsIn(message) {
  const spellings = [...rephrased(message).matchAll(FIELD)].map(([, ticked, bare]) => ticked ?? bare);
  return spellings.map((spelling) => SPELLINGS.get(spelling)).filter(Boolean);
}
