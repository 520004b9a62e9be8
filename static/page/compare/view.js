// Compare: several jobs' figures, their curves in one chart, and the settings in which they differ. Two can answer a file.

import { headline } from "../job_list.js";
import { JOBS, withQuery } from "../lib/api.js";
import { counted, jobName } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useGet } from "../lib/resource.js";
import { figuresOf } from "../lib/results.js";
import { useQuery } from "../lib/route.js";
import { Card, Heading, Notice, Pending } from "../parts/blocks.js";
import { Button, Check } from "../parts/controls.js";
import { JobSearch } from "../parts/job_search.js";
import { Table } from "../parts/table.js";
import { ENERGY, RANK, SCORE, STATUS, TIME, TRAINING_LOSS, VALIDATION_LOSS, inOrderOf, nameColumn } from "./columns.js";
import { Curves } from "./curves.js";
import { Differences, obstacleIn } from "./differences.js";
import { OnAFile } from "./on_a_file.js";
import { useRuns } from "./runs.js";

const RANKING = "/fine_tuning/ranking";
const NONE = "none"; // in the query, where an empty list would bring the latest two back

const nameOf = (run) => jobName(run.job);

function Comparison({ runs, query, change }) {
  const jobs = runs.map(({ job }) => job);
  const ranking = useGet(withQuery(RANKING, { jobs: runs.map(({ id }) => id).join() }), { everyMs: 2000 });
  const ranked = inOrderOf(ranking.earlier?.data ?? [], runs);
  const hasScores = jobs.some((job) => figuresOf(job).score !== null);
  const columns = [
    RANK,
    nameColumn("Job", nameOf),
    hasScores && SCORE,
    VALIDATION_LOSS,
    STATUS,
    TRAINING_LOSS,
    TIME,
    ENERGY,
  ];
  const obstacle = obstacleIn(jobs);
  return html`
    <${Card} title="Results" basis="of each job's model, or the latest while it trains; measured unless marked">
      ${obstacle && html`<${Notice} text=${obstacle} />`}
      <${Table}
        label="Results"
        columns=${columns}
        rows=${ranked}
        sortedBy=${query.sort ?? RANK.title}
        onSort=${(sort) => change({ sort })}
      />
      ${(!ranking.earlier || (ranking.error && !ranking.data)) && html`<${Pending} of=${ranking} />`}
    <//>
    ${
      jobs.length === 2 &&
      jobs.every((job) => job.fine_tuned_model) &&
      html`<${OnAFile} jobs=${jobs} query=${query} change=${change} />`
    }
    <${Curves} runs=${runs} nameOf=${nameOf} query=${query} change=${change} />
    ${jobs.length > 1 && html`<${Differences} jobs=${jobs} />`}
  `;
}

function Compare({ initial }) {
  const [query, change] = useQuery(initial);
  const ids = [...new Set(query.jobs.split(",").filter((id) => id && id !== NONE))];
  const choose = (chosen) => change({ jobs: chosen.join() || NONE });
  const resource = useRuns(ids);
  const runs = (resource.data ?? resource.earlier)?.filter(({ id }) => ids.includes(id));
  const deleted = resource.data ? ids.length - runs.length : 0;

  function item(job) {
    const toggle = (isOn) => choose(isOn ? [...ids, job.id] : ids.filter((id) => id !== job.id));
    const label = html`${jobName(job)} <span class="faint">${headline(job)}</span>`;
    return html`<${Check} label=${label} value=${ids.includes(job.id)} onChange=${toggle} />`;
  }
  return html`
    <${Heading} title="Compare">
      <${Button} label="Choose none" isOff=${!ids.length} onClick=${() => choose([])} />
    <//>
    <div class="card picker">
      <${JobSearch} label="Jobs to compare" item=${item} none="No jobs yet. Start two, with different settings." />
    </div>
    ${
      deleted > 0 &&
      html`<${Notice} tone="plain" text="Left out: ${counted(deleted, "deleted job")}.">
        <${Button} label="Dismiss" onClick=${() => choose(runs.map(({ id }) => id))} />
      <//>`
    }
    ${(!runs || (resource.error && !resource.data)) && html`<${Pending} of=${resource} />`}
    ${runs?.length > 0 && html`<${Comparison} runs=${runs} query=${query} change=${change} />`}
  `;
}

/** Starts with the jobs that the query names, or else with the latest two. */
export function CompareView({ query }) {
  const latest = useGet(query.jobs ? null : `${JOBS}?limit=2`);
  if (!query.jobs && !latest.earlier) return html`<${Pending} of=${latest} />`;
  const jobs = query.jobs || latest.earlier.data.map(({ id }) => id).join();
  return html`<${Compare} initial=${{ ...query, jobs }} />`;
}
