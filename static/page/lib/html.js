// Preact, with htm's templates. A value in a template becomes text or a property, and is never read as markup.

import htm from "../../vendor/htm/htm.module.js";
import { h } from "../../vendor/preact/preact.module.js";

export { createContext, render } from "../../vendor/preact/preact.module.js";
export * from "../../vendor/preact/hooks.module.js";

const parse = htm.bind(h);
const templates = new WeakMap();

/** Makes each line break a space, as HTML does. htm would drop it, and join the words that prettier has wrapped. */
function unwrapped(strings) {
  const pieces = strings.map((piece) => piece.replace(/\s*\n\s*/g, " "));
  pieces[0] = pieces[0].trimStart();
  pieces.push(pieces.pop().trimEnd());
  return pieces;
}

export function html(strings, ...values) {
  if (!templates.has(strings)) templates.set(strings, unwrapped(strings));
  return parse(templates.get(strings), ...values);
}
