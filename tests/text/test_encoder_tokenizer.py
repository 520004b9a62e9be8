"""An encoder's three kinds of tokenizer, and what a sentence-transformers folder says of how to read a text."""

import json

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from tests import classifiers, tiny
from tests.exporting import export
from tiletune.engine.errors import ModelError, SettingError
from tiletune.engine.text.chat import Message
from tiletune.engine.text.tokenizer import load_tokenizer

TEXTS = ["where is the order?", "  Two  spaces,\n\tGrüße – 你好 😀", "the " * 700]


def unigram():
    special = [(spelling, 0.0) for spelling in ("<s>", "<pad>", "</s>", "<unk>")]
    pieces = [(piece, -3.0) for piece in ("▁", "▁the", "▁is", "er", *"abcdefghijklmnopqrstuvwxyz?:")]
    tokenizer = Tokenizer(models.Unigram(special + pieces, unk_id=3))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens([spelling for spelling, _ in special])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", None, [("<s>", 0), ("</s>", 2)])
    return tokenizer


def byte_bpe():
    tokenizer = Tokenizer.from_str(tiny.tokenizer(chat=True).to_str())
    tokenizer.post_processor = processors.RobertaProcessing(("<|im_end|>", 2), ("<|endoftext|>", 0))
    return tokenizer


KINDS = {"WordPiece": lambda: Tokenizer.from_str(tiny.word_pieces().to_str()), "Unigram": unigram, "BPE": byte_bpe}


@pytest.fixture
def folder(tmp_path):
    return tiny.write_model(tmp_path / "model", "roberta", vocab_size=420)


def write(folder, name, content):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(content))


@pytest.mark.parametrize("kind", KINDS)
def test_a_text_gets_the_librarys_ids_whole_and_an_export_puts_the_prompt_before_them(folder, tmp_path, kind):
    library = KINDS[kind]()
    library.enable_truncation(8)
    library.enable_padding(length=128)
    library.save(str(folder / "tokenizer.json"))
    write(folder, "tokenizer_config.json", {})
    write(folder, "config_sentence_transformers.json", {"prompts": {"classification": "query: "}})
    library, ours = KINDS[kind](), load_tokenizer(folder)
    use, prompt = ours.encoder_use(64), library.encode("query:", add_special_tokens=False).ids
    assert (use.opening, use.closing) == ((0, *prompt), (2,))
    assert [[0, *ours.encode(text), 2] for text in TEXTS] == [library.encode(text).ids for text in TEXTS]
    assert ours.decode(ours.encode("where is the order")) == "where is the order"

    exported = export(*classifiers.tune(folder, tmp_path), "transformers", tmp_path / "export")
    theirs = Tokenizer.from_file(str(exported / "tokenizer.json"))
    assert [theirs.encode(text).ids for text in TEXTS] == [[0, *prompt, *ours.encode(text), 2] for text in TEXTS]
    assert load_tokenizer(exported).encoder_use(64) == use


def test_a_prompt_is_the_bare_text_in_which_a_marker_is_text_too(folder):
    ours = load_tokenizer(folder)
    assert ours.encode_prompt([Message("system", "Sort it."), Message("user", "a [SEP]")]) == ours.encode("a [ sep ]")
    assert ours.encode_prompt([Message("user", "\u200b")]) == [2]


@pytest.mark.parametrize(
    ("settings", "pooling"),
    [
        ({}, "mean"),
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True, "include_prompt": True}, "mean"),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "cls"),
        ({"pooling_mode": "cls"}, "cls"),
    ],
)
def test_the_pooling_is_the_folders(folder, settings, pooling):
    write(folder, "1_Pooling/config.json", settings)
    assert load_tokenizer(folder).encoder_use(64).pooling == pooling


@pytest.mark.parametrize(
    ("settings", "prompt"),
    [
        ({"prompts": {"query": "a"}, "default_prompt_name": None}, ""),
        ({"prompts": {"query": "a", "passage": "b"}, "default_prompt_name": "passage"}, "b"),
        ({"prompts": {"query": "a", "Classification": "c: "}, "default_prompt_name": "query"}, "c:"),
    ],
)
def test_the_prompt_is_that_for_classification_or_else_the_default(folder, settings, prompt):
    write(folder, "config_sentence_transformers.json", settings)
    ours = load_tokenizer(folder)
    assert ours.encoder_use(64).opening == (0, *ours.encode(prompt))


@pytest.mark.parametrize(("limit", "asked", "window"), [(None, None, 64), (32, None, 32), (99, None, 64), (32, 48, 48)])
def test_the_window_is_the_one_asked_for_or_the_folders_within_the_context(folder, limit, asked, window):
    write(folder, "sentence_bert_config.json", {"max_seq_length": limit})
    assert load_tokenizer(folder).encoder_use(64, asked).window == window


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pools by .*max.* mean or cls"),
        ("1_Pooling/config.json", {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}, "cls and mean"),
        ("sentence_bert_config.json", {"max_seq_length": "long"}, "settings cannot be read"),
        ("config_sentence_transformers.json", {"prompts": ["query"]}, "settings cannot be read"),
        ("tokenizer.json", json.loads(tiny.word_pieces().to_str()) | {"post_processor": None}, "no special tokens"),
    ],
    ids=["max", "two poolings", "window", "prompts", "nothing around"],
)
def test_a_folder_that_cannot_be_followed_is_refused(folder, name, content, words):
    write(folder, name, content)
    with pytest.raises(ModelError, match=words):
        load_tokenizer(folder).encoder_use(64)


def test_a_window_without_room_and_a_missing_tokenizer_are_refused(folder):
    with pytest.raises(SettingError, match="sequence_length must be more"):
        load_tokenizer(folder).encoder_use(64, 2)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(ModelError, match="Save its tokenizer"):
        load_tokenizer(folder)
