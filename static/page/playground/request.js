// Builds the request that asks one model for its next reply, in the way that it was trained.
// A lane is the `name` of the model to ask, its `mode`, and `like`: the entry of /v1/models by which it is asked.
// A row is what the user typed: a plain `text`, and `cells` by their columns.

import { asNumber } from "../lib/settings.js";

const FREE_TEXT_TEMPERATURE = 0.7; // small models wander at the API's default of 1
export const EMPTY_ROW = { text: "", cells: new Map() };

/** Labels and JSON answer one row at a time, and the service decodes them as they were scored. */
export const answersRows = (model) => ["label", "json"].includes(model?.task);

/** Returns the way to ask that suits a model: "chat", or "text" to have it continue the prompt. */
export function usualMode({ id, task, template }) {
  if (task) return task === "text" || template === "raw" ? "text" : "chat";
  return /instruct|chat|qwen3|-it\b/i.test(id) ? "chat" : "text";
}

export const usualTemperature = (model) => (answersRows(model) ? null : FREE_TEXT_TEMPERATURE);

/** Returns the lane of a model. One that answers rows has only one mode, since another would change its answers. */
export const laneOf = (name, like, mode) => ({ name, like, mode: (!answersRows(like) && mode) || usualMode(like) });

const isAsTrained = ({ like, mode }) => Boolean(like.task) && like.task !== "text" && mode === usualMode(like);

/** Lists the columns that a lane's prompt is built from, or none if it takes one text. */
export const columnsOf = (lane) =>
  isAsTrained(lane) && lane.like.input_columns.length > 1 ? lane.like.input_columns : [];

/** Returns a row as a prompt. The service builds a model's own, and one that is asked like another gets that one's. */
function promptFor(lane, { text, cells }) {
  const { name, like } = lane;
  const columns = columnsOf(lane);
  const cell = (column) => (columns.length ? (cells.get(column) ?? "") : text);
  if (name === like.id || !isAsTrained(lane)) {
    return columns.length ? JSON.stringify(Object.fromEntries(columns.map((each) => [each, cell(each)]))) : text;
  }
  const onlyJoins = /^{[^{}]+}(\n\n{[^{}]+})+$/.test(like.prompt_template);
  if (!like.prompt_template || onlyJoins) return columns.length ? columns.map(cell).filter(Boolean).join("\n\n") : text;
  return like.prompt_template.replace(/{{|}}|{([^{}]+)}/g, (braces, column) => (column ? cell(column) : braces[0]));
}

const numberOr = (usual, text) => (text?.trim() ? asNumber(text) : usual);

/** `history` holds this model's earlier messages. The result has what `pythonFor` needs too. */
export function requestFor(lane, row, { options = {}, history = [], seed = null } = {}) {
  const { name: model, like, mode } = lane;
  const prompt = promptFor(lane, row);
  const given = {
    temperature: numberOr(usualTemperature(like), options.temperature),
    max_tokens: numberOr(null, options.max_tokens),
    seed: numberOr(seed, options.seed),
  };
  const sampling = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null));
  const isOwn = model === like.id;
  if (mode === "text") {
    const body = { model, prompt, ...(!(isOwn && isAsTrained(lane)) && { template: "raw" }), ...sampling };
    return { path: "/completions", body, shown: 'reply["choices"][0]["text"]' };
  }
  const system = options.system || (!isOwn && like.system);
  const messages = [
    ...(system ? [{ role: "system", content: system }] : []),
    ...(answersRows(like) ? [] : history),
    { role: "user", content: prompt },
  ];
  return {
    path: "/chat/completions",
    body: { model, messages, ...sampling },
    shown: 'reply["choices"][0]["message"]["content"]',
  };
}
