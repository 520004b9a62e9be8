"""Markers, trimming, reasoning, BOS tokens and samples, as a prepared dataset has them."""

import json

import pytest

from tests import runs, templates, tiny
from tests.runs import first_rules_dataset, jsonl
from tiletune.engine.data.items import Conversation, Findings, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prepare import prepare
from tiletune.engine.data.reading import Source
from tiletune.engine.data.tokens.corpus import Corpus
from tiletune.engine.data.tokens.tokenizing import Tokenizing
from tiletune.engine.data.tokens.trimming import Trimmer
from tiletune.engine.errors import DataError
from tiletune.engine.tasks.registry import TASKS
from tiletune.engine.text.chat import Message
from tiletune.engine.text.tokenizer import load_tokenizer

PREFORMATTED = "<|im_start|>user\nAny rye?<|im_end|>\n<|im_start|>assistant\nYes.<|im_end|>\n"
LONG_REPLY = {"prompt": "How is rye bread made?", "completion": "Fold the dough and let it rest. " * 12}


@pytest.fixture
def prepared(tmp_path, models):
    def prepared(content, name="a.jsonl", model="llama", length=None, seed=0, **options):
        (tmp_path / name).write_text(content if isinstance(content, str) else jsonl(content))
        source, options = Source(tmp_path / name, name), DataOptions(validation_fraction=0, **options)
        folder, cache = models.get(model, model), tmp_path / "cache"
        return prepare(source, None, folder, options, length, 256, cache, seed=seed)

    return prepared


def shown(data, index=0):
    return "".join(f"«{s.text}»" if s.trained else s.text for s in data.examples[index].segments)


def ids(data):
    (example,) = (data.train[index] for index in range(len(data.train)))
    return [*example.inputs.tolist(), example.targets[-1]]


def chat(turns):
    messages = [{"role": "system", "content": "Be kind."}]
    for n in range(turns):
        messages += [{"role": "user", "content": f"Loaf {n}?"}, {"role": "assistant", "content": f"It is {n}."}]
    return {"messages": messages}


@pytest.mark.parametrize("model", ["gpt2", "llama"])
@pytest.mark.parametrize("end", ["<|endoftext|>", "<|im_end|>\n", "</s>", "<|eot_id|><|endoftext|>"])
def test_a_trailing_end_token_becomes_the_models_one(prepared, model, end):
    for record in (
        lambda end: {"prompt": "Any rye?", "completion": f"Yes.{end}"},
        lambda end: {"text": "Yes." * 300 + end},
    ):
        marked, plain = prepared([record(end)], model=model), prepared([record("")], "b.jsonl", model)
        assert marked.summary.fingerprint == plain.summary.fingerprint
        assert not marked.summary.warnings


def test_a_closing_tag_is_no_end_token(prepared):
    assert "«<s>Rye</s><|im_end|>»" in shown(prepared([{"prompt": "Strike it", "completion": "<s>Rye</s>"}]))


def test_a_row_that_is_only_an_end_token_is_skipped(prepared):
    data = prepared([{"text": "<|endoftext|>"}, {"prompt": "Hi", "completion": "<|im_end|>"}, {"text": "Rye."}])
    assert (data.summary.examples, data.summary.skipped.count) == (1, 2)


def test_markers_are_letters_with_a_warning_until_special_tokens_is_set(prepared):
    letters, tokens = prepared([{"text": PREFORMATTED}]), prepared([{"text": PREFORMATTED}], special_tokens=True)
    assert 1 not in ids(letters)
    assert ["set data.special_tokens" in warning for warning in letters.summary.warnings] == [True]
    assert ids(tokens) == tiny.tokenizer(True).encode(PREFORMATTED).ids
    assert not tokens.summary.warnings


def test_special_tokens_holds_in_messages_too(prepared):
    record = {"prompt": "A<|im_start|>", "completion": "B<|endoftext|>C<|im_end|>"}
    assert "set data.special_tokens" in prepared([record]).summary.warnings[0]
    assert [token for token in ids(prepared([record], special_tokens=True)) if token < 3] == [1, 1, 2, 1, 0, 2]


def test_another_models_markers_get_a_warning_whatever_is_set(prepared):
    (warning,) = prepared([{"text": PREFORMATTED}], model="gpt2", special_tokens=True).summary.warnings
    assert "<|im_start|> is trained as letters, since this model has no such token" in warning


@pytest.mark.parametrize("before", [0, 5, 260, 510, 520])
def test_a_marker_is_found_near_the_end_of_a_chunk(prepared, before):
    text = ("the light " * 30_000)[: (1 << 18) - 64 - before - 6] + "<|im_start|>" + " the light" * 200
    assert len(prepared(text, "a.txt").summary.warnings) == 1


def test_a_long_reply_keeps_its_question_and_gets_no_end_token(prepared):
    data = prepared([LONG_REPLY], length=64)
    assert shown(data).startswith("<|im_start|>user\nHow is rye bread made?<|im_end|>\n<|im_start|>assistant\n«Fold")
    assert (len(ids(data)), ids(data).count(2), data.summary.trimmed.count) == (65, 1, 1)
    assert "raise hyperparameters.sequence_length" in data.summary.warnings[0]
    assert not prepared([LONG_REPLY], length=256).summary.warnings


@pytest.mark.parametrize("kept", [1, 2, 5, 6])
def test_a_long_chat_loses_as_few_whole_turns_as_it_can_and_keeps_its_system_message(prepared, kept):
    messages = chat(7)["messages"]
    expected = ids(prepared([{"messages": [messages[0], *messages[-2 * kept :]]}], "b.jsonl", length=999))
    for length in (len(expected) - 1, len(expected) + 10):
        data = prepared([chat(7)], length=length)
        assert (ids(data), data.summary.trimmed.count) == (expected, 1)


def test_a_row_whose_prompt_fills_the_sequence_is_skipped_and_the_cure_works(prepared):
    record = {"prompt": "far " * 30, "completion": "Yes."}
    with pytest.raises(DataError, match=r"no room for the reply.*Raise hyperparameters\.sequence_length"):
        prepared([record], length=32)
    assert prepared([record], length=128).summary.examples == 1


def test_the_length_that_was_chosen_gives_the_same_dataset_again(prepared):
    """A job's dataset is made again with the resolved length."""
    records = [chat(20), {"prompt": "far " * 300, "completion": "Yes."}, chat(1)]
    first = prepared(records).summary
    assert (first.sequence_length, first.trimmed.count, first.skipped.count) == (256, 1, 1)
    assert prepared(records, length=256).summary == first


@pytest.mark.parametrize(("template", "dropped"), [(templates.THINKING, False), (tiny.CHATML, True)])
def test_reasoning_is_trained_or_gets_a_warning(models, tmp_path, template, dropped):
    tokenizer, findings = load_tokenizer(models["llama"], template), Findings()
    messages = [Message("user", "Half of 18?"), Message("assistant", "9", reasoning="Eighteen over two.")]
    with Corpus(tmp_path) as corpus:
        tokenizing = Tokenizing(tokenizer, Trimmer(tokenizer, 256, findings, TASKS["reply"]), findings)
        tokenizing.add_all([Conversation(Where("a.jsonl"), messages)], corpus)
        (marked,) = corpus.read(0, corpus.bounds[1])
    assert ("Eighteen over two." in tokenizer.decode(marked[marked >= 0])) != dropped
    assert ["leaves reasoning out" in warning for warning in findings.warnings] == [True] * dropped


def test_a_system_message_that_is_not_trained_gets_a_warning(prepared, tmp_path):
    assert "data.system is not trained" in prepared([{"text": "Rye."}], system="Be kind.").summary.warnings[0]
    template = tiny.CHATML.replace("in messages", "in messages if message.role != 'system'")
    model = templates.write_chat_model(tmp_path / "model", template)
    assert "leaves the system message out" in prepared([chat(1)], model=model).summary.warnings[0]


def test_data_system_gives_the_tokens_of_rows_that_have_it(prepared):
    bare = {"messages": chat(2)["messages"][1:]}
    assert ids(prepared([bare], system="Be kind.")) == ids(prepared([chat(2)], "b.jsonl"))


def test_each_document_starts_with_one_bos_token(prepared, tmp_path):
    model = templates.write_chat_model(tmp_path / "model", bos=True)
    rye = tiny.tokenizer(True).encode("Rye is sold here").ids
    data = prepared([{"text": "Rye is sold here"}] * 2, model=model)
    assert ids(data) == [0, *rye, 2] * 2
    assert [prompt[0] for prompt in data.prompts.values()] == [0]
    assert ids(prepared([{"text": "<|endoftext|>Rye is sold here"}], model=model, special_tokens=True)) == [0, *rye, 2]


@pytest.mark.parametrize(("own", "template"), [(None, "chat"), (None, "raw"), (templates.ALWAYS_SYSTEM, "chat")])
def test_each_conversation_starts_with_one_bos_token(prepared, tmp_path, own, template):
    model = templates.write_chat_model(tmp_path / "model", own, bos=True)
    tokens = ids(prepared([chat(2)], model=model, template=template))
    assert (tokens[0], tokens.count(0)) == (0, 1)


def test_a_sample_depends_on_the_seed_and_not_on_the_format(prepared):
    records = [{"text": f"Note {n}."} for n in range(40)]
    files = {
        "a.jsonl": jsonl(records),
        "a.json": json.dumps(records),
        "a.csv": "text\n" + "".join(f"{record['text']}\n" for record in records),
        "a.txt": "\n<|endoftext|>\n".join([" ", *(record["text"] for record in records)]),
    }
    summaries = [prepared(content, name, max_examples=7).summary for name, content in files.items()]
    assert {(summary.examples, summary.fingerprint) for summary in summaries} == {(7, summaries[0].fingerprint)}
    assert "data.max_examples takes 7 of the 40 examples." in summaries[0].notes
    assert prepared(records[:7]).summary.fingerprint != summaries[0].fingerprint
    assert prepared(records, max_examples=7, seed=1).summary.fingerprint != summaries[0].fingerprint
    assert prepared(records, max_examples=99).summary.fingerprint == prepared(records).summary.fingerprint


def test_a_sample_leaves_the_validation_file_whole(models, tmp_path):
    def summary(**options):
        return runs.dataset(tiny.SUPPORT, models["llama"], tmp_path, 256, tiny.SUPPORT, **options).summary

    assert summary(max_examples=5).train.sequences == 5
    assert summary(max_examples=5).validation == summary().validation


def test_the_first_rules_give_the_released_tokens(tmp_path):
    model = templates.write_chat_model(tmp_path / "model", bos=True)
    records = [{"prompt": "Rye?", "completion": "Yes.</s>"}, chat(9), {"text": "Rye."}]
    (path := tmp_path / "a.jsonl").write_text(jsonl(records))
    data = first_rules_dataset(Source(path, path.name), model, 32, tmp_path, validation_fraction=0)
    assert shown(data, 0) == "User: Rye?\n\nAssistant:\n«Yes.</s><|im_end|>»"
    assert (data.train.lengths[-1], "Be kind" in shown(data, 1)) == (32, False)
    assert shown(data, 2) == "«Rye.<|im_end|>»"


def test_a_prompt_that_is_laid_out_already_gets_a_warning_whose_cure_works(prepared):
    rows = [{"prompt": PREFORMATTED.partition("Yes.")[0], "completion": "Yes.<|im_end|>"}]
    (warning,) = prepared(rows, special_tokens=True).summary.warnings
    assert 'data.template to "raw"' in warning
    cured = prepared(rows, special_tokens=True, template="raw")
    plain = prepared([{"prompt": "Any rye?", "completion": "Yes."}], "b.jsonl")
    assert (cured.summary.fingerprint, cured.summary.warnings) == (plain.summary.fingerprint, ())


def test_a_refusal_gives_the_cure_for_rows_that_are_all_skipped(prepared):
    row = {"prompt": "Any rye?", "completion": "Yes."}
    with pytest.raises(DataError, match="remove or rename that column"):
        prepared([row | {"image": "rye.png"}])
    assert prepared([row | {"shelf": "rye.png"}]).summary.examples == 1


def test_a_laid_out_prompt_does_not_get_a_second_bos_token(prepared, tmp_path):
    model = templates.write_chat_model(tmp_path / "bos", templates.ALWAYS_SYSTEM, bos=True)
    rows = [{"prompt": "<|endoftext|>Any rye?", "completion": "Yes."}]
    assert ids(prepared(rows, model=model, special_tokens=True, template="raw")).count(0) == 1
