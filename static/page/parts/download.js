// A button that saves a download, or shows why the service refused it.

import { get, NO_ANSWER } from "../lib/api.js";
import { html, useState } from "../lib/html.js";
import { Failure } from "./blocks.js";
import { Button } from "./controls.js";

const ASKED = "Look in your browser's downloads. A large one takes a while to begin.";
const frames = new Map();

/**
 * Opens a download in a hidden frame. The browser saves an attachment by itself, and a refusal loads in the frame.
 * A link would swallow the refusal, and a fetch would hold a whole model in the page.
 */
function download(path, onRefusal) {
  const frame = Object.assign(document.createElement("iframe"), { hidden: true, src: `/v1${path}` });
  frame.addEventListener("load", () => {
    const reply = frame.contentDocument;
    if (reply?.URL === "about:blank") return;
    onRefusal(reply?.contentType === "application/json" ? JSON.parse(reply.body.textContent).error : NO_ANSWER);
    frame.remove();
  });
  frames.get(path)?.remove(); // a second click takes the place of one that still waits
  frames.set(path, frame);
  document.body.append(frame); // it outlasts the screen, so that leaving does not cancel the download
  get("/system").catch(onRefusal); // Firefox does not say when a frame cannot reach the service
}

export function Download({ label, path, kind }) {
  const [latest, setLatest] = useState(null);
  function save() {
    setLatest({ path });
    download(path, (error) => setLatest((since) => (since.path === path ? { path, error } : since)));
  }
  const attempt = latest?.path === path ? latest : null;
  return html`
    <div class="row">
      <${Button} label=${label} kind=${kind} onClick=${save} />
      <span class="faint" role="status">${attempt && !attempt.error && ASKED}</span>
    </div>
    <${Failure} of=${{ error: attempt?.error, retry: save }} />
  `;
}
