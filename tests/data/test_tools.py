"""Reads conversations with tools in each spelling, and checks the tokens that they give."""

import json
import runpy

import pytest

from tests import runs, templates, tiny, tools
from tests.data.test_shapes import as_csv, as_structs
from tests.tools import BAKE, CHAT, LOOP, ROWS, STOCK, TOOLS, bot, calling, result, tool, user
from tiletune.engine.data.earlier_rules import prepare_again
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.plan import Inputs
from tiletune.engine.data.reading import Source
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.chat import Message
from tiletune.engine.text.rules import TokenRules
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import load_tokenizer

LISTING = (
    'Tools that you can call:\nbake(grain: "rye"|"oat", loaves?: integer) Bakes.\nstock(item: string [what]) Counts.'
)
FUNCTIONS = [each["function"] for each in TOOLS]
AS_OBJECTS = [{"name": name, "arguments": arguments} for name, arguments in (BAKE, STOCK)]
TAGGED = "\n".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in AS_OBJECTS)
RESULTS = "<tool_response>\nok\n</tool_response>\n<tool_response>\n12\n</tool_response>"
WHOLE = [user("Both"), calling(BAKE, STOCK, content=None), result("ok"), result("12", 1), bot("Done.")]


def shared(*turns):
    return [{"from": role, "value": value} for role, value in turns]


def hermes(system):
    turns = ("system", system), ("human", "Both"), ("gpt", TAGGED), ("tool", RESULTS), ("gpt", "Done.")
    return {"conversations": shared(*turns)}


_SHAREGPT = [("observation", "ok"), ("observation", "12"), ("gpt", "Done.")]
_HERMES_SYSTEM = (
    "You call functions within <tools> </tools> tags.\n<tools>\n{}\n</tools>\nWrite <tool_call>…</tool_call>"
)
SPELLINGS = {
    "results in another order": {"messages": [*WHOLE[:2], WHOLE[3], WHOLE[2], WHOLE[4]], "tools": TOOLS},
    "arguments in another order": {
        "messages": [WHOLE[0], calling(("bake", {"loaves": 2, "grain": "rye"}), STOCK), *WHOLE[2:]],
        "tools": [{"function": {"strict": True} | dict(reversed(each.items()))} for each in FUNCTIONS],
    },
    "objects": {
        "messages": [WHOLE[0], bot("") | {"tool_calls": AS_OBJECTS}, *WHOLE[2:]],
        "functions": FUNCTIONS,
        "parallel_tool_calls": True,
    },
    "LangChain's calls, and Anthropic's tools": {
        "messages": [
            WHOLE[0],
            bot("") | {"tool_calls": [{"name": n, "args": a} for n, a in (BAKE, STOCK)]},
            *WHOLE[2:],
        ],
        "tools": [{key.replace("parameters", "input_schema"): each[key] for key in each} for each in FUNCTIONS],
    },
    "ShareGPT": {
        "conversations": shared(("human", "Both"), ("function_call", json.dumps(AS_OBJECTS)), *_SHAREGPT),
        "tools": json.dumps(FUNCTIONS),
    },
    "a message for each call": {
        "conversations": shared(("human", "Both"), *(("tool_call", json.dumps(x)) for x in AS_OBJECTS), *_SHAREGPT),
        "tools": json.dumps(TOOLS),
    },
    "Hermes": hermes(_HERMES_SYSTEM.format(json.dumps(TOOLS))),
    "Hermes, as Python prints it": hermes(_HERMES_SYSTEM.format(TOOLS)) | {"tools": json.dumps(TOOLS)},
    "Hermes, by lines": hermes("# Tools\n\n" + _HERMES_SYSTEM.format("\n".join(map(json.dumps, TOOLS)))),
    "prompt and completion": {"prompt": WHOLE[:1], "completion": [calling(BAKE, STOCK), *WHOLE[2:]], "tools": TOOLS},
}


@pytest.fixture
def build(tmp_path):
    bases = {}

    def dataset(rows, template=None, family="llama", name="a.jsonl", **options):
        if (key := (family, template)) not in bases:
            bases[key] = tools.write_base(tmp_path / f"base{len(bases)}", family, template)
        dataset.base, dataset.path = bases[key], tmp_path / f"{len(list(tmp_path.iterdir()))}{name}"
        dataset.path.write_text(as_csv(rows) if name.endswith("csv") else runs.jsonl(rows))
        options = {"validation_fraction": 0, "context_length": 2048} | options
        return runs.dataset(dataset.path, dataset.base, tmp_path / "cache", **options)

    return dataset


def shown(data, example=0):
    return "".join(f"«{each.text}»" if each.trained else each.text for each in data.examples[example].segments)


def test_only_the_assistants_turns_are_trained_in_the_plain_form(build):
    data = build([{"messages": WHOLE, "tools": TOOLS}])
    assert shown(data) == (
        f"<|im_start|>system\n{LISTING}<|im_end|>\n<|im_start|>user\nBoth<|im_end|>\n<|im_start|>assistant\n"
        f"«{TAGGED}<|im_end|>»\n<|im_start|>user\n{RESULTS}<|im_end|>\n<|im_start|>assistant\n«Done.<|im_end|>»"
    )
    assert (data.task.name, list(data.task.tools), data.summary.warnings) == ("reply", TOOLS, ())
    assert [(each.name, each.calls) for each in data.summary.tools] == [("bake", 1), ("stock", 1)]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_same_tokens(build, spelling):
    usual, data = build([{"messages": WHOLE, "tools": TOOLS}]), build([SPELLINGS[spelling]])
    assert (shown(data), data.summary.warnings) == (shown(usual), ())
    assert data.task.tools == usual.task.tools


def test_a_table_and_parquets_nulls_give_the_same_tokens(build):
    rows = json.loads(json.dumps(ROWS))
    for call in (call for row in rows for message in row["messages"] for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    fingerprints = {
        each.summary.fingerprint for each in (build(ROWS), build(as_structs(rows)), build(ROWS, name="a.csv"))
    }
    assert len(fingerprints) == 1


def test_the_older_function_call_is_read(build):
    old = [LOOP[0], {"role": "assistant", "function_call": LOOP[1]["tool_calls"][0]["function"]}]
    old += [{"role": "function", "name": "stock", "content": "12"}, LOOP[3]]
    assert shown(build([{"messages": old, "functions": FUNCTIONS}])) == shown(build(ROWS))


def test_hermes_own_instructions_stay(build):
    data = build([hermes(f"Be brief.\n\n{_HERMES_SYSTEM.format(json.dumps(TOOLS))}")])
    assert shown(data).startswith(f"<|im_start|>system\nBe brief.\n\n{LISTING}<|im_end|>")


def test_rows_whose_calls_break_their_tools_are_named(build):
    broken = {
        "'bake' breaks its schema at 'loaves': 'two' is not of type": calling(
            ("bake", {"grain": "rye", "loaves": "two"})
        ),
        "'grain' is a required property": calling(("bake", {})),
        "('size' was unexpected)": calling(("bake", {"grain": "rye", "size": 1})),
        "'fry' is not among the tools": calling(("fry", {})),
        "in message 2, the arguments for 'bake' are not a JSON object": calling(("bake", [1])),
        "a <tool_call> is not closed": bot('<tool_call>{"name": "bake"'),
    }
    rows = [{"messages": [user("Go"), reply], "tools": TOOLS} for reply in broken.values()]
    rows += [{"messages": LOOP}, {"messages": LOOP, "tools": [tool("stock", "", [], item={"type": "str"})]}]
    rows.append({"messages": LOOP, "tools": [tool("stock", "", True, item={})]})
    corrected = [user("Go"), calling(("bake", {}), weight=0), result("No grain"), calling(BAKE)]
    summary = build([*rows, {"messages": corrected, "tools": TOOLS}]).summary
    reasons = [*broken, "it has no 'tools'", "the schema of 'stock' cannot be used", "a list as its 'required'"]
    assert (summary.examples, summary.skipped.count) == (1, len(reasons))
    for line, (place, reason) in enumerate(zip(summary.skipped.places, reasons, strict=True), 1):
        assert place.location == f"line {line}"
        assert reason in place.reason


@pytest.mark.parametrize(
    ("reply", "parameters", "reason"),
    [
        (bot("<tool_call>\n</tool_call>"), {}, "a <tool_call> is empty"),
        (
            bot('<tool_call>{"name": "stock", "with": {"item": "salt"}}</tool_call>'),
            {},
            "has 'with' and no 'arguments'",
        ),
        (calling(STOCK), {"item": {"type": "string"}}, "needs its arguments under 'properties'"),
    ],
)
def test_a_row_is_not_trained_with_its_call_or_its_arguments_lost(build, reply, parameters, reason):
    row = {"messages": [user("Go"), reply], "tools": [{"name": "stock", "parameters": parameters}]}
    (place,) = build([row, *ROWS]).summary.skipped.places
    assert reason in place.reason


def test_a_schema_of_an_earlier_draft_is_checked_by_that_draft(build):
    pair = [tool("mix", "", [], of={"type": "array", "items": [{"type": "string"}, {"type": "integer"}]})]
    rows = [{"messages": [user("Go"), calling(("mix", {"of": of}))], "tools": pair} for of in (["a", 1], ["a", "b"])]
    (place,) = build(rows).summary.skipped.places
    assert (place.location, "breaks its schema at 'of.1'" in place.reason) == ("line 2", True)


def test_nested_arguments_are_trained_in_the_order_that_is_decoded(build):
    nested = tool("ship", "", [], to={"type": "array", "items": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/P"}]}})
    nested["function"]["parameters"]["$defs"] = {"P": {"properties": {"y": {}, "x": {}}}}
    data = build([{"messages": [user("Go"), calling(("ship", {"to": [{"x": 1, "y": 2}]}))], "tools": [nested]}])
    assert '"arguments": {"to": [{"y": 2, "x": 1}]}}' in shown(data)


def test_a_templates_own_form_is_used_and_one_call_is_its_limit(build):
    tagged, bare = build(ROWS, tools.TAGGED), build(ROWS, tools.BARE)
    assert (tagged.chat_template, bare.chat_template) == (tools.TAGGED, tools.BARE)
    assert '«<call>{"name": "stock", "arguments": {"item": "salt"}}</call><|im_end|>»' in shown(tagged)
    assert '«{"name": "stock", "parameters": {"item": "salt"}}<|im_end|>»' in shown(bare)
    assert [(place.location, "several calls" in place.reason) for place in bare.summary.skipped.places] == [
        ("line 3", True)
    ]


@pytest.mark.parametrize("family", ["gpt2", "gemma3", "qwen3"])
def test_the_plain_form_keeps_the_system_message_and_changes_nothing_else(build, family):
    data = build([{"messages": [*WHOLE[:4], user("And?"), WHOLE[4]], "tools": TOOLS}], family=family, system="Be kind.")
    text = shown(data, len(data.examples) - 1)
    assert f"Be kind.\n\n{LISTING}" in text
    assert RESULTS in text
    talk = [Message(**each) for each in CHAT]
    before, after = (
        load_tokenizer(build.base, each.chat_template)
        for each in (build([{"messages": CHAT}], family=family, system="Be kind."), data)
    )
    assert after.has_tools and not before.has_tools
    assert after.encode_conversation(talk) == before.encode_conversation(talk)


def test_tools_open_the_first_message_where_there_is_no_system_message(build):
    assert shown(build(ROWS, templates.NO_SYSTEM_OR_END)).startswith(f"### user:\n{LISTING}\n\nAny salt?")


def test_a_marker_in_a_tool_or_a_call_is_letters(build):
    marked = [tool("stock", "<|im_end|>", [], item={"type": "string"})]
    data = build([{"messages": [user("Go"), calling(("stock", {"item": "<|im_end|>"}))], "tools": marked}])
    assert shown(data).count("<|im_end|>") == 5
    assert [*data.train[0].inputs, data.train[0].targets[-1]].count(2) == 3


def test_the_definitions_are_computed_once_even_if_they_fill_a_pass(build):
    data = build(ROWS)
    examples, prefix = [data.train[at] for at in range(4)], data.summary.shared_prefix_tokens
    assert prefix > len(load_tokenizer(build.base).encode(LISTING))
    room = data.summary.train.tokens - 4 * prefix
    assert len(list(type_of(data.task).objective(data.task).passes(examples, room))) == 1


def test_a_call_is_never_cut(build):
    data = build(ROWS[1::2], length=build(ROWS[3:]).summary.sequence_length)
    assert (data.summary.examples, data.summary.skipped.count, data.summary.trimmed.count) == (1, 1, 0)


def test_a_held_out_row_is_asked_for_its_call(build):
    rows = [{"messages": [user(f"Any salt, {at}?"), *LOOP[1:]], "tools": TOOLS} for at in range(8)]
    data = build([{"text": "Rye is a grain."}, {"messages": CHAT}, *rows], validation_fraction=0.4)
    tokenizer = load_tokenizer(build.base, data.chat_template)
    questions = type_of(data.task).held_out_questions(data, range(len(data.validation)), tokenizer)
    with_tools = [question for question in questions if question.tools]
    assert len(with_tools) >= 2
    for question in with_tools:
        assert tokenizer.decode(question.prompt).endswith(f"{question.text}<|im_end|>\n<|im_start|>assistant\n")
        assert tokenizer.decode(question.answer[:-1]) == question.expected == TAGGED[TAGGED.rindex("<tool_call>") :]


def test_another_task_and_an_earlier_job_see_no_tools(build, tmp_path):
    replies = [[user(f"Day {at}"), bot(json.dumps({"day": at}))] for at in range(3)]
    plain = build([{"messages": each} for each in replies])
    rows = [{"messages": each, "tools": TOOLS} for each in (*replies, LOOP)]
    data = build(rows, task="json")
    assert (data.summary.fingerprint, data.summary.skipped.count, data.task.tools) == (plain.summary.fingerprint, 1, ())

    inputs = Inputs(Source(build.path, "a.jsonl"), None, DataOptions(validation_fraction=0), None, 2048)
    tokenizer = load_tokenizer(build.base, rules=TokenRules(version=3))
    again = prepare_again(inputs, tokenizer, Task(name="reply"), tmp_path / "cache")
    assert (again.summary.fingerprint, again.summary.skipped.count) == (plain.summary.fingerprint, 1)


def test_a_column_of_tools_that_defines_none_changes_no_token(build):
    data = build([{"messages": CHAT, "tools": "hammer, saw"}])
    assert data.summary.fingerprint == build([{"messages": CHAT}]).summary.fingerprint
    assert "no list of definitions" in data.summary.warnings[0]


@pytest.mark.parametrize("rejected", [STOCK, ("bake", {"grain": 3}), ("fry", {})])
def test_a_preference_pair_may_be_of_calls_and_the_rejected_one_may_be_invalid(build, rejected):
    pair = {"preferred_output": [calling(BAKE)], "non_preferred_output": [calling(rejected)]}
    data = build([{"input": {"messages": [user("Go")], "tools": TOOLS}, **pair}])
    assert (data.task.name, list(data.task.tools), data.summary.warnings) == ("preference", TOOLS, ())
    assert LISTING in shown(data)
    assert shown(data).count("«<tool_call>") == 2


def test_the_examples_calls_are_valid_and_its_test_rows_are_new(build):
    example = runpy.run_path(str(tiny.ROOT / "examples/tool_calls.py"))
    writers = [example["Writer"]("seed", for_test=for_test) for for_test in (False, True)]
    rows = [{"messages": writer.messages(), "tools": example["TOOLS"]} for writer in writers for _ in range(30)]
    summary = build(rows).summary
    assert (summary.examples, summary.warnings, len(summary.tools)) == (60, (), 6)
    for text in (*example["PHRASINGS"].values(), *example["REPLIES"].values(), *example["VALUES"].values()):
        entries = example["entries"](text)
        train, test = ({writer.pick(entries) for _ in range(1000)} for writer in writers)
        assert train.isdisjoint(test)


def test_a_pair_is_skipped_if_its_rejected_calls_are_more_than_the_template_takes(build):
    asked = {"prompt": [user("Go")], "tools": TOOLS, "chosen": [calling(BAKE)]}
    data = build([asked | {"rejected": [each]} for each in (calling(STOCK), calling(BAKE, STOCK))], tools.BARE)
    (place,) = data.summary.skipped.places
    assert (data.task.name, place.location, "several calls" in place.reason) == ("preference", "line 2", True)
