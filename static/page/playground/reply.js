// One model's reply, or why there is none and the way on.

import { count, counted, modelName, percent } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Notice } from "../parts/blocks.js";
import { Calls } from "../parts/calls.js";
import { Button } from "../parts/controls.js";
import { ASKED_WHOLE, Chances } from "./by_task.js";
import { isPruned, partsOf } from "./weights.js";

const LEAST_REST = 0.005;
const TOO_LONG = {
  turns: "The conversation has grown too long for this model.",
  system: "The system message is too long for this model.",
  prompt: "The prompt is too long for this model.",
};

export const prunedInWords = (step) => `The job no longer keeps its weights of step ${count(step)}.`;

function Probabilities({ labels }) {
  const rest = Object.values(labels).reduce((left, share) => left - share, 1);
  return html`
    <${Chances} of=${labels} />
    <p class="faint">
      These chances are estimated.
      ${rest >= LEAST_REST && `The other ${percent(rest)} is the chance that none of these fits.`}
    </p>
  `;
}

/** Blames the longest part of what the model was to read, and offers to cure each part that there is. */
function TooLong({ reply: { error, sizes }, cures }) {
  const [[longest]] = Object.entries(sizes).sort(([, a], [, b]) => b - a);
  const [, tokens, context] = error.message.match(/([\d,]+) tokens.* context is ([\d,]+\d)/) ?? [];
  const figures = tokens ? `In all it was given ${tokens} tokens (measured), and it can hold ${context}.` : "";
  const labels = { turns: "Start over with this prompt", system: "Shorten the system message", prompt: "Shorten it" };
  const parts = [longest, longest !== "turns" && sizes.turns > 0 && "turns"].filter((part) => cures?.[part]);
  return html`
    <${Notice} tone="bad" text="${TOO_LONG[longest]} ${figures}">
      ${parts.map((part) => html`<${Button} label=${labels[part]} onClick=${cures[part]} />`)}
      ${cures && html`<${Button} label="Try again" onClick=${cures.retry} />`}
    <//>
  `;
}

function Refusal({ reply, cures }) {
  const { error, step } = reply;
  if (error.code === "context_length_exceeded") return html`<${TooLong} ...${{ reply, cures }} />`;
  return html`
    <${Notice} tone="bad" text=${isPruned(error) ? prunedInWords(step) : error.message}>
      ${cures && html`<${Button} label="Try again" onClick=${cures.retry} />`}
    <//>
  `;
}

function endingInWords({ ending, tokens, mostTokens, said }) {
  if (ending === "stopped") return ending;
  if (ending !== "length" || !tokens) return null;
  if (tokens === mostTokens) return "cut at its most tokens";
  return `cut after ${counted(tokens, "token")}${mostTokens || said !== null ? ", where the model was full" : ""}`;
}

/** `cures` has a function to `retry`, and one for each part that can be too long. It is null if none can be asked. */
export function Reply({ reply, cures }) {
  const { model, step, seed, turnsRead, text, isOpen, probabilities, error, task, input, answer, warnings } = reply;
  const calls = (reply.calls ?? []).map(({ function: own }) => ({ ...own, arguments: JSON.parse(own.arguments) }));
  const notes = [
    modelName(model) + (step && !partsOf(model).step ? `, step ${step}` : ""),
    turnsRead > 0 && `given ${counted(turnsRead, "earlier turn")}`,
    !probabilities && !task && `seed ${seed}`,
    endingInWords(reply),
  ];
  return html`
    <div class="reply stack tight" aria-busy=${isOpen}>
      <p class="faint">${notes.filter(Boolean).join(" · ")}</p>
      ${text && html`<p class="written ${probabilities ? "lead" : ""}">${text}</p>`}
      ${calls.length > 0 && html`<${Calls} of=${calls} />`}
      ${isOpen && !text && !calls.length && html`<p class="faint">Waiting for the model…</p>`}
      ${probabilities && html`<${Probabilities} labels=${probabilities} />`}
      ${answer && ASKED_WHOLE[task].show(answer, input)}
      ${warnings?.map((warning) => html`<${Notice} tone="plain" text=${warning} />`)}
      ${error && html`<${Refusal} ...${{ reply, cures }} />`}
    </div>
  `;
}
