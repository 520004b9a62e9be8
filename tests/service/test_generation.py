import json
import math
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests import tiny
from tests.live import ENDLESS, JOBS, TILETUNE, is_gone, refusal, wait_for
from tests.runs import jsonl
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.models.weights import Weights, load_model
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import TASK_FILE, Task, read_task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
LABELS = ("Card lost", "Card late", "refund", "Café ☕")
SHAPE = {
    "type": "object",
    "properties": {"paid": {"type": "boolean"}, "note": {"const": "x" * 300}},  # past the usual 256 tokens
    "required": ["paid", "note"],
    "additionalProperties": False,
}
TEXTS = ["Where is it?", "I lost it", "", "Money back, please"]
NEVER_STOPS = {"max_tokens": 1_000_000, "logit_bias": {"0": -100, "2": -100}}


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def tuned(request, service):
    """Has learnt one reply by heart."""
    file_id = service.upload(jsonl([{"prompt": "Hi", "completion": "Café 😀 au lait"}]).encode())
    h = {"max_steps": 60, "sequence_length": 64, "learning_rate": 0.01}
    return service.train(h, model=f"local:{request.param}", training_file=file_id)


def chunks(service, path, body):
    text = service.http.post(path, json=body | {"stream": True}).text
    assert text.isascii()
    *events, done = (block.removeprefix("data: ") for block in text.strip().split("\n\n"))
    assert done == "[DONE]"
    return [json.loads(event) for event in events]


def json_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def asking(text):
    return {"messages": [{"role": "user", "content": text}]}


@pytest.fixture(scope="module")
def folders(service):
    """Random models with a task, as an export records it, and three whose context takes hours to fill."""
    root = service.data_dir / "models"
    tasks = {"labels": Task(name="label", labels=LABELS), "objects": Task(name="json", json_schema=SHAPE)}
    for name, task in tasks.items():
        folder = tiny.write_model(root / name, "llama", max_position_embeddings=1024)
        (folder / TASK_FILE).write_text(task.model_dump_json())
    for number in range(3):
        tiny.write_model(root / f"endless{number}", "llama", max_position_embeddings=1_000_000)
    return root


def predictions(folder):
    """Returns what an evaluation would predict for TEXTS."""
    backend, tokenizer = choose_backend(Host()), load_tokenizer(folder)
    predictor = type_of(task := read_task(folder)).predictor(
        task, load_model(Weights(folder), backend)[0], backend, tokenizer
    )
    return predictor.predict([Question(prompt=tokenizer.encode_prompt([Message("user", text)])) for text in TEXTS])


@contextmanager
def unread_request(service, body):
    """Sends a request and reads nothing. The client goes away at the end."""
    content = json.dumps(body).encode()
    head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", service.port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)
        yield


def test_the_training_template_is_applied_and_the_reply_stops(service, tuned):
    body = {"model": tuned["fine_tuned_model"], "temperature": 0}
    choice = service.post("/v1/completions", body | {"prompt": "Hi"})["choices"][0]
    assert (choice["text"], choice["finish_reason"]) == ("Café 😀 au lait", "stop")
    body |= {"messages": [{"role": "user", "content": "Hi"}], "stop": " lai", "stream_options": {"include_usage": True}}
    *pieces, usage = chunks(service, "/v1/chat/completions", body)
    assert "".join(piece["choices"][0]["delta"]["content"] for piece in pieces) == "Café 😀 au"
    assert usage["usage"] == service.post("/v1/chat/completions", body)["usage"]


def test_models_and_checkpoints_are_listed_and_usable(service, tuned):
    assert {"gpt2", "local:llama", tuned["fine_tuned_model"]} < {
        model["id"] for model in service.get("/v1/models")["data"]
    }
    assert service.get("/v1/models/HuggingFaceTB/SmolLM2-135M-Instruct")["description"]
    name = service.get(f"{JOBS}/{tuned['id']}/checkpoints")["data"][0]["fine_tuned_model_checkpoint"]
    assert service.get(f"/v1/models/{name}")["kind"] == "checkpoint"
    reply = service.post("/v1/completions", {"model": name, "prompt": "Hi", "temperature": 0, "max_tokens": 1})
    assert (reply["choices"][0]["text"], reply["choices"][0]["finish_reason"]) == ("C", "length")


def test_a_seed_repeats_a_text_while_a_job_trains(service):
    job_id = service.submit(ENDLESS)
    service.until(job_id, step=1)
    bodies = [{"model": "local:gpt2", "prompt": "", "seed": seed, "max_tokens": 20} for seed in (1, 1, 2)]
    texts = [service.post("/v1/completions", body)["choices"][0]["text"] for body in bodies]
    assert texts[0] == texts[1] != texts[2]
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks(service, "/v1/completions", bodies[0])) == texts[0]
    service.cancel(job_id)


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"echo": True}, 400, "`echo` is not supported"),
        ({"store": True}, 400, "`store` is not supported"),
        ({"tool_choice": "required"}, 400, "`tool_choice` is not supported"),
        (
            {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "auto"},
            400,
            "`tools` is not supported",
        ),
        ({"functions": [{"name": "f"}]}, 400, "`functions` is not supported"),
        ({"mirostat": 2}, 400, "`mirostat` is not supported with this value. Leave it out, or set it to 0."),
        ({"skip_special_tokens": False}, 400, "`skip_special_tokens` is not supported"),
        ({"temprature": 0}, 400, "Did you mean `temperature`"),
        ({"template": "chat", "chat_template_kwargs": {"eos_token": "."}}, 400, "only `enable_thinking`"),
        ({"best_of": 3, "n": 2}, 400, "`best_of` is not supported"),
        ({"prompt": ["a"] * 1025, "n": 2}, 400, "limit is 2,048"),
        ({"logit_bias": {"419": 1}}, 400, "ids run from 0 to 418"),
        ({"response_format": {"type": "json_schema"}}, 400, '"json_schema": {"schema"'),
        ({"response_format": json_format({"type": "word"}), "model": "local:x"}, 400, "Invalid type: word. Simplify"),
        ({"prompt": ["a", "x " * 300]}, 400, "context is 256"),
        ({"model": "local:x"}, 404, "no model"),
        ({"prompt": "x " * 300, "stream": True}, 400, "context is 256"),
    ],
)
def test_what_cannot_be_done_is_refused(service, change, status, words):
    response = service.http.post("/v1/completions", json={"model": "local:gpt2", "prompt": "a"} | change)
    assert words in refusal(response, status)["message"]


def test_a_full_conversation_is_told_to_leave_out_earlier_turns(service):
    earlier = [{"role": "user", "content": "x " * 300}, {"role": "assistant", "content": "Yes."}]
    body = {"model": "local:llama", "messages": [*earlier, {"role": "user", "content": "Rain"}]}
    error = refusal(service.http.post(CHAT, json=body), 400)
    assert error["code"] == "context_length_exceeded"
    assert "Leave out earlier turns or shorten the texts, to at most 255 tokens" in error["message"]


def test_a_stream_that_is_left_or_breaks_harms_no_other(service):
    tiny.write_model(service.data_dir / "models/long", n_positions=100_000)
    body = {"model": "local:long", "prompt": "a", "temperature": 0, "max_tokens": 99_000, "stream": True}
    with service.http.stream("POST", "/v1/completions", json=body) as response:
        next(response.iter_lines())
    with service.http.stream("POST", "/v1/completions", json=body) as response:
        service.process("child.generation").kill()
        last = [line for line in response.iter_lines() if line][-1]
    assert json.loads(last.removeprefix("data: "))["error"]["code"] == "task_failed"
    assert service.post("/v1/completions", body | {"max_tokens": 3, "stream": False})["usage"]["completion_tokens"] == 3
    process = service.process("child.generation")
    assert wait_for(lambda: is_gone(process))  # once it is idle


def test_a_list_of_prompts_has_openais_indices_logprobs_and_usage(service):
    body = {"model": "local:gpt2", "seed": 3, **NEVER_STOPS, "max_tokens": 6, "logprobs": 2}
    prompts = ["The keeper", "A"]
    alone = [service.post(COMPLETIONS, body | {"prompt": prompt}) for prompt in prompts]
    body |= {"prompt": prompts, "n": 2, "stream_options": {"include_usage": True}}
    reply = service.post(COMPLETIONS, body)
    choices = reply["choices"]
    assert [choice["index"] for choice in choices] == [0, 1, 2, 3]
    assert [choice | {"index": 0} for choice in choices[::2]] == [each["choices"][0] for each in alone]
    assert choices[0]["text"] != choices[1]["text"]
    prompt_tokens = sum(each["usage"]["prompt_tokens"] for each in alone)
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (prompt_tokens, 24)

    *streamed, usage = chunks(service, COMPLETIONS, body)
    assert usage["usage"] == reply["usage"]
    for choice in choices:
        own = [chunk["choices"][0] for chunk in streamed if chunk["choices"][0]["index"] == choice["index"]]
        assert "".join(part["text"] for part in own) == choice["text"]
        for name, values in choice["logprobs"].items():
            assert [value for part in own for value in part["logprobs"][name]] == values


def test_logprobs_spell_the_text_on_both_routes(service, tuned):
    body = {"model": tuned["fine_tuned_model"], "temperature": 0}
    content = service.post(CHAT, body | asking("Hi") | {"logprobs": True, "top_logprobs": 3})["choices"][0]["logprobs"][
        "content"
    ]
    assert bytes(byte for token in content for byte in token["bytes"]).decode() == "Café 😀 au lait"
    assert [token["logprob"] for token in content] == [token["top_logprobs"][0]["logprob"] for token in content]
    assert {len(token["top_logprobs"]) for token in content} == {3}
    legacy = service.post(COMPLETIONS, body | {"prompt": "Hi", "logprobs": 0})["choices"][0]["logprobs"]
    assert legacy["top_logprobs"] == [{token["token"]: token["logprob"]} for token in content]
    assert "bytes:\\xf0" in legacy["tokens"]
    assert "HiCafé 😀 au lait"[legacy["text_offset"][-1] :] == legacy["tokens"][-1]


def test_each_sampling_option_reaches_the_model(service):
    def text(**options):
        body = {"model": "local:llama", "prompt": "The keeper", "max_tokens": 40, "temperature": 0}
        return service.post(COMPLETIONS, body | options)["choices"][0]["text"]

    greedy = text()
    assert text(temperature=2, top_k=1) == text(temperature=2, min_p=1) == greedy
    assert text(repeat_penalty=2) == text(repetition_penalty=2)
    assert text(temperature=1, seed=-1) != text(temperature=1, seed=-1)
    for name in ("frequency_penalty", "presence_penalty", "repetition_penalty"):
        assert text(**{name: 2}) != greedy


def test_fields_that_demand_nothing_change_nothing(service):
    turns = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Yes?"},
        {"role": "user", "content": "A"},
    ]
    body = {"model": "local:llama", "max_tokens": 5, "seed": 1, "messages": turns}
    dumped = {"refusal": None, "annotations": [], "audio": None, "tool_calls": [], "parsed": {"a": 1}}
    dumped |= {"provider_specific_fields": {"refusal": None}, "thinking_blocks": [], "images": [], "id": "7"}
    extras = {
        "messages": [turns[0] | {"name": "ann"}, turns[1] | dumped, turns[2]],
        **{"tools": [], "functions": [], "chat_template_kwargs": {"enable_thinking": False, "thinking": False}},
        **{"cache_prompt": True, "samplers": ["top_k"], "typ_p": 1.0, "dry_multiplier": 0, "dry_base": 1.75},
        **{"num_ctx": 2048, "mirostat": 0, "mirostat_tau": 5, "think": False, "min_p": 0, "n_predict": 9},
        "metadata": {"chat": "1"},
        **{"tool_choice": "auto", "parallel_tool_calls": True, "store": False, "service_tier": "flex", "user": "ann"},
        **{"logprobs": False, "top_logprobs": 0, "n": 1, "response_format": {"type": "text"}, "logit_bias": {}},
    }
    assert service.post(CHAT, body | extras)["choices"] == service.post(CHAT, body)["choices"]
    called = body | {"messages": [turns[0], turns[1] | {"tool_calls": [{"id": "1"}]}]}
    assert refusal(service.http.post(CHAT, json=called), 400)["param"] == "messages.1.tool_calls.0.function"


def test_a_reply_runs_to_the_contexts_end_and_a_plain_text_for_256_tokens(service):
    tiny.write_model(service.data_dir / "models/roomy", "llama", max_position_embeddings=400)
    body = {"model": "local:roomy", "logit_bias": NEVER_STOPS["logit_bias"]}
    for path, asked in (
        (CHAT, asking("Hi")),
        (CHAT, asking("Hi") | {"max_tokens": -1}),
        (COMPLETIONS, {"prompt": "Hi", "template": "chat"}),
    ):
        reply = service.post(path, body | asked)
        assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (400, "length")
    assert service.post(COMPLETIONS, body | {"prompt": "Hi"})["usage"]["completion_tokens"] == 256


def test_the_command_says_when_it_cut_a_text(service, tuned):
    def generate(*options):
        command = [*TILETUNE, "generate", tuned["fine_tuned_model"], "Hi", "--temperature", "0", "--url", service.url]
        done = subprocess.run([*command, *options], env=service.environment, capture_output=True, encoding="utf-8")
        return done.stdout, done.stderr

    assert generate() == ("Café 😀 au lait\n", "")
    assert (
        generate("--max-tokens", "2")[1] == "The text was cut after 2 tokens. For more, give a higher --max-tokens.\n"
    )


def test_enable_thinking_holds_as_far_as_the_model_allows(service):
    def prompt_tokens(model, **variables):
        body = {"model": f"local:{model}", "max_tokens": 1, "chat_template_kwargs": variables}
        return service.post(CHAT, body | asking("Sum?"))["usage"]["prompt_tokens"]

    folder = tiny.write_model(service.data_dir / "models/unthinking", "qwen3")
    (folder / "chat_template.jinja").write_text(load_tokenizer(folder).with_thinking(False).chat_template)
    without = prompt_tokens("qwen3", enable_thinking=False)
    assert prompt_tokens("qwen3") == prompt_tokens("qwen3", enable_thinking=True) < without
    assert prompt_tokens("unthinking", enable_thinking=True) == without


def test_a_label_model_always_gives_the_label_that_is_scored(service, folders):
    body = {"model": "local:labels", "temperature": 2, "max_tokens": 1, "stop": ["a", "e"]}
    choices = service.post(COMPLETIONS, body | {"prompt": TEXTS})["choices"]
    scored = predictions(folders / "labels")
    for text, choice, prediction in zip(TEXTS, choices, scored, strict=True):
        label, probabilities = choice["text"], choice["label_probabilities"]
        assert (label, probabilities[label]) == (prediction.predicted, prediction.confidence)
        assert (set(probabilities), sum(probabilities.values())) == (set(LABELS), pytest.approx(1))
        streamed = [chunk["choices"][0] for chunk in chunks(service, CHAT, body | asking(text) | {"n": 2})]
        answer = {"delta": {"role": "assistant", "content": label}, "label_probabilities": probabilities}
        assert streamed == [answer | {"index": index, "finish_reason": "stop", "logprobs": None} for index in (0, 1)]
    (token,) = service.post(CHAT, body | asking(text) | {"top_logprobs": 2})["choices"][0]["logprobs"]["content"]
    assert [top["token"] for top in token["top_logprobs"]] == list(probabilities)[:2]
    assert math.exp(token["logprob"]) == pytest.approx(probabilities[label])
    as_json = body | asking("a") | {"response_format": {"type": "json_object"}}
    assert "one of its labels" in refusal(service.http.post(CHAT, json=as_json), 400)["message"]


def test_a_json_model_gives_the_object_that_is_scored_unless_asked_otherwise(service, folders):
    def texts(**options):
        choices = service.post(COMPLETIONS, {"model": "local:objects", "prompt": TEXTS} | options)["choices"]
        return [choice["text"] for choice in choices]

    scored = [prediction.predicted for prediction in predictions(folders / "objects")]
    assert texts() == scored
    beginnings = texts(response_format={"type": "json_object"}, max_tokens=20)
    assert all(map(str.startswith, scored, beginnings))
    assert all(json.loads(text).keys() == {"paid", "note"} for text in scored)
    assert {json.loads(text) for text in texts(response_format=json_format({"enum": [7]}))} == {7}
    assert not any("{" in text for text in texts(response_format={"type": "text"}, max_tokens=3))


def test_streams_go_on_together_and_a_third_model_waits_for_one_to_end(service, folders):
    def stream(number):
        body = {"model": f"local:endless{number}", "prompt": "a", "stream": True, **NEVER_STOPS}
        return service.http.stream("POST", COMPLETIONS, json=body)

    with ThreadPoolExecutor() as pool, stream(1) as beside:
        with stream(0) as first, stream(0) as second:
            wrong = {"model": "local:endless0", "prompt": "a", "logit_bias": {"999": 1}}
            refusal(service.http.post(COMPLETIONS, json=wrong), 400)
            third = pool.submit(service.post, COMPLETIONS, {"model": "local:endless2", "prompt": "a", "max_tokens": 1})
            lines = zip(range(400), first.iter_lines(), second.iter_lines(), beside.iter_lines(), strict=False)
            for _, *events in lines:
                assert all('"choices"' in event for event in events if event)
            assert not third.done()
        assert third.result()["usage"]["completion_tokens"] == 1


def test_clients_that_stall_or_leave_hold_up_nobody_and_their_work_stops(service, folders):
    body = {"model": "local:endless0", "prompt": "a", **NEVER_STOPS}
    stalling = body | {"stream": True, "n": 32, "logprobs": 20}
    with unread_request(service, body | {"prompt": "~ " * 200_000}), unread_request(service, body):
        assert service.post(COMPLETIONS, body | {"max_tokens": 10})["usage"]["completion_tokens"] == 10
    with service.http.stream("POST", COMPLETIONS, json=stalling) as stalled:
        assert service.post(COMPLETIONS, body | {"max_tokens": 10})["usage"]["completion_tokens"] == 10
        process = service.process("child.generation")
        assert wait_for(lambda: is_gone(process))  # which it is only once nothing is left to do
        last = [line for line in stalled.iter_lines() if line][-1]
    assert json.loads(last.removeprefix("data: "))["error"]["code"] == "client_too_slow"
