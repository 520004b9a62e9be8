"""Tokens that were added to a GPT-2 vocabulary, and its BOS token."""

import json

import gguf
import pytest
from tokenizers import AddedToken, Tokenizer

from tests import templates, tiny
from tests.exporting import export
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.rules import FIRST_RULES
from tiletune.engine.text.tokenizer import load_tokenizer

TEXT = "A ryebread, ryebreads or  <hot>  rye; sourdough, sour."


@pytest.fixture
def folder(tmp_path):
    return tiny.write_model(tmp_path / "model", vocab_size=448)


@pytest.mark.parametrize("file", ["tokenizer.json", "tokenizer_config.json", "added_tokens.json"])
def test_an_added_token_is_not_split(folder, file):
    theirs = Tokenizer.from_file(str(folder / "tokenizer.json"))
    flagged = [AddedToken("<hot>", lstrip=True, rstrip=True), AddedToken("sour", single_word=True)]
    theirs.add_tokens(["rye", "ryebread", *([] if file == "added_tokens.json" else flagged)])
    entries = json.loads(theirs.to_str())["added_tokens"]
    contents = {
        "tokenizer.json": json.loads(theirs.to_str()),
        "tokenizer_config.json": {"added_tokens_decoder": {entry["id"]: entry for entry in entries}},
        "added_tokens.json": {entry["content"]: entry["id"] for entry in entries},
    }
    (folder / file).write_text(json.dumps(contents[file]))
    ours = load_tokenizer(folder)
    assert ours.encode(TEXT) == theirs.encode(TEXT).ids
    assert ours.decode(ours.encode("ryebreads")) == "ryebreads"
    assert max(load_tokenizer(folder, rules=FIRST_RULES).encode(TEXT)) < 419


def test_an_added_special_token_is_still_text(folder):
    (folder / "added_tokens.json").write_text(json.dumps({"<pad>": 419, "rye": 420}))
    (folder / "special_tokens_map.json").write_text(json.dumps({"additional_special_tokens": ["<pad>"]}))
    assert {419, 420} & set(load_tokenizer(folder).encode("<pad>rye")) == {420}


def test_gguf_keeps_an_added_token_whole(folder):
    (folder / "added_tokens.json").write_text(json.dumps({"rye": 419}))
    fields = gguf.GGUFReader(export(Weights(folder), folder, "gguf", folder / "gguf") / "model.gguf").fields
    assert fields["tokenizer.ggml.tokens"].contents(419) == "rye"
    assert fields["tokenizer.ggml.token_type"].contents(419) == gguf.TokenType.USER_DEFINED


def test_tokenizer_json_decides_on_bos_and_without_it_the_settings_do(folder):
    assert load_tokenizer(folder).bos is None
    templates.add_bos(folder)
    assert load_tokenizer(folder).bos == 0
    (folder / "tokenizer.json").unlink()
    assert load_tokenizer(folder).bos is None
    (folder / "tokenizer_config.json").write_text(json.dumps({"add_bos_token": True}))
    assert load_tokenizer(folder).bos == 0
