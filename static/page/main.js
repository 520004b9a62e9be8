// Starts the page. Nothing of the service's is drawn until it has answered, and all of it goes if the key is refused.

import { Frame, Shell } from "./shell.js";
import { service } from "./lib/api.js";
import { useListener } from "./lib/hooks.js";
import { html, render, useState } from "./lib/html.js";
import { useGet } from "./lib/resource.js";
import { Service } from "./lib/state.js";
import { Pending } from "./parts/blocks.js";
import { holdsFiles } from "./parts/files.js";
import { SignIn } from "./sign_in.js";

function Connected() {
  const [isOffline, setOffline] = useState(false);
  useListener(service, "offline", () => setOffline(true));
  useListener(service, "online", () => setOffline(false));
  const description = useGet("/system", { everyMs: 2000 });
  const system = description.earlier;
  if (!system) return html`<${Frame}><${Pending} of=${description} /><//>`;
  return html`<${Service.Provider} value=${{ system, isOffline }}><${Shell} /><//>`;
}

function Page() {
  const [isLocked, setLocked] = useState(false);
  useListener(service, "locked", () => setLocked(true));
  return isLocked ? html`<${Frame}><${SignIn} onSignedIn=${() => setLocked(false)} /><//>` : html`<${Connected} />`;
}

// A browser would leave the page, to show a file that is dropped on a screen that takes none.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => holdsFiles(event) && event.preventDefault());

render(html`<${Page} />`, document.getElementById("page"));
