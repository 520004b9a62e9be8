// The boxes to write in. A draft holds their texts by their keys, also those of boxes that the present models lack.

import { columnsOf } from "./request.js";

const TEXT = "text";
const CELL = "cell ";

export const labelOf = (key) => (key === TEXT ? "Prompt" : key.slice(CELL.length));
export const isBlank = (draft) => Object.values(draft).every((text) => !text.trim());

/** Lists the keys of the boxes: one for each column that a model's prompt is built from, and one for a plain text. */
export function boxesFor(lanes) {
  const cells = [...new Set(lanes.flatMap(columnsOf))].map((column) => CELL + column);
  return lanes.some((lane) => !columnsOf(lane).length) ? [...cells, TEXT] : cells;
}

/** Returns the part of a draft that is in some boxes. */
export const inBoxes = (draft, keys) => Object.fromEntries(keys.map((key) => [key, draft[key] ?? ""]));

export function rowOf({ [TEXT]: text = "", ...cells }) {
  return { text, cells: new Map(Object.entries(cells).map(([key, cell]) => [labelOf(key), cell])) };
}

export function inWords(draft) {
  const entries = Object.entries(draft);
  return entries.map(([key, text]) => (entries.length > 1 ? `${labelOf(key)}: ${text}` : text)).join("\n");
}
