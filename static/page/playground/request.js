// Builds the request that asks one model for its next reply.

import { asNumber } from "../lib/settings.js";

const FREE_TEXT_TEMPERATURE = 0.7; // small models wander at the API's default of 1

/** Labels and JSON answer one row at a time, and the service decodes them as they were scored. */
export const answersRows = (job) => ["label", "json"].includes(job?.task);

/** Returns the way to ask that suits a model: "chat", or "text" to have it continue the prompt. */
export function usualMode(model) {
  if (model.kind !== "base") return model.template === "chat" ? "chat" : "text";
  return /instruct|chat|qwen3|-it\b/i.test(model.id) ? "chat" : "text";
}

export const usualTemperature = (job) => (answersRows(job) ? null : FREE_TEXT_TEMPERATURE);

const numberOr = (usual, text) => (text?.trim() ? asNumber(text) : usual);

/** `history` holds this model's earlier messages. The result has what `pythonFor` needs too. */
export function requestFor(model, prompt, { options, mode, job, history, seed }) {
  const given = {
    temperature: numberOr(usualTemperature(job), options.temperature),
    max_tokens: numberOr(null, options.max_tokens),
    seed: numberOr(seed, options.seed),
  };
  const sampling = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null));
  if (mode === "text") {
    const body = { model, prompt, template: "raw", ...sampling };
    return { path: "/completions", body, shown: 'reply["choices"][0]["text"]' };
  }
  const system = options.system ? [{ role: "system", content: options.system }] : [];
  const messages = [...system, ...(answersRows(job) ? [] : history), { role: "user", content: prompt }];
  return {
    path: "/chat/completions",
    body: { model, messages, ...sampling },
    shown: 'reply["choices"][0]["message"]["content"]',
  };
}
