// Chooses one of the service's models, or any other by its name.

import { modelName } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { Input, Select } from "./controls.js";

const ANOTHER = " another"; // no model's name starts with a space

function hintFor(model) {
  const download = model?.downloaded === false && "Its first use downloads it.";
  return [model?.description, download].filter(Boolean).join(" ");
}

/**
 * A typed name counts once it is whole, since each name is looked up on the hub. Until then the value is empty.
 * `unlisted` has the words for a value that is not among the models. With `auto` the service may choose, and
 * `auto.chosen` is its choice once that is known.
 */
export function ModelPicker({ label, name, models, value, onChange, error, none, unlisted, auto }) {
  const [typed, setTyped] = useState(null);
  const isTyping = typed !== null;
  const isAuto = Boolean(auto) && value === "auto";
  const chosen = models.find(({ id }) => id === (isAuto ? auto.chosen : value));
  const listed = (isWanted) => models.filter(isWanted).map(({ id }) => [id, modelName(id)]);
  const groups = (...named) => named.filter(([, some]) => some.length);
  const choices = [
    (none || (!value && !isTyping)) && ["", none ?? "Choose…"],
    auto && ["auto", isAuto && auto.chosen ? `Auto: ${modelName(auto.chosen)}` : "Auto"],
    value && !chosen && !isAuto && !isTyping && [value, unlisted || modelName(value)],
    ...groups(
      ["Encoders", listed(({ kind, encoder }) => kind === "base" && encoder)],
      ["Causal models", listed(({ kind, encoder }) => kind === "base" && !encoder)],
    ),
    [ANOTHER, "Another, by its name…"],
    ...groups(
      ["Aliases", listed(({ kind }) => kind === "alias")],
      ["Your models", listed(({ kind }) => kind === "fine_tuned")],
    ),
  ];
  function choose(id) {
    setTyped(id === ANOTHER ? "" : null);
    onChange(id === ANOTHER ? "" : id);
  }
  function type(text) {
    setTyped(text);
    onChange("");
  }
  const blamed = { name, error };
  return html`
    <div class="stack tight">
      <${Select}
        label=${label}
        value=${isTyping ? ANOTHER : value}
        choices=${choices.filter(Boolean)}
        hint=${isAuto && !chosen ? "It is chosen from the file and the minutes." : hintFor(chosen)}
        onChange=${choose}
        ...${isTyping ? {} : blamed}
      />
      ${
        isTyping &&
        html`
          <${Input}
            label="Its name"
            hint="A Hugging Face id or local:NAME. Press Enter when it is whole."
            value=${typed}
            onChange=${type}
            onCommit=${(text) => onChange(text.trim())}
            ...${blamed}
          />
        `
      }
    </div>
  `;
}
