// What the model wrote for a few prompts, before its training and after. An untrained encoder has no answers.

import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { earlierStepOf, isOfEncoder } from "../lib/results.js";
import { hasEnded } from "../lib/state.js";
import { Card, Text } from "../parts/blocks.js";
import { useReport } from "./report.js";

function Written({ title, sample, missing }) {
  const text = sample && `${sample.text}${sample.finish_reason === "length" ? " …" : ""}`;
  return html`
    <div class="stack tight">
      <p class="faint">${title}</p>
      ${sample ? html`<${Text} value=${text} />` : html`<p class="faint">${missing}</p>`}
    </div>
  `;
}

export function Samples({ job }) {
  const samples = useReport(job, "samples").data?.data ?? [];
  if (!samples.length) return null;
  const missing = hasEnded(job) ? "The job ended before it wrote one." : "Not yet.";
  function pair(prompt) {
    const own = samples.filter((sample) => sample.prompt === prompt);
    const after = own.find(({ step }) => step === job.results.chosen_step) ?? own.findLast(({ step }) => step);
    const isOfAnother = after && earlierStepOf(job) && after.step !== job.results.chosen_step;
    const title = after ? `After step ${count(after.step)}${isOfAnother ? ", which is not the model" : ""}` : "After";
    return html`
      <div key=${prompt} class="stack tight">
        <p class="prompt" tabindex="0"><b>${prompt}</b></p>
        <div class="columns">
          ${!isOfEncoder(job) && html`<${Written} title="Before" sample=${own.find(({ step }) => !step)} missing=${missing} />`}
          <${Written} title=${title} sample=${after} missing=${missing} />
        </div>
      </div>
    `;
  }
  return html`<${Card} title="Samples">${[...new Set(samples.map(({ prompt }) => prompt))].map(pair)}<//>`;
}
