"""A tuned model is prompted as it was trained: in samples, in generation and in its exports."""

import json

import gguf
import pytest

from tests import runs, templates, tiny
from tests.exporting import export
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prepare import prepare
from tiletune.engine.data.reading import Source
from tiletune.engine.evaluation import causal
from tiletune.engine.generation.cache import CachedModel
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.chat import Message
from tiletune.engine.text.rules import FIRST_RULES, RULES_KEY
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.config_folder import CONFIG_FOLDER, trained_rules
from tiletune.engine.training.spec import RunSpec


def spec_of(model, data, **fields):
    hyperparameters = runs.hyperparameters(max_steps=1, batch_size=1, sequence_length=data.summary.sequence_length)
    return RunSpec(
        model_folder=model,
        dataset_folder=data.folder,
        hyperparameters=hyperparameters,
        eval_every=1,
        eval_tokens=1,
        **fields,
    )


def gguf_adds_bos(model, config_folder):
    path = export(Weights(model), config_folder, "gguf", config_folder.parent / "gguf", task="text") / "model.gguf"
    return gguf.GGUFReader(path).fields["tokenizer.ggml.add_bos_token"].contents()


@pytest.mark.parametrize("released", [False, True])
def test_bos_is_in_samples_prompts_and_gguf_only_if_it_was_trained(tmp_path, monkeypatch, released):
    model = templates.write_chat_model(tmp_path / "model", bos=True)
    source, folder = Source(tiny.SAMPLE, "a.txt"), tmp_path / "run" / CONFIG_FOLDER
    data = (
        runs.first_rules_dataset(source, model, 32, tmp_path)
        if released
        else prepare(source, None, model, DataOptions(), 32, 256, tmp_path / "cache")
    )
    if released:  # its manifest had format 1, and no rules
        manifest = json.loads((data.folder / "dataset.json").read_text()) | {"format_version": 1}
        del manifest["rules"]
        (data.folder / "dataset.json").write_text(json.dumps(manifest))
    prompts = []

    class WatchedModel(CachedModel):
        def read(self, inputs, *more):
            prompts.extend(inputs)
            return super().read(inputs, *more)

    monkeypatch.setattr(causal, "CachedModel", WatchedModel)
    runs.run(spec_of(model, data, sample_prompts=("Rye",)), tmp_path / "run")
    if released:  # and its config folder had none either
        settings = json.loads((folder / "tokenizer_config.json").read_text())
        assert settings.pop(RULES_KEY) == FIRST_RULES.model_dump()
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    expected = [0] * (not released) + tiny.tokenizer(True).encode("Rye").ids
    tokenizer = load_tokenizer(folder, rules=trained_rules(folder))
    assert prompts[0] == tokenizer.encode_opening("Rye") == expected
    assert tokenizer.encode_prompt([Message("user", "Rye")]).count(0) == (not released)
    assert gguf_adds_bos(model, folder) is not released


def test_the_system_message_and_special_tokens_stay_with_the_model(models, tmp_path):
    data = runs.dataset(tiny.SUPPORT, models["llama"], tmp_path / "cache", system="Be kind.", special_tokens=True)
    runs.run(spec_of(models["llama"], data), tmp_path / "run")
    tokenizer = load_tokenizer(tmp_path / "run" / CONFIG_FOLDER)
    opening = "<|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>user\n"
    assert tokenizer.decode(tokenizer.encode_prompt([Message("user", "Hi")])).startswith(opening)
    folder = export(Weights(models["llama"]), tmp_path / "run" / CONFIG_FOLDER, "gguf", tmp_path / "gguf")
    assert 'SYSTEM """Be kind."""' in (folder / "Modelfile").read_text()
    assert tokenizer.encode_opening("<|im_start|>") == [1]
