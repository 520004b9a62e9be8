// Two jobs' models answer a file that is dropped. The query keeps both evaluations, so a reload keeps the result.

import { useAction } from "../lib/action.js";
import { EVALUATIONS, pathOf, post } from "../lib/api.js";
import { uploadMembers } from "../lib/folder.js";
import { jobName, modelName } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useGet } from "../lib/resource.js";
import { href } from "../lib/route.js";
import { hasEnded, useService } from "../lib/state.js";
import { Card, Failure, Notice, Pending } from "../parts/blocks.js";
import { Select } from "../parts/controls.js";
import { DropZone, FileButton, HiddenFolders, useDrop } from "../parts/files.js";
import { Progress } from "../parts/status.js";
import { Outcome } from "./outcome.js";

function Unfinished({ evaluation }) {
  const { id, model, status, error, progress } = evaluation;
  if (status === "succeeded") return null;
  if (!hasEnded(evaluation)) {
    return html`
      <p>${modelName(model)}</p>
      <${Progress} of=${evaluation} unit="Row" done=${progress.rows} total=${progress.total_rows} />
    `;
  }
  return html`
    <${Notice} tone="bad" text="${modelName(model)} did not answer the file. ${error?.message ?? "It was stopped."}">
      <a href=${href(`evaluations/${id}`)}>Open its result</a>
    <//>
  `;
}

function Answered({ ids, models }) {
  const follow = (id) => useGet(pathOf(EVALUATIONS, id), { everyMs: 1500 });
  const resources = [follow(ids[0]), follow(ids[1])];
  const missing = resources.find(({ data }) => !data);
  if (missing) return html`<${Pending} of=${missing} />`;
  const evaluations = resources.map(({ data }) => data);
  const [older, newer] = models.map((model) => evaluations.find((each) => each.model === model));
  if (!older || !newer) return null; // they are of two other jobs
  if (evaluations.every(({ status }) => status === "succeeded")) {
    return html`<${Outcome} key=${older.id} older=${older} newer=${newer} />`;
  }
  return evaluations.map((evaluation) => html`<${Unfinished} evaluation=${evaluation} />`);
}

/** Both `jobs` have succeeded. The one that was created first is the old one, unless the user says otherwise. */
export function OnAFile({ jobs, query, change }) {
  const { limits } = useService().system;
  const [hiddenFolders, setHiddenFolders] = useState([]);
  const byAge = [...jobs].sort((a, b) => a.created_at - b.created_at);
  const ordered = byAge[1].id === query.old ? [byAge[1], byAge[0]] : byAge;
  const models = ordered.map((job) => job.fine_tuned_model);

  async function evaluate(members, signal) {
    const uploaded = await uploadMembers(await members, limits.upload_bytes, signal);
    const ids = [];
    for (const model of models) ids.push((await post(EVALUATIONS, { model, file: uploaded.file.id })).id);
    return { ids, hidden: uploaded.hiddenFolders };
  }
  function onDone({ ids, hidden }) {
    setHiddenFolders(hidden);
    change({ evaluations: ids.join() });
  }
  const evaluating = useAction(evaluate, { onDone, latestWins: true });
  const isOver = useDrop(evaluating.run);
  const ids = query.evaluations?.split(",") ?? [];
  return html`
    <${Card} title="Is the new model better?" basis="measured on the same rows">
      <${DropZone}
        title=${evaluating.isBusy ? "Uploading…" : "Drop a file here"}
        hint="It needs the right answers, on rows that neither model was trained on."
        isOver=${isOver}
        isSmall
      >
        <${FileButton} label="Choose a file" onFiles=${evaluating.run} />
      <//>
      <${Failure} of=${evaluating} />
      <${HiddenFolders} folders=${hiddenFolders} />
      <div class="fields wide">
        <${Select}
          label="The old model"
          hint="The new one is ${jobName(ordered[1])}."
          value=${ordered[0].id}
          choices=${byAge.map((job) => [job.id, jobName(job)])}
          onChange=${(old) => change({ old })}
        />
      </div>
      ${ids.length === 2 && !evaluating.isBusy && html`<${Answered} ids=${ids} models=${models} />`}
    <//>
  `;
}
