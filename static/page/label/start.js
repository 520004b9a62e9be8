// Starts a labeling from a file and the labels' names, and lists the earlier ones.

import { useAction } from "../lib/action.js";
import { LABELINGS, getList, pathOf } from "../lib/api.js";
import { uploadMembers } from "../lib/folder.js";
import { bytes, count, date, modelName } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useGet, useResource } from "../lib/resource.js";
import { href, useQuery } from "../lib/route.js";
import { labelOf } from "../lib/settings.js";
import { useService } from "../lib/state.js";
import { Card, Failure, Fold, Heading } from "../parts/blocks.js";
import { Button, Input, Select, TextArea } from "../parts/controls.js";
import { DropZone, FileButton, useDrop } from "../parts/files.js";
import { Table, minor } from "../parts/table.js";
import { labelingName, useOpening } from "./opening.js";

const READING = ["text_column", "label_column", "sheet"];
const COLUMNS = [
  { title: "Name", kind: "prose", cell: (each) => html`<a href=${href(`label/${each.id}`)}>${labelingName(each)}</a>` },
  { title: "Answers", kind: "number", cell: (each) => count(each.answered) },
  minor({ title: "Left", kind: "number", cell: (each) => count(each.left) }),
  minor({ title: "Created", cell: (each) => date(each.created_at) }),
];

/** Reads a label from each line, with any description after a colon. A single line may part its names by commas. */
function labelsIn(text = "") {
  const lines = text.split(text.trim().includes("\n") || text.includes(": ") ? "\n" : ",");
  return lines
    .filter((line) => line.trim())
    .map((line) => {
      const [name, ...rest] = line.split(": ");
      return { name, description: rest.join(": ") };
    });
}

function Options({ form, change, error }) {
  const encoders = (useGet("/models").data?.data ?? []).filter(({ encoder }) => encoder);
  const option = (name) => html`
    <${Input}
      label=${labelOf(`data.${name}`)}
      placeholder="Found"
      value=${form[name]}
      hint=${error?.param === `data.${name}` && error.choices && `One of: ${error.choices.join(", ")}`}
      onChange=${(value) => change({ [name]: value })}
    />
  `;
  return html`
    <${Fold} title="Columns and encoder" reveal=${/^(data|model)/.test(error?.param)}>
      <div class="fields">
        ${READING.map(option)}
        <${Select}
          label="Encoder"
          value=${form.model}
          choices=${[["", "Auto"], ...encoders.map(({ id }) => [id, modelName(id)])]}
          onChange=${(model) => change({ model })}
        />
      </div>
    <//>
  `;
}

export function LabelStart({ query }) {
  const [form, change] = useQuery(query);
  const { limits } = useService().system;
  const upload = async (members, signal) => uploadMembers(await members, limits.upload_bytes, signal);
  const uploading = useAction(upload, { onDone: ({ file }) => change({ file: file.id }), latestWins: true });
  const isOver = useDrop(uploading.run);
  const file = useGet(form.file ? pathOf("/files", form.file) : null).data;
  const earlier = useResource("labelings", (signal) => getList(LABELINGS, {}, signal));
  const opening = useOpening();

  const data = Object.fromEntries(READING.filter((name) => form[name]).map((name) => [name, form[name]]));
  const body = { file: form.file, model: form.model || "auto", data };
  const isOff = !file || uploading.isBusy || opening.isBusy;
  const words = uploading.isBusy ? "Uploading…" : file && `${file.filename}, ${bytes(file.bytes)}`;
  return html`
    <${Heading} title="Label" />
    <${Card} title="Label a file">
      <${DropZone}
        title=${words || "Drop a file with few labels, or none"}
        hint="You are asked the rows that teach a model most. The file itself is never changed."
        isOver=${isOver}
        isSmall=${Boolean(words)}
      >
        <${FileButton} label="Choose a file" kind=${words ? null : "primary"} onFiles=${uploading.run} />
      <//>
      <${Failure} of=${uploading} />
      <${TextArea}
        label="Labels"
        rows="5"
        placeholder=${"billing: charges, invoices and refunds\ndelivery"}
        hint="One on each line, with any description after a colon. You can add, rename and merge them later."
        value=${form.labels}
        onChange=${(labels) => change({ labels })}
      />
      <${Options} form=${form} change=${change} error=${opening.error} />
      <div class="row">
        <${Button}
          kind="primary"
          label="Start labelling"
          isOff=${isOff}
          onClick=${() => opening.run({ ...body, labels: labelsIn(form.labels) })}
        />
        <${Button} label="Check its labels" isOff=${isOff} onClick=${() => opening.run({ ...body, check: true })} />
        <span class="faint" role="status">${opening.isBusy && "Reading the file…"}</span>
      </div>
      <${Failure} of=${opening} />
    <//>
    <${Failure} of=${earlier} />
    ${
      earlier.data?.items.length > 0 &&
      html`<${Card} title="Go on with">
        <${Table} label="Labelings" columns=${COLUMNS} rows=${earlier.data.items} most=${10} />
      <//>`
    }
  `;
}
