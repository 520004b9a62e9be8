// One row, and the ways to answer it by key or by click.

import { percent, quoted } from "../lib/format.js";
import { useListener } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { Failure, Fold, Text } from "../parts/blocks.js";
import { Button, Input } from "../parts/controls.js";
import { labelsOf } from "./asking.js";

const KEYS = 9;
const CELL_CHARS = 300; // at which the service cuts a cell

const inWords = (answer) => labelsOf(answer).map(quoted).join(", ") || "no tags";
const withKey = (words, key) => html`${words} <kbd aria-hidden="true">${key}</kbd>`;

/** Returns the labels to show. If each can have a key, it always has the same one. Otherwise the likeliest lead. */
function choicesOf(names, row, ticked, search) {
  const words = search.toLowerCase().split(/[\s_]+/);
  if (search) {
    const found = names.filter((name) => words.every((word) => name.toLowerCase().includes(word)));
    const rank = (name) => (name.toLowerCase() === search.toLowerCase() ? 0 : 1);
    return found.sort((a, b) => rank(a) - rank(b)).slice(0, 2 * KEYS);
  }
  if (names.length <= KEYS) return names;
  const likely = [...row.suggestions.map(({ answer }) => answer), row.in_file].flatMap(labelsOf);
  return [...new Set([...[...new Set([...likely, ...names])].slice(0, KEYS), ...likely, ...ticked])];
}

function Why({ row: { kept_apart: isApart, in_file: own, suspicion, suggestions, near_duplicate: twin }, kind }) {
  const [best] = suggestions;
  const words = [
    isApart && "This row was drawn at random to measure the accuracy, so nothing is suggested.",
    own !== null && `The file has ${inWords(own)}.`,
    suspicion !== null && `Its suspicion is an estimated ${percent(suspicion)}, though often the model errs.`,
    kind === "review" &&
      best &&
      `The model gave ${inWords(best.answer)}, with an estimated confidence of ${percent(best.probability)}.`,
    kind !== "review" && best && `Suggested: ${inWords(best.answer)}.`,
  ];
  return html`
    <p class="why">${words.filter(Boolean).join(" ") || "Nothing is suggested for this row yet."}</p>
    ${
      twin &&
      html`<p>Another row says nearly the same, and has ${inWords(twin.in_file)} (${twin.location}):</p>
        <${Text} value=${twin.text} isShort />`
    }
  `;
}

function Cells({ row: { cells, text } }) {
  const others = Object.entries(cells).filter(([, cell]) => cell && cell !== text.slice(0, CELL_CHARS));
  const cell = ([name, value]) => html`<p><span class="faint">${name}</span> ${value}</p>`;
  return others.length > 0 && html`<${Fold} title="Its other columns">${others.map(cell)}<//>`;
}

/** `row` is missing while there is none to ask. The children then stand in its place. */
export function Question({ labeling, row, storing, children }) {
  const areTags = labeling.task === "tags";
  const names = labeling.labels.map(({ name }) => name);
  const card = useRef();
  const [own, setOwn] = useState({}); // what has been ticked and typed, which counts only for its row
  const { search = "", tags } = own.row === row?.row ? own : {};
  const change = (changes) => setOwn({ row: row.row, search, tags, ...changes });
  useLayoutEffect(() => setOwn({}), [row?.row]);

  const suggested = row?.suggestions[0]?.answer;
  const ticked = (tags ?? labelsOf(suggested)).filter((name) => names.includes(name));
  const choices = row ? choicesOf(names, row, ticked, search.trim()) : [];
  function run(task) {
    card.current.focus({ preventScroll: true }); // or Enter would press the last button again
    storing.run(task);
  }
  const answer = (given, adds) => row && run({ row, answer: given, adds });
  function choose(name) {
    if (!areTags) return answer(name);
    card.current.focus({ preventScroll: true });
    change({ search: "", tags: ticked.includes(name) ? ticked.filter((tag) => tag !== name) : [...ticked, name] });
  }
  const canUndo = labeling.answered + labeling.skipped > 0;
  const keys = {
    Enter: row && (areTags ? () => answer(ticked) : suggested && (() => answer(suggested))),
    k: row && row.in_file !== null && (() => answer(row.in_file)),
    s: row && (() => answer(null)),
    u: () => run({ undoes: true }),
    "/": row && (() => card.current.querySelector("input").focus()),
    ...Object.fromEntries(choices.slice(0, KEYS).map((name, place) => [place + 1, () => choose(name)])),
  };
  useListener(document, "keydown", (event) => {
    const isOwn = event.target.closest(`input, select, textarea${event.key === "Enter" ? ", a, button, summary" : ""}`);
    const act = keys[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (isOwn || !act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    if (!event.repeat) act(); // a key that is held down would answer rows that nobody has read
  });
  function onSearchKey(event) {
    if (event.key === "Escape") card.current.focus();
    if (event.key === "Enter" && !event.isComposing && search.trim() && choices.length) choose(choices[0]);
  }

  const choice = (name, place) => html`
    <li key=${name}>
      <button
        type="button"
        class=${ticked.includes(name) ? "chosen" : null}
        aria-pressed=${areTags ? ticked.includes(name) : null}
        aria-keyshortcuts=${place < KEYS ? place + 1 : null}
        title=${labeling.labels[names.indexOf(name)]?.description || null}
        onClick=${() => choose(name)}
      >
        ${place < KEYS && html`<kbd aria-hidden="true">${place + 1}</kbd>`} <span>${name}</span>
        ${labelsOf(row.in_file).includes(name) && html`<span class="faint">in the file</span>`}
      </button>
    </li>
  `;
  const button = (words, key, shown, rest) =>
    html`<${Button}
      label=${withKey(words, shown)}
      aria-keyshortcuts=${key}
      isOff=${!keys[key]}
      onClick=${keys[key]}
      ...${rest}
    />`;
  const added = search.trim();
  const isNew = added && !names.some((name) => name.toLowerCase() === added.toLowerCase());
  const add = () => answer(areTags ? [...ticked, added] : added, added);
  return html`
    <section class="card question" aria-label="The row to answer" aria-busy=${storing.isBusy} tabindex="-1" ref=${card}>
      ${
        row
          ? html`
              <div class="stack tight" aria-live="polite">
                <p class="faint">${row.location}</p>
                <pre key=${row.row} class="text asked" tabindex="0">${row.text}</pre>
                <${Why} row=${row} kind=${labeling.kind} />
              </div>
              <ul class="choices" aria-label="Labels">
                ${choices.map(choice)}
              </ul>
              <${Input}
                label="Search the labels, or type a new one"
                type="search"
                placeholder=${names.length > KEYS ? `Press / to search all ${names.length}` : "Press /"}
                maxlength="200"
                value=${search}
                onChange=${(text) => change({ search: text })}
                onKeyDown=${onSearchKey}
              />
              ${isNew && html`<${Button} label="Add ${quoted(added)}, and answer with it" onClick=${add} />`}
            `
          : children
      }
      <div class="row">
        ${row && button(areTags ? "Store these tags" : "Accept", "Enter", "Enter", { kind: "primary" })}
        ${keys.k && button("Keep the file's", "k", "K")} ${row && button("Skip", "s", "S")}
        ${button("Undo", "u", "U", { isOff: !canUndo })}
      </div>
      ${storing.error && html`<p class="field-error">That was not stored. Every earlier answer is.</p>`}
      <${Failure} of=${storing} />
      ${row && html`<${Cells} row=${row} />`}
    </section>
  `;
}
