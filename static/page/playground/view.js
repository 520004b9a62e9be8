// Playground: ask any model or checkpoint, by itself or beside another.

import { JOBS, get, pathOf } from "../lib/api.js";
import { html, useState } from "../lib/html.js";
import { useGet, useResource } from "../lib/resource.js";
import { checkpointInWords, checkpointName } from "../lib/results.js";
import { useQuery } from "../lib/route.js";
import { Fold, Heading, Pending, Text } from "../parts/blocks.js";
import { Input, Select, TextArea } from "../parts/controls.js";
import { ModelPicker } from "../parts/model_picker.js";
import { Chat } from "./chat.js";
import { EMPTY_ROW, answersRows, laneOf, usualTemperature } from "./request.js";

const MODES = [
  ["chat", "As a conversation"],
  ["text", "To continue a text"],
];
const CHECKPOINT = /:ckpt-step-\d+$/;

/** Returns a model, with its job and that job's checkpoints if it is a tuned one. */
async function describe(name, signal) {
  const model = await get(pathOf("/models", name), signal);
  if (!model.job_id) return { model, job: null, checkpoints: [] };
  const path = pathOf(JOBS, model.job_id);
  const [job, checkpoints] = await Promise.all([get(path, signal), get(`${path}/checkpoints?limit=1000`, signal)]);
  return { model, job, checkpoints: checkpoints.data };
}

function checkpointChoices({ job, checkpoints }) {
  return checkpoints.map((saved, place) => [checkpointName(job, saved), checkpointInWords(saved, place).join(", ")]);
}

/** Returns the lane of each model to ask. A base model beside another is asked as that one is. */
function lanesOf(options, chosen, beside) {
  const first = laneOf(options.model, chosen.model, options.mode);
  if (!beside) return [first];
  return [first, laneOf(options.beside, (beside.model.task ? beside : chosen).model, options.mode)];
}

/** Shows what a model adds to every prompt, as it did in training. */
function Trained({ model, isSystemReplaced }) {
  const parts = [
    ["Its own system message", !isSystemReplaced && model.system],
    ["Its prompt template", model.prompt_template],
  ].filter(([, text]) => text);
  const part = ([title, text]) => html`
    <div class="stack tight" role="group" aria-label=${title}>
      <p class="faint">${title}</p>
      <${Text} value=${text} isShort />
    </div>
  `;
  return parts.length > 0 && html`<div class="columns">${parts.map(part)}</div>`;
}

function Playground({ initial, models }) {
  const [options, change] = useQuery(initial);
  const [row, setRow] = useState(EMPTY_ROW);
  const bound = (name) => ({ value: options[name], onChange: (value) => change({ [name]: value }) });
  const chosen = useResource(options.model || null, (signal) => describe(options.model, signal));
  const beside = useResource(options.beside || null, (signal) => describe(options.beside, signal));

  // While another checkpoint of the same job is looked up, its picker stays, and keeps the keyboard's focus.
  const whole = options.model.replace(CHECKPOINT, "");
  const known = chosen.earlier?.model.id.replace(CHECKPOINT, "") === whole ? chosen.earlier : null;
  const mode = known ? laneOf(options.model, known.model, options.mode).mode : options.mode || "chat";
  const modes = answersRows(known?.model) ? [[mode, "As it was trained"]] : MODES;
  const pending = [options.model && chosen, options.beside && beside].find((resource) => resource && !resource.data);
  const lanes = options.model && !pending && lanesOf(options, chosen.data, beside.data);
  return html`
    <${Heading} title="Playground" />
    <div class="card">
      <div class="fields">
        <${ModelPicker}
          label="Model"
          models=${models}
          value=${models.some(({ id }) => id === whole) ? whole : options.model}
          onChange=${(model) => change({ model, mode: "" })}
        />
        ${
          known?.checkpoints.length > 1 &&
          html`<${Select} label="Checkpoint" choices=${checkpointChoices(known)} ...${bound("model")} />`
        }
        <${ModelPicker} label="Beside it" none="No other model" models=${models} ...${bound("beside")} />
        <${Select} label="Ask it" choices=${modes} ...${bound("mode")} value=${mode} />
      </div>
      ${known && html`<${Trained} model=${known.model} isSystemReplaced=${mode === "chat" && options.system} />`}
      <${Fold} title="System message, seed and sampling" reveal=${Boolean(initial.system || initial.seed)}>
        ${
          mode === "chat" &&
          html`<${TextArea}
            label="System message"
            hint=${known?.model.system && "It takes the place of the model's own."}
            ...${bound("system")}
          />`
        }
        <div class="fields">
          <${Input} label="Seed" inputmode="numeric" placeholder="a new one each time" ...${bound("seed")} />
          <${Input}
            label="Temperature"
            inputmode="decimal"
            placeholder=${usualTemperature(known?.model) ?? "as it was scored"}
            ...${bound("temperature")}
          />
          <${Input}
            label="Most tokens"
            inputmode="numeric"
            placeholder=${mode === "chat" ? "until the reply ends" : "the service's default"}
            ...${bound("max_tokens")}
          />
        </div>
      <//>
    </div>
    ${pending && html`<${Pending} of=${pending} />`}
    ${
      lanes &&
      html`<${Chat} key=${lanes.map((lane) => [lane.name, lane.mode]).join()} ...${{ lanes, options, row, setRow }} />`
    }
  `;
}

/** Starts with the model that the query names, or else the newest tuned one, or else one that needs no download. */
export function PlaygroundView({ query }) {
  const list = useGet("/models", { everyMs: 10_000 });
  const models = list.earlier?.data;
  if (!models) return html`<${Pending} of=${list} />`;
  const first = models.find(({ job_id: id }) => id) ?? models.find(({ downloaded }) => downloaded) ?? models[0];
  return html`<${Playground} initial=${{ model: first.id, ...query }} models=${models} />`;
}
