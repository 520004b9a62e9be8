// Asks the service what a draft would train, and finds the field that an error is about.

import { post } from "../lib/api.js";
import { useRemembered, useSettled } from "../lib/hooks.js";
import { useResource } from "../lib/resource.js";
import { SETTINGS } from "../lib/settings.js";
import { ANSWER_COLUMNS, INPUT_COLUMNS, jobBody } from "./draft.js";

const TYPING_MS = 500;

function attempt(draft) {
  try {
    return { body: jobBody(draft) };
  } catch (error) {
    return { error };
  }
}

/**
 * Returns the draft's `body`, with the `data` or the `error` of a preview of that very body.
 * `found`, `columns` and `sheets` are the latest that is known of the file, and stay while a setting is being changed.
 */
export function usePreview(draft) {
  const { body, error: formError } = attempt(draft);
  const asked = body?.model && body.training_file ? { ...body, suffix: null } : null; // a name changes nothing
  const key = asked && JSON.stringify(asked);
  const load = (signal) => post("/fine_tuning/previews", asked, { signal });
  const { data, error, retry } = useResource(useSettled(key, TYPING_MS) === key ? key : null, load, { isCostly: true });

  const offered = (code) => error?.code === code && error.choices;
  const table = JSON.stringify([draft.training_file, draft["data.sheet"], draft["data.delimiter"]]);
  const found = useRemembered(table, data);
  const columns = useRemembered(table, data?.data.columns ?? offered("unclear_columns")) || [];
  const sheets = useRemembered(draft.training_file, data?.data.sheets ?? offered("unclear_sheet")) || [];
  return { body, data, error: formError ?? error, retry, found, columns: columns.filter(Boolean), sheets };
}

/** Returns the name of the field beside which an error belongs, or null if it is about none. */
export function fieldAtFault(error, draft, { columns, sheets }) {
  const param = error?.param?.replace(/^job\./, "");
  if (!param) return null;
  if (INPUT_COLUMNS.includes(param)) return columns.length > 1 ? "input" : "training_file";
  if (ANSWER_COLUMNS.includes(param)) return columns.length > 1 ? "answer" : "training_file";
  if (param === "data.sheet") return sheets.length > 1 ? param : "training_file";
  if (param === "data") return draft["data.prompt_template"] ? "data.prompt_template" : "training_file";
  if (["budget", "budget.seconds"].includes(param) && draft.minutes) return "minutes";
  if (param in SETTINGS || param === "lora" || param.startsWith("grid")) return param;
  return draft.other ? "other" : null;
}
