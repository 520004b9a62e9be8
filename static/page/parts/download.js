// A button that saves a download, or shows why the service refused it.

import { useAction } from "../lib/action.js";
import { download } from "../lib/api.js";
import { html, useEffect } from "../lib/html.js";
import { Failure } from "./blocks.js";
import { Button } from "./controls.js";

export function Download({ label, path, kind }) {
  const saving = useAction(() => download(path));
  useEffect(saving.reset, [path]);
  return html`
    <div class="row">
      <${Button} label=${label} kind=${kind} isOff=${saving.isBusy} onClick=${saving.run} />
      <span class="faint" role="status">${saving.isBusy && "Preparing the download…"}</span>
    </div>
    <${Failure} of=${saving} />
  `;
}
