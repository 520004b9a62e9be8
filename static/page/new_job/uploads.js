// Chooses the training file and the validation file. The draft forgets a file as soon as another is chosen.

import { useAction } from "../lib/action.js";
import { pathOf } from "../lib/api.js";
import { uploadMembers } from "../lib/folder.js";
import { bytes } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useGet } from "../lib/resource.js";
import { useService } from "../lib/state.js";
import { Failure } from "../parts/blocks.js";
import { Button, FieldError } from "../parts/controls.js";
import { DropZone, FileButton, HiddenFolders, useDrop } from "../parts/files.js";
import { NO_FILE } from "./draft.js";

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

export function TrainingFile({ form, upload, onReplace }) {
  const hasFile = Boolean(form.draft.training_file);
  function take(members) {
    if (hasFile) {
      form.change(NO_FILE);
      onReplace();
    }
    upload.run(members);
  }
  const isOver = useDrop(take);
  const isSmall = hasFile || upload.isBusy;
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

export function ValidationFile({ form, upload }) {
  const forget = () => form.change({ validation_file: "" });
  function take(members) {
    forget();
    upload.run(members);
  }
  return html`
    <div class="field" role="group" aria-label="Validation file">
      <span class="label">Validation file</span>
      <div class="row">
        <${FileButton} label="Choose a validation file" name="validation_file" onFiles=${take} />
        ${form.draft.validation_file && html`<${Button} kind="quiet" label="Remove it" onClick=${forget} />`}
      </div>
      <${Failure} of=${upload} />
      <${FieldError} error=${form.errorOf("validation_file")} />
      <p class="faint" role="status">${upload.words || "Without one, a share of the training file is held out."}</p>
    </div>
  `;
}
