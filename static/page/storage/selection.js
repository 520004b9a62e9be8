// The bar that deletes the ticked rows, after saying what goes, and then tells what became of them.

import { useAction } from "../lib/action.js";
import { bytes, count, counted } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { Message } from "../parts/blocks.js";
import { Button, Check } from "../parts/controls.js";
import { KINDS, deleteAll, ofKind, sizeOf, uploadsOf } from "./contents.js";

const MOST_NAMES = 8;

const kindsIn = (things) => Object.keys(KINDS).filter((kind) => ofKind(things, kind).length);

function tally(things) {
  const parts = kindsIn(things).map((kind) => counted(ofKind(things, kind).length, ...KINDS[kind].nouns));
  return `${new Intl.ListFormat("en-GB").format(parts)} (${bytes(sizeOf(things))})`;
}

function namesOf(things) {
  const more = things.length > MOST_NAMES ? [`and ${count(things.length - MOST_NAMES)} more`] : [];
  return [...things.slice(0, MOST_NAMES).map(({ name }) => name), ...more].join("; ");
}

const keptInWords = (kept) =>
  kept.length > 0 && `Kept, since other jobs, predictions or labelings read them: ${namesOf(kept)}.`;

const hiddenInWords = (hidden) => hidden.length > 0 && `The search hides ${tally(hidden)} of these.`;

function question(going, kept, hidden, things) {
  const uploads = ofKind(going, "upload");
  const readers = things.filter(
    (thing) => !going.includes(thing) && uploads.some(({ id }) => thing.reads.includes(id)),
  );
  const [jobs, emptied, labelings] = ["job", "evaluation", "labeling"].map((kind) => ofKind(readers, kind));
  const holding = labelings.filter(({ answered }) => answered);
  const lost = labelings.filter(({ answered }) => !answered);
  const part = (kind) => `${KINDS[kind].title}: ${namesOf(ofKind(going, kind))}.\n${KINDS[kind].loses}`;
  const parts = [
    `Delete ${tally(going)}? This cannot be undone.`,
    ...kindsIn(going).map(part),
    hiddenInWords(hidden),
    holding.length > 0 && `These labelings have answers, so their uploads are not deleted: ${namesOf(holding)}.`,
    lost.length > 0 && `These labelings have no answers, and go with their uploads: ${namesOf(lost)}.`,
    emptied.length > 0 && `These predictions lose their rows, and keep only their scores: ${namesOf(emptied)}.`,
    jobs.length > 0 && `These jobs stay, without the uploads that they read: ${namesOf(jobs)}.`,
    keptInWords(kept),
  ];
  return parts.filter(Boolean).join("\n\n");
}

function Outcome({ deleted, kept, failures }) {
  const failure = ({ thing, error }) =>
    html`<li><b>${thing.name}</b> is not deleted. <${Message} text=${error.message} /></li>`;
  return html`
    <p role="status">${deleted.length ? `Deleted ${tally(deleted)}.` : "Nothing is deleted."} ${keptInWords(kept)}</p>
    ${
      failures.length > 0 &&
      html`<div class="notice bad" role="alert" tabindex="0">
        <ul>
          ${failures.map(failure)}
        </ul>
      </div>`
    }
  `;
}

/** `untick(things)` is called for those that are gone. One that was refused stays ticked, for another try. */
export function Selection({ things, found, chosen, untick }) {
  const [withUploads, setWithUploads] = useState(false);
  const [outcome, setOutcome] = useState(null);
  const deleting = useAction(deleteAll, {
    onDone(done) {
      setOutcome(done);
      untick(done.deleted);
    },
  });
  if (!chosen.length && !outcome) return null;

  const { freed, kept } = withUploads ? uploadsOf(chosen, things) : { freed: [], kept: [] };
  const going = [...chosen, ...freed];
  const hidden = chosen.filter((thing) => !found.includes(thing));
  const ask = () => confirm(question(going, kept, hidden, things)) && deleting.run({ chosen, freed });
  function clear() {
    setOutcome(null);
    untick(chosen);
  }
  return html`
    <section class="card selection" aria-label="Selection">
      ${outcome && !deleting.isBusy && html`<${Outcome} ...${outcome} />`}
      <div class="row">
        ${chosen.length > 0 && html`<b>${deleting.isBusy ? "Deleting" : "Selected:"} ${tally(going)}</b>`}
        ${hiddenInWords(hidden)}
        ${
          chosen.some(({ reads }) => reads.length) &&
          html`<${Check} label="With their uploads" value=${withUploads} onChange=${setWithUploads} />`
        }
        <${Button} kind="warn" label="Delete the selected" isOff=${deleting.isBusy || !chosen.length} onClick=${ask} />
        <${Button} kind="quiet" label=${chosen.length ? "Select none" : "Dismiss"} onClick=${clear} />
      </div>
    </section>
  `;
}
