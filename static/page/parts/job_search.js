// Finds jobs among hundreds. The service searches and sorts them, and the list stays live.

import { JOBS, getList } from "../lib/api.js";
import { useSettled } from "../lib/hooks.js";
import { html, useState } from "../lib/html.js";
import { useResource } from "../lib/resource.js";
import { Pending } from "./blocks.js";
import { Button, Input, Select } from "./controls.js";

const PAGE = 25;
const ORDERS = [
  ["created", "Newest"],
  ["score", "Best score"],
];

/** `item(job)` draws one job. `none` is shown while there are no jobs at all. */
export function JobSearch({ label, item, none }) {
  const [query, setQuery] = useState({ search: "", sort: "created", limit: PAGE });
  const change = (changes) => setQuery({ ...query, limit: PAGE, ...changes });
  const asked = { ...query, search: useSettled(query.search, 250) };
  const jobs = useResource(JSON.stringify(asked), (signal) => getList(JOBS, asked, signal), { everyMs: 3000 });
  const found = jobs.data ?? (jobs.error ? null : jobs.earlier);
  const older = () => change({ limit: query.limit + 4 * PAGE });
  return html`
    <div class="search">
      <${Input}
        label=${label}
        type="search"
        maxlength="200"
        placeholder="Name, file or model"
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
