// The URL's hash, as #/PATH?QUERY. It names the screen, and holds the choices that should outlast a reload.

import { withQuery } from "./api.js";
import { useListener } from "./hooks.js";
import { useEffect, useState } from "./html.js";

const WRITE_AFTER_MS = 200; // Safari refuses a page that rewrites its URL at every key

function readHash() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, query: Object.fromEntries(new URLSearchParams(query)) };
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

/** Returns strings by name, which start as `initial` and are copied to the query, and a function that changes some. */
export function useQuery(initial) {
  const [values, setValues] = useState(initial);
  const [{ path }] = useState(readHash);
  useEffect(() => {
    const write = () => readHash().path === path && history.replaceState(null, "", href(path, values));
    const timer = setTimeout(write, WRITE_AFTER_MS);
    return () => clearTimeout(timer);
  }, [values]);
  return [values, (changes) => setValues((before) => ({ ...before, ...changes }))];
}
