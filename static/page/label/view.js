// A labeling: one row at a time, how far the answers have come, and what to do with them.

import { useAction } from "../lib/action.js";
import { JOBS, LABELINGS, pathOf, post, remove } from "../lib/api.js";
import { count, counted, modelName, percent, range } from "../lib/format.js";
import { html } from "../lib/html.js";
import { go, leave } from "../lib/route.js";
import { Card, Failure, Figures, Heading, Notice, Pending } from "../parts/blocks.js";
import { Button } from "../parts/controls.js";
import { Download } from "../parts/download.js";
import { useAsking } from "./asking.js";
import { Labels } from "./labels.js";
import { labelingName } from "./opening.js";
import { Question } from "./question.js";

const ALL_DONE = {
  label: "No row is left to ask.",
  check: "No row is left whose label the check doubts.",
  review: "No row is left that needs review.",
};
const TRENDS = {
  true: "More labelling still helps.",
  false: "More labelling has stopped helping, as far as these rows show.",
  null: "These rows are too few to tell whether more labelling still helps.",
};

function Waiting({ labeling: { status, kind, left, embedded_rows: done, rows_to_embed: total } }) {
  if (status === "failed") return html`<p class="lead">No row can be asked until that is mended.</p>`;
  if (status === "ready")
    return html`<p class="lead" role="status">${left ? "Finding the next row…" : ALL_DONE[kind]}</p>`;
  let words = "Loading the encoder. Its first use downloads it.";
  if (total) words = done < total ? `Reading text ${count(done)} of ${count(total)}.` : "Scoring every row.";
  return html`
    <div class="progress">
      <progress aria-label="Progress" value=${done / (total || 1)} />
      <p class="faint">${words}</p>
    </div>
  `;
}

function Accuracy({ accuracy }) {
  if (!accuracy)
    return html`<p>Nothing has been scored yet. Some of the rows that you are asked will measure the accuracy.</p>`;
  const { rows, interval, still_helps: helps, accuracy_at_half: earlier } = accuracy;
  return html`
    <p class="lead">
      The suggestions are right on ${percent(accuracy.accuracy)} of rows (95% interval: ${range(interval, percent)}),
      measured on ${counted(rows, "random row")} that they never learn from.
    </p>
    <p>${TRENDS[helps]} With half of the answers, they are right on ${percent(earlier)} (measured).</p>
  `;
}

function Standing({ path, labeling }) {
  const { kind, labelled_rows: labelled, near_duplicates: twins, notes, warnings } = labeling;
  const entries = [
    ["Answered", count(labeling.answered)],
    ["Skipped", count(labeling.skipped)],
    ["Left to ask", labeling.status === "preparing" ? "–" : count(labeling.left)],
    labelled > 0 && ["Labelled in the file", count(labelled)],
    twins > 0 && ["Near-duplicates that disagree", counted(twins, "pair")],
  ];
  return html`
    <${Card} title="So far">
      <${Figures} entries=${entries.filter(Boolean)} />
      ${kind === "label" && html`<${Accuracy} accuracy=${labeling.accuracy} />`}
      ${warnings.map((text) => html`<${Notice} text=${text} />`)}
      ${notes.map((text) => html`<${Notice} tone="plain" text=${text} />`)}
      <p class="faint">Train and Download take your answers and the file's own labels, and never a suggestion.</p>
      <${Download} label="Download" path="${path}/file" />
    <//>
  `;
}

async function train(path, body) {
  const file = await post(`${path}/file`);
  try {
    return await post(JOBS, { ...body, training_file: file.id });
  } catch (error) {
    if (error.status) await remove(pathOf("/files", file.id)); // the job was refused, so nothing needs it
    throw error;
  }
}

export function LabelView({ id }) {
  const path = pathOf(LABELINGS, id);
  const { next, row, storing } = useAsking(path);
  const labeling = next.data?.labeling;
  const training = useAction(() => train(path, labeling.job), { onDone: (job) => go(`jobs/${job.id}`) });
  const deleting = useAction(() => remove(path).then(() => leave(`label/${id}`, "label")));
  if (!labeling) return html`<${Pending} of=${next} />`;

  const { answered, labelled_rows: labelled, model, error } = labeling;
  const ask = () =>
    confirm(`Delete this labeling, with its ${counted(answered, "answer")}? Its upload stays.`) && deleting.run();
  return html`
    <${Heading} title=${labelingName(labeling)}>
      <${Button}
        kind="primary"
        label="Train"
        isOff=${training.isBusy || storing.isBusy || !(answered + labelled)}
        onClick=${training.run}
      />
      <${Button} label="Delete" isOff=${deleting.isBusy} onClick=${ask} />
    <//>
    <p class="faint byline">${counted(labeling.rows, "row")}${model && ` · suggestions by ${modelName(model)}`}</p>
    <${Failure} of=${training} />
    <${Failure} of=${deleting} />
    ${error && html`<${Notice} tone="bad" text="No new suggestions can be made. ${error.message}" />`}
    <${Question} ...${{ labeling, row, storing }}><${Waiting} labeling=${labeling} /><//>
    <${Standing} path=${path} labeling=${labeling} />
    <${Labels} path=${path} labeling=${labeling} />
  `;
}
