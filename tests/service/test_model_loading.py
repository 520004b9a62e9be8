"""A model that is downloaded, read or too large holds up no other."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import tiny
from tests.live import Service, refusal, wait_for
from tests.mock_hub import MockHub
from tiletune.app.answering.opened import Opened
from tiletune.app.answering.orders import Order, Progress
from tiletune.app.child.channel import Channel
from tiletune.app.child.generation import Generator
from tiletune.app.child.generation_messages import Round
from tiletune.app.data_dir import DataDir
from tiletune.app.models import catalog
from tiletune.app.settings import Settings
from tiletune.app.store.database import Database
from tiletune.engine import machine
from tiletune.engine.text.chat import Message

COMPLETIONS = "/v1/completions"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    with (
        MockHub(folder) as hub,
        Service(folder / "data", "--no-worker", TILETUNE_IDLE_SECONDS="0.5", **hub.variables) as it,
    ):
        yield hub, it


def asking(model):
    return {"model": model, "prompt": "a", "max_tokens": 1}


def test_others_are_answered_while_a_model_downloads(running):
    hub, service = running
    tiny.write_model(hub.root / "slow")
    hub.may_finish.clear()
    with ThreadPoolExecutor() as pool:
        try:
            slow = pool.submit(service.post, COMPLETIONS, asking("us/slow"))
            wait_for(lambda: list(hub.cache.glob("*slow/blobs/*.incomplete")) and hub.requests[-1].endswith("tensors"))
            for family in ("gpt2", "llama", "qwen3"):
                service.post(COMPLETIONS, asking(f"local:{family}"))
            assert not slow.done()
        finally:
            hub.may_finish.set()
        assert slow.result()["usage"]["completion_tokens"] == 1


def test_a_model_larger_than_the_machine_is_refused_before_its_download(running):
    hub, service = running
    config = tiny.write_model(hub.root / "huge", "llama") / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"intermediate_size": 2**20, "hidden_size": 3 * 2**18})
    )
    error = refusal(service.http.post(COMPLETIONS, json=asking("us/huge")), 400)
    assert error["code"] == "insufficient_memory"
    assert not [path for path in hub.requests if "huge" in path and path.endswith(".safetensors")]


class InProcess(Channel):
    """Gives a generator of this process its rounds, so that the machine's memory can be set."""

    def __init__(self, data_dir):
        self.settings, self.database = Settings(data_dir=data_dir), Database(DataDir(data_dir), read_only=True)
        self._generator, self.ended = Generator(self), {}

    def send(self, event):
        self.last = event
        self.ended |= {n: each for n, each in event.reports.items() if not isinstance(each, Progress) or each.is_last}

    def step(self, left=()):
        self._generator.work(Round(left=list(left)))
        return self.last

    def order(self, number, model, tokens=1):
        options = {"max_tokens": tokens, "logit_bias": {0: -100}}
        order = Order(model, [[Message("user", "a")]], "prompt", None, 1, options, None, None, [])
        self._generator.work(Round(new={number: order}))

    def ending_of(self, number):
        wait_for(lambda: self.step() and number in self.ended)
        return self.ended[number]


def test_a_model_waits_for_the_memory_of_a_busy_one_and_is_refused_if_that_is_too_little(running, monkeypatch):
    rounds = InProcess(running[1].data_dir)
    rounds.order(0, "local:gpt2", tokens=60)
    wait_for(lambda: rounds.step().reports)
    monkeypatch.setattr(machine, "available_memory_bytes", lambda: 20_000_000)
    rounds.order(1, "local:llama")
    refused = rounds.ending_of(1)
    assert list(rounds.ended) == [0, 1]
    assert (refused.status, refused.fault.code) == (503, "insufficient_memory")
    assert "(estimated), and 0.02 GB is free (measured)" in refused.fault.message


def test_others_are_answered_while_a_model_is_read(running, monkeypatch):
    rounds, load, began, may_load = InProcess(running[1].data_dir), Opened.load, threading.Event(), threading.Event()
    rounds.order(0, "local:gpt2")
    rounds.ending_of(0)
    monkeypatch.setattr(Opened, "load", lambda *given: (began.set(), may_load.wait(120), load(*given))[-1])
    rounds.order(1, "local:llama")
    wait_for(lambda: rounds.step() and began.is_set())
    rounds.order(2, "local:gpt2")
    rounds.ending_of(2)
    may_load.set()
    assert rounds.ending_of(1).is_last
    assert list(rounds.ended) == [0, 2, 1]


def test_a_download_outlasts_its_client(running, monkeypatch):
    rounds, may_finish = InProcess(running[1].data_dir), threading.Event()
    monkeypatch.setattr(catalog, "whole_folder", lambda *_: may_finish.wait(120))
    rounds.order(0, "local:gpt2")
    assert rounds.step(left=[0]).is_fetching
    may_finish.set()
    wait_for(lambda: not rounds.step().is_fetching)
