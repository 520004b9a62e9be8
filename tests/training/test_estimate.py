"""The memory and disk that a run is said to need, against counts made by hand for GPT-2. Nothing is measured."""

import dataclasses
import json
import shutil

import pytest
from safetensors.numpy import save_file

from tests import runs, tiny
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
VOCAB_SIZE = 50_257
BLOCK_INPUTS = 768 + 768 + 768 + 3072
BLOCK_OUTPUTS = 2304 + 768 + 3072 + 768
LORA_WEIGHTS_PER_RANK = 12 * (BLOCK_INPUTS + BLOCK_OUTPUTS)

# A trained value is held in float32 with AdamW's two moments.
TRAINED_BYTES = 3 * 4
# For the backward pass, a token keeps each linear layer's input in bfloat16 and about its output in float32.
BLOCK_TOKEN_BYTES = 2 * BLOCK_INPUTS + 4 * BLOCK_OUTPUTS
# A token's logits are float32. Their gradient is bfloat16, and is held once more as the kernel packs it.
HEAD_TOKEN_BYTES = (4 + 2 + 2) * VOCAB_SIZE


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


def test_a_full_run_needs_its_trained_weights_and_one_pass_beside_the_process(job):
    counted = TRAINED_BYTES * WEIGHTS + 256 * (12 * BLOCK_TOKEN_BYTES + HEAD_TOKEN_BYTES)
    process_bytes = memory_bytes(job()) - counted
    assert 50e6 < process_bytes < 250e6


def test_each_block_adds_its_trained_weights_and_its_activations(job):
    added = memory_bytes(job(blocks=13)) - memory_bytes(job(blocks=12))
    assert added == close_to(TRAINED_BYTES * BLOCK_WEIGHTS + 256 * BLOCK_TOKEN_BYTES)


def test_one_conversation_among_documents_saves_them_no_memory(job, models, tmp_path):
    rows = [{"text": tiny.SAMPLE.read_text() * 20}, {"prompt": "Is the bread in the oven?", "completion": "Yes."}]
    (tmp_path / "mixed.jsonl").write_text(runs.jsonl(rows))
    mixed = runs.dataset(tmp_path / "mixed.jsonl", models["gpt2"], tmp_path / "cache", 64, validation_fraction=0)
    assert (mixed.summary.kind, mixed.summary.shared_prefix_tokens > 20) == ("mixed", True)
    assert memory_bytes(job().model_copy(update={"dataset_folder": mixed.folder})) == close_to(memory_bytes(job()))


def test_lora_holds_the_model_in_bfloat16_and_trains_only_the_adapter(job):
    saved = memory_bytes(job()) - memory_bytes(job(lora=Lora(rank=8)))
    assert saved == close_to((TRAINED_BYTES - 2) * WEIGHTS - TRAINED_BYTES * 8 * LORA_WEIGHTS_PER_RANK)
    added = memory_bytes(job(lora=Lora(rank=72))) - memory_bytes(job(lora=Lora(rank=8)))
    assert added == close_to(TRAINED_BYTES * 64 * LORA_WEIGHTS_PER_RANK)


def test_the_cpu_backend_holds_in_float32_what_npu_holds_in_bfloat16(job):
    added = memory_bytes(job(lora=Lora(), backend="cpu")) - memory_bytes(job(lora=Lora()))
    assert added == close_to(2 * (WEIGHTS + 256 * (12 * BLOCK_INPUTS + 2 * VOCAB_SIZE)))


@pytest.mark.parametrize("lora", [None, Lora()], ids=["full", "lora"])
def test_each_token_of_a_pass_adds_its_activations_and_its_logits(job, lora):
    added = memory_bytes(job(lora=lora, batch_size=8)) - memory_bytes(job(lora=lora, batch_size=4))
    assert added == close_to(256 * (12 * BLOCK_TOKEN_BYTES + HEAD_TOKEN_BYTES))


def test_a_step_of_several_passes_adds_one_stored_gradient_and_no_activations(job):
    """Sixteen blocks of 64 tokens are the most that one pass takes."""
    assert memory_bytes(job(batch_size=64)) - memory_bytes(job(batch_size=16)) == close_to(4 * WEIGHTS)
    assert memory_bytes(job(gradient_accumulation_steps=8)) - memory_bytes(job()) == close_to(4 * WEIGHTS)


def test_the_gradients_that_clipping_stores_take_the_place_of_activations(job):
    """At 256 tokens every norm comes from the factors. At 1,024 that holds only for the head."""
    assert memory_bytes(job(max_grad_norm=1)) == memory_bytes(job())
    assert memory_bytes(job(batch_size=16, max_grad_norm=1)) == memory_bytes(job(batch_size=16))


def test_recomputation_keeps_only_the_input_of_each_block_but_the_last(job):
    plain = job(lora=Lora(), batch_size=16)
    saved = memory_bytes(plain) - memory_bytes(plain.model_copy(update={"recompute": True}))
    assert saved == close_to(11 * 1024 * (BLOCK_TOKEN_BYTES - 4 * 768) - 4 * 8 * LORA_WEIGHTS_PER_RANK)


def test_blocks_without_adapters_keep_nothing(job):
    saved = memory_bytes(job(lora=Lora(), batch_size=16)) - memory_bytes(job(lora=Lora(layers=3), batch_size=16))
    assert saved == close_to(9 * 1024 * BLOCK_TOKEN_BYTES + TRAINED_BYTES * 8 * LORA_WEIGHTS_PER_RANK * 9 / 12)


def test_quantised_weights_take_their_blocks_bytes_and_gpt2s_tables_stay_wide(job):
    wide, q8_0, q4_0 = (memory_bytes(job(lora=Lora(quantization=kind))) for kind in (None, "q8_0", "q4_0"))
    assert wide - q8_0 == close_to((2 - 34 / 32) * 12 * BLOCK_WEIGHTS)
    assert q8_0 - q4_0 == close_to((34 - 18) / 32 * 12 * BLOCK_WEIGHTS)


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
