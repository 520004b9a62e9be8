"""The page and a service that has a key, restarts, loses its worker, downloads a model and reads its sensors."""

import os
import re
import shutil
import threading
from contextlib import contextmanager
from itertools import count

import pytest
from playwright.sync_api import expect

from tests import tiny
from tests.faults.machine import TRAINER, SmallDisk, freeze_outside_a_write, wake
from tests.live import ENDLESS, JOBS, Service, wait_for
from tests.mock_hub import MockHub
from tests.page.driving import (
    button,
    choose,
    field,
    link,
    main,
    ready,
    run_the_code,
    shown,
    slow_down,
    status,
    type_in,
    visit,
)
from tiletune.app.planning.model_choice import LADDER


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with MockHub(tmp_path_factory.mktemp("hub")) as running:
        yield running


@pytest.fixture(scope="module")
def keyed(tmp_path_factory, hub):
    """Has no worker: a test that needs one starts its own."""
    folder = tmp_path_factory.mktemp("keyed")
    variables = {"TILETUNE_API_KEY": "secret", "TILETUNE_THREADS": "1", "TILETUNE_SYSFS_ROOT": str(folder / "sys")}
    with Service(folder, "--no-worker", **variables, **hub.variables) as service:
        yield service


@contextmanager
def worker_of(service, *flags):
    worker = service.launch("worker", *flags)
    try:
        yield worker
    finally:
        service.kill(worker)


def sign_in(page, service, path):
    visit(page, service, path)
    type_in(page, "API key", "secret")
    page.keyboard.press("Enter")
    expect(button(page, "Sign out")).to_be_visible()


def test_nothing_shows_without_the_key(page, keyed):
    job_id = keyed.submit(suffix="private")
    keyed.cancel(job_id)
    visit(page, keyed, f"jobs/{job_id}")
    expect(field(page, "API key")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(field(page, "API key")).to_have_accessible_description(re.compile("not accepted"))
    for lock in (page.context.clear_cookies, button(page, "Sign out").click):
        sign_in(page, keyed, f"jobs/{job_id}")
        expect(page.locator("aside")).to_contain_text("private")
        lock()
        expect(field(page, "API key")).to_be_visible()
        assert "private" not in page.content()
    assert page.context.cookies() == []


def test_a_job_shows_its_true_state_through_a_lost_worker_and_a_restart(page, keyed):
    job_id = keyed.submit(ENDLESS)
    sign_in(page, keyed, f"jobs/{job_id}")
    slow_down(page)
    expect(status(page)).to_have_text("no worker")
    with worker_of(keyed) as worker:
        expect(status(page)).to_have_text("running")
        frozen = [worker, *worker.children(recursive=True)]
        freeze_outside_a_write(frozen, keyed.data_dir / "tiletune.db")
        for lock in (keyed.data_dir / "workers").glob("*.lock"):
            os.utime(lock, (0, 0))  # as if it had been silent for long
        expect(status(page)).to_have_text("stalled")
        wake(frozen)
        expect(status(page)).to_have_text("running")
    expect(status(page)).to_have_text("no worker")
    expect(main(page)).to_contain_text("Start one with tiletune worker")

    link(page, "Compare").click()
    row = page.get_by_role("group", name="Results").locator("tbody tr", has_text=job_id[6:11])
    expect(row).to_contain_text("no worker")
    keyed.kill(keyed.server)
    expect(page.get_by_role("alert").first).to_contain_text("The service is not answering")
    expect(row).to_contain_text("unknown")
    keyed.start()
    keyed.cancel(job_id)
    expect(row).to_contain_text("cancelled")
    expect(page.get_by_role("alert")).to_have_count(0)


def write_sensor(root, folder, **values):
    (root / "class" / folder).mkdir(parents=True, exist_ok=True)
    for name, value in values.items():
        (root / "next").write_text(f"{value}\n")
        (root / "next").replace(root / "class" / folder / name)


@contextmanager
def rapl_in(root):
    """Lays out a processor's energy counter, which rises as fast as it can be written."""
    folder, done = "powercap/intel-rapl:0", threading.Event()
    write_sensor(root, folder, name="package-0", energy_uj=0, max_energy_range_uj=262_000_000_000)

    def tick():
        for microjoules in count(step=10_000):
            write_sensor(root, folder, energy_uj=microjoules)
            if done.wait(0.002):
                return

    (ticking := threading.Thread(target=tick)).start()
    try:
        yield
    finally:
        done.set()
        ticking.join()
        shutil.rmtree(root)


def test_a_first_download_shows_its_progress_and_energy_names_its_sensor(page, keyed, hub):
    sensors = keyed.data_dir / "sys"
    write_sensor(sensors, "power_supply/BAT0", type="Battery", status="Discharging", power_now=12_000_000)
    tiny.write_model(hub.root / "small")
    hub.may_finish.clear()
    sign_in(page, keyed, "new?model=local:gpt2&hyperparameters.max_steps=3")
    field(page, "Base model").select_option(label="Another, by its name…")
    type_in(page, "Its name", "us/small")
    button(page, "Use the sample").click()
    energy = page.locator(".figures > div", has_text="Energy")
    with worker_of(keyed, "--jobs-at-once", "2"):
        expect(button(page, "Start training")).to_be_enabled()
        assert not list(hub.cache.rglob("*.safetensors"))
        button(page, "Start training").click()
        expect(page.locator(".progress")).to_contain_text(re.compile(r"Downloading the model: .* of \d+ kB"))
        hub.may_finish.set()
        expect(status(page)).to_have_text("succeeded")
        expect(main(page)).not_to_contain_text("Downloading")
        link(page, "Training").click()
        expect(energy).to_contain_text("measured, whole laptop, shared with other jobs")

        link(page, "Run again").click()
        with rapl_in(sensors):
            job = keyed.until(run_the_code(page, env=keyed.environment), "succeeded")
    visit(page, keyed, f"jobs/{job['id']}/training")
    expect(energy).to_contain_text("measured, whole processor")


def test_new_job_leaves_the_model_to_the_service_and_shows_its_choice(page, keyed, hub):
    name = LADDER[0].model.partition("/")[2]
    tiny.write_model(hub.root / name, "bert")
    sign_in(page, keyed, "new")
    expect(shown(page, "Base model")).to_have_text("Auto")
    choose(page, "tickets.csv", (tiny.ROOT / "examples/tickets.csv").read_bytes())
    expect(shown(page, "Base model")).to_have_text(f"Auto: {name}")
    expect(main(page)).to_contain_text(re.compile(f"Chose the model {LADDER[0].model}: .*English"))
    type_in(page, "Least precision", "98")
    expect(field(page, "Least precision")).to_have_accessible_description(re.compile("less than 1"))
    type_in(page, "Least precision", "0,975")
    ready(page).click()
    expect(page.locator(".byline")).to_contain_text("The model is still to be chosen")
    with worker_of(keyed):
        expect(status(page)).to_have_text("succeeded")
    expect(page.locator(".byline")).to_contain_text(name)
    expect(page.get_by_role("slider")).to_have_accessible_description("The model's own is 97.5%.")
    link(page, "Run again").click()
    expect(shown(page, "Base model")).to_have_text(f"Auto: {name}")
    expect(field(page, "Least precision")).to_have_value("0.975")


def test_the_api_reference_works_offline_and_with_a_key(page, keyed):
    page.goto(f"{keyed.url}/docs")
    page.get_by_text("/v1/system", exact=True).click()
    response = page.locator(".live-responses-table")
    button(page, "Execute").click()
    expect(response).to_contain_text("invalid_api_key")
    page.get_by_label("API key").fill("secret")
    button(page, "Execute").click()
    expect(response).to_contain_text('"kernel":')
    expect(page.locator(".curl-command")).not_to_contain_text("secret")


def test_a_failed_job_is_resumed_and_a_full_disk_is_cleared(page, tmp_path):
    with SmallDisk(tmp_path / "disk", 24) as disk, disk.service(TILETUNE_THREADS="1") as service:
        job_id = service.submit(ENDLESS)
        service.pause_after(job_id, 2)
        service.slow_down_starts()
        service.post(f"{JOBS}/{job_id}/resume")
        for _ in range(3):
            service.kill(wait_for(lambda: service.process(TRAINER)))
        visit(page, service, f"jobs/{job_id}")
        expect(status(page)).to_have_text("failed")
        button(page, "Resume").click()
        expect(status(page)).to_have_text("running")
        disk.fill()
        expect(status(page)).to_have_text("paused")
        expect(page.locator(".banners")).to_contain_text("The disk is full")
        button(page, "Delete").click()
        expect(page.locator(".banners")).not_to_contain_text("The disk is full")
