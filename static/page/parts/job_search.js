// Finds jobs among hundreds. The service searches and sorts them, and the list stays live.

import { JOBS, getList } from "../lib/api.js";
import { useSettled } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { useResource } from "../lib/resource.js";
import { Pending } from "./blocks.js";
import { Button, Input, Select } from "./controls.js";

const PAGE = 25;
const AT_FIRST = { search: "", sort: "created", limit: PAGE };
const ORDERS = [
  ["created", "Newest"],
  ["score", "Best score"],
];

/** Drops what the list puts between a job's names, so that a name can be searched for as it is shown. */
const wordsOf = (search) => search.replace(/·|,(?=\s)/g, " ");

/**
 * `item(job)` draws one job. `none` is shown while there are no jobs at all.
 * The list stands on many screens, so the tab keeps its search and its order, under its `label`.
 */
export function JobSearch({ label, item, none }) {
  const place = `jobs:${label}`;
  const [query, setQuery] = useState(() => ({ ...AT_FIRST, ...JSON.parse(sessionStorage.getItem(place)) }));
  function change(changes) {
    const changed = { ...query, limit: PAGE, ...changes };
    sessionStorage.setItem(place, JSON.stringify(changed));
    setQuery(changed);
  }
  const asked = { ...query, search: useSettled(wordsOf(query.search), 250) };
  const jobs = useResource(JSON.stringify(asked), (signal) => getList(JOBS, asked, signal), { everyMs: 3000 });
  const found = jobs.data ?? (jobs.error ? null : jobs.earlier);
  const older = () => change({ limit: query.limit + 4 * PAGE });
  return html`
    <div class="search">
      <${Input}
        label=${label}
        type="search"
        maxlength="200"
        placeholder="Name, file or status"
        value=${query.search}
        onChange=${(search) => change({ search })}
      />
      <${Select} label="Sort by" value=${query.sort} choices=${ORDERS} onChange=${(sort) => change({ sort })} />
    </div>
    ${found?.items.length > 0 && html`<p class="faint">All these figures are measured.</p>`}
    <div class="found" aria-busy=${!jobs.data}>
      ${!found && html`<${Pending} of=${jobs} />`}
      ${jobs.data?.items.length === 0 && html`<p class="faint">${asked.search ? "No job has these words." : none}</p>`}
      <ul>
        ${found?.items.map((job) => html`<li key=${job.id}>${item(job)}</li>`)}
      </ul>
      ${found?.hasMore && html`<${Button} kind="quiet" label="Show more jobs" onClick=${older} />`}
    </div>
  `;
}
