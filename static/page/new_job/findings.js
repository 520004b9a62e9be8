// What a preview has found: the task, its labels and its warnings, and some rows as the model will see them.

import { bytes, count, counted, duration, joules, quoted } from "../lib/format.js";
import { html } from "../lib/html.js";
import { taskOf } from "../lib/tasks.js";
import { Bar, Card, Figures, Fold, Message, Notice, Text } from "../parts/blocks.js";
import { Table } from "../parts/table.js";
import { Examples, showsExamples } from "./examples.js";
import { GoToNamed, OfferedTasks } from "./named.js";

const LABELS_AT_FIRST = 12;
const PLACE_COLUMNS = [
  { title: "File", kind: "prose", cell: (place) => place.file },
  { title: "Place", cell: (place) => place.location },
  { title: "Why", kind: "prose", cell: (place) => html`<${Message} text=${place.reason} />` },
];

function taskInWords({ task, labels, tools, label_column: label, completion_column: reply }) {
  if (tools && task === "reply") return "The model will learn to call the right tool, or reply where none fits.";
  const column = label ?? reply;
  const source = column && taskOf(task).has_prompts ? `, as in ${quoted(column)}` : "";
  return `The model will learn to ${taskOf(task).goal.replace("{labels}", count(labels?.length))}${source}.`;
}

function sizeInWords({ format, encoding, task, examples, tokens, validation, out_of_fold_rows: folded }, isCheckKnown) {
  const isText = !taskOf(task).has_prompts;
  const size = `${counted(examples, isText ? "document" : "row")} with ${count(tokens)} tokens`;
  const heldOut = isText ? counted(validation.tokens, "token") : counted(validation.sequences, "row");
  const otherwise = folded ? "Every row is trained on, and scored out of fold." : "Nothing is held out.";
  const check = validation.tokens ? `It is checked on ${heldOut} that it never trains on.` : otherwise;
  return `Read as ${[format, encoding].filter(Boolean).join(", ")}: ${size}. ${isCheckKnown ? check : ""}`;
}

function Labels({ labels, noun = "label", title = "Labels" }) {
  const list = (some) => html`
    <ul class="labels" aria-label=${title}>
      ${some.map(
        ({ label, count: rows }) =>
          html`<li><span>${label}</span> <b>${count(rows)}</b> <${Bar} share=${rows / (labels[0].count || 1)} /></li>`,
      )}
    </ul>
  `;
  const rest = labels.slice(LABELS_AT_FIRST);
  return html`
    ${list(labels.slice(0, LABELS_AT_FIRST))}
    ${rest.length > 0 && html`<${Fold} title=${counted(rest.length, `rarer ${noun}`)}>${list(rest)}<//>`}
  `;
}

function Tally({ verb, tally: { count: total, places }, draft }) {
  if (!total) return null;
  return html`
    <${Fold} title="${count(total)} ${verb}" reveal=${total <= 5}>
      <${Table} label="What was ${verb}" columns=${PLACE_COLUMNS} rows=${places} />
      ${total > places.length && html`<p class="faint">And ${count(total - places.length)} more.</p>`}
      <${GoToNamed} messages=${places.map(({ reason }) => reason)} draft=${draft} />
    <//>
  `;
}

/** Lists all that a preview says in the service's words. */
export function messagesOf({ warnings, data: { notes, skipped, trimmed } }) {
  return [...warnings, ...notes, ...[...skipped.places, ...trimmed.places].map(({ reason }) => reason)];
}

/** While a validation file cannot be read, the preview is one without it, whose held-out share would not be used. */
export function Findings({ preview, draft, change }) {
  const { data, warnings, settings } = preview;
  const notice = (text, tone) =>
    html`<${Notice} tone=${tone} text=${text}
      ><div class="row">
        <${OfferedTasks} message=${text} onChoose=${(task) => change({ task })} /><${GoToNamed}
          messages=${[text]}
          draft=${draft}
        /></div
    ><//>`;
  return html`
    <div>
      <p class="lead">${taskInWords(data)}</p>
      <p class="faint">${sizeInWords(data, settings.validation_file === (draft.validation_file || null))}</p>
    </div>
    ${
      warnings.length > 0 &&
      html`<div id="warnings" class="stack tight" tabindex="-1">
        ${warnings.map((warning) => notice(warning, "warn"))}
      </div>`
    }
    ${
      data.prompt_template &&
      html`<div class="stack tight">
        <p class="faint">Each row's input is built by this template, which stays with the model:</p>
        <${Text} value=${data.prompt_template} isShort />
      </div>`
    }
    ${data.labels && html`<${Labels} labels=${data.labels} />`}
    ${data.tools && html`<${Labels} noun="tool" title="Calls of each tool" labels=${data.tools.map(({ name, calls }) => ({ label: name, count: calls }))} />`}
    ${showsExamples(data.task) && html`<div class="stack tight"><${Examples} preview=${preview} /></div>`}
    ${data.notes.map((note) => notice(note, "plain"))}
    <${Tally} verb="skipped" tally=${data.skipped} draft=${draft} />
    <${Tally} verb="trimmed" tally=${data.trimmed} draft=${draft} />
  `;
}

export function Cost({ preview, children }) {
  const { data, estimate } = preview;
  const figures = [
    ["Time", duration(estimate.seconds), `estimated, for ${counted(estimate.steps, "step")}`],
    ["Memory", bytes(estimate.peak_memory_bytes), "estimated"],
    ["Disk", bytes(estimate.disk_bytes), "estimated"],
    ["Energy", joules(estimate.joules), "estimated"],
  ];
  return html`
    <${Card} title="What it will take">
      <${Figures} entries=${figures} />
      <${Fold} title="The data as the model will see it">
        <p class="faint">
          It learns to ${data.for_encoder ? "choose" : "write"} what is <mark>marked</mark>. The rest it only reads.
        </p>
        <${Examples} preview=${preview} />
      <//>
      ${children}
    <//>
  `;
}
