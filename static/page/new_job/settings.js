// The settings that most jobs need, and the others folded away below them.

import { html } from "../lib/html.js";
import { SETTINGS, labelOf } from "../lib/settings.js";
import { Card, Fold } from "../parts/blocks.js";
import { Check, FieldError, Input, Select, TextArea } from "../parts/controls.js";
import { ModelPicker } from "../parts/model_picker.js";
import { SWEPT, bound } from "./draft.js";
import { Setting } from "./setting.js";

const METHODS = [
  ["", "All weights"],
  ["on", "LoRA adapters"],
];
const GROUPS = {
  Training: [...Object.keys(SETTINGS).filter((name) => name.startsWith("hyperparameters.")), "seed", "eval_every"],
  "Ending early": ["budget.seconds", "budget.joules", "budget.patience"],
  "Reading the data": [
    "data.validation_fraction",
    "data.max_examples",
    "data.template",
    "data.special_tokens",
    "data.thinking",
  ],
  "Memory and arithmetic": [
    "lora.alpha",
    "lora.layers",
    "lora.quantization",
    "continue_adapter",
    "recompute",
    "backend",
    "arithmetic",
    "npu.device",
  ],
};
const FOLDED = [...Object.values(GROUPS).flat(), "other"];
const EXAMPLES = {
  "hyperparameters.learning_rate": "1e-4, 3e-4, 1e-3",
  "hyperparameters.n_epochs": "2, 4",
  "hyperparameters.batch_size": "8, 16",
  "lora.rank": "4, 16",
  seed: "0, 1, 2",
  model: "gpt2, distilgpt2",
};

function MoreSettings({ form }) {
  const isShown = (name) => form.draft.lora || !name.startsWith("lora.");
  const changed = FOLDED.filter((name) => form.draft[name] && isShown(name)).length;
  const group = ([title, names]) => html`
    <fieldset>
      <legend>${title}</legend>
      <div class="fields">
        ${names.filter(isShown).map((name) => html`<${Setting} key=${name} name=${name} form=${form} />`)}
      </div>
    </fieldset>
  `;
  return html`
    <${Fold} title="More settings${changed ? ` (${changed} changed)` : ""}" reveal=${FOLDED.some(form.isNamed)}>
      ${Object.entries(GROUPS).map(group)}
      <${TextArea} label="Other settings" hint="Any other fields of the API, as JSON." ...${bound("other", form)} />
    <//>
  `;
}

/** `grid` has the values as they were read, which are shown since a comma can be meant in two ways. */
function Grid({ form, grid }) {
  const names = SWEPT.map((name) => `grid.${name}`);
  const field = (name) =>
    html`<${Input}
      label="${labelOf(name)} to try"
      placeholder="such as ${EXAMPLES[name]}"
      hint=${grid[name] && `Read as ${grid[name].join(" and ")}`}
      ...${bound(`grid.${name}`, form)}
    />`;
  const isWanted = form.draft.sweep || form.draft.stops_early || names.some((name) => form.draft[name]);
  return html`
    <${Fold} title="Try several settings, in a sweep" reveal=${Boolean(isWanted)}>
      <p class="faint">
        List the values to try in place of those above. One job runs for each combination, and the sweep ranks them.
      </p>
      <div class="fields">${SWEPT.map(field)}</div>
      <${FieldError} error=${form.errorOf("grid")} />
      <${Check}
        label="Stop the trailing jobs early, to save time"
        name="stops_early"
        value=${Boolean(form.draft.stops_early)}
        onChange=${(isOn) => form.change({ stops_early: isOn ? "on" : "" })}
      />
    <//>
  `;
}

/** `chosen` is the model that the draft would train, once its preview has come. */
export function SettingsCard({ form, models, grid, chosen }) {
  return html`
    <${Card} title="Settings" basis="each has a default">
      <div class="fields">
        <${ModelPicker} label="Base model" models=${models} auto=${{ chosen }} ...${bound("model", form)} />
        <${Input}
          label="Minutes you have"
          inputmode="decimal"
          hint="Training is planned to end then. Empty lets the data decide."
          ...${bound("minutes", form)}
        />
        <div class="stack tight">
          <${Select}
            label="Train"
            choices=${METHODS}
            hint="LoRA takes less memory and disk."
            ...${bound("lora", form)}
          />
          ${form.draft.lora && html`<${Setting} name="lora.rank" form=${form} />`}
        </div>
        <${Setting} name="min_precision" form=${form} />
        <${Setting} name="suffix" form=${form} />
      </div>
      <${Setting} name="data.system" form=${form} />
      <${MoreSettings} form=${form} />
      <${Grid} form=${form} grid=${grid} />
    <//>
  `;
}
