// A program to copy, such as the request that the page would send.

import { html, useState } from "../lib/html.js";
import { pythonFor } from "../lib/python.js";
import { useService } from "../lib/state.js";
import { Fold, Text } from "./blocks.js";
import { Button } from "./controls.js";

export function Program({ program, title }) {
  const [copied, setCopied] = useState(null);
  const copy = () => navigator.clipboard.writeText(program).then(() => setCopied(program));
  return html`
    <${Fold} title=${title}>
      <div class="code"><${Text} value=${program} /></div>
      ${navigator.clipboard && html`<${Button} label=${copied === program ? "Copied" : "Copy"} onClick=${copy} />`}
    <//>
  `;
}

export function Code({ request, title = "The same request in Python" }) {
  return html`<${Program} title=${title} program=${pythonFor(request, useService().system.needs_key)} />`;
}
