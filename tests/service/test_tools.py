"""A job on tool calls, from its scores to a whole loop of call, result and answer."""

import json

import pytest

import tiletune
from tests import evaluating, runs, tools
from tests.live import JOBS, refusal
from tests.tools import BAKE, BOTH, CHAT, LOOP, ROWS, SINGLE, STOCK, TOOLS, calls_of, user

ROUTE = "/v1/chat/completions"
NAMED = {"type": "function", "function": {"name": "bake"}}
PERFECT = dict.fromkeys(("exact_match", "tool_accuracy", "argument_accuracy", "no_call_accuracy"), 1)


@pytest.fixture(scope="module")
def job(service):
    tools.write_base(service.data_dir / "models/for-tools")
    file = service.upload(runs.jsonl(ROWS).encode(), "rows.jsonl")
    fields = {"training_file": file, "validation_file": file, "sample_prompts": "auto"}
    return service.train(tools.SETTINGS | {"sequence_length": "auto"}, model="local:for-tools", **fields)


def body(job, messages, **fields):
    return {"model": job["fine_tuned_model"], "messages": messages, "tools": TOOLS, **fields}


def ask(service, job, messages, **fields):
    (choice,) = service.post(ROUTE, body(job, messages, **fields))["choices"]
    return choice["message"]["content"], calls_of(choice["message"]), choice["finish_reason"]


def scores_of(service, model, rows):
    return evaluating.until(service, evaluating.submit(service, model, runs.jsonl(rows).encode(), "a.jsonl"))["scores"]


def test_a_job_and_an_evaluation_score_the_calls(service, job):
    results = job["results"]
    assert (job["task"], results["score_name"], results["score"], results["score_rows"]) == (
        "reply",
        "exact_match",
        1,
        4,
    )
    assert results["initial_score"] <= 0.25
    assert any("<tool_call>" in json.dumps(each) for each in service.get(f"{JOBS}/{job['id']}/samples")["data"])
    wrong = {"messages": [SINGLE[0], tools.calling(("bake", {"grain": "oat"}))]}  # which gets the model's own tools
    scores = scores_of(service, job["fine_tuned_model"], [*ROWS, wrong])
    assert scores.items() >= (PERFECT | {"exact_match": 4 / 5, "argument_accuracy": 3 / 4}).items()
    assert scores_of(service, "local:llama", ROWS)["tool_accuracy"] == 0


def test_a_whole_loop(service, job):
    (choice,) = service.post(ROUTE, body(job, LOOP[:1]))["choices"]
    message = choice["message"]
    assert (message["content"], calls_of(message), choice["finish_reason"]) == (None, [STOCK], "tool_calls")
    answered = [LOOP[0], message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "12"}]
    assert ask(service, job, answered) == ("We have 12.", [], "stop")
    assert ask(service, job, CHAT[:1]) == ("And to you.", [], "stop")


def test_each_tool_choice(service, job):
    assert ask(service, job, BOTH[:1]) == (None, [BAKE, STOCK], "tool_calls")
    assert ask(service, job, BOTH[:1], parallel_tool_calls=False) == (None, [BAKE], "tool_calls")
    assert ask(service, job, BOTH[:1], tool_choice=NAMED) == (None, [BAKE], "stop")
    text, calls, _ = ask(service, job, BOTH[:1], tool_choice="none", max_tokens=60)
    assert (calls, "<tool_call>" in text) == ([], False)
    _, calls, reason = ask(service, job, CHAT[:1], tool_choice="required", tools=TOOLS[:1], parallel_tool_calls=False)
    assert ([name for name, _ in calls], reason) == (["bake"], "tool_calls")
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [NAMED]}}
    assert {name for name, _ in ask(service, job, LOOP[:1], tool_choice=allowed)[1]} == {"bake"}


def test_a_call_that_is_cut_is_not_given_and_a_stop_string_cuts_none(service, job):
    tokens = service.post(ROUTE, body(job, BOTH[:1]))["usage"]["completion_tokens"]
    assert ask(service, job, BOTH[:1], max_tokens=tokens - 2) == (None, [BAKE], "length")
    assert ask(service, job, BOTH[:1], max_tokens=20) == ("", [], "length")
    assert ask(service, job, SINGLE[:1], stop=["rye", "\n"])[1] == [BAKE]


def test_streamed_calls_have_an_index_and_an_id_each(service, job):
    events = service.http.post(ROUTE, json=body(job, BOTH[:1], stream=True, n=2)).text.split("\n\n")
    choices = [
        json.loads(event.removeprefix("data: "))["choices"][0] for event in events if event.startswith("data: {")
    ]
    for index in range(2):
        own = [choice for choice in choices if choice["index"] == index]
        calls = [call for choice in own for call in choice["delta"].get("tool_calls", ())]
        assert (calls_of({"tool_calls": calls}), [call["index"] for call in calls]) == ([BAKE, STOCK], [0, 1])
        assert len({call["id"] for call in calls}) == 2
        assert [choice["finish_reason"] for choice in own] == [None] * (len(own) - 1) + ["tool_calls"]
        assert {choice["delta"]["content"] for choice in own} == {""}


def test_the_routes_without_a_field_for_tools_offer_the_models_own(service, job):
    name = job["fine_tuned_model"]
    assert service.get(f"/v1/models/{name}")["tools"] == TOOLS
    inputs = [SINGLE[0]["content"], CHAT[0]["content"], {"messages": LOOP[:3]}]
    predictions = [
        each["prediction"] for each in service.post("/v1/predictions", {"model": name, "input": inputs})["data"]
    ]
    assert predictions == [[{"name": "bake", "arguments": BAKE[1]}], "And to you.", "We have 12."]
    text = service.post("/v1/completions", {"model": name, "prompt": LOOP[0]["content"]})["choices"][0]["text"]
    assert text == '<tool_call>\n{"name": "stock", "arguments": {"item": "salt"}}\n</tool_call>'


def test_a_model_that_has_not_learnt_calls_ignores_tools_unless_one_is_required(service):
    text = service.train()
    for model in ("local:llama", text["fine_tuned_model"]):
        plain = {"model": model, "messages": CHAT[:1], "seed": 1, "max_tokens": 5}
        replies = [service.post(ROUTE, plain | more) for more in ({}, {"tools": TOOLS})]
        assert [(each["choices"], each["usage"]) for each in replies[1:]] == [
            (replies[0]["choices"], replies[0]["usage"])
        ]
    assert (
        refusal(service.http.post(ROUTE, json=body(text, CHAT[:1], tool_choice=NAMED)), 400)["param"] == "tool_choice"
    )
    assert refusal(service.http.post(ROUTE, json=body(text, LOOP[:3])), 400)["param"] == "messages"
    base = {"fine_tuned_model": "local:llama"}
    assert [name for name, _ in ask(service, base, [user("Go")], tool_choice=NAMED, seed=1)[1]] == ["bake"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [], "tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS[1:], "tool_choice": NAMED}, "tool_choice"),
        ({"tools": [TOOLS[0], tools.tool("bake", "Again.", [])]}, "tools"),
        ({"tools": [tools.tool('a"b', "", [])]}, "tools"),
        ({"tools": [tools.tool("a", "", ["b"], b={"type": "str"})]}, "tools"),
        ({"messages": [LOOP[0], tools.calling(("stock", [1]))]}, "messages.1.tool_calls"),
        ({"functions": [TOOLS[0]["function"]]}, "functions"),
    ],
)
def test_faults_name_their_field(service, job, fields, param):
    assert refusal(service.http.post(ROUTE, json=body(job, CHAT[:1]) | fields), 400)["param"] == param


def test_a_saved_folder_calls_tools_in_python(service, job, tmp_path):
    service.download(job["id"]).extractall(tmp_path / "saved")
    model = tiletune.load(tmp_path / "saved", threads=1)
    message = model.chat(LOOP[:1], tools=model.tools)
    assert calls_of(message.model_dump()) == [STOCK]
    assert model.chat([LOOP[0], message, LOOP[2]], tools=TOOLS).content == "We have 12."
    assert model.generate(LOOP[:1], tools=TOOLS) == model.generate(LOOP[0]["content"])
    assert calls_of(model.chat(LOOP[0]["content"], tools=TOOLS).model_dump()) == [STOCK]
    assert model.generate(LOOP[0]["content"], tools=TOOLS) == model.generate(LOOP[:1], tools=TOOLS)
    assert model.evaluate(ROWS).scores.items() >= PERFECT.items()
