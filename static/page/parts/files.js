// Ways to hand the page a file: by dropping it anywhere, or by choosing it. Both give a promise of its members.

import { chosen, dropped } from "../lib/folder.js";
import { useListener } from "../lib/hooks.js";
import { html, useRef, useState } from "../lib/html.js";
import { Button } from "./controls.js";

export const holdsFiles = (event) => event.dataTransfer?.types.includes("Files");

const placeOf = (event) => event.target.closest?.("[data-takes]")?.dataset.takes ?? "page";

/**
 * Calls `onFiles(members, place)` for files that are dropped, and returns the place over which some are being dragged.
 * A place is the `data-takes` of the part that is under them, or else "page".
 */
export function useDrop(onFiles) {
  const [over, setOver] = useState(null);
  useListener(document, "dragover", (event) => setOver(holdsFiles(event) ? placeOf(event) : null));
  useListener(document, "dragleave", (event) => event.relatedTarget || setOver(null));
  useListener(document, "drop", (event) => {
    setOver(null);
    if (holdsFiles(event)) onFiles(dropped(event.dataTransfer), placeOf(event));
  });
  return over;
}

export function FileButton({ onFiles, isFolder = false, ...button }) {
  const input = useRef();
  function take() {
    if (input.current.files.length) onFiles(Promise.resolve(chosen(input.current.files)));
    input.current.value = ""; // so that the same file can be chosen again
  }
  return html`
    <${Button} onClick=${() => input.current.click()} ...${button} />
    <input ref=${input} type="file" hidden multiple webkitdirectory=${isFolder} onChange=${take} />
  `;
}

export function DropZone({ title, hint, isOver, isSmall = false, children }) {
  return html`
    <div class="drop ${isOver ? "over" : ""} ${isSmall ? "small" : ""}">
      <div>
        <p class="lead" role="status">${title}</p>
        <p class="faint">${hint}</p>
      </div>
      <div class="row">${children}</div>
    </div>
  `;
}

export function HiddenFolders({ folders }) {
  if (!folders.length) return null;
  const reason = folders.length === 1 ? "it is hidden" : "they are hidden";
  return html`<p class="notice plain">Skipped, since ${reason}: ${folders.join(", ")}</p>`;
}
