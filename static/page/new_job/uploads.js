// Chooses the training file and the validation file. A file stays until another has been uploaded in its place.

import { useAction } from "../lib/action.js";
import { pathOf } from "../lib/api.js";
import { uploadMembers } from "../lib/folder.js";
import { bytes } from "../lib/format.js";
import { useLatest } from "../lib/hooks.js";
import { html, useLayoutEffect, useState } from "../lib/html.js";
import { useGet } from "../lib/resource.js";
import { useService } from "../lib/state.js";
import { Failure } from "../parts/blocks.js";
import { Button, FieldError } from "../parts/controls.js";
import { DropZone, FileButton, HiddenFolders } from "../parts/files.js";
import { Reading } from "./reading.js";

const FORMATS =
  "A spreadsheet of examples, or documents: CSV, xlsx, JSONL, Parquet, text, Word, PDF, HTML or a zip. " +
  "The columns of several files are matched by name.";

async function sample() {
  const content = await (await fetch("/static/sample.txt")).blob();
  return [["sample.txt", new File([content], "sample.txt")]];
}

// The uploads that were under way when the user left, by the field that each is for, with the draft of that moment.
const leftUnderWay = new Map();

const contentOf = (draft) =>
  JSON.stringify(
    Object.entries(draft)
      .filter(([, value]) => value)
      .sort(),
  );

/** Returns an action that uploads members. It goes on if the user leaves, and is taken up when this draft is back. */
function useLastingUpload(name, draft, onDone) {
  const { limits } = useService().system;
  const waiting = useAction(({ upload }) => upload, { onDone, latestWins: true });
  const latest = useLatest({ draft, waiting });
  useLayoutEffect(() => {
    const left = leftUnderWay.get(name);
    leftUnderWay.delete(name);
    if (left?.content === contentOf(draft)) waiting.run(left.sending);
    return () => {
      const { draft, waiting } = latest.current;
      if (waiting.isBusy) leftUnderWay.set(name, { content: contentOf(draft), sending: waiting.argument });
    };
  }, []);

  function reset() {
    waiting.argument?.giveUp();
    waiting.reset();
  }
  function run(members) {
    reset();
    const stop = new AbortController();
    const upload = members.then((all) => uploadMembers(all, limits.upload_bytes, stop.signal));
    waiting.run({ members, upload, giveUp: () => stop.abort() });
  }
  return { ...waiting, run, reset, retry: () => run(waiting.argument.members) };
}

/**
 * Returns the action that uploads the file for one of the draft's fields, with its `words` and `hiddenFolders`.
 * While the file `isRefused`, `earlier` is the last one that was not, and `goBack` puts that in its place.
 */
export function useUpload(name, draft, change, isRefused) {
  const [id, replaced] = [draft[name], `replaced.${name}`];
  const [latest, setLatest] = useState(null);
  const uploading = useLastingUpload(name, draft, (uploaded) => {
    setLatest(uploaded);
    change({ [name]: uploaded.file.id, [replaced]: (isRefused && draft[replaced]) || id });
  });

  const isLatest = Boolean(id) && latest?.file.id === id;
  const stored = useGet(id && !isLatest ? pathOf("/files", id) : null);
  const file = isLatest ? latest.file : stored.data;
  const earlier = useGet(isRefused && !uploading.isBusy && draft[replaced] ? pathOf("/files", draft[replaced]) : null);
  return {
    ...uploading,
    words: uploading.isBusy ? "Uploading…" : file && `${file.filename}, ${bytes(file.bytes)}`,
    hiddenFolders: isLatest ? latest.hiddenFolders : [],
    earlier: earlier.data,
    goBack: () => change({ [name]: draft[replaced], [replaced]: id }),
  };
}

function GoBack({ upload: { earlier, goBack } }) {
  return earlier && html`<${Button} label="Go back to ${earlier.filename}" onClick=${goBack} />`;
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
      <${GoBack} upload=${upload} />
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
        hint=${hasFile ? "The model is checked on it." : "Without one, the training file is held out in part, or scored out of fold."}
        isOver=${isOver}
        isSmall
      >
        <${FileButton} label="Choose a validation file" name="validation_file" onFiles=${upload.run} />
        ${hasFile && html`<${Button} kind="quiet" label="Remove it" onClick=${remove} />`}
        <${GoBack} upload=${upload} />
      <//>
      <${Failure} of=${upload} />
      <${FieldError} error=${form.errorOf("validation_file")} />
      ${hasFile && html`<${Reading} form=${form} group="validation_data" />`}
    </div>
  `;
}
