"""One browser, and one service with a few trained jobs, for all the page's tests."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import live, tiny
from tests.evaluating import as_csv
from tests.live import JOBS, Service
from tests.page.driving import KEEP_BODIES, labelled_csv, partly_vague_rows

# Firefox reports the end of an event stream to its driver as if it were a script's error.
NO_FAULT = re.compile("establish a connection to the server at .*/stream")

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session", autouse=True)
def _asking_seldom():
    """These tests wait long, and asking the service 30 times a second would cost as much as the work itself."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(live, "POLL_SECONDS", 0.25)
        yield


@pytest.fixture(scope="session")
def browser():
    flags = ["--disable-background-networking", "--disable-gpu", *(["--no-sandbox"] * (os.geteuid() == 0))]
    with sync_playwright() as playwright:
        if firefox := os.environ.get("FIREFOX"):  # an ordinary build, which is driven through WebDriver BiDi
            quiet = {"browser.download.alwaysOpenPanel": False}  # it would take the keyboard's focus
            program = shutil.which(firefox)
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=program, firefox_user_prefs=quiet)
        else:
            yield playwright.chromium.launch(executable_path=shutil.which("chromium-headless-shell"), args=flags)


@pytest.fixture
def page(browser):
    """Fails on a script error, a breach of the content security policy, markup that was run, or a foreign request."""
    context, faults = browser.new_context(viewport={"width": 1400, "height": 800}), []
    context.set_default_timeout(60_000)
    context.add_init_script(KEEP_BODIES)
    page = context.new_page()
    page.on("pageerror", lambda error: NO_FAULT.search(error.message) or faults.append(f"{error}\n{error.stack}"))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog.message))
    page.on("request", lambda r: (r.url.endswith("/x") or "//127.0.0.1:" not in r.url) and faults.append(r.url))
    yield page
    context.close()
    assert not faults


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """Shared: a test leaves no job running."""
    with Service(tmp_path_factory.mktemp("data"), TILETUNE_THREADS="1") as running:
        yield running


@pytest.fixture(scope="session")
def label_job(service):
    file_id = service.upload(labelled_csv(200), "weather.csv")
    h = {"max_steps": 40, "batch_size": 16, "sequence_length": 96, "word_dropout": 0}
    return service.train(h, training_file=file_id, eval_every=10, checkpoint_every=30)


@pytest.fixture(scope="session")
def encoder_jobs(service):
    """Returns a job that only fits a head on a tiny encoder, and one that fine-tunes it. Both score out of fold."""
    tiny.write_model(service.data_dir / "models/encoder", "bert")
    file_id = service.upload(as_csv(partly_vague_rows(200)), "winds.csv")
    body = {"model": "local:encoder", "training_file": file_id}
    bodies = body, body | {"hyperparameters": {"max_steps": 12}}
    return [service.until(service.post(JOBS, each)["id"], "succeeded") for each in bodies]


@pytest.fixture(scope="session")
def text_jobs(service):
    """Returns a job that overfits and one that diverges. Each has its own upload of the same text."""
    text = tiny.SAMPLE.read_bytes()

    def train(name, rate):
        files = {"training_file": service.upload(text[:300]), "validation_file": service.upload(text[-2000:])}
        h = {"max_steps": 90, "learning_rate": rate}
        return service.train(h, suffix=name, eval_every=5, sample_prompts=["Wind"], **files)

    return train("overfit", 0.01), train("wild", 30)
