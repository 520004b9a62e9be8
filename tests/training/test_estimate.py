"""The memory that a run is said to need against its measured peak, its disk, and the refusals that follow."""

import dataclasses
import json
import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests import runs, tiny
from tests.commands import run
from tests.live import environment
from tiletune.app.worker.evaluation_order import EvaluationOrder
from tiletune.engine import machine
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.errors import NoDiskError, NoMemoryError
from tiletune.engine.models.registry import read_config
from tiletune.engine.models.weights import ADAPTER_FILE
from tiletune.engine.training import estimate, memory
from tiletune.engine.training.spec import Lora

# GPT-2 has 12 blocks of width 768. Its linear layers are 768 × 2304, 768 × 768, 768 × 3072 and 3072 × 768.
WEIGHTS = 124_439_808
BLOCK_WEIGHTS = 7_087_872
LORA_WEIGHTS_PER_RANK = 12 * (768 + 2304 + 768 + 768 + 768 + 3072 + 3072 + 768)
TRAINED_BYTES = 3 * 4  # a trained value is held in float32 with AdamW's two moments

# In each of these models, one part of the estimate outweighs the rest.
SHAPES = {
    "nothing": {},
    "weights": {"n_embd": 768, "n_head": 12, "n_layer": 4},
    "activations": {"n_embd": 96, "n_layer": 24},
    "norms": {"family": "qwen3", "hidden_size": 96, "intermediate_size": 256, "head_dim": 32, "num_hidden_layers": 24},
    "logits": {"vocab_size": 20_000},
}
HUGE_PAGES_BYTES = 3 << 21  # a peak may rise by 2 MiB at a time
TRAIN = """
import pathlib, sys
from tests import runs
from tiletune.engine import machine
from tiletune.engine.training.spec import RunSpec
runs.run(RunSpec.model_validate_json(sys.argv[1]), pathlib.Path(sys.argv[2]), threads=1)
print(machine.peak_memory_bytes())
"""


@pytest.fixture
def job(models, tmp_path):
    """Return a maker of GPT-2 jobs on blocks of 64 tokens. An estimate needs only the model's config."""

    def make(blocks=12, lora=None, backend="npu", **h):
        folder = tmp_path / f"gpt2-{blocks}"
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", "n_layer": blocks}))
        text = tmp_path / "text.txt"
        if not text.exists():  # enough that the short last block barely moves the mean length
            text.write_text(tiny.SAMPLE.read_text() * 20)
        spec = runs.spec(models["gpt2"], tmp_path / "cache", text, {"sequence_length": 64} | h)
        return spec.model_copy(update={"model_folder": folder, "lora": lora, "backend": backend})

    return make


def memory_bytes(spec):
    return memory.peak_memory_bytes(spec, read_config(spec.model_folder), Dataset(spec.dataset_folder))


def disk_bytes(spec, checkpoints):
    config = read_config(spec.model_folder)
    return estimate.disk_bytes(spec, config, Dataset(spec.dataset_folder), resumable_checkpoints=checkpoints)


def close_to(byte_count):
    return pytest.approx(byte_count, rel=0.002)


@pytest.fixture(scope="module")
def beyond_the_process(tmp_path_factory):
    """Returns a function that gives a run's estimated and measured peaks, less those of a run that holds nothing."""
    if sys.platform != "linux":
        pytest.skip("the estimate is fitted to Linux's allocator")
    root = tmp_path_factory.mktemp("measured")
    folders = {name: tiny.write_model(root / name, **sizes) for name, sizes in SHAPES.items()}

    def peaks(shape, batch_size=1, passes=1, **fields):
        # The moments take memory only once they are written, so the second step is the first at the peak.
        h = {"max_steps": 2, "sequence_length": 64, "batch_size": batch_size, "gradient_accumulation_steps": passes}
        spec = runs.spec(folders[shape], root / "cache", h=h, eval_tokens=64, **fields)
        command = sys.executable, "-c", TRAIN, spec.model_dump_json(), root / "run"
        measured = int(run(*command, cwd=tiny.ROOT, env=environment()))
        shutil.rmtree(root / "run")
        assert measured < memory_bytes(spec)
        return np.array([memory_bytes(spec), measured])

    process = peaks("nothing")
    return lambda shape, **settings: peaks(shape, **settings) - process


@pytest.mark.parametrize(
    ("shape", "settings", "error"),
    [
        pytest.param("weights", {}, 0.05, id="weights and moments"),
        pytest.param("weights", {"passes": 2}, 0.05, id="a gradient between passes"),
        pytest.param("weights", {"lora": Lora(rank=128), "backend": "cpu"}, 0.1, id="an adapter on float32"),
        pytest.param("activations", {"batch_size": 16}, 0.1, id="activations"),
        pytest.param("activations", {"batch_size": 32}, 0.1, id="one pass of a large batch"),
        pytest.param("norms", {"batch_size": 16}, 0.12, id="norms of heads"),
        # With adapters on so narrow a model, the estimate is up to a fifth too low.
        pytest.param("activations", {"batch_size": 16, "lora": Lora(layers=12)}, 0.3, id="frozen blocks"),
        pytest.param("activations", {"batch_size": 16, "lora": Lora(), "recompute": True}, 0.3, id="recomputation"),
        # It counts a packed copy of the logits' gradient, which a head this narrow does not need.
        pytest.param("logits", {"batch_size": 16}, 0.3, id="logits"),
    ],
)
def test_the_estimate_is_near_the_measured_peak(beyond_the_process, shape, settings, error):
    estimated, measured = beyond_the_process(shape, **settings)
    assert measured == pytest.approx(estimated, rel=error, abs=HUGE_PAGES_BYTES)


def test_quantised_weights_save_what_is_estimated(beyond_the_process):
    wide, q8_0, q4_0 = (beyond_the_process("weights", lora=Lora(quantization=kind)) for kind in (None, "q8_0", "q4_0"))
    for estimated, measured in (wide - q8_0, q8_0 - q4_0):
        assert measured == pytest.approx(estimated, rel=0.25, abs=HUGE_PAGES_BYTES)


def test_one_conversation_among_documents_saves_them_no_memory(job, models, tmp_path):
    rows = [{"text": tiny.SAMPLE.read_text() * 20}, {"prompt": "Is the bread in the oven?", "completion": "Yes."}]
    (tmp_path / "mixed.jsonl").write_text(runs.jsonl(rows))
    mixed = runs.dataset(tmp_path / "mixed.jsonl", models["gpt2"], tmp_path / "cache", 64, validation_fraction=0)
    assert (mixed.summary.kind, mixed.summary.shared_prefix_tokens > 20) == ("mixed", True)
    assert memory_bytes(job().model_copy(update={"dataset_folder": mixed.folder})) == close_to(memory_bytes(job()))


def test_the_gradients_that_clipping_stores_take_the_place_of_activations(job):
    """At 256 tokens every norm comes from the factors. At 1,024 that holds only for the head."""
    assert memory_bytes(job(max_grad_norm=1)) == memory_bytes(job())
    assert memory_bytes(job(batch_size=16, max_grad_norm=1)) == memory_bytes(job(batch_size=16))


def test_an_evaluation_asks_a_cluster_for_the_weights_as_its_job_held_them(job, tmp_path):
    def asked_bytes(lora):
        save_file({}, tmp_path / ADAPTER_FILE, lora.header())
        fields = dict.fromkeys(field.name for field in dataclasses.fields(EvaluationOrder))
        folders = {"model_folder": job().model_folder, "checkpoint_folder": tmp_path}
        return EvaluationOrder(**fields | folders).memory_bytes()

    assert asked_bytes(Lora()) - asked_bytes(Lora(quantization="q4_0")) == close_to((2 - 18 / 32) * 12 * BLOCK_WEIGHTS)


def test_the_disk_holds_the_resumable_checkpoints_the_best_weights_and_the_last(job):
    assert disk_bytes(job(), checkpoints=2) == (2 * TRAINED_BYTES + 4 + 4) * WEIGHTS
    assert disk_bytes(job(lora=Lora(rank=8)), checkpoints=1) == (TRAINED_BYTES + 4 + 4) * 8 * LORA_WEIGHTS_PER_RANK


def pretend_machine(monkeypatch, folder, *, total_memory_bytes, free_disk_bytes):
    usage = shutil.disk_usage(folder)._replace(free=free_disk_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(machine, "total_memory_bytes", lambda: total_memory_bytes)


def test_a_gigabyte_of_memory_takes_lora_but_refuses_a_full_run(job, tmp_path, monkeypatch):
    """The README gives the measured peaks of these two jobs, which are 0.6 and 1.8 GB."""
    pretend_machine(monkeypatch, tmp_path, total_memory_bytes=10**9, free_disk_bytes=10**12)
    estimate.check_fits(job(lora=Lora()), tmp_path)
    with pytest.raises(NoMemoryError, match=r"needs about 1\.[78]\d GB .* has 1\.00 GB"):
        estimate.check_fits(job(), tmp_path)


def test_a_gigabyte_of_disk_takes_lora_but_refuses_a_full_run(job, tmp_path, monkeypatch):
    pretend_machine(monkeypatch, tmp_path, total_memory_bytes=10**12, free_disk_bytes=10**9)
    estimate.check_fits(job(lora=Lora()), tmp_path)
    with pytest.raises(NoDiskError, match=r"at least 2,488\.8 MB .* 1,000\.0 MB is free"):
        estimate.check_fits(job(), tmp_path)


@pytest.mark.parametrize(("share", "expected"), [(0.7, False), (0.8, True), (1.2, True)])
def test_recomputation_is_chosen_once_a_job_would_nearly_fill_the_machine(job, monkeypatch, share, expected):
    spec = job(lora=Lora(), batch_size=16)
    monkeypatch.setattr(machine, "total_memory_bytes", lambda: memory_bytes(spec) / share)
    assert memory.calls_for_recompute(spec) == expected


def test_recomputation_that_saves_little_is_chosen_only_to_avoid_a_refusal(job, monkeypatch):
    spec = job()
    for spare_bytes, expected in ((0, False), (-1, True)):
        monkeypatch.setattr(machine, "total_memory_bytes", lambda: memory_bytes(spec) + spare_bytes)  # noqa: B023
        assert memory.calls_for_recompute(spec) == expected


def refusal(spec, folder, monkeypatch, total_memory_bytes, **options):
    pretend_machine(monkeypatch, folder, total_memory_bytes=total_memory_bytes, free_disk_bytes=10**12)
    with pytest.raises(NoMemoryError) as raised:
        estimate.check_fits(spec, folder, **options)
    return raised.value.message


def test_a_refusal_names_the_settings_that_would_fit(job, tmp_path, monkeypatch):
    message = refusal(job(batch_size=16), tmp_path, monkeypatch, 640e6)
    one_by_one = "hyperparameters.batch_size=1, hyperparameters.gradient_accumulation_steps=16"
    assert f"It would fit with lora={{}}, recompute=true, {one_by_one} (" in message
    assert "; or with lora.quantization=q8_0, recompute=true (" in message
    suggested = job(lora=Lora(quantization="q8_0"), batch_size=16).model_copy(update={"recompute": True})
    estimate.check_fits(suggested, tmp_path)
    assert f"recompute=true ({memory_bytes(suggested) / 1e9:.2f} GB)" in message


def test_a_refusal_changes_no_adapter_that_is_continued_and_admits_when_nothing_fits(job, tmp_path, monkeypatch):
    spec = job(lora=Lora(rank=256, quantization="q4_0"), batch_size=1)
    assert "lora.layers=3" in refusal(spec, tmp_path, monkeypatch, 500e6)
    assert "so choose a smaller model" in refusal(spec, tmp_path, monkeypatch, 500e6, continues_adapter=True)
