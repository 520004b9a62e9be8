// What surrounds every screen: the navigation, the service's warnings and the list of jobs.

import { CompareView } from "./compare/view.js";
import { EvaluationScreen } from "./job/evaluation_screen.js";
import { JobView } from "./job/view.js";
import { JobList, JobsView } from "./job_list.js";
import { LabelStart } from "./label/start.js";
import { LabelView } from "./label/view.js";
import { useAction } from "./lib/action.js";
import { announce, send } from "./lib/api.js";
import { html, useLayoutEffect, useRef } from "./lib/html.js";
import { hrefAsLeft, useRoute, useScreensAsLeft } from "./lib/route.js";
import { useService } from "./lib/state.js";
import { MachinesView } from "./machines.js";
import { NewJobView } from "./new_job/view.js";
import { Failure, Heading, Notice } from "./parts/blocks.js";
import { Button } from "./parts/controls.js";
import { PlaygroundView } from "./playground/view.js";
import { StorageView } from "./storage.js";
import { SweepsView } from "./sweeps/list.js";
import { SweepView } from "./sweeps/view.js";

// `Item` is the screen of one thing, whose id follows in the path. Those with a `title` are in the navigation.
const SCREENS = new Map([
  ["new", { title: "New job", View: NewJobView }],
  ["label", { title: "Label", View: LabelStart, Item: LabelView }],
  ["jobs", { title: "Jobs", View: JobsView, Item: JobView }],
  ["compare", { title: "Compare", View: CompareView }],
  ["sweeps", { title: "Sweeps", View: SweepsView, Item: SweepView }],
  ["playground", { title: "Playground", View: PlaygroundView }],
  ["storage", { title: "Storage", View: StorageView }],
  ["machines", { title: "Machines", View: MachinesView }],
  ["evaluations", { Item: EvaluationScreen }],
]);
const OFFLINE = "The service is not answering. Start it again with `tiletune serve`, and this page goes on by itself.";

function Brand() {
  useScreensAsLeft();
  return html`
    <a class="brand" href=${hrefAsLeft("new")}><img src="/static/icon.svg" alt="" width="22" height="22" /> tiletune</a>
  `;
}

function Navigation({ current }) {
  useScreensAsLeft();
  const link = ([path, { title }]) =>
    title && html`<a href=${hrefAsLeft(path)} aria-current=${path === current ? "page" : null}>${title}</a>`;
  return html`<nav aria-label="Screens">${[...SCREENS].map(link)} <a href="/docs">API</a></nav>`;
}

function afterSigningOut() {
  sessionStorage.clear(); // the next person at this tab must not find the drafts and conversations
  history.replaceState(null, "", "/");
  announce("locked");
}

/** Holds what is shown before the service has let the page in. */
export const Frame = ({ children }) => html`
  <header class="top"><${Brand} /></header>
  <div class="layout"><main>${children}</main></div>
`;

const NoSuchScreen = () => html`<${Heading} title="There is no such page" />`;

export function Shell() {
  const { system, isOffline } = useService();
  const { parts, query, visit } = useRoute();
  const [name, id, tab] = parts;
  const screen = SCREENS.get(name);
  const View = (id ? screen?.Item : screen?.View) ?? NoSuchScreen;
  const signingOut = useAction(() => send("/sign_out", { method: "POST" }), { onDone: afterSigningOut });

  // A new key starts the screen afresh. One thing's screen keeps its state from tab to tab.
  const key = id ? `${name}/${id}` : visit;
  const main = useRef();
  useLayoutEffect(() => {
    if (!visit) return;
    main.current.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [key]);

  return html`
    <header class="top">
      <${Brand} />
      <${Navigation} current=${name} />
      ${system.needs_key && html`<${Button} kind="quiet" label="Sign out" onClick=${signingOut.run} />`}
    </header>
    <section class="banners" aria-label="The service's warnings">
      ${isOffline && html`<${Notice} tone="bad" text=${OFFLINE} />`}
      ${system.warnings.map((warning) => html`<${Notice} tone="bad" text=${warning} />`)}
      <${Failure} of=${signingOut} />
    </section>
    <div class="layout">
      <main ref=${main} tabindex="-1"><${View} key=${key} id=${id} tab=${tab} query=${query} /></main>
      ${View !== JobsView && html`<aside aria-label="Jobs"><${JobList} current=${id} /></aside>`}
    </div>
  `;
}
