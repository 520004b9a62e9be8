"""Tool calls in transformers, the openai package, llama.cpp and Ollama. The published templates are TRL's copies."""

import json
from importlib.metadata import distribution

import openai
import pydantic
import pytest
from transformers import AutoTokenizer

from tests import runs, templates, tools
from tests.peers.programs import llama_server, ollama_server
from tests.tools import BAKE, BOTH, CHAT, LOOP, SINGLE, STOCK, TOOLS, calls_of, result
from tiletune.app.schemas.generation import ChatRequest
from tiletune.app.schemas.orders import order_of
from tiletune.engine.text.tokenizer import load_tokenizer

SYSTEM = {"role": "system", "content": "Be kind."}
NESTED = tools.tool("ship", "", [], to={"type": "array", "items": {"type": "string"}}, by={"type": ["string", "null"]})


def published(name):
    return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text()


def with_objects(messages):
    """Returns messages as transformers and Ollama take them."""
    calls = ([{"type": "function", "function": {"name": n, "arguments": a}} for n, a in calls_of(m)] for m in messages)
    return [m | {"content": "", "tool_calls": own} if own else m for m, own in zip(messages, calls, strict=True)]


@pytest.mark.parametrize(("family", "name"), [("qwen3", "qwen2_5"), ("qwen3", "qwen3"), ("llama3", "llama3_2")])
def test_a_models_own_template_gives_transformers_ids(tmp_path, family, name):
    base = tools.write_base(tmp_path / "base", family, published(name))
    rows = [
        [SYSTEM, *LOOP],
        SINGLE,
        CHAT,
        *([] if family == "llama3" else [[*BOTH, result("a"), result("b", 1), CHAT[1]]]),
    ]
    (tmp_path / "a.jsonl").write_text(runs.jsonl({"messages": row, "tools": TOOLS} for row in rows))
    data = runs.dataset(tmp_path / "a.jsonl", base, tmp_path, context_length=2048, validation_fraction=0)
    theirs, ours = AutoTokenizer.from_pretrained(base), load_tokenizer(base)

    def text(messages, **options):
        options |= {"tools": TOOLS, "enable_thinking": False, "date_string": "26 Jul 2024", "tokenize": False}
        return theirs.apply_chat_template(with_objects(messages), **options)

    ends = [(row, end) for row in rows for end in range(len(row)) if row[end]["role"] == "assistant"]
    ends = ends if name == "qwen3" else [(row, len(row) - 1) for row in rows]  # it has an example for each reply
    assert len(data.train) == len(ends)
    for at, (row, end) in enumerate(ends):
        inputs, targets = data.train[at]
        assert [*inputs, targets[-1]] == theirs(text(row[: end + 1]).rstrip("\n"), add_special_tokens=False).input_ids
        reply = text(row[: end + 1]).removeprefix(text(row[:end], add_generation_prompt=True)).rstrip("\n")
        assert ours.decode(targets[targets >= 0]).endswith(reply)


CASES = {
    "plain": ("llama", templates.DEFAULT_SYSTEM, {}),
    "gpt2": ("gpt2", None, {"system": "Be brief."}),
    "gemma3": ("gemma3", "gemma3", {}),
    "no end": ("llama", templates.NO_SYSTEM_OR_END, {}),
    "qwen3": ("qwen3", "qwen3", {}),
    "llama3": ("llama3", "llama3_2", {}),
}


class Tuned:
    def __init__(self, root, case):
        family, template, fields = CASES[case]
        self.case, self.is_plain = case, case not in ("qwen3", "llama3")
        self.model = tools.tuned(root, family, published(template) if case == family != "gpt2" else template, **fields)
        self.folder, self.tokenizer = root / "tuned", load_tokenizer(root / "tuned")
        self.gguf = self.model.save(root / "gguf", format="gguf")

    def prompts(self):
        """Yields conversations with tools, each with the text that the model gets here, without a BOS token."""
        asked = [(LOOP[:1], [*TOOLS, NESTED]), (LOOP[:3], TOOLS), ([*LOOP, CHAT[0]], TOOLS), (CHAT[:1], [])]
        asked += [] if self.case == "no end" else [([SYSTEM, *LOOP[:3]], TOOLS)]
        asked += [] if self.case == "llama3" else [([*BOTH, result("a"), result("b", 1)], TOOLS)]
        for messages, offered in asked:
            (conversation,) = order_of(ChatRequest(model="m", messages=messages, tools=offered)).conversations
            ids = self.tokenizer.encode_prompt(conversation)
            yield messages, offered, self.tokenizer.decode(ids[ids[0] == self.tokenizer.bos :])

    def assert_loops(self, chat):
        """Checks what a program answers. `chat` returns its message."""
        assert calls_of(chat(LOOP[:1])) == [STOCK]
        assert chat(LOOP[:3])["content"] == "We have 12."
        assert chat(CHAT[:1])["content"] == "And to you."
        if self.case != "llama3":
            assert calls_of(chat(BOTH[:1])) == [BAKE, STOCK]


@pytest.fixture(scope="module", params=CASES)
def tuned(request, tmp_path_factory):
    return Tuned(tmp_path_factory.mktemp("tuned"), request.param)


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as running:
        yield running


def test_transformers_gives_an_exports_prompts(tuned):
    tuned.assert_loops(lambda messages: tuned.model.chat(messages, tools=TOOLS).model_dump())
    theirs = AutoTokenizer.from_pretrained(tuned.folder)
    for messages, offered, prompt in tuned.prompts():
        options = {"tools": offered or None, "add_generation_prompt": True, "tokenize": False}
        assert theirs.apply_chat_template(with_objects(messages), **options).endswith(prompt)


def test_llama_cpp_gives_the_same_prompts_and_calls(tuned):
    with llama_server(tuned.gguf / "model.gguf", "-c", "2048") as server:
        for messages, offered, prompt in tuned.prompts():
            assert server.http.post("/apply-template", json={"messages": messages, "tools": offered}).json() == {
                "prompt": prompt
            }

        def chat(messages):
            body = {
                "messages": messages,
                "tools": TOOLS,
                "parallel_tool_calls": tuned.case != "llama3",
                "max_tokens": 200,
            }
            return server.http.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]

        tuned.assert_loops(chat)


def test_ollama_gives_the_same_prompts_and_calls(tuned, ollama):
    """It writes a definition's JSON in its own way, so under a model's own template only the rest is compared."""
    ollama.create(tuned.gguf)

    def ask(messages, offered=TOOLS, **fields):
        options = {"num_predict": 200, "num_thread": 1, "num_ctx": 2048}
        body = {"model": "tuned", "messages": with_objects(messages), "tools": offered, "options": options}
        return ollama.http.post("/api/chat", json=body | {"stream": False} | fields).json()

    def without_definitions(text):
        while (start := text.find('{"type"')) >= 0 or (start := text.find('{\n    "type"')) >= 0:
            text = text[:start] + text[json.JSONDecoder().raw_decode(text, start)[1] :]
        return text

    for messages, offered, prompt in tuned.prompts():
        theirs = ask(messages, offered, _debug_render_only=True)["_debug_info"]["rendered_template"]
        assert theirs == prompt if tuned.is_plain else without_definitions(theirs) == without_definitions(prompt)
        assert all(each["function"]["name"] in theirs for each in offered)
    if tuned.is_plain and tuned.case != "gemma3":  # whose tiny model has other windows than Ollama knows
        tuned.assert_loops(lambda messages: ask(messages)["message"])


class Bake(pydantic.BaseModel):
    hot: bool


def test_the_openai_package_runs_a_whole_loop(own_service, tmp_path):
    tools.tuned(tmp_path)
    (tmp_path / "tuned").rename(own_service.data_dir / "models/tuned")
    chat = openai.OpenAI(base_url=f"{own_service.url}/v1", api_key="unused").chat.completions
    fields = {"model": "local:tuned", "tools": TOOLS}

    (choice,) = chat.create(**fields, messages=LOOP[:1]).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name, json.loads(call.function.arguments)) == ("tool_calls", *STOCK)
    messages = [LOOP[0], choice.message, {"role": "tool", "tool_call_id": call.id, "content": "12"}]
    assert chat.create(**fields, messages=messages).choices[0].message.content == "We have 12."

    with chat.stream(**fields, messages=BOTH[:1]) as stream:
        done = [event.name for event in stream if event.type == "tool_calls.function.arguments.done"]
        streamed = stream.get_final_completion().choices[0].message
    assert (done, calls_of(streamed.model_dump())) == (["bake", "stock"], [BAKE, STOCK])
    assert chat.create(**fields, messages=[BOTH[0], streamed], max_tokens=1).usage.completion_tokens == 1

    typed = {
        "tools": [openai.pydantic_function_tool(Bake)],
        "tool_choice": {"type": "function", "function": {"name": "Bake"}},
    }
    (call,) = chat.parse(**fields | typed, messages=SINGLE[:1]).choices[0].message.tool_calls
    assert isinstance(call.function.parsed_arguments, Bake)
