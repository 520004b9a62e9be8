// An evaluation by itself, which outlasts its job.

import { EVALUATIONS, pathOf } from "../lib/api.js";
import { html } from "../lib/html.js";
import { useGet } from "../lib/resource.js";
import { Heading, Pending } from "../parts/blocks.js";
import { Evaluation } from "./evaluation.js";

export function EvaluationScreen({ id }) {
  const evaluation = useGet(pathOf(EVALUATIONS, id), { everyMs: 1500 });
  return html`
    <${Heading} title="Predictions" />
    ${evaluation.data ? html`<${Evaluation} evaluation=${evaluation.data} isLatest />` : html`<${Pending} of=${evaluation} />`}
  `;
}
