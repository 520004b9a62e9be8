// Puts a job's model to work: on a file here, or as a download for another program.

import { useAction } from "../lib/action.js";
import { EVALUATIONS, JOBS, getList, pathOf, post, withQuery } from "../lib/api.js";
import { uploadMembers } from "../lib/folder.js";
import { count, loss, percent } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useResource } from "../lib/resource.js";
import { hasEnded, useService } from "../lib/state.js";
import { Card, Failure, Notice, Pending } from "../parts/blocks.js";
import { Button, Select } from "../parts/controls.js";
import { Download } from "../parts/download.js";
import { DropZone, FileButton, HiddenFolders } from "../parts/files.js";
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

function CheckpointPicker({ weights: { all, chosen, choose, prunedStep } }) {
  function words({ step_number: step, best, metrics }, place) {
    const { valid_score: score, valid_loss: validLoss } = metrics;
    const figure = score === null ? validLoss !== null && `loss ${loss(validLoss)}` : percent(score);
    return [`Step ${count(step)}`, !place && "the latest", best && "the best", figure].filter(Boolean).join(", ");
  }
  return html`
    <div class="fields wide">
      <${Select}
        label="Checkpoint"
        hint="For files, for the download and for “Try it”. Its figure is measured."
        value=${chosen.step_number}
        choices=${all.map((saved, place) => [saved.step_number, words(saved, place)])}
        onChange=${(step) => choose(Number(step))}
      />
    </div>
    ${prunedStep && html`<${Notice} text="Step ${count(prunedStep)} is no longer kept, so this is the latest." />`}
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
      <${CheckpointPicker} weights=${weights} />
    <//>
    <${Evaluations} job=${job} />
    <${Export} job=${job} step=${weights.chosen.step_number} />
  `;
}
