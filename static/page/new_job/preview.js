// Asks the service what a draft would train, and finds the field that an error is about.

import { ApiError, NO_ANSWER, postForEvents } from "../lib/api.js";
import { useRemembered, useSettled } from "../lib/hooks.js";
import { useState } from "../lib/html.js";
import { useResource } from "../lib/resource.js";
import { SETTINGS } from "../lib/settings.js";
import { jobBody } from "./draft.js";
import { ANSWERS, COLUMN_FIELDS, FILES, TEMPLATE, draftName, withRoles } from "./roles.js";

const TYPING_MS = 500;
const TABLE_OPTIONS = ["sheet", "header", "delimiter", "encoding", "format"];
const NO_COLUMNS = Object.fromEntries([...COLUMN_FIELDS, "prompt_template"].map((name) => [name, null]));
const NO_ROLES = { task: "", "data.input": "", "data.answer": "", [TEMPLATE]: "", [ANSWERS]: "" };

const paramOf = (error) => draftName(error?.param?.replace(/^job\./, "") ?? "");
const groupOf = (error) => (/^validation_(file|data)\b/.test(paramOf(error)) ? "validation_data" : "data");

function attempt(draft) {
  try {
    return { body: draft && jobBody(draft) };
  } catch (error) {
    return { error };
  }
}

/** Returns a body's preview. While large files are read, it tells `onProgress` the share that is done. */
async function fetchPreview(body, signal, onProgress) {
  let preview;
  for await (const report of postForEvents("/fine_tuning/previews", { ...body, stream: true }, signal)) {
    if (report.total_bytes) onProgress(report.bytes / report.total_bytes);
    else preview = report;
  }
  if (!preview) throw new ApiError(NO_ANSWER, 0);
  return preview;
}

/** Returns a draft's `body`, with the `data` or the `error` of a preview of that very body, or its `shareRead`. */
function useAnswer(draft) {
  const { body, error: formError } = attempt(draft);
  const asked = body?.model && body.training_file ? { ...body, suffix: null } : null; // a name changes nothing
  const key = asked && JSON.stringify(asked);
  const [progress, setProgress] = useState(null);
  const load = (signal) =>
    fetchPreview(asked, signal, (share) => setProgress({ key, share })).finally(() => setProgress(null));
  const { data, error, retry } = useResource(useSettled(key, TYPING_MS) === key ? key : null, load, { isCostly: true });
  return { body, data, error: formError ?? error, retry, shareRead: progress?.key === key ? progress.share : null };
}

/** Returns a draft that leaves out what was refused, if the training file's controls need one to show anything. */
function withoutFault(draft, error) {
  if (groupOf(error) === "validation_data") return { ...draft, validation_file: "" };
  const isAboutRoles = paramOf(error) in NO_ROLES || paramOf(error) === "data";
  return isAboutRoles && !error.choices ? { ...draft, ...NO_ROLES, validation_file: "" } : null;
}

/** Returns the latest that is known of one file, which stays while another setting is being changed. */
function useFile(draft, group, reading, errors) {
  const offered = (code) => errors.find((error) => error?.code === code && groupOf(error) === group)?.choices;
  const file = draft[FILES[group]];
  const table = JSON.stringify([file, ...TABLE_OPTIONS.map((name) => draft[`${group}.${name}`])]);
  const found = useRemembered(table, reading);
  const columns = useRemembered(table, reading?.columns ?? offered("unclear_columns")) || [];
  const sheets = useRemembered(file, reading?.sheets ?? offered("unclear_sheet")) || [];
  const isUnclear = Boolean(offered("unclear_columns"));
  return {
    table,
    found: withRoles(isUnclear ? { ...found, ...NO_COLUMNS } : found),
    columns: columns.filter(Boolean),
    sheets,
    isUnclear,
  };
}

/**
 * Returns the draft's `body`, with the `data` or the `error` of a preview of that very body.
 * `found` is the latest preview of the training file, and `files` has what is known of each file, by its group.
 */
export function usePreview(draft) {
  const whole = useAnswer(draft);
  const part = useAnswer(withoutFault(draft, whole.error));
  const latest = whole.data ?? part.data;
  const files = {
    data: useFile(draft, "data", latest?.data, [whole.error, part.error]),
    validation_data: useFile(draft, "validation_data", whole.data?.validation_data, [whole.error]),
  };
  const ofTheseRoles = groupOf(whole.error) === "data" ? whole.data : latest;
  return { ...whole, files, found: useRemembered(files.data.table, ofTheseRoles) };
}

/** Returns the name of the field beside which an error belongs, or null if it is about none. */
export function fieldAtFault(error, draft) {
  const param = paramOf(error);
  if (!param) return null;
  if (param === "data" && draft[TEMPLATE]) return TEMPLATE;
  if (param in FILES) return FILES[param];
  if (["budget", "budget.seconds"].includes(param) && draft.minutes) return "minutes";
  if (param in SETTINGS || /^(lora$|minutes$|grid)|\.(input|answer)$/.test(param)) return param;
  return draft.other ? "other" : null;
}
