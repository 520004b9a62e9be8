// An evaluation by itself, which outlasts its job.

import { EVALUATIONS, get, pathOf } from "../lib/api.js";
import { html } from "../lib/html.js";
import { useGet, useResource } from "../lib/resource.js";
import { go, leave, useQuery } from "../lib/route.js";
import { Heading, Notice, Pending } from "../parts/blocks.js";
import { Evaluation } from "./evaluation.js";

export function EvaluationScreen({ id, query: initial = {} }) {
  const query = useQuery(initial);
  const resource = useGet(pathOf(EVALUATIONS, id), { everyMs: 1500 });
  const model = resource.data?.model;
  const isModelGone =
    useResource(model, async (signal) => model && get(pathOf("/models", model), signal)).error?.status === 404;
  const onCreated = (created) => go(`evaluations/${created.id}`);
  const onDeleted = () => leave(`evaluations/${id}`, "storage");
  return html`
    <${Heading} title="Predictions" />
    ${isModelGone && html`<${Notice} tone="plain" text="Their model has been deleted, so the file cannot be read again." />`}
    ${
      resource.data
        ? html`<${Evaluation}
            evaluation=${resource.data}
            isLatest
            ...${{ query, onCreated, onDeleted, isModelGone }}
          />`
        : html`<${Pending} of=${resource} />`
    }
  `;
}
