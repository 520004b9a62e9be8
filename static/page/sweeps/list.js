// The list of sweeps.

import { SWEEPS, getList } from "../lib/api.js";
import { count, date, loss, sweepName } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useResource } from "../lib/resource.js";
import { href, hrefAsLeft } from "../lib/route.js";
import { scoreAlone } from "../lib/scores.js";
import { labelOf } from "../lib/settings.js";
import { Heading, Pending } from "../parts/blocks.js";
import { Button } from "../parts/controls.js";
import { Status } from "../parts/status.js";
import { Table, minor } from "../parts/table.js";

const PAGE = 10;

function best({ best_job: id, ranking, ranked_by: name }) {
  const row = ranking.find(({ job }) => job === id);
  if (!row) return "–";
  return row.score === null ? `loss ${loss(row.valid_loss)}` : scoreAlone(name, row.score);
}

const COLUMNS = [
  {
    title: "Sweep",
    kind: "prose",
    cell: (sweep) => html`<a href=${hrefAsLeft(`sweeps/${sweep.id}`)}>${sweepName(sweep)}</a>`,
  },
  { title: "Status", cell: (sweep) => html`<${Status} of=${sweep} />` },
  { title: "Tries", kind: "prose", cell: (sweep) => Object.keys(sweep.grid).map(labelOf).join(", ") },
  minor({ title: "Jobs", kind: "number", cell: (sweep) => count(sweep.jobs.length) }),
  { title: "Best, measured", kind: "number", cell: best },
  minor({ title: "Created", cell: (sweep) => date(sweep.created_at) }),
];

export function SweepsView() {
  const [limit, setLimit] = useState(PAGE);
  const list = useResource("sweeps", (signal) => getList(SWEEPS, { limit }, signal), { everyMs: 3000, version: limit });
  const { items, hasMore } = list.data ?? {};
  return html`
    <${Heading} title="Sweeps"><a class="button primary" href=${href("new", { sweep: "on" })}>New sweep</a><//>
    <div class="card">
      <p>
        A sweep trains one job for each combination of some settings, and ranks them on the same rows, held out or out
        of fold.
      </p>
      ${!items && html`<${Pending} of=${list} />`}
      ${items?.length > 0 && html`<${Table} label="Sweeps" columns=${COLUMNS} rows=${items} />`}
      ${hasMore && html`<${Button} kind="quiet" label="Show older sweeps" onClick=${() => setLimit(limit + PAGE)} />`}
    </div>
  `;
}
