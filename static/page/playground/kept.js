// State that outlasts leaving the screen and a reload. It is private text, so it stays out of the URL, in the tab's
// storage, which Sign out clears.

import { useLayoutEffect, useState } from "../lib/html.js";

const KEY = "playground";
const VERSION = 1;

function read() {
  const kept = JSON.parse(sessionStorage.getItem(KEY));
  return kept?.version === VERSION ? kept.value : null;
}

function write(value) {
  try {
    sessionStorage.setItem(KEY, JSON.stringify({ version: VERSION, value }));
  } catch {
    sessionStorage.removeItem(KEY); // it has no room, and an older value must not come back in its place
  }
}

/** Works as `useState` does. `start` gets the value that was kept, or null. */
export function useKept(start) {
  const [value, setValue] = useState(() => start(read()));
  useLayoutEffect(() => write(value), [value]);
  return [value, setValue];
}
