"""Drives the page as a user does, with real keys and clicks, and makes its network slow."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager, suppress

from playwright.sync_api import Error, expect

from tests.evaluating import WORDS, as_csv, tickets

MARKUP = "<img src=x onerror=alert(1)>"
NEW_JOB = "new?model=local:gpt2&hyperparameters.max_steps=2"
# Firefox does not show its driver the body of a request, so each page keeps those that it has sent.
KEEP_BODIES = """{
  const plain = fetch;
  window.bodies = [];
  window.fetch = (path, options) => {
    if (typeof options?.body === "string") bodies.push([path, options.body]);
    return plain(path, options);
  };
}"""


def labelled_csv(count, seed=0, first=0):
    """Returns a table in which one of the labels, and some of the texts, are markup."""
    rows = tickets(count, seed, first)
    return as_csv(
        [[text.replace("the gale", "<b>gale</b>"), label.replace("Zanzibar wind", MARKUP)] for text, label in rows]
    )


def partly_vague_rows(count, first=0):
    """Returns rows of which one in five shows no label, so that a model has both sure and unsure answers."""
    rows = enumerate(tickets(count, first=first), first)
    return [[f"{number}: the {WORDS[label][0] if number % 5 else 'day'}", label] for number, (_, label) in rows]


def is_firefox(page):
    return page.context.browser.browser_type.name != "chromium"


def visit(page, service, path):
    page.goto(f"{service.url}/#/{path}")


def main(page):
    return page.get_by_role("main")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def field(page, label):
    return page.get_by_label(label, exact=True)


def shown(page, label):
    """Returns the choice that a picker shows."""
    return field(page, label).locator(":checked")


def ready(page, name="Start training"):
    expect(button(page, name)).to_be_enabled()
    return button(page, name)


def status(page):
    return page.locator(".heading .status")


def type_in(page, label, text):
    """Replaces a field's text by a click and real keys. `fill()` would skip the page's key handlers."""
    field(page, label).click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type(text)
    expect(field(page, label)).to_have_value(text)


def tab_to(page, target):
    """Presses Tab until the target has the focus."""
    expect(target).to_be_visible()
    handle = target.element_handle()
    for _ in range(120):
        if handle.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard does not reach {target}")


def press(page, target):
    """Reaches a control and presses it, by the keyboard alone."""
    tab_to(page, target)
    page.keyboard.press("Enter")


def choose(page, name, content, label="Choose a file", *, by_keyboard=False):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    if is_firefox(page) and not by_keyboard:  # its driver reports only the first dialog of each input
        button(page, label).locator("+ input").set_input_files(file)
        return
    with page.expect_file_chooser() as chooser:
        press(page, button(page, label)) if by_keyboard else button(page, label).click()
    chooser.value.set_files(file)


def drop(page, name, text, target=None):
    script = (
        "([name, text]) => { const data = new DataTransfer(); data.items.add(new File([text], name)); return data }"
    )
    (target or main(page)).dispatch_event("drop", {"dataTransfer": page.evaluate_handle(script, [name, text])})


def posted(page, ending):
    """Returns the JSON of each request to a path with this ending, since the page was loaded."""
    return [json.loads(body) for path, body in page.evaluate("bodies") if path.endswith(ending)]


def saved(download):
    """Returns the path of a download, once it is whole. Firefox saves it under its own name."""
    path = download.value.path()
    return path if path.exists() else max(path.parent.iterdir(), key=lambda each: each.stat().st_mtime_ns)


def run_the_code(page, title="The same request in Python", **options):
    """Runs the Python that the page shows for its request, and returns what that prints."""
    page.get_by_text(title).click()
    program = page.locator(".code pre:visible").inner_text()
    return subprocess.check_output([sys.executable, "-c", program], text=True, **options).removesuffix("\n")


def forget_compared(page, service):
    """Deletes the two evaluations that Compare shows, since other tests share their jobs."""
    evaluation_ids = re.findall(r"eval-\w{24}", page.url)
    visit(page, service, "machines")
    for evaluation_id in evaluation_ids:
        service.http.delete(f"/v1/evaluations/{evaluation_id}").raise_for_status()


def slow_down(page):
    """Gives every request from now on a fifth of a second of latency, and 200 kB a second, where the browser can."""
    if is_firefox(page):
        return
    conditions = {"offline": False, "latency": 200, "downloadThroughput": 200_000, "uploadThroughput": 200_000}
    page.context.new_cdp_session(page).send("Network.emulateNetworkConditions", conditions)


@contextmanager
def held_back(page, pattern):
    """Holds the requests that match until the block ends, and yields them as they come."""
    routes, state = [], {"holds": True}
    page.route(pattern, lambda route: routes.append(route) if state["holds"] else route.fallback())
    yield routes
    state["holds"] = False
    for route in routes:
        with suppress(Error):  # the page has given it up
            route.continue_()


def until(page, condition):
    """Waits for a condition outside the page, while the page's events go on being handled."""
    for _ in range(600):
        if condition():
            return
        page.wait_for_timeout(200)
    raise AssertionError("waited in vain")


def wait_for_updates(page, pattern):
    """Waits until the page has drawn a reply that it had not yet asked for. It asks again only after drawing one."""
    for _ in range(2):
        page.wait_for_event("request", lambda request: pattern in request.url)
