// The controls that say how a file is read. Each shows what was chosen, or else what the service has found.
// They take `fieldOf(option)`, which gives a control's `label`, `value`, `error`, `onChange` and what was `found`.

import { quoted } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { SETTINGS } from "../lib/settings.js";
import { Fold } from "./blocks.js";
import { Input, Select } from "./controls.js";

export const FILE_OPTIONS = ["sheet", "header", "encoding", "delimiter", "format", "label_separator", "decimal_mark"];

const ANOTHER = "another";
const CHOICES = {
  header: SETTINGS["data.header"].choices,
  delimiter: [
    [",", "Comma"],
    [";", "Semicolon"],
    ["\t", "Tab"],
    ["|", "Bar"],
    [" ", "Space"],
  ],
  format: [
    ["csv", "CSV"],
    ["tsv", "TSV"],
    ["xlsx", "Excel (xlsx)"],
    ["jsonl", "JSON Lines"],
    ["json", "JSON"],
    ["parquet", "Parquet"],
    ["text", "Plain text"],
    ["docx", "Word (docx)"],
    ["pdf", "PDF"],
    ["html", "HTML"],
    ["zip", "Zip"],
    ["fasttext", "fastText"],
    ["conll", "CoNLL"],
    ["rasa", "Rasa"],
  ],
};

const wordsAmong = (choices, value) => choices.find(([each]) => String(each) === String(value))?.at(-1);
const matters = ({ value, error }) => Boolean(value || error);

/** Returns the words that an option's control has for a value. */
export const optionInWords = (option, value) => wordsAmong(CHOICES[option] ?? [], value) ?? quoted(value);

/** The first choice leaves it to the service. A chosen value stays among the others, even if the file lacks it. */
export function Picker({ choices, found = null, isAsked = false, ...field }) {
  const { value, error } = field;
  let unchosen = !value && (isAsked || error) ? "Choose…" : "Find it from the file";
  if (!value && found !== null) unchosen = `Found: ${wordsAmong(choices, found) ?? found}`;
  const absent = value && !wordsAmong(choices, value) ? [[value]] : [];
  return html`<${Select} choices=${[["", unchosen], ...choices, ...absent]} ...${field} />`;
}

const Typed = ({ found, ...field }) => html`<${Input} placeholder=${found ?? ""} ...${field} />`;

/** Offers the names of a file's sheets or columns. Those of a file that was refused may be unknown, and are typed. */
export function NamePicker({ names, ...field }) {
  if (!names.length) return html`<${Typed} ...${field} />`;
  return html`<${Picker} choices=${names.map((name) => [name])} ...${field} />`;
}

/** The usual ones are picked, since a tab cannot be typed and a space cannot be seen. */
function Delimiter(field) {
  const { label, value, onChange } = field;
  const [wantsAnother, setWantsAnother] = useState(false);
  const isAnother = wantsAnother || Boolean(value && !wordsAmong(CHOICES.delimiter, value));
  function pick(picked) {
    setWantsAnother(picked === ANOTHER);
    onChange(picked === ANOTHER ? "" : picked);
  }
  function type(text) {
    setWantsAnother(true);
    onChange(text.replaceAll(/["\r\n]/g, "")); // a quote encloses a cell, and a line break ends a row
  }
  return html`
    <${Picker}
      ...${field}
      choices=${[...CHOICES.delimiter, [ANOTHER, "Another character"]]}
      value=${isAnother ? ANOTHER : value}
      onChange=${pick}
    />
    ${isAnother && html`<${Input} label="${label} character" maxlength="1" value=${value} onChange=${type} />`}
  `;
}

/** Shows the sheet and the first row, where there is a choice or one has been made. */
export function TableControls({ fieldOf, sheets }) {
  const [sheet, header] = ["sheet", "header"].map(fieldOf);
  const hasSheet = sheets.length > (matters(sheet) ? 0 : 1);
  const hasHeader = header.found !== null || matters(header); // nothing is found of a file that was refused
  return html`
    ${hasSheet && html`<${NamePicker} names=${sheets} ...${sheet} />`}
    ${hasHeader && html`<${Picker} choices=${CHOICES.header} ...${header} />`}
  `;
}

/** Shows how the answer's cells are read, where the `task` has such a choice or one has been made. */
export function CellControls({ fieldOf, task }) {
  const [separator, mark] = ["label_separator", "decimal_mark"].map(fieldOf);
  return html`
    ${(task === "tags" || matters(separator)) && html`<${Typed} hint="What parts the tags in one cell." ...${separator} />`}
    ${(task === "number" || matters(mark)) && html`<${Picker} choices=${SETTINGS["data.decimal_mark"].choices} ...${mark} />`}
  `;
}

/** Folds away what seldom needs a change, unless it is set, is at fault, or `reveal` asks for it. */
export function TextControls({ fieldOf, sheets, reveal = false }) {
  const [encoding, delimiter, format, sheet] = ["encoding", "delimiter", "format", "sheet"].map(fieldOf);
  const typesSheet = !sheets.length && Boolean(sheet.value || !format.found); // a refused file may be a workbook
  const isSet = [encoding, delimiter, format, ...(typesSheet ? [sheet] : [])].some(matters);
  return html`
    <${Fold} title="Encoding, delimiter and format" reveal=${reveal || isSet}>
      <div class="fields">
        <${Typed} hint="Such as utf-8 or windows-1252." ...${encoding} />
        <${Delimiter} ...${delimiter} />
        <${Picker} choices=${CHOICES.format} ...${format} />
        ${typesSheet && html`<${Typed} ...${sheet} />`}
      </div>
    <//>
  `;
}
