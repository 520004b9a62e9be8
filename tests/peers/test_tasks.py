"""Tags, a number, spans and search in other programs, against the engine's answers. Each is run by its card's code."""

import json

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from tests import classifiers, tiny, tuned_tasks
from tests.exporting import export
from tests.peers.cards import run_the_card
from tests.tuned_tasks import SCALE, SPANS, TASKS, TEXTS
from tiletune.engine.export.adapter import AdapterStack
from tiletune.engine.models.lora import Lora

ANSWERS = {"tags": "tags", "number": "number", "spans": "spans", "search": "vector"}  # in an adapter's code


def check(name, found, expected):
    if name == "number":  # ours is rounded to a thousandth
        np.testing.assert_allclose(found, expected, atol=5e-5 * SCALE.spread, rtol=0)
    elif name == "search":
        np.testing.assert_allclose(found, expected, atol=2e-6, rtol=0)
    elif name == "tags":
        assert list(map(sorted, found)) == expected
        assert any(expected)
    else:
        assert found == expected
        assert [[tuple(span.values()) for span in spans] for spans in expected] == SPANS


def check_every_format(name, base, tmp_path):
    weights, config_folder = tuned = tuned_tasks.tune(name, base, tmp_path, Lora(rank=3))
    expected, key = tuned_tasks.answers(*tuned), "vectors" if name == "search" else "predictions"

    folder = export(*tuned, "transformers", tmp_path / "transformers")
    (architecture,) = json.loads((folder / "config.json").read_text())["architectures"]
    loader = transformers.AutoModel if name == "search" else getattr(transformers, architecture)
    model, loading = loader.from_pretrained(folder, output_loading_info=True)
    assert type(model).__name__ == architecture
    assert not any(loading.values())
    check(name, run_the_card(folder, texts=TEXTS)[key], expected)

    graph = run_the_card(export(*tuned, "onnx", tmp_path / "onnx"), texts=TEXTS)
    check(name, graph[key], expected)
    if "logits" in graph:
        logits = model(**{each: torch.tensor(graph["inputs"][each]) for each in ("input_ids", "attention_mask")}).logits
        seen = np.array(graph["inputs"]["attention_mask"], bool) if name == "spans" else slice(None)
        np.testing.assert_allclose(graph["logits"][seen], logits.detach().numpy()[seen], atol=5e-5, rtol=0)
    if name == "tags":
        ours = [each.confidence for each in tuned_tasks.predictions(*tuned)]
        np.testing.assert_allclose(graph["confidence"], ours, atol=1e-5, rtol=0)
    if name == "number":
        check(name, graph["intervals"][0], [each.interval for each in tuned_tasks.predictions(*tuned)])

    stack = AdapterStack([weights.adapter], str(base), own_files=weights.own_files)
    folder = export(stack, config_folder, "adapter", tmp_path / "adapter")
    with torch.no_grad():
        check(name, [run_the_card(folder, text=text)[ANSWERS[name]] for text in TEXTS], expected)


@pytest.mark.parametrize("family", tiny.ENCODERS)
@pytest.mark.parametrize(("pooling", "prompt"), [("mean", "query: "), ("cls", "")], ids=["mean", "cls"])
@pytest.mark.parametrize("name", TASKS)
def test_every_format_gives_our_answers(tmp_path, name, family, pooling, prompt):
    check_every_format(name, classifiers.write_base(tmp_path / "base", family, pooling, prompt), tmp_path)


def test_a_span_has_no_space_before_it_where_its_first_token_has(tmp_path):
    base = classifiers.write_base(tmp_path / "base", "roberta")
    spellings = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    merges = [("Ġ", letter) for letter in "ZLiQBA"]
    vocabulary = {spelling: at for at, spelling in enumerate([*spellings, *map("".join, merges)])}
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces.decoder = tokenizers.decoders.ByteLevel()
    pieces.post_processor = tokenizers.processors.RobertaProcessing(("[SEP]", 2), ("[CLS]", 0), add_prefix_space=False)
    pieces.add_special_tokens(spellings[:5])
    pieces.save(str(base / "tokenizer.json"))
    check_every_format("spans", base, tmp_path)
