// The blocks that every screen is built from.

import { useTitle } from "../lib/hooks.js";
import { html, useEffect, useState } from "../lib/html.js";
import { inPageWords } from "../lib/wording.js";

/** Shows a screen's title, with a `badge` beside it and its children as its buttons. */
export function Heading({ title, badge, children }) {
  useTitle(title);
  return html`
    <div class="heading">
      <h1>${title}</h1>
      ${badge}
      <div class="row end">${children}</div>
    </div>
  `;
}

/** The `basis` says whether the card's figures are measured, estimated or modelled. */
export function Card({ title, basis, children }) {
  return html`
    <section class="card">
      <header>
        <h2>${title}</h2>
        ${basis && html`<span class="faint">${basis}</span>`}
      </header>
      ${children}
    </section>
  `;
}

/** Folds its children away. `reveal` opens it, and only the user closes it. */
export function Fold({ title, reveal = false, children }) {
  const [isOpen, setOpen] = useState(reveal);
  useEffect(() => {
    if (reveal) setOpen(true);
  }, [reveal]);
  return html`
    <details open=${isOpen} onToggle=${(event) => setOpen(event.target.open)}>
      <summary>${title}</summary>
      <div class="stack">${children}</div>
    </details>
  `;
}

/** Shows a message of the service's in the page's words, with what stands in backticks as code. */
export function Message({ text }) {
  const pieces = inPageWords(text).split(/`([^`]+)`/);
  return pieces.map((piece, place) => (place % 2 ? html`<code>${piece}</code>` : piece));
}

export function Notice({ text, tone = "warn", children }) {
  return html`
    <div class="notice ${tone}" role=${tone === "bad" ? "alert" : null}>
      <p><${Message} text=${text} /></p>
      ${children}
    </div>
  `;
}

/** Shows the error of a resource or an action, if it has one, and offers to try again. */
export function Failure({ of: { error, retry } }) {
  if (!error) return null;
  return html`
    <${Notice} tone="bad" text=${error.message}>
      <button type="button" onClick=${retry}>Try again</button>
    <//>
  `;
}

/** Stands in for a resource that has no data. */
export function Pending({ of: resource }) {
  return resource.error ? html`<${Failure} of=${resource} />` : html`<p class="faint" role="status">Loading…</p>`;
}

/** Each entry is a name, a value, and whether that is measured, estimated or modelled. */
export function Figures({ entries }) {
  const figure = ([name, value, basis]) => html`
    <div>
      <dt>${name}</dt>
      <dd><strong>${value}</strong> <span class="faint">${basis}</span></dd>
    </div>
  `;
  return html`<dl class="figures">${entries.map(figure)}</dl>`;
}

/** Shows text with its own line breaks. A long one scrolls, so it takes the keyboard's focus. */
export function Text({ value, isShort = false }) {
  return html`<pre class="text ${isShort ? "short" : ""}" tabindex="0">${value}</pre>`;
}

/** Draws a share as a bar, with a whisker over its interval if it has one. */
export function Bar({ share, interval, isMuted = false }) {
  const width = (part) => `${100 * Math.max(0, part)}%`; // a correlation can be below 0
  const whisker = interval && { left: width(interval[0]), width: width(interval[1] - Math.max(0, interval[0])) };
  return html`
    <span class="bar ${isMuted ? "muted" : ""}">
      <span class="filled" style=${{ width: width(share) }} />
      ${whisker && html`<span class="whisker" style=${whisker} />`}
    </span>
  `;
}
