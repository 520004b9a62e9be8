// The URL's hash, as #/PATH?QUERY. It names the screen, and holds the choices that should outlast a reload.

import { withQuery } from "./api.js";
import { useListener } from "./hooks.js";
import { useLayoutEffect, useState } from "./html.js";

const WRITE_EVERY_MS = 200; // Safari refuses a page that rewrites its URL at every key
const LEFT = "screen:"; // before a path, in the tab's storage
const screens = new EventTarget();
let writtenAt = -Infinity;

function readHash() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path || "new", query: Object.fromEntries(new URLSearchParams(query)) };
}

export const href = (path, query = {}) => withQuery(`#/${path}`, query);
export const go = (path) => (location.hash = href(path));

/** Leaves the screen of something that has been deleted, unless the user has left it already. */
export function leave(path, to) {
  if (readHash().path.startsWith(path)) go(to);
}

/** Returns the path's parts, and a number that rises with each navigation. */
export function useRoute() {
  const [route, setRoute] = useState({ ...readHash(), visit: 0 });
  useListener(window, "hashchange", () => setRoute(({ visit }) => ({ ...readHash(), visit: visit + 1 })));
  return { parts: route.path.split("/"), query: route.query, visit: route.visit };
}

/** Returns the link to a screen as the user left it in this tab. */
export const hrefAsLeft = (path) => sessionStorage.getItem(LEFT + path) ?? href(path);

/** Returns the choices on a screen, as the user left them. */
export const choicesAsLeft = (path) => Object.fromEntries(new URLSearchParams(hrefAsLeft(path).split("?")[1]));

/** Changes some choices of a screen that is not shown, for when the user goes there. */
export function changeAsLeft(path, changes) {
  sessionStorage.setItem(LEFT + path, href(path, { ...choicesAsLeft(path), ...changes }));
  screens.dispatchEvent(new Event("change"));
}

/** Draws its caller again whenever `hrefAsLeft` changes. */
export function useScreensAsLeft() {
  const [, count] = useState(0);
  useListener(screens, "change", () => count((before) => before + 1));
}

/** Returns strings by name, which start as `initial` and are copied to the query, and a function that changes some. */
export function useQuery(initial) {
  const [values, setValues] = useState(initial);
  const [{ path }] = useState(readHash);
  useLayoutEffect(() => {
    sessionStorage.setItem(LEFT + path, href(path, values));
    screens.dispatchEvent(new Event("change"));
    if (performance.now() - writtenAt > WRITE_EVERY_MS) return writeHash(path);
    const timer = setTimeout(() => writeHash(path), WRITE_EVERY_MS);
    return () => clearTimeout(timer);
  }, [values]);
  return [values, (changes) => setValues((before) => ({ ...before, ...changes }))];
}

/** Brings the URL up to date with a screen's choices, unless the user has gone elsewhere. */
function writeHash(path) {
  const wanted = sessionStorage.getItem(LEFT + path);
  if (!wanted || readHash().path !== path || location.hash === wanted) return;
  writtenAt = performance.now();
  history.replaceState(null, "", wanted);
}

// The URL may lag behind the last key, so a click that could leave the screen, or a reload, first catches it up.
addEventListener("click", () => writeHash(readHash().path), { capture: true });
// A link with no hash, such as the one back from the API's page, leads to New job as it was left.
if (!location.hash || performance.getEntriesByType("navigation")[0]?.type === "reload") writeHash(readHash().path);
