// Asks for the service's key, and trades it for a cookie.

import { useAction } from "./lib/action.js";
import { send } from "./lib/api.js";
import { html, useEffect, useRef, useState } from "./lib/html.js";
import { Heading } from "./parts/blocks.js";
import { Input } from "./parts/controls.js";

const REFUSED = "That key was not accepted. Check it, and try again.";
const WHERE =
  "Whoever runs this service has it: in TILETUNE_API_KEY if that is set, and otherwise in the file “api-key” of the " +
  "data directory.";

async function signIn(key) {
  if (!/^[!-~]+$/.test(key)) throw new Error(REFUSED); // no header could hold it
  try {
    await send("/sign_in", { method: "POST", headers: { authorization: `Bearer ${key}` } });
  } catch (error) {
    throw error.status === 401 ? new Error(REFUSED) : error;
  }
}

export function SignIn({ onSignedIn }) {
  const [key, setKey] = useState("");
  const signingIn = useAction(signIn, { onDone: onSignedIn });
  const form = useRef();
  useEffect(() => form.current.elements.key.focus(), []);
  function onSubmit(event) {
    event.preventDefault();
    signingIn.run(key.trim());
  }
  return html`
    <form ref=${form} class="card sign-in" onSubmit=${onSubmit}>
      <${Heading} title="Sign in" />
      <p>This service needs its key before it shows you its jobs and files.</p>
      <div aria-live="polite">
        <${Input}
          label="API key"
          name="key"
          type="password"
          autocomplete="current-password"
          required
          hint=${WHERE}
          value=${key}
          error=${signingIn.error}
          onChange=${setKey}
        />
      </div>
      <button class="primary">Sign in</button>
    </form>
  `;
}
