"""Decodes calls from random logits, divides replies into text and calls, and scores them."""

import json

import numpy as np
import pytest

from tests import tools
from tests.tools import TOOLS, tool
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.errors import SettingError
from tiletune.engine.evaluation.causal import _groups
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.generation.calls import CallReader, call_guide, check_tools
from tiletune.engine.generation.decode import Writer
from tiletune.engine.generation.sampling import Calling, Sampling
from tiletune.engine.tasks.registry import TASKS
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.text.tools import Call, calls_answer, tools_in

BOTH = tools_in(TOOLS)
BAKE, STOCK = Call("bake", '{"grain": "rye"}'), Call("stock", '{"item": "}</call> é"}')


@pytest.fixture(params=[None, tools.TAGGED, tools.BARE], ids=["plain", "tagged", "bare"])
def tokenizer(request, models):
    return load_tokenizer(models["llama"], request.param)


def takes(tokenizer, text, schema=None, **calling):
    """Tells whether the decoder can write a reply, and then end it."""
    guide = call_guide(tokenizer, Calling(**{"tools": BOTH} | calling), schema)
    for token in tokenizer.encode(text):
        if not guide.allowed()[token]:
            return False
        guide.accept(token)
    return bool(guide.allowed()[tokenizer.chat.end_of_turn])


def test_each_choice_allows_just_its_replies(tokenizer):
    form = tokenizer.call_form
    one, two = form.write(BAKE), (form.joint or "\n").join(map(form.write, (BAKE, STOCK)))
    assert [takes(tokenizer, text) for text in (one, form.write(STOCK), "Hi {x} <", "")] == [True] * 4
    assert takes(tokenizer, two) == (form.joint is not None)
    assert takes(tokenizer, f"Wait.\n{one}")  # which in the bare form is only text
    for wrong in (Call("fry", "{}"), Call("bake", "{}"), Call("bake", '{"grain": "rye", "x": 1}')):
        assert not takes(tokenizer, form.write(wrong))
        assert not takes(tokenizer, " " + form.write(wrong))
    assert not takes(tokenizer, one[:-1])
    assert not takes(tokenizer, one + " Done.")
    assert not takes(tokenizer, two, is_parallel=False)
    assert [takes(tokenizer, text, is_required=True) for text in (one, "Hi", "")] == [True, False, False]
    assert [takes(tokenizer, text, tools=()) for text in (one, "Hi")] == [False, True]


def test_a_reply_beside_tools_keeps_to_a_response_format(tokenizer):
    schema, form = {"type": "object"}, tokenizer.call_form
    if form.tag:
        assert [takes(tokenizer, text, schema) for text in (form.write(BAKE), ' {"a": 1}', "Hi")] == [True, True, False]
    else:
        with pytest.raises(SettingError, match="Send one of them"):
            takes(tokenizer, "", schema)


def test_a_token_that_is_a_whole_tag_starts_a_call(models):
    tokenizer = load_tokenizer(models["qwen3"], tools.TAGGED.replace("call>", "think>").replace("</think>", "</end>"))
    assert len(tokenizer.encode(tokenizer.call_form.tag)) == 1
    assert takes(tokenizer, tokenizer.call_form.write(BAKE))
    assert not takes(tokenizer, "<think>Hi")


def test_random_logits_give_valid_calls_or_none_if_they_are_cut(tokenizer):
    calling = Calling(tools=BOTH[:1], is_required=True, is_parallel=False)

    def written(seed, max_tokens):
        sampling, random = Sampling(max_tokens=max_tokens, seed=seed, calling=calling), np.random.default_rng(seed)
        writer, pieces = Writer(tokenizer, sampling, [], 2048, prompt=0), []
        while not pieces or not pieces[-1].finish_reason:
            pieces.append(writer.write(random.normal(size=tokenizer.vocab_size).astype(np.float32)))
        assert not "".join(piece.text for piece in pieces)
        return [call for piece in pieces for call in piece.calls], pieces[-1]

    for seed in range(5):
        (call,), last = written(seed, 300)
        arguments = json.loads(call.arguments)
        assert (call.name, last.finish_reason) == ("bake", "stop")
        assert arguments["grain"] in ("rye", "oat")
        assert isinstance(arguments.get("loaves", 0), int)
        cut, last = written(seed, last.tokens - 2)
        assert (cut, last.finish_reason) == ([], "length")


def read(form, text, size, **calling):
    reader, data = CallReader(form, Calling(**{"tools": BOTH} | calling)), text.encode()
    parts = [reader.add(data[at : at + size], last=at + size >= len(data)) for at in range(0, len(data), size)]
    return "".join(said for said, _ in parts), [call for _, calls in parts for call in calls]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_reply_is_divided_alike_in_pieces_of_any_size(tokenizer, size):
    form = tokenizer.call_form
    assert read(form, " " + form.write(STOCK), size) == ("", [STOCK])
    assert read(form, form.write(STOCK), size, as_text=True) == (calls_answer("", [STOCK]), [])
    for text in ("a < b \n", form.opening[:3]):
        assert read(form, text, size) == (text, [])
    spoken = f"Wait.\n{form.write(BAKE)}\n{form.write(STOCK)}"
    assert read(form, spoken, size) == (("Wait.", [BAKE, STOCK]) if form.tag else (spoken, []))
    if form.tag:
        assert read(form, spoken[:-1], size) == ("Wait.", [BAKE])


def test_a_call_that_breaks_a_keyword_which_the_decoder_lacks_is_only_text(tokenizer):
    unique = tools_in([tool("mix", "", [], of={"type": "array", "uniqueItems": True})])
    text = tokenizer.call_form.write(Call("mix", '{"of": [1, 1]}'))
    assert takes(tokenizer, text, tools=unique)
    assert read(tokenizer.call_form, text, 1, tools=unique) == ('{"name": "mix", "arguments": {"of": [1, 1]}}', [])


@pytest.mark.parametrize("of", [{"type": "string", "pattern": r"^\p{L}$"}, {"type": "string", "required": True}])
def test_a_call_is_given_if_only_the_decoder_can_read_its_schema(tokenizer, of):
    odd, call = tools_in([tool("mix", "", ["of"], of=of)]), Call("mix", '{"of": "a"}')
    assert takes(tokenizer, tokenizer.call_form.write(call), tools=odd)
    assert read(tokenizer.call_form, tokenizer.call_form.write(call), 1, tools=odd) == ("", [call])


def test_a_required_call_that_is_cut_within_its_opening_gives_no_text(tokenizer):
    assert read(tokenizer.call_form, "\n" + tokenizer.call_form.opening[:3], 1, is_required=True) == ("", [])


def test_a_schema_that_cannot_be_compiled_is_refused_but_ends_no_job(models):
    broken = tools_in([tool("mix", "", ["of"], of={"$ref": "#/$defs/none"})])
    with pytest.raises(SettingError) as refused:
        check_tools((*BOTH, *broken))
    assert (refused.value.param, refused.value.code) == ("tools", "invalid_schema")
    assert call_guide(load_tokenizer(models["llama"]), Calling(tools=broken, as_text=True), None) is None


def test_the_tool_the_arguments_and_not_calling_are_scored_apart():
    oat, reordered = Call("bake", '{"grain": "oat", "loaves": 1}'), Call("bake", '{"loaves": 1.0, "grain": "oat"}')
    rows = [
        ([oat, STOCK], [STOCK, reordered]),
        ([BAKE], [oat]),
        ([BAKE], [BAKE, BAKE]),
        ([BAKE], []),
        ([], []),
        ([], [BAKE]),
    ]
    scorer = TASKS["reply"].scorer(Task(name="reply"))
    for expected, given in rows:
        scorer.add(
            calls_answer("Yes.", expected),
            Prediction(predicted=calls_answer("No.", given), right=False, had_tools=True),
        )
    scorer.add("Hi", Prediction(predicted="Hi", right=True))
    report = scorer.report()
    assert [report.scores[f"{name}_accuracy"] for name in ("tool", "argument", "no_call")] == [2 / 4, 1 / 4, 1 / 2]
    assert {(each.expected, each.predicted) for each in report.confusions} == {
        ("bake", "bake + bake"),
        ("bake", "(no call)"),
        ("(no call)", "bake"),
    }


def test_a_call_that_was_cut_off_is_not_a_row_without_a_call():
    scorer = TASKS["reply"].scorer(Task(name="reply"))
    for said, stopped in [("", False), ("It is a long", False), ("No.", True), ("", True)]:
        scorer.add("Hello.", Prediction(predicted=said, right=False, had_tools=True, stopped=stopped))
    report = scorer.report()
    assert report.scores["no_call_accuracy"] == 3 / 4
    assert [(each.expected, each.predicted) for each in report.confusions] == [("(no call)", "(cut off)")]


def test_definitions_that_fill_a_group_are_still_read_once_for_it():
    questions = [Question([*range(100), 200 + at, 1], [2], tools=BOTH) for at in range(10)]
    assert [len(group) for group in _groups(questions, 50)] == [10]
