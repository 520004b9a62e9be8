"""The shortcuts in a model's step and in a run. The models are just large enough to take them all."""

import numpy as np
import pytest

from tests import runs, tiny
from tiletune.app.planning import job_plan
from tiletune.app.planning.job_request import JobRequest
from tiletune.engine.errors import SettingError
from tiletune.engine.kernels.native import kernel_names
from tiletune.engine.models.heads import PooledHead
from tiletune.engine.models.registry import read_config
from tiletune.engine.models.weights import Weights
from tiletune.engine.models.word_sample import sample_words
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.objectives import next_token
from tiletune.engine.tensor_file import TensorFile
from tiletune.engine.training import backend_choice, events
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host, Lora
from tiletune.engine.training.stepper import Stepper

WORDS, EXAMPLES = 8192, runs.random_examples([40, 30])
methods = pytest.mark.parametrize("lora", [None, Lora(rank=4), Lora(quantization="q8_0")], ids=["full", "lora", "q8_0"])


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root, sizes = tmp_path_factory.mktemp("models"), {"vocab_size": WORDS, "hidden_size": 64}
    return {family: tiny.write_model(root / family, family, **sizes) for family in ("llama", "qwen2")}  # tied, and not


def after_backward(folder, arithmetic, lora=None, npu=None):
    backend = choose_backend(Host(), "npu", npu, arithmetic, packs_once=True)
    stepper = Stepper(Weights(folder), backend, runs.hyperparameters(), lora, 0)
    stepper.model.body.final_norm.weight *= 4  # so that few words hold most of the probability, as in a real model
    with backend.recording() as calls:
        loss = stepper.backward(EXAMPLES)
    return stepper.parameters, loss, calls


def gradient_of(parameters):
    return np.concatenate([parameter.dense_gradient().ravel() for parameter in parameters.values()])


def test_likely_words_are_certain_and_the_others_are_right_on_average():
    sizes = 1 / np.arange(1, 401, dtype=np.float32) ** 1.2
    weights = np.zeros((2000, len(sizes)))
    for draw, row in enumerate(weights):
        words, scales = sample_words(sizes**2 * np.float32(1 + draw / 64), 100)
        assert len(set(words)) == 100
        row[words] = scales
    assert (weights[:, :20] == 1).all()
    np.testing.assert_allclose(weights.mean(axis=0), 1, atol=0.3)
    assert weights[:, 200:].mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_gradient_that_is_zero_or_not_finite_still_gives_a_sample(value):
    assert len(sample_words(np.full(50, value, np.float32), 10)[0]) == 10


@methods
@pytest.mark.parametrize("family", ["llama", "qwen2"])
@pytest.mark.parametrize("chunks", [1, 3])
def test_the_loss_is_the_same_and_the_gradient_close(folders, monkeypatch, family, lora, chunks):
    monkeypatch.setattr(next_token, "LOGITS_AT_ONCE", (64 // chunks + 1) * WORDS)
    plain, loss, _ = after_backward(folders[family], "bfloat16", lora)
    for arithmetic in ("sampled", "int8"):
        ours, own_loss, calls = after_backward(folders[family], arithmetic, lora)
        norm = sum(parameter.squared_norm() for parameter in ours.values()) ** 0.5
        assert own_loss == loss
        assert 0 < runs.relative_error(gradient_of(ours), gradient_of(plain)) < 0.04
        assert norm == pytest.approx(np.linalg.norm(gradient_of(ours)), rel=2e-3)
        assert {call.role for call in calls if WORDS in call[:3]} == {"forward"}
        assert any(call.int8 for call in calls) == (arithmetic == "int8")
        assert not any(call.int8 for call in calls if call.role == "forward" or call.k == WORDS // 4)


def test_a_word_that_is_not_sampled_still_gets_the_most_of_its_gradient(folders):
    """The states here share a large part, as a real model's do."""

    def head_gradient(arithmetic):
        stepper = Stepper(Weights(folders["qwen2"]), choose_backend(Host(), arithmetic=arithmetic), h, None, 0)
        stepper.parameters["model.embed_tokens.weight"].values[:] += 5
        stepper.backward(EXAMPLES)
        return stepper.parameters["lm_head.weight"].dense_gradient()[419:]

    h = runs.hyperparameters()
    assert runs.relative_error(head_gradient("sampled"), head_gradient("bfloat16")) < 0.1


def test_an_encoders_head_is_not_taken_backward_in_8_bits():
    backend, head = choose_backend(Host(), arithmetic="int8"), PooledHead()
    head.make(64, 64, backend)
    with backend.recording() as calls:
        head.logits_backward(*np.ones((2, 64, 64), np.float32), backend)
        head.parameters["weight"].multiply_out()
    assert [(call.role, call.int8) for call in calls] == [("input_gradient", False), ("weight_gradient", True)]


def test_the_exact_array_follows_the_fast_kernel(models):
    exact, _, calls = after_backward(models["llama"], "int8", npu=NpuOptions(exact=True, tile=(24, 64, 24)))
    fast, plain = (gradient_of(after_backward(models["llama"], each)[0]) for each in ("int8", "bfloat16"))
    assert any(call.int8 for call in calls)
    assert runs.relative_error(gradient_of(exact), fast) < runs.relative_error(gradient_of(exact), plain)


@pytest.mark.parametrize(("family", "lora"), [("llama", None), ("qwen2", None), ("llama", Lora())])
def test_a_run_has_the_same_bits_on_any_threads_resumed_and_recomputed(folders, tmp_path, family, lora):
    h = {"max_grad_norm": 1}
    spec = runs.spec(folders[family], tmp_path / "cache", h=h, lora=lora, arithmetic="int8")
    whole = runs.run(spec, tmp_path / "whole", threads=1)
    runs.run(spec, tmp_path / "parts", 3, threads=3)
    moments = TensorFile(tmp_path / "parts/checkpoints/step-3/optimizer.safetensors").entries.values()
    assert {entry.shape for entry in moments if entry.dtype == "BF16"} == (set() if lora else {(WORDS, 64)})
    runs.run(spec.model_copy(update={"recompute": True}), tmp_path / "parts", threads=2)
    assert runs.final_weights(tmp_path / "parts") == runs.final_weights(tmp_path / "whole")
    assert whole[-1].results.valid_loss < whole[-1].results.initial_valid_loss
    assert "int8" in {shape.factor_type for shape in runs.of(events.Offloaded, whole)[-1].report.shapes}


@pytest.mark.parametrize(
    ("width", "fields", "kernel", "resolved"),
    [
        (256, {}, "avx512_vnni", "int8"),
        (256, {}, "portable", "sampled"),
        (48, {}, "portable", "bfloat16"),
        (48, {"arithmetic": "int8"}, "portable", "int8"),
        (256, {"arithmetic": "bfloat16"}, "portable", "bfloat16"),
        (256, {"backend": "cpu"}, "portable", "bfloat16"),
        (256, {"npu": {"exact": True}}, "portable", "bfloat16"),
    ],
)
def test_auto_takes_only_the_shortcuts_that_gain(tmp_path, width, fields, kernel, resolved):
    if kernel not in kernel_names():
        pytest.skip(f"this CPU cannot run {kernel}")
    folder = tiny.write_model(tmp_path / "model", "llama", hidden_size=width)
    settings = job_plan.resolve_at_once(JobRequest(training_file="any", **fields), read_config(folder))
    dataset = runs.dataset(tiny.SAMPLE, folder, tmp_path, 256)
    settings = job_plan.resolve_with_data(settings, dataset, folder, Host(kernel=kernel))
    assert settings.arithmetic == job_plan.spec_of(settings, dataset, folder).arithmetic == resolved


def test_auto_takes_no_8_bit_products_of_pairs(tmp_path, monkeypatch):
    monkeypatch.setattr(backend_choice, "_GAINS_FROM_INT8", kernel_names())
    folder = tiny.write_model(tmp_path / "model", "llama", hidden_size=256)
    settings = job_plan.resolve_at_once(JobRequest(training_file="any"), read_config(folder))
    for file, resolved in ((tiny.ROOT / "examples/brevity.jsonl", "sampled"), (tiny.SUPPORT, "int8")):
        dataset = runs.dataset(file, folder, tmp_path, 256)
        assert job_plan.resolve_with_data(settings, dataset, folder, Host()).arithmetic == resolved


def test_a_shortcut_on_the_reference_backend_is_refused():
    with pytest.raises(SettingError, match="needs the backend npu"):
        job_plan.resolve_at_once(JobRequest(training_file="any", backend="cpu", arithmetic="int8"), None)
