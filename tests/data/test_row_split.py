import json

import pytest

from tests import tiny
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prepare import prepare
from tiletune.engine.data.reading import Source
from tiletune.engine.data.tokens.dataset import token_ids
from tiletune.engine.text.tokenizer import load_tokenizer

TICKETS = tiny.ROOT / "examples/tickets.csv"


@pytest.fixture
def prepared(models, tmp_path):
    def prepare_by_rows(path, family="gpt2", seed=0, length=None, **options):
        options = DataOptions(**{"split_by": "rows"} | options)
        return prepare(Source(path, path.name), None, models[family], options, length, 256, tmp_path, seed=seed)

    return prepare_by_rows


def texts(split, model):
    tokenizer = load_tokenizer(model)
    return [tokenizer.decode(token_ids(split[index].inputs).tolist()) for index in range(len(split))]


@pytest.mark.parametrize("path", [TICKETS, tiny.SUPPORT], ids=["label", "reply"])
def test_the_same_rows_are_held_out_whatever_the_model_the_layout_and_the_sample(prepared, path):
    changes = [{}, {"family": "llama"}, {"system": "Be brief."}, {"max_examples": 50}, {"max_examples": 50, "seed": 1}]
    summaries = [prepared(path, **change).summary for change in changes]
    assert len({summary.fingerprint for summary in summaries}) == len(changes)
    assert len({summary.validation_rows_fingerprint for summary in summaries}) == 1
    whole, other_tokenizer, *_, sample = summaries
    assert whole.validation.sequences == (whole.train.sequences + whole.validation.sequences) // 10
    assert (sample.train.sequences, sample.validation.sequences) == (50, whole.validation.sequences)
    assert sample.validation_tokens_fingerprint == whole.validation_tokens_fingerprint
    assert other_tokenizer.validation_tokens_fingerprint != whole.validation_tokens_fingerprint
    by_tokens = [prepared(path, split_by="tokens", **change).summary for change in changes[-2:]]
    assert by_tokens[0].validation_rows_fingerprint != by_tokens[1].validation_rows_fingerprint


def test_each_label_gives_its_share_and_repeated_rows_stay_on_one_side(prepared, models, tmp_path):
    rows = [{"text": f"row {n % 40}.", "label": "ab"[n % 40 < 10]} for n in range(80)]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = prepared(path, validation_fraction=0.2)
    trained, held_out = (texts(split, models["gpt2"]) for split in (dataset.train, dataset.validation))
    assert (len(trained), len(held_out)) == (64, 16)
    assert not set(trained) & set(held_out)
    assert [(each.label, each.count) for each in dataset.summary.labels] == [("a", 48), ("b", 16)]


def test_one_document_is_cut_at_the_same_character_for_every_tokenizer(prepared, models):
    sides = set()
    for family, length in (("gpt2", 32), ("llama", 64)):
        dataset = prepared(tiny.SAMPLE, family, length=length)
        sides.add(tuple("".join(texts(split, models[family])) for split in (dataset.train, dataset.validation)))
    ((trained, held_out),) = sides
    assert trained + held_out == tiny.SAMPLE.read_text()
    assert len(held_out) == pytest.approx(len(trained) / 9, abs=2)
    assert prepared(tiny.SAMPLE, max_held_out=1).summary.validation.tokens <= 100


def test_too_little_data_is_all_trained(prepared, tmp_path):
    (path := tmp_path / "short.txt").write_text("A few words.")
    summary = prepared(path).summary
    assert (summary.examples, summary.validation.sequences) == (1, 0)
    assert "too little data" in summary.notes[-1]
