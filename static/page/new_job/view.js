// New job: choose data, see what will be trained and what it will take, and start.

import { useAction } from "../lib/action.js";
import { JOBS, SWEEPS, get, pathOf, post } from "../lib/api.js";
import { html, useLayoutEffect, useMemo } from "../lib/html.js";
import { useGet, useResource } from "../lib/resource.js";
import { choicesAsLeft, go, href, useQuery } from "../lib/route.js";
import { Card, Heading, Pending } from "../parts/blocks.js";
import { Code } from "../parts/code.js";
import { useDrop } from "../parts/files.js";
import { beyondThePreview, draftInQuery, draftOf } from "./draft.js";
import { Cost, Findings, messagesOf } from "./findings.js";
import { GoToNamed, controlsNamed } from "./named.js";
import { fieldAtFault, usePreview } from "./preview.js";
import { Reading, fieldsAbout } from "./reading.js";
import { SettingsCard } from "./settings.js";
import { StartBar } from "./start_bar.js";
import { TrainingFile, ValidationFile, useUpload } from "./uploads.js";

/** Returns the request that Start sends, and how many `jobs` it makes if it is a sweep. */
function requestOf(draft, job, grid) {
  if (!Object.keys(grid).length) return { path: JOBS, screen: "jobs", body: job, jobs: 0, shown: 'reply["id"]' };
  const body = { job, grid, ...(draft.stops_early && { early_stopping: {} }) };
  const jobs = Object.values(grid).reduce((product, values) => product * values.length, 1);
  return { path: SWEEPS, screen: "sweeps", body, jobs, shown: 'reply["id"]' };
}

/** Returns the action that sends a request. Sending the same one again, after a lost reply, makes nothing twice. */
function useStart({ path, screen, body }) {
  const text = JSON.stringify(body);
  const key = useMemo(() => crypto.getRandomValues(new Uint32Array(4)).join("-"), [text]);
  const starting = useAction(() => post(path, body, { key }), { onDone: ({ id }) => go(`${screen}/${id}`) });
  useLayoutEffect(() => {
    if (starting.error) starting.reset();
  }, [text]);
  return starting;
}

function NewJob({ initial, models }) {
  const [draft, change] = useQuery(initial);
  const preview = usePreview(draft);
  const isRefused = (group) => fieldsAbout(group).includes(fieldAtFault(preview.error, draft));
  const training = useUpload("training_file", draft, change, isRefused("data"));
  const validation = useUpload("validation_file", draft, change, isRefused("validation_data"));
  const over = useDrop((members, place) => (place === "validation_file" ? validation : training).run(members));
  const rest = beyondThePreview(draft);
  const request = requestOf(draft, preview.body, rest.grid);
  const starting = useStart(request);

  const { error, retry } = [preview, rest].find((part) => part.error) ?? starting;
  const field = fieldAtFault(error, draft);
  const found = training.isBusy || isRefused("data") ? null : preview.found;
  const cures = error && html`<${GoToNamed} messages=${[error.message]} draft=${draft} beside=${field} />`;
  const named = controlsNamed([...(error ? [error.message] : []), ...(found ? messagesOf(found) : [])], draft);
  const errorOf = (name) => (name === field ? { message: error.message, cures } : null);
  const isNamed = (name) => name === field || named.has(name);
  const form = { draft, change, found, files: preview.files, errorOf, isNamed };

  let waitingFor = null;
  if (training.isBusy || validation.isBusy) waitingFor = "Uploading…";
  else if (!draft.training_file) waitingFor = "Choose a file first.";
  else if (!draft.model) waitingFor = "Name a base model.";
  else if (preview.shareRead) waitingFor = `Reading the data: ${Math.floor(100 * preview.shareRead)}% (estimated)…`;
  return html`
    <${Heading} title="New job"><a class="button" href=${href("new")}>Clear the form</a><//>
    <${Card} title="Data">
      <${TrainingFile} form=${form} upload=${training} isOver=${over === "page"} />
      ${found && html`<div class="stack" aria-busy=${!preview.data}><${Findings} preview=${found} draft=${draft} change=${change} /></div>`}
      ${draft.training_file && html`<${Reading} form=${form} group="data" />`}
    <//>
    <${ValidationFile} form=${form} upload=${validation} isOver=${over === "validation_file"} />
    <${SettingsCard} form=${form} models=${models} grid=${rest.grid} chosen=${preview.data?.settings.model} />
    ${
      found &&
      !preview.error &&
      !rest.error &&
      html`<div aria-busy=${!preview.data}>
        <${Cost} preview=${found}><${Code} request=${request} /><//>
      </div>`
    }
    <${StartBar}
      preview=${preview.data}
      jobs=${request.jobs}
      waitingFor=${waitingFor}
      problem=${{ error, field, cures, retry, isInTheForm: Boolean(rest.error) }}
      starting=${starting}
    />
  `;
}

/** A link that only asks for a sweep opens the draft as it was left. */
function withDraftAsLeft(query) {
  if (Object.keys(query).join() !== "sweep") return query;
  return { ...choicesAsLeft("new"), ...query };
}

/** The query is the draft, or names the job whose request to start `from`. */
export function NewJobView({ query: { from, ...query } }) {
  const models = useGet("/models");
  const load = (signal) => Promise.all(["/request", ""].map((part) => get(pathOf(JOBS, from) + part, signal)));
  const earlier = useResource(from ?? null, load, { isCostly: true });
  if (!models.earlier) return html`<${Pending} of=${models} />`;
  if (from && !earlier.data) return html`<${Pending} of=${earlier} />`;
  const initial = from ? draftOf(earlier.data[0], earlier.data[1].task) : draftInQuery(withDraftAsLeft(query));
  return html`<${NewJob} initial=${initial} models=${models.earlier.data} />`;
}
