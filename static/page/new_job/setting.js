// The field for one of a job's settings.

import { html } from "../lib/html.js";
import { SETTINGS, flattened, valueInWords } from "../lib/settings.js";
import { Input, Select, TextArea } from "../parts/controls.js";

const LONG_TEXTS = ["data.system", "data.prompt_template"];

/** Returns what an empty field stands for: the value that the service has resolved or found, if it has. */
function defaultOf(name, preview) {
  if (!preview) return null;
  const resolved = new Map(flattened(preview.settings)).get(name);
  const found = name.startsWith("data.") ? preview.data[name.slice("data.".length)] : null;
  return resolved ?? found ?? null;
}

/** `form` has the `draft`, `change(changes)`, `errorOf(name)` and the latest preview, as `found`. */
export function Setting({ name, form }) {
  const { label, hint, choices, isNumber } = SETTINGS[name];
  const value = form.draft[name];
  const onChange = (text) => form.change({ [name]: text });
  const field = { name, label, hint, value, onChange, error: form.errorOf(name) };
  if (choices) return html`<${Select} choices=${[["", "Default"], ...choices]} ...${field} />`;
  if (LONG_TEXTS.includes(name)) return html`<${TextArea} ...${field} />`;
  const usual = defaultOf(name, form.found);
  const placeholder = usual === null ? "" : valueInWords(usual);
  return html`<${Input} placeholder=${placeholder} inputmode=${isNumber ? "decimal" : null} ...${field} />`;
}
