// How a job, an evaluation or a sweep stands.

import { count, duration } from "../lib/format.js";
import { html } from "../lib/html.js";
import { stateOf, useService } from "../lib/state.js";
import { Notice } from "./blocks.js";

export function Status({ of: work, isLive = false }) {
  const { name, tone = "" } = stateOf(work, useService());
  return html`<span class="status ${tone}" role=${isLive ? "status" : null}>${name}</span>`;
}

/** Shows how far unfinished work has come, as `done` of `total` units, and what it needs if it cannot go on. */
export function Progress({ of: work, unit, done, total }) {
  const { name, doing, advice } = stateOf(work, useService());
  const download = work.progress?.activity?.total_bytes && work.progress.activity;
  const share = download ? download.bytes / download.total_bytes : done / (total || 1);
  const secondsLeft = name === "running" && work.estimated_finish && work.estimated_finish - Date.now() / 1000;
  const words = [
    doing,
    total && `${unit} ${count(done)} of ${count(total)}.`,
    secondsLeft > 0 && `About ${duration(secondsLeft)} left (estimated).`,
  ];
  return html`
    <div class="progress">
      <progress aria-label="Progress" value=${share} />
      <p class="faint">${words.filter(Boolean).join(" ")}</p>
    </div>
    ${advice && html`<${Notice} text=${advice} />`}
  `;
}
