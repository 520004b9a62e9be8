"""Encoding word by word gives the ids that the library gives for the whole text."""

from unittest.mock import Mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from tests import tiny
from tiletune.engine.text.by_words import WordEncoder


def word_pieces():
    pieces = ["[UNK]", "the", "light", *"thelig'.12", *(f"##{letter}" for letter in "thelig12")]
    tokenizer = Tokenizer(models.WordPiece({piece: at for at, piece in enumerate(pieces)}))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    return tokenizer


def byte_level(*added, **options):
    tokenizer = Tokenizer.from_str(tiny.tokenizer(chat=True).to_str())
    tokenizer.add_tokens(list(added))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    for name, value in options.items():
        setattr(tokenizer, name, value)
    return tokenizer


@pytest.fixture(scope="module")
def tokenizers():
    spanning = [byte_level("the light"), byte_level(AddedToken("the", rstrip=True))]
    spanning.append(byte_level(normalizer=normalizers.Strip()))
    return [(each, WordEncoder(each)) for each in (word_pieces(), byte_level(), byte_level("  "), *spanning)]


@given(st.lists(st.sampled_from(["the", "light", "'s", *"   \n\t\x1c\xa0\u030112é漢."]), max_size=20).map("".join))
@example("the light  the\n light \n")
def test_the_ids_are_those_of_the_whole_text(tokenizers, text):
    for library, encoder in tokenizers:
        assert encoder.encode([text]) == [library.encode(text, add_special_tokens=False).ids]


@pytest.mark.parametrize("make", [word_pieces, byte_level])
def test_the_library_meets_each_word_once(make):
    library = Mock(wraps=(plain := make()), normalizer=plain.normalizer, pre_tokenizer=plain.pre_tokenizer)
    encoder = WordEncoder(library)
    for text in ("the light light", "the light the"):
        encoder.encode([text])
    assert [call.args[0] for call in library.encode.call_args_list] == ["the", " light", " the"]
