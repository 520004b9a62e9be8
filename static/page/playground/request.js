// Builds the request that asks one model for its next reply, in the way that it was trained.
// A lane is the `name` of the model to ask, its `mode`, and `like`: the entry of /v1/models by which it is asked.
// A row is what the user typed: a plain `text`, and `cells` by their columns.

import { taskOf } from "../lib/tasks.js";
import { readSampling } from "./sampling.js";

export const PREDICTIONS = "/predictions";
const FREE_TEXT_TEMPERATURE = 0.7; // small models wander at the API's default of 1
const SYSTEM_COLUMN = /^\s*system([ _-](prompt|message|instruction)|instruction)?\s*$/i;

/** Labels and JSON answer one row at a time, and the service decodes them as they were scored. */
export const answersRows = (model) => taskOf(model?.task).has_one_answer;

/** An encoder can only search until it is trained. */
export const canAnswer = (model) => !model.encoder || Boolean(model.task);

/** Returns the way to ask that suits a model: "chat", or "text" to have it continue the prompt. */
function usualMode({ id, task, template }) {
  if (task) return !taskOf(task).has_prompts || template === "raw" ? "text" : "chat";
  return /instruct|chat|qwen3|-it\b/i.test(id) ? "chat" : "text";
}

export const usualTemperature = (model) => (answersRows(model) || model?.tools?.length ? null : FREE_TEXT_TEMPERATURE);

/** A model that was trained to answer has one way to be asked, since another would change its answers. */
export const isAsTrained = ({ like }) => Boolean(like.task) && taskOf(like.task).has_prompts;

export const laneOf = (name, like, mode) => ({ name, like, mode: (!isAsTrained({ like }) && mode) || usualMode(like) });

/** Tells whether a lane's model reads the earlier turns. */
export const converses = ({ like, mode }) => mode === "chat" && !answersRows(like);

/** Lists the columns that a lane's prompt is built from, or none if it takes one text. */
export const columnsOf = (lane) =>
  isAsTrained(lane) && lane.like.input_columns.length > 1 ? lane.like.input_columns : [];

/** Returns the column that gave each training row a system message of its own, if a lane's model has one. */
export const systemColumnOf = (lane) => columnsOf(lane).find((column, place) => place && SYSTEM_COLUMN.test(column));

/** Returns a row as a prompt. The service builds a model's own, and one that is asked like another gets that one's. */
function promptFor(lane, { text, cells }) {
  const { name, like } = lane;
  const columns = columnsOf(lane);
  const cell = (column) => (columns.length ? (cells.get(column) ?? "") : text);
  if (name === like.id || !isAsTrained(lane)) {
    return columns.length ? JSON.stringify(Object.fromEntries(columns.map((each) => [each, cell(each)]))) : text;
  }
  const onlyJoins = /^{[^{}]+}(\n\n{[^{}]+})+$/.test(like.prompt_template);
  const joined = columns.filter((column) => column !== systemColumnOf(lane)).map(cell);
  if (!like.prompt_template || onlyJoins) return columns.length ? joined.filter(Boolean).join("\n\n") : text;
  return like.prompt_template.replace(/{{|}}|{([^{}]+)}/g, (braces, column) => (column ? cell(column) : braces[0]));
}

/** Tells whether a system message can be typed for a lane. */
export const takesSystem = (lane) => lane.mode === "chat" && !lane.isEncoder && !systemColumnOf(lane);

/** Returns the system message to send. The service gives a model its own, but not one that is asked like it. */
function systemFor(lane, { cells }, typed) {
  if (takesSystem(lane) && typed?.trim()) return typed;
  return (lane.name !== lane.like.id && (cells.get(systemColumnOf(lane)) || lane.like.system)) || "";
}

/** Returns a text as the results of some calls. If there are several, each takes one line, and the last one the rest. */
function resultsFor(calls, text) {
  const lines = text.split("\n");
  const content = (place) => lines.slice(place, place < calls.length - 1 ? place + 1 : undefined).join("\n");
  return calls.map(({ id }, place) => ({ role: "tool", tool_call_id: id, content: content(place) }));
}

/**
 * `history` holds this model's earlier messages. If it ends with calls, the row is their result. The request has what
 * `pythonFor` needs too.
 */
export function requestFor(lane, row, { options = {}, history = [], seed = null } = {}) {
  const { name: model, like, mode } = lane;
  const prompt = promptFor(lane, row);
  const given = { temperature: usualTemperature(like), seed, ...readSampling(options).numbers };
  const sampling = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null));
  const system = systemFor(lane, row, options.system);
  if (mode === "text") {
    const hasOwnTemplate = model === like.id && isAsTrained(lane);
    const body = { model, prompt: system + prompt, ...(!hasOwnTemplate && { template: "raw" }), ...sampling };
    return { path: "/completions", body, shown: 'reply["choices"][0]["text"]' };
  }
  const [calls, tools] = [history.at(-1)?.tool_calls, like.tools?.length > 0 && like.tools];
  const messages = [
    ...(system ? [{ role: "system", content: system }] : []),
    ...(converses(lane) ? history : []),
    ...(calls && converses(lane) ? resultsFor(calls, prompt) : [{ role: "user", content: prompt }]),
  ];
  return {
    path: "/chat/completions",
    body: { model, messages, ...(tools && { tools }), ...sampling },
    shown: `reply["choices"][0]["message"]${tools ? "" : '["content"]'}`,
  };
}

export const inputOf = (lane, { text, cells }) => (columnsOf(lane).length ? Object.fromEntries(cells) : text);

/** Returns the request for one row's whole answer, with those of the further `fields` that are set. */
export function predictionFor(lane, row, fields) {
  const given = Object.entries(fields).filter(([, value]) => value);
  const body = { model: lane.name, input: [inputOf(lane, row)], ...Object.fromEntries(given) };
  return { path: PREDICTIONS, body, shown: 'reply["data"][0]' };
}
