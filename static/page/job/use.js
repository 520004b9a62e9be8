// Puts a job's model to work: on a file here, or as a download for another program.

import { useAction } from "../lib/action.js";
import { ApiError, EVALUATIONS, JOBS, get, getList, pathOf, post, withQuery } from "../lib/api.js";
import { curlFor } from "../lib/curl.js";
import { uploadMembers } from "../lib/folder.js";
import { count, loss } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useGet, useResource } from "../lib/resource.js";
import { checkpointInWords, earlierStepOf, isOfEncoder } from "../lib/results.js";
import { useQuery } from "../lib/route.js";
import { scoreAlone } from "../lib/scores.js";
import { hasEnded, useService } from "../lib/state.js";
import { taskOf } from "../lib/tasks.js";
import { Aliases, useAliases } from "../parts/aliases.js";
import { Card, Failure, Pending } from "../parts/blocks.js";
import { Code, Program } from "../parts/code.js";
import { Button, Select } from "../parts/controls.js";
import { Download } from "../parts/download.js";
import { DropZone, FileButton, HiddenFolders } from "../parts/files.js";
import { columnsOf, inputOf, laneOf, predictionFor, requestFor } from "../playground/request.js";
import { Evaluation } from "./evaluation.js";
import { PrecisionPicker, precisionIn } from "./precision.js";
import { PASSAGES, programsFor } from "./programs.js";
import { useScores } from "./report.js";
import { CHECKPOINTS, choicesOn, isSettled, weightsOf } from "./weights.js";

const EVALUATIONS_AT_ONCE = 5;
const FORMATS = [
  ["transformers", "For transformers"],
  ["onnx", "ONNX, for ONNX Runtime"],
  ["gguf", "GGUF, for llama.cpp and Ollama"],
  ["adapter", "The adapter alone, for peft"],
];
const DTYPES = [
  ["float32", "Exact (float32)"],
  ["bfloat16", "Half the size (bfloat16)"],
];
const GGUF_DTYPES = [...DTYPES, ["q8_0", "8 bits (q8_0)"], ["q4_0", "4 bits (q4_0)"]];

/** Returns the action that uploads a file and has the chosen weights answer its rows. */
export function useEvaluating(job) {
  const { limits } = useService().system;
  const [hiddenFolders, setHiddenFolders] = useState([]);
  async function evaluate(members) {
    const checkpoints = await get(`${pathOf(JOBS, job.id)}/${CHECKPOINTS}`); // a drop can come before the page has them
    const choices = choicesOn(job, "use");
    const { model, absence } = weightsOf(job, checkpoints.data, choices.checkpoint);
    if (absence) throw new ApiError({ message: `The file was not read. ${absence}` });
    const uploaded = await uploadMembers(await members, limits.upload_bytes);
    await post(EVALUATIONS, { model, file: uploaded.file.id, min_precision: precisionIn(choices) ?? undefined });
    return uploaded.hiddenFolders;
  }
  return { ...useAction(evaluate, { onDone: setHiddenFolders, latestWins: true }), hiddenFolders };
}

function CheckpointPicker({ job, all, weights: { chosen, absence }, query: [{ checkpoint: step }, change] }) {
  function words(saved, place) {
    const { valid_score: score, valid_loss: validLoss } = saved.metrics;
    const figure =
      score === null ? validLoss !== null && `loss ${loss(validLoss)}` : scoreAlone(job.results.score_name, score);
    return [...checkpointInWords(saved, place), figure].filter(Boolean).join(", ");
  }
  const earlier = earlierStepOf(job);
  const pruned = absence ? [[step, `Step ${count(Number(step))}, no longer kept`]] : [];
  const uses = isSettled(job)
    ? "For files, for the download and for “Try it”."
    : "For files and for the download. “Try it” follows the latest weights.";
  return html`
    <${Select}
      label="Checkpoint"
      hint="${uses} Its figure is measured."
      value=${step || chosen.step_number}
      choices=${[...all.map((saved, place) => [saved.step_number, words(saved, place)]), ...pruned]}
      error=${absence && { message: absence }}
      onChange=${(checkpoint) => change({ checkpoint })}
    />
    ${earlier && html`<p class="faint">The job's model is ${earlier}, since the later steps did worse.</p>`}
  `;
}

function Evaluations({ job, all, model, query }) {
  const [limit, setLimit] = useState(EVALUATIONS_AT_ONCE);
  const load = (signal) => getList(EVALUATIONS, { job: job.id, limit }, signal);
  const list = useResource(job.id, load, { everyMs: 1500, version: limit });
  if (!list.data) return html`<${Pending} of=${list} />`;
  const older = () => setLimit(limit + EVALUATIONS_AT_ONCE);
  const kept = [job.fine_tuned_model, ...all.map((saved) => saved.fine_tuned_model_checkpoint)];
  function card(evaluation, place) {
    const standIn = kept.includes(evaluation.model) ? null : model;
    return html`<${Evaluation} key=${evaluation.id} isLatest=${!place} ...${{ evaluation, query, standIn }} />`;
  }
  return html`
    ${list.data.items.map(card)}
    ${list.data.hasMore && html`<${Button} kind="quiet" label="Show older files" onClick=${older} />`}
  `;
}

/** Returns a choice if it is among those on offer, and otherwise the first. */
const offered = (choices, wanted) => (choices.find(([name]) => name === wanted) ?? choices[0])[0];

const exampleRow = (lane) => ({
  text: "Your text",
  cells: new Map(columnsOf(lane).map((column) => [column, `Your ${column}`])),
});

function Export({ job, model, step, query: [values, change] }) {
  const lacks = { adapter: !job.lora, gguf: isOfEncoder(job), onnx: !isOfEncoder(job) };
  const formats = FORMATS.filter(([name]) => !lacks[name]);
  const format = offered(formats, values.format);
  const dtypes = { gguf: GGUF_DTYPES, onnx: DTYPES.slice(0, 1) }[format] ?? DTYPES;
  const dtype = offered(dtypes, values.dtype);
  const path = withQuery(`${pathOf(JOBS, job.id)}/download`, { format, dtype, checkpoint: step });
  const lane = model && laneOf(model.id, model);
  const programs = lane ? programsFor(job, format, inputOf(lane, exampleRow(lane))) : [];
  return html`
    <${Card} title="Take the model with you">
      <div class="fields wide">
        <${Select} label="Format" value=${format} choices=${formats} onChange=${(format) => change({ format })} />
        <${Select}
          label="Size"
          value=${dtype}
          choices=${dtypes}
          hint=${dtype.startsWith("q") && "Fewer bits can change its answers."}
          onChange=${(dtype) => change({ dtype })}
        />
      </div>
      <${Download} label="Download the model" path=${path} />
      ${programs.map(([title, program]) => html`<${Program} key=${title} ...${{ title, program }} />`)}
    <//>
  `;
}

/** Shows the aliases, and programs that ask the model as it was trained: by its alias, if it has one. */
function Request({ job, name, model, precision }) {
  const aliases = useAliases();
  const { needs_key: needsKey } = useService().system;
  const id = aliases.data?.items.find((alias) => alias.model === name)?.id ?? name;
  const lane = laneOf(id, { ...model, id });
  const task = taskOf(model.task);
  const fields = { min_precision: precision, passages: task.has_passages && PASSAGES };
  const row = exampleRow(lane);
  const request = task.has_labels || task.needs_encoder ? predictionFor(lane, row, fields) : requestFor(lane, row);
  const vectors = {
    path: "/embeddings",
    body: { model: id, input: [row.text] },
    shown: 'reply["data"][0]["embedding"]',
  };
  return html`
    <${Card} title="Ask it from a program">
      ${hasEnded(job) && html`<${Aliases} aliases=${aliases} model=${name} />`}
      <${Code} title="A request in Python" request=${request} />
      <${Program} title="A request with curl" program=${curlFor(request, needsKey)} />
      ${task.has_passages && html`<${Code} title="A text's vector in Python" request=${vectors} />`}
    <//>
  `;
}

function Programs({ job, name, step, query }) {
  const model = useGet(pathOf("/models", name), { isCostly: true }).earlier;
  return html`
    <${Export} ...${{ job, model, step, query }} />
    ${model && html`<${Request} ...${{ job, name, model }} precision=${precisionIn(query[0])} />`}
  `;
}

export function UseTab({ job, checkpoints, initial, evaluating, isOver }) {
  const query = useQuery(initial);
  const scores = useScores(job).data;
  if (!checkpoints.data) return html`<${Pending} of=${checkpoints} />`;
  const all = checkpoints.data.data;
  const weights = weightsOf(job, all, query[0].checkpoint);
  const { chosen, model, absence } = weights;
  if (!all.length)
    return evaluating.error ? html`<${Failure} of=${evaluating} />` : html`<p class="faint">${absence}</p>`;
  const { isBusy, hiddenFolders, run } = evaluating;
  return html`
    <${Card} title="Score a file, or fill one in">
      <${DropZone}
        title=${isBusy ? "Uploading…" : "Drop a file here"}
        hint="The model answers each row. If the file has the right answers too, it is scored on them."
        isOver=${isOver}
        isSmall
      >
        <${FileButton} label="Choose a file" onFiles=${run} />
      <//>
      <${Failure} of=${evaluating} />
      ${!isBusy && html`<${HiddenFolders} folders=${hiddenFolders} />`}
      <${PrecisionPicker} ...${{ job, scores, query }} step=${chosen?.step_number} />
      <${CheckpointPicker} ...${{ job, all, weights, query }} />
    <//>
    <${Evaluations} ...${{ job, all, model, query }} />
    ${chosen && html`<${Programs} job=${job} name=${model} step=${chosen.step_number} query=${query} />`}
  `;
}
