// Buttons, and fields with a label, a hint and a place for their error. `onChange` gets the new value.

import { html, useId } from "../lib/html.js";
import { Message } from "./blocks.js";

/** A button that `isOff` keeps the keyboard's focus, which a disabled one would lose. */
export function Button({ label, onClick, isOff = false, kind, ...rest }) {
  const click = () => isOff || onClick();
  return html`<button type="button" class=${kind} aria-disabled=${isOff} onClick=${click} ...${rest}>${label}</button>`;
}

/** Shows an error's `message`, and after it any `cures`, such as buttons. */
export function FieldError({ id, error }) {
  return (
    error &&
    html`<p id=${id} class="field-error"><${Message} text=${error.message} /></p>
      ${error.cures}`
  );
}

function Field({ tag, label, hint, error, children, ...control }) {
  const id = useId();
  const notes = [error && `${id}-error`, hint && `${id}-hint`].filter(Boolean).join(" ");
  return html`
    <div class="field">
      <label for=${id}>${label}</label>
      <${tag} id=${id} aria-invalid=${Boolean(error)} aria-describedby=${notes || null} ...${control}>${children}<//>
      <${FieldError} id="${id}-error" error=${error} />
      ${hint && html`<p id="${id}-hint" class="faint">${hint}</p>`}
    </div>
  `;
}

/** `onCommit` gets the value on Enter, or when the user leaves the field. */
export function Input({ value = "", onChange, onCommit, tag = "input", ...rest }) {
  const events = {
    onInput: (event) => onChange(event.target.value),
    onChange: (event) => onCommit?.(event.target.value),
  };
  return html`<${Field} tag=${tag} value=${value} autocomplete="off" ...${events} ...${rest} />`;
}

export const TextArea = (props) => html`<${Input} tag="textarea" rows="2" ...${props} />`;

function option([value, words = value]) {
  if (Array.isArray(words)) return html`<optgroup key=${value} label=${value}>${words.map(option)}</optgroup>`;
  return html`<option key=${value} value=${String(value)}>${words}</option>`;
}

/** Each choice is a value and its words, or a group's name and its choices. */
export function Select({ value = "", choices, onChange, ...rest }) {
  const change = (event) => onChange(event.target.value);
  return html`<${Field}
    tag="select"
    value=${String(value)}
    onChange=${change}
    children=${choices.map(option)}
    ...${rest}
  />`;
}

export function Check({ label, name, value, onChange }) {
  return html`
    <label class="check">
      <input type="checkbox" name=${name} checked=${value} onChange=${(event) => onChange(event.target.checked)} />
      <span>${label}</span>
    </label>
  `;
}
