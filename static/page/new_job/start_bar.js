// The Start button, with what it waits for or what is wrong. It stays in sight however the form is scrolled.

import { counted, duration } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Message } from "../parts/blocks.js";
import { Button } from "../parts/controls.js";
import { reveal, revealControl } from "./named.js";

function Problem({ error, field, cures, retry }) {
  const show = () => revealControl(field === "grid" ? "grid.seed" : field);
  return html`
    <p class="field-error ${field ? "clipped" : ""}" role="alert"><${Message} text=${error.message} /></p>
    ${field ? html`<${Button} kind="quiet" label="Show the field" onClick=${show} />` : cures}
    ${retry && html`<${Button} kind="quiet" label="Try again" onClick=${retry} />`}
  `;
}

function Ready({ preview: { estimate, warnings }, jobs }) {
  const label = counted(warnings.length, "warning");
  const show = () => reveal(document.getElementById("warnings"));
  return html`
    <p role="status">
      About ${duration(estimate.seconds)}${jobs ? " for one job with the settings above" : ""} (estimated).
    </p>
    ${warnings.length > 0 && html`<${Button} kind="warn" label=${label} onClick=${show} />`}
  `;
}

/** `jobs` counts a sweep's jobs, and is 0 for a single one. Start is on only while `preview` shows this very draft. */
export function StartBar({ preview, jobs, waitingFor, problem, starting }) {
  let state = html`<p class="faint" role="status">${waitingFor ?? "Reading the data, and timing this machine…"}</p>`;
  if (problem.error) state = html`<${Problem} ...${problem} />`;
  else if (preview && !waitingFor) state = html`<${Ready} preview=${preview} jobs=${jobs} />`;
  return html`
    <div class="start-bar">
      <${Button}
        kind="primary"
        label=${jobs ? `Start ${counted(jobs, "job")}` : "Start training"}
        isOff=${!preview || Boolean(waitingFor) || problem.isInTheForm || starting.isBusy}
        onClick=${starting.run}
      />
      ${state}
    </div>
  `;
}
