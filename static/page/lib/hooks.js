// Small hooks that know nothing of the service.

import { useEffect, useLayoutEffect, useRef, useState } from "./html.js";

/** Returns a reference to the latest value, for a callback that outlives the render that made it. */
export function useLatest(value) {
  const latest = useRef();
  latest.current = value;
  return latest;
}

export function useListener(target, name, handle) {
  const latest = useLatest(handle);
  useLayoutEffect(() => {
    const listener = (event) => latest.current(event);
    target.addEventListener(name, listener);
    return () => target.removeEventListener(name, listener);
  }, [target, name]);
}

/** Returns a value once it has stayed the same for a while, and until then the one before. */
export function useSettled(value, milliseconds) {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), milliseconds);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

/** Returns the latest value that was not empty, for as long as the key stays the same. */
export function useRemembered(key, value) {
  const kept = useRef({});
  if (value || kept.current.key !== key) kept.current = { key, value };
  return kept.current.value;
}

export function useTitle(title) {
  useLayoutEffect(() => {
    document.title = `${title} – tiletune`;
    return () => (document.title = "tiletune");
  }, [title]);
}
