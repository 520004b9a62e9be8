// Chooses the training file and the validation file. A file stays until another has been uploaded in its place.

import { useAction } from "../lib/action.js";
import { pathOf } from "../lib/api.js";
import { uploadMembers } from "../lib/folder.js";
import { bytes } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useGet } from "../lib/resource.js";
import { useService } from "../lib/state.js";
import { Failure } from "../parts/blocks.js";
import { Button, FieldError } from "../parts/controls.js";
import { DropZone, FileButton, HiddenFolders } from "../parts/files.js";
import { Reading } from "./reading.js";

const FORMATS = "A spreadsheet of examples, or documents: CSV, xlsx, JSONL, Parquet, text, Word, PDF, HTML or a zip.";

async function sample() {
  const content = await (await fetch("/static/sample.txt")).blob();
  return [["sample.txt", new File([content], "sample.txt")]];
}

/** Returns the action that uploads the file for one of the draft's fields, with its `words` and `hiddenFolders`. */
export function useUpload(name, draft, change) {
  const { limits } = useService().system;
  const [latest, setLatest] = useState(null);
  function onDone(uploaded) {
    setLatest(uploaded);
    change({ [name]: uploaded.file.id });
  }
  const send = async (members, signal) => uploadMembers(await members, limits.upload_bytes, signal);
  const uploading = useAction(send, { onDone, latestWins: true });

  const id = draft[name];
  const isLatest = Boolean(id) && latest?.file.id === id;
  const stored = useGet(id && !isLatest ? pathOf("/files", id) : null);
  const file = isLatest ? latest.file : stored.data;
  const words = uploading.isBusy ? "Uploading…" : file && `${file.filename}, ${bytes(file.bytes)}`;
  return { ...uploading, words, hiddenFolders: isLatest ? latest.hiddenFolders : [] };
}

export function TrainingFile({ form, upload, isOver }) {
  const take = upload.run;
  const isSmall = Boolean(form.draft.training_file) || upload.isBusy;
  return html`
    <${DropZone}
      title=${upload.words || "Drop a file or a folder here"}
      hint=${isSmall ? "Drop another to replace it." : `${FORMATS} It goes no further than the tiletune service.`}
      isOver=${isOver}
      isSmall=${isSmall}
    >
      <${FileButton} label="Choose a file" name="training_file" kind=${isSmall ? null : "primary"} onFiles=${take} />
      <${FileButton} label="Choose a folder" isFolder onFiles=${take} />
      <${Button} label="Use the sample" onClick=${() => take(sample())} />
    <//>
    <${Failure} of=${upload} />
    <${FieldError} error=${form.errorOf("training_file")} />
    <${HiddenFolders} folders=${upload.hiddenFolders} />
  `;
}

/** A file that is dropped anywhere on this card is the validation file. */
export function ValidationFile({ form, upload, isOver }) {
  const hasFile = Boolean(form.draft.validation_file);
  function remove() {
    upload.reset();
    form.change({ validation_file: "" });
  }
  return html`
    <div class="card" role="group" aria-label="Validation file" data-takes="validation_file">
      <${DropZone}
        title=${upload.words ? `Validation file: ${upload.words}` : "Validation file"}
        hint=${hasFile ? "The model is checked on it." : "Without one, a share of the training file is held out."}
        isOver=${isOver}
        isSmall
      >
        <${FileButton} label="Choose a validation file" name="validation_file" onFiles=${upload.run} />
        ${hasFile && html`<${Button} kind="quiet" label="Remove it" onClick=${remove} />`}
      <//>
      <${Failure} of=${upload} />
      <${FieldError} error=${form.errorOf("validation_file")} />
      ${hasFile && html`<${Reading} form=${form} group="validation_data" />`}
    </div>
  `;
}
