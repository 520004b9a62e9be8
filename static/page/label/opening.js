// Making a labeling from any screen, and going to it.

import { useAction } from "../lib/action.js";
import { LABELINGS, post } from "../lib/api.js";
import { shortId } from "../lib/format.js";
import { useRef } from "../lib/html.js";
import { go } from "../lib/route.js";

const VERBS = { label: "Label", check: "Check", review: "Review" };

export const hasLabels = (task) => task === "label" || task === "tags";
export const labelingName = ({ kind, filename, id }) => `${VERBS[kind]} ${filename} · ${shortId(id)}`;

/** Returns the action that sends a body. Sending the same one again, after a lost reply, makes nothing twice. */
export function useOpening() {
  const sent = useRef({});
  function open(body) {
    const text = JSON.stringify(body);
    if (sent.current.text !== text) sent.current = { text, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    return post(LABELINGS, body, { key: sent.current.key });
  }
  return useAction(open, { onDone: ({ id }) => go(`label/${id}`) });
}
