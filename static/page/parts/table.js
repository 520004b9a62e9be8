// A table that scrolls sideways where it must, and sorts by any column that has a key.

import { count } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { Button } from "./controls.js";

/** A row whose key is null comes last, in either direction. */
function sorted(rows, { sortKey, lowFirst }, isReversed) {
  const sign = Boolean(lowFirst) === isReversed ? -1 : 1;
  const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b) : a - b);
  const known = rows.filter((row) => sortKey(row) !== null).sort((a, b) => sign * compare(sortKey(a), sortKey(b)));
  return [...known, ...rows.filter((row) => sortKey(row) === null)];
}

function Header({ column, isSorted, isReversed, onSort }) {
  const direction = Boolean(column.lowFirst) === isReversed ? "descending" : "ascending";
  const sort = () => onSort(isSorted && !isReversed ? `-${column.title}` : column.title);
  return html`
    <th scope="col" class=${column.kind} aria-sort=${isSorted ? direction : null}>
      ${column.sortKey ? html`<button type="button" onClick=${sort}>${column.title}</button>` : column.title}
    </th>
  `;
}

/** Returns the column as one that a narrow screen does without. */
export const minor = (column) => ({ ...column, kind: `${column.kind ?? ""} minor` });

/**
 * Each column has a `title` and `cell(row)`, and may have `sortKey(row)`, `lowFirst` and a `kind`: "number", "prose",
 * "bars" or "tick". A false column is left out. Rows past the `most` are shown when the user asks.
 *
 * `sortedBy` is a column's title, after a "-" if it is reversed. Equal rows keep their given order. A screen that
 * gives `onSort` keeps the order itself, and otherwise the table does.
 */
export function Table({ label, columns: offered, rows, sortedBy = "", onSort, most = Infinity }) {
  const [own, setOwn] = useState(sortedBy);
  const [showsAll, setShowsAll] = useState(false);
  const order = onSort ? sortedBy : own;
  const isReversed = order.startsWith("-");
  const columns = offered.filter(Boolean);
  const sorter = columns.find(({ title, sortKey }) => sortKey && title === order.slice(isReversed ? 1 : 0));
  const header = (column) =>
    html`<${Header}
      column=${column}
      isSorted=${column === sorter}
      isReversed=${isReversed}
      onSort=${onSort ?? setOwn}
    />`;
  const shown = (sorter ? sorted(rows, sorter, isReversed) : rows).slice(0, showsAll ? Infinity : most);
  const line = (row) => html`
    <tr key=${row.id}>
      ${columns.map((column) => html`<td class=${column.kind}>${column.cell(row)}</td>`)}
    </tr>
  `;
  const more = showsAll ? "Show fewer" : `Show all ${count(rows.length)}`;
  return html`
    <div class="scroll" role="group" aria-label=${label} tabindex="0">
      <table>
        <thead>
          <tr>
            ${columns.map(header)}
          </tr>
        </thead>
        <tbody>
          ${shown.map(line)}
        </tbody>
      </table>
    </div>
    ${rows.length > most && html`<${Button} kind="quiet" label=${more} onClick=${() => setShowsAll(!showsAll)} />`}
  `;
}
