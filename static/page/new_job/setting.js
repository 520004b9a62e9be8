// The field for one of a job's settings.

import { html } from "../lib/html.js";
import { SETTINGS, flattened, valueInWords } from "../lib/settings.js";
import { Input, Select, TextArea } from "../parts/controls.js";
import { bound } from "./draft.js";

const LONG_TEXTS = ["data.system", "data.prompt_template"];

/** Returns what an empty field stands for: the value that the service has resolved or found, if it has. */
function defaultOf(name, { found, files }) {
  const [group, option] = name.split(".");
  const resolved = found && new Map(flattened(found.settings)).get(name);
  return files[group]?.found[option] ?? (group === "validation_data" ? null : resolved) ?? null;
}

/** `form` has the `draft`, `change(changes)`, `errorOf(name)` and `isNamed(name)`, with the preview's `found` and `files`. */
export function Setting({ name, form }) {
  const { label, hint, choices, isNumber } = SETTINGS[name];
  const field = { label, hint, ...bound(name, form) };
  if (choices) return html`<${Select} choices=${[["", "Default"], ...choices]} ...${field} />`;
  const usual = defaultOf(name, form);
  const placeholder = usual === null ? "" : valueInWords(usual);
  if (LONG_TEXTS.includes(name)) return html`<${TextArea} rows="3" placeholder=${placeholder} ...${field} />`;
  return html`<${Input} placeholder=${placeholder} inputmode=${isNumber ? "decimal" : null} ...${field} />`;
}
