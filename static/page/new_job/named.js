// Leads from a message to the controls of the settings that it names.

import { quoted } from "../lib/format.js";
import { html } from "../lib/html.js";
import { SETTINGS } from "../lib/settings.js";
import { TASKS } from "../lib/tasks.js";
import { controlLabel, settingsIn } from "../lib/wording.js";
import { Button } from "../parts/controls.js";
import { TEMPLATE, draftName, rolesOf } from "./roles.js";

const STAND_INS = { "budget.fit": "minutes", lora: "lora", early_stopping: "stops_early" };

/** Returns the name and the label of a setting's control, or of the one that must change before it can be used. */
function controlOf(setting, draft) {
  if (setting in STAND_INS) return [STAND_INS[setting], controlLabel(setting)];
  if (!(setting in SETTINGS)) return ["other", "Other settings"];
  if (setting.startsWith("lora.") && !draft.lora) return controlOf("lora");
  const name = draftName(setting);
  const [group, role] = name.split(".");
  if (name !== setting && !rolesOf(draft, group).includes(role)) return controlOf(role === "input" ? TEMPLATE : "task");
  return [name, controlLabel(setting)];
}

/** Returns the labels of the controls that some messages name, by the controls' names. */
export const controlsNamed = (messages, draft) =>
  new Map(messages.flatMap(settingsIn).map((setting) => controlOf(setting, draft)));

export function reveal(node) {
  node?.closest("details")?.setAttribute("open", "");
  node?.focus({ preventScroll: true });
  node?.scrollIntoView({ block: "center" });
}

export const revealControl = (name) => reveal(document.getElementsByName(name)[0]);

/** Shows a button for each task that a message says to set. */
export function OfferedTasks({ message, onChoose }) {
  const offers = (message.match(/\b[Ss]et task to '\w+'( or '\w+')*/g) ?? []).join();
  return Object.entries(TASKS)
    .filter(([name]) => offers.includes(`'${name}'`))
    .map(
      ([name, { title }]) => html`<${Button} label="Train it as ${quoted(title)}" onClick=${() => onChoose(name)} />`,
    );
}

/** Shows a button for each control that the `messages` name, but the one that they stand `beside`. */
export function GoToNamed({ messages, draft, beside }) {
  const others = [...controlsNamed(messages, draft)].filter(([name]) => name !== beside);
  const button = ([name, label]) =>
    html`<${Button} label="Go to ${quoted(label)}" onClick=${() => revealControl(name)} />`;
  return others.length > 0 && html`<div class="row">${others.map(button)}</div>`;
}
