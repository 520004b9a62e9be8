// Puts a job's model to work: on a file here, or as a download for another program.

import { useAction } from "../lib/action.js";
import { EVALUATIONS, JOBS, getList, pathOf, post, withQuery } from "../lib/api.js";
import { uploadMembers } from "../lib/folder.js";
import { count, loss, percent } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useGet, useResource } from "../lib/resource.js";
import { checkpointInWords, earlierStepOf } from "../lib/results.js";
import { hasEnded, useService } from "../lib/state.js";
import { Card, Failure, Notice, Pending } from "../parts/blocks.js";
import { Code } from "../parts/code.js";
import { Button, Select } from "../parts/controls.js";
import { Download } from "../parts/download.js";
import { DropZone, FileButton, HiddenFolders } from "../parts/files.js";
import { columnsOf, laneOf, requestFor } from "../playground/request.js";
import { Evaluation } from "./evaluation.js";

const EVALUATIONS_AT_ONCE = 5;
const FORMATS = [
  ["transformers", "For transformers"],
  ["gguf", "GGUF, for llama.cpp and Ollama"],
  ["adapter", "The adapter alone, for peft"],
];
const DTYPES = [
  ["float32", "Exact (float32)"],
  ["bfloat16", "Half the size (bfloat16)"],
];
const GGUF_DTYPES = [...DTYPES, ["q8_0", "8 bits (q8_0)"], ["q4_0", "4 bits (q4_0)"]];

/** Returns the action that uploads a file and has a model answer its rows. */
export function useEvaluating(model) {
  const { limits } = useService().system;
  const [hiddenFolders, setHiddenFolders] = useState([]);
  async function evaluate(members) {
    const uploaded = await uploadMembers(await members, limits.upload_bytes);
    await post(EVALUATIONS, { model, file: uploaded.file.id });
    return uploaded.hiddenFolders;
  }
  return { ...useAction(evaluate, { onDone: setHiddenFolders, latestWins: true }), hiddenFolders };
}

function CheckpointPicker({ job, weights: { all, chosen, choose, prunedStep } }) {
  function words(saved, place) {
    const { valid_score: score, valid_loss: validLoss } = saved.metrics;
    const figure = score === null ? validLoss !== null && `loss ${loss(validLoss)}` : percent(score);
    return [...checkpointInWords(saved, place), figure].filter(Boolean).join(", ");
  }
  const earlier = earlierStepOf(job);
  const pruned = `Step ${count(prunedStep)} is no longer kept, so this is step ${count(chosen.step_number)}.`;
  return html`
    <${Select}
      label="Checkpoint"
      hint="For files, for the download and for “Try it”. Its figure is measured."
      value=${chosen.step_number}
      choices=${all.map((saved, place) => [saved.step_number, words(saved, place)])}
      onChange=${(step) => choose(Number(step))}
    />
    ${earlier && html`<p class="faint">The job's model is ${earlier}, since the later steps did worse.</p>`}
    ${prunedStep && html`<${Notice} text=${pruned} />`}
  `;
}

function Evaluations({ job }) {
  const [limit, setLimit] = useState(EVALUATIONS_AT_ONCE);
  const load = (signal) => getList(EVALUATIONS, { job: job.id, limit }, signal);
  const list = useResource(job.id, load, { everyMs: 1500, version: limit });
  if (!list.data) return html`<${Pending} of=${list} />`;
  const older = () => setLimit(limit + EVALUATIONS_AT_ONCE);
  return html`
    ${list.data.items.map((each, place) => html`<${Evaluation} key=${each.id} evaluation=${each} isLatest=${!place} />`)}
    ${list.data.hasMore && html`<${Button} kind="quiet" label="Show older files" onClick=${older} />`}
  `;
}

function Export({ job, step }) {
  const [format, setFormat] = useState("transformers");
  const [wanted, setDtype] = useState("float32");
  const formats = FORMATS.filter(([name]) => name !== "adapter" || job.lora);
  const dtypes = format === "gguf" ? GGUF_DTYPES : DTYPES;
  const dtype = dtypes.some(([name]) => name === wanted) ? wanted : "float32";
  const path = withQuery(`${pathOf(JOBS, job.id)}/download`, { format, dtype, checkpoint: step });
  return html`
    <${Card} title="Take the model with you">
      <div class="fields wide">
        <${Select} label="Format" value=${format} choices=${formats} onChange=${setFormat} />
        <${Select}
          label="Precision"
          value=${dtype}
          choices=${dtypes}
          hint=${dtype.startsWith("q") && "Fewer bits can change its answers."}
          onChange=${setDtype}
        />
      </div>
      <${Download} label="Download the model" path=${path} />
    <//>
  `;
}

/** Shows a program that asks the model as it was trained. */
function Program({ name }) {
  const model = useGet(pathOf("/models", name), { isCostly: true }).earlier;
  if (!model) return null;
  const lane = laneOf(name, { ...model, id: name });
  const cells = new Map(columnsOf(lane).map((column) => [column, `Your ${column}`]));
  return html`
    <${Card} title="Ask it from a program">
      <${Code} title="A request in Python" request=${requestFor(lane, { text: "Your text", cells })} />
    <//>
  `;
}

export function UseTab({ job, weights, evaluating, isOver }) {
  if (!weights.resource.data) return html`<${Pending} of=${weights.resource} />`;
  if (!weights.chosen) {
    const words = hasEnded(job)
      ? "It ended before it saved any weights."
      : "It has saved no weights yet. Pausing does.";
    return html`<p class="faint">${words}</p>`;
  }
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
      <${CheckpointPicker} job=${job} weights=${weights} />
    <//>
    <${Evaluations} job=${job} />
    <${Program} name=${weights.model} />
    <${Export} job=${job} step=${weights.chosen.step_number} />
  `;
}
