// An evaluation by itself, which outlasts its job.

import { EVALUATIONS, pathOf } from "../lib/api.js";
import { html } from "../lib/html.js";
import { useGet } from "../lib/resource.js";
import { go, leave, useQuery } from "../lib/route.js";
import { Heading, Pending } from "../parts/blocks.js";
import { Evaluation } from "./evaluation.js";

export function EvaluationScreen({ id, query: initial = {} }) {
  const query = useQuery(initial);
  const resource = useGet(pathOf(EVALUATIONS, id), { everyMs: 1500 });
  const onCreated = (created) => go(`evaluations/${created.id}`);
  const onDeleted = () => leave(`evaluations/${id}`, "storage");
  return html`
    <${Heading} title="Predictions" />
    ${
      resource.data
        ? html`<${Evaluation} evaluation=${resource.data} isLatest ...${{ query, onCreated, onDeleted }} />`
        : html`<${Pending} of=${resource} />`
    }
  `;
}
