// Playground: ask any model or checkpoint, by itself or beside another.

import { jobName, modelName } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useGet } from "../lib/resource.js";
import { href, useQuery } from "../lib/route.js";
import { hasEnded } from "../lib/state.js";
import { taskOf } from "../lib/tasks.js";
import { Fold, Heading, Notice, Pending, Text } from "../parts/blocks.js";
import { Button, Input, Select, TextArea } from "../parts/controls.js";
import { ModelPicker } from "../parts/model_picker.js";
import { wholeFor } from "./by_task.js";
import { Chat } from "./chat.js";
import { prunedInWords } from "./reply.js";
import { canAnswer, isAsTrained, laneOf, takesSystem, usualTemperature } from "./request.js";
import { SAMPLING, readSampling } from "./sampling.js";
import { checkpointPicker, partsOf, useWeights } from "./weights.js";

const MODES = [
  ["chat", "As a conversation"],
  ["text", "To continue a text"],
];
const AS_TRAINED = ["", "As it was trained"];
const SEARCH = "search";
const AS_A_SEARCH = { task: SEARCH, input_columns: [], prompt_template: null };

/** Tells whether the encoders among some models can do nothing but search: one was trained to, or none was trained. */
const onlySearch = (models) =>
  models.some(({ task }) => taskOf(task).has_passages) || models.every(({ task, encoder }) => encoder && !task);

/** Any encoder can search, as if that were its task. */
function asAsked(described, mode) {
  const searches = mode === SEARCH || onlySearch(described.map(({ model }) => model));
  const changes = ({ encoder, task }) => searches && encoder && task !== SEARCH && AS_A_SEARCH;
  return described.map((each) => ({ ...each, model: { ...each.model, ...changes(each.model) } }));
}

/** Returns the `choices` among the ways to ask some lanes, and the present one as `value`. */
function modesOf(lanes, models) {
  const free = lanes.find((lane) => !isAsTrained(lane));
  if (free) return { choices: MODES, value: free.mode };
  const search = [SEARCH, "To search passages"];
  if (onlySearch(models)) return { choices: [search], value: SEARCH };
  const value = lanes.some(({ like }) => like.task === SEARCH) ? SEARCH : "";
  return { choices: [AS_TRAINED, ...(models.some(({ encoder }) => encoder) ? [search] : [])], value };
}

/** Returns the lane of each model to ask. A base model is asked as the tuned one beside it is, or else as the first. */
function lanesOf(all, mode) {
  const leader = all.find(({ model }) => model.task) ?? all[0];
  return all.map(({ name, model, job, saved, step }) => ({
    ...laneOf(model.id, model.task ? model : leader.model, mode !== SEARCH && mode),
    chosen: name,
    step,
    isEncoder: model.encoder,
    follows: name === job?.id && !job.fine_tuned_model && job.id,
    isPruned: Boolean(job && !saved),
  }));
}

/** Returns a name's description, or while that is on its way, the one of another checkpoint of the same job. */
function ofSameJob(name, { earlier, error }) {
  return !error && earlier?.job && earlier.job.id === partsOf(name).jobId ? earlier : null;
}

/** Shows a job's weights under that job, whether or not it has a model in the list. */
function WeightsPicker({ value, known, ...rest }) {
  const listed = rest.models.find(({ kind, job_id: id }) => kind === "fine_tuned" && id === partsOf(value).jobId);
  const unlisted = known && `${jobName(known.job)}, ${known.job.status}`;
  return html`<${ModelPicker} value=${listed?.id ?? value} unlisted=${unlisted} ...${rest} />`;
}

/** Says why a chosen name cannot be asked, if it cannot, and offers the way on. */
function Obstacle({ of: resource, isAsked, onChange }) {
  if (!resource.data) return html`<${Pending} of=${resource} />`;
  const { job, model, saved, step } = resource.data;
  if (model && !isAsked && !canAnswer(model)) {
    const text = `${modelName(model.id)} is an encoder, which cannot answer until it has been trained. Alone, it can search.`;
    return html`<${Notice} text=${text}><a href=${href("new", { model: model.id })}>Train it</a><//>`;
  }
  if (!job || saved) return null;
  if (!model) {
    const text = hasEnded(job)
      ? "This job ended before it saved any weights. Choose another model."
      : "This job has not saved any weights yet. It can be asked here as soon as it has.";
    return html`<${Notice} text=${text}><a href=${href(`jobs/${job.id}`)}>Open the job</a><//>`;
  }
  return html`
    <${Notice} text=${prunedInWords(step)}>
      <${Button}
        label=${job.fine_tuned_model ? "Use the job's model" : "Use its latest weights"}
        onClick=${() => onChange(job.fine_tuned_model ?? job.id)}
      />
    <//>
  `;
}

/** Shows what the models add to every prompt, as they did in training. */
function Trained({ lanes, system }) {
  const partsFor = (own) => {
    const { name, like } = own;
    const whose = lanes.some((lane) => lane.like.id !== like.id) ? `${modelName(name)}: its` : "Its";
    const shared = lanes.some((lane) => lane.name !== like.id && lane.like.id === like.id)
      ? ", which both models get"
      : "";
    return [
      [`${whose} own system message${shared}`, !(takesSystem(own) && system?.trim()) && like.system],
      [`${whose} prompt template${shared}`, like.prompt_template],
    ];
  };
  const parts = lanes
    .filter(({ name, like }) => name === like.id)
    .flatMap(partsFor)
    .filter(([, text]) => text);
  const part = ([title, text]) => html`
    <div class="stack tight" role="group" aria-label=${title}>
      <p class="faint">${title}</p>
      <${Text} value=${text} isShort />
    </div>
  `;
  return parts.length > 0 && html`<div class="columns">${parts.map(part)}</div>`;
}

function Steering({ lanes, options, bound }) {
  const takers = lanes.filter(takesSystem);
  const hint = [
    takers.some(({ like }) => like.system) && "It takes the place of the model's own.",
    takers.length === 1 && lanes.length > 1 && `Only ${modelName(takers[0].name)} takes one.`,
  ];
  const placeholders = {
    seed: "a new one each time",
    temperature: usualTemperature(lanes[0]?.like) ?? "as it was scored",
    max_tokens: lanes.some((lane) => lane.mode === "chat" || isAsTrained(lane))
      ? "until the reply ends"
      : "the service's default",
  };
  const { errors } = readSampling(options);
  const number = ([name, { label, inputmode }]) =>
    html`<${Input} ...${{ label, inputmode, placeholder: placeholders[name], error: errors[name], ...bound(name) }} />`;
  return html`
    <${Fold}
      title="System message, seed and sampling"
      reveal=${["system", ...Object.keys(SAMPLING)].some((name) => options[name])}
    >
      ${
        (takers.length > 0 || !lanes.length) &&
        html`<${TextArea} label="System message" hint=${hint.filter(Boolean).join(" ")} ...${bound("system")} />`
      }
      <div class="fields">${Object.entries(SAMPLING).map(number)}</div>
    <//>
  `;
}

function Playground({ initial, models }) {
  const [options, change] = useQuery(initial);
  const bound = (name) => ({ name, value: options[name], onChange: (value) => change({ [name]: value }) });
  const weights = { model: useWeights(options.model), beside: useWeights(options.beside) };
  const sides = Object.keys(weights).filter((side) => options[side]);
  const known = (side) => ofSameJob(options[side], weights[side]);
  const described = sides.map((side) => weights[side].data);
  const asked = options.model && described.every((each) => each?.model) ? asAsked(described, options.mode) : [];
  const lanes = asked.every(({ model }) => canAnswer(model)) ? lanesOf(asked, options.mode) : [];
  const besides = asked[0]?.model.task === SEARCH ? models : models.filter(canAnswer);

  const picker = (side, props) =>
    html`<${WeightsPicker} models=${models} known=${known(side)} ...${bound(side)} ...${props} />`;
  function checkpoints(side, label) {
    const steps = known(side) && checkpointPicker(options[side], known(side));
    return steps?.choices.length > 1 && html`<${Select} label=${label} ...${bound(side)} ...${steps} />`;
  }
  return html`
    <${Heading} title="Playground" />
    <div class="card">
      <div class="fields">
        ${picker("model", { label: "Model" })} ${checkpoints("model", "Checkpoint")}
        ${picker("beside", { label: "Beside it", none: "No other model", models: besides })}
        ${checkpoints("beside", "Its checkpoint")}
        ${
          lanes.length > 0 &&
          html`<${Select}
            label="Ask it"
            ...${bound("mode")}
            ...${modesOf(
              lanes,
              described.map(({ model }) => model),
            )}
          />`
        }
      </div>
      <${Trained} lanes=${lanes} system=${options.system} />
      ${!(lanes.length && lanes.every(wholeFor)) && html`<${Steering} ...${{ lanes, options, bound }} />`}
    </div>
    <${Chat} lanes=${lanes} options=${options} change=${change}>
      ${sides.map((side) => html`<${Obstacle} of=${weights[side]} isAsked=${lanes.length > 0} onChange=${bound(side).onChange} />`)}
    <//>
  `;
}

/** Starts with the model that the query names, or else the newest tuned one, or else one that needs no download. */
export function PlaygroundView({ query }) {
  const list = useGet("/models", { everyMs: 10_000 });
  const models = list.earlier?.data;
  if (!models) return html`<${Pending} of=${list} />`;
  const able = models.filter(canAnswer);
  const first = able.find(({ job_id: id }) => id) ?? able.find(({ downloaded }) => downloaded) ?? able[0];
  return html`<${Playground} initial=${{ model: first.id, ...query }} models=${models} />`;
}
