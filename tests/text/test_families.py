"""The tokenizers and chat templates of Llama 3, Qwen3 and Gemma 3."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import tiny, vocabularies
from tiletune.engine.errors import ModelError
from tiletune.engine.text.chat import Message
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.text.windows import WINDOW_CHARS, windows

TALK = [
    Message("user", "Rye,  1234?"),
    Message("assistant", "Yes\n\n漢"),
    Message("user", "Oh"),
    Message("assistant", "é"),
]
PIECES = ["the", " light's", " ", "  ", "\n", "\t", "1234", "é", "漢", "😀", "<b>", "<0x41>", "<think>", "Ġ"]


@pytest.fixture(scope="module", params=vocabularies.FAMILIES)
def pair(request, models):
    return load_tokenizer(models[request.param]), vocabularies.tokenizer(request.param)


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_a_text_has_the_librarys_ids_and_comes_back_whole(pair, text):
    ours, theirs = pair
    assert ours.encode_opening(text) == theirs.encode(text).ids
    assert ours.decode(ours.encode(text)) == text


def test_a_long_text_is_cut_where_no_token_changes(pair):
    ours, theirs = pair
    text = tiny.SAMPLE.read_text() * 5
    assert ours.encode_opening(text) == theirs.encode(text).ids


def test_no_cut_splits_gemmas_one_token_with_a_space_inside():
    text = "a " * (WINDOW_CHARS // 2 - 4) + "<b> </b>tail"
    assert [window[-8:] for window in windows([text])] == [" a a a a", "</b>tail"]


def test_a_conversation_has_the_ids_of_its_whole_text_and_ends_with_a_stop_token(pair):
    ours, theirs = pair
    messages = [Message("system", "Be kind"), *TALK]
    text = ours.chat.text([vars(message) for message in messages], add_generation_prompt=False)
    ids, trained = ours.encode_conversation(messages)
    assert ids == theirs.encode(text, add_special_tokens=False).ids
    assert ids.count(ours.bos) == (ours.bos is not None)
    replies = [token for token, is_trained in zip(ids, trained, strict=True) if is_trained]
    assert ours.decode(replies).startswith("Yes\n\n漢" + ours.decode([ours.chat.end_of_turn]))
    assert replies[-1] in ours.stop_tokens


def test_only_a_special_token_may_lie_past_the_models_rows(models, tmp_path):
    gemma = load_tokenizer(models["gemma3"])
    assert gemma.vocab_size == vocabularies.VOCAB_SIZE
    assert max(gemma.encode("<image_soft_token>")) < gemma.vocab_size
    assert "<image_soft_token>" not in gemma.special_tokens
    with pytest.raises(ModelError, match="has 419 tokens"):
        load_tokenizer(tiny.write_model(tmp_path / "gemma", "gemma3", vocab_size=418))
    with pytest.raises(ModelError, match="has 419 tokens"):  # its end token is the last
        load_tokenizer(tiny.write_model(tmp_path / "llama", "llama3", vocab_size=418))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda fields: fields["model"].update(byte_fallback=False), "has no byte fallback"),
        (lambda fields: fields.update(normalizer=None), "neither byte-level nor"),
        (lambda fields: fields.update(normalizer={"type": "Prepend", "prepend": "▁"}), "a space before each text"),
        (lambda fields: fields.update(pre_tokenizer={"type": "Metaspace", "replacement": "▁"}), "a space before each"),
    ],
)
def test_a_sentencepiece_tokenizer_that_would_change_a_text_is_refused(tmp_path, change, cause):
    vocabularies.write(tmp_path, "gemma3")
    fields = json.loads((tmp_path / "tokenizer.json").read_bytes())
    change(fields)
    (tmp_path / "tokenizer.json").write_text(json.dumps(fields))
    with pytest.raises(ModelError, match=cause):
        load_tokenizer(tmp_path)
