// A colour for each of any number of lines.

import { html } from "../lib/html.js";

const IN_THE_STYLESHEET = 8;
const GOLDEN_ANGLE = 137.508; // in degrees: each turn lands in one of the widest gaps that are left
const LIGHTNESSES = [0.7, 0.52, 0.61]; // each shows on a light page and on a dark one

/** Returns the colour with this number. `read` gives the value of one of the stylesheet's variables. */
export function colourOf(hue, read = (name) => `var(--${name})`) {
  if (hue < IN_THE_STYLESHEET) return read(`c${hue}`);
  return `oklch(${LIGHTNESSES[hue % LIGHTNESSES.length]} 0.15 ${(hue * GOLDEN_ANGLE) % 360})`;
}

export const Swatch = ({ hue }) => html`<span class="swatch" style=${{ background: colourOf(hue) }} />`;
