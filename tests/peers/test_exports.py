"""Tiny tuned models in transformers, llama.cpp and Ollama: the same ids, probabilities and greedy replies as here."""

import json
import warnings

import numpy as np
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.numpy import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests import runs, templates, tiny, vocabularies
from tests.exporting import FORMS, asked_in_a_form, export
from tests.files import table
from tests.peers.programs import Answer, llama_server, ollama_server
from tiletune.engine.data.rows.prompting import as_trained
from tiletune.engine.export.adapter import AdapterStack
from tiletune.engine.export.folder import write_model
from tiletune.engine.generation.cache import CachedModel
from tiletune.engine.generation.decode import generate
from tiletune.engine.generation.sampling import Sampling
from tiletune.engine.models.lora import Lora, adapter_names
from tiletune.engine.models.registry import read_config
from tiletune.engine.models.weights import ADAPTER_FILE, Weights, load_model
from tiletune.engine.text.chat import Message
from tiletune.engine.text.system import takes_system
from tiletune.engine.text.task import Task, read_task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.checkpoints import Checkpoints
from tiletune.engine.training.config_folder import CONFIG_FOLDER
from tiletune.engine.training.spec import Host, RunSpec

TALK = {"Any rye? Grüße!": "Yes, 12 loaves.", "  And spelt?\n": "No.", "Why's that, in 2025?": "The mill is shut."}
LABELS = dict(zip(TALK, ["rye", "spelt flour", "mill"], strict=True))
SYSTEM = 'Say "rye" {{ .Prompt }} \\n\n"""\n\u00a0é'  # with all that a Modelfile or a template could misread
OWN_SYSTEM = {"role": "system", "content": "Be brief. "}
STEPS, MAX_TOKENS = 60, 16


def with_template(template, bos=False):
    return lambda folder: templates.write_chat_model(folder, template, bos)


def of_family(family, **overrides):
    return lambda folder: tiny.write_model(folder, family, **overrides)


def with_an_added_token(folder):
    tiny.write_model(folder, "gpt2", vocab_size=424)
    (folder / "tokenizer.json").unlink()
    (folder / "added_tokens.json").write_text(json.dumps({"pelt": 419}))
    return folder


def with_qwens_tokenizer(folder):
    """transformers 5 and Ollama split a Qwen2's text in Qwen's way, whatever its tokenizer.json says."""
    tiny.write_model(folder, "qwen2", eos_token_id=None)
    vocabularies.write(folder, "qwen3")
    (folder / "chat_template.jinja").write_text(templates.DEFAULT_SYSTEM)
    return folder


def with_a_clock(folder):
    """Like Llama 3.2's, its template writes the date that it is given, or else today's where it has a clock."""
    tiny.write_model(folder, "llama3")
    date = (
        "{% if not date_string is defined %}{% if strftime_now is defined %}"
        "{% set date_string = strftime_now('%d %b %Y') %}{% else %}{% set date_string = '26 Jul 2024' %}"
        "{% endif %}{% endif %}{{ date_string }}"
    )
    (folder / "chat_template.jinja").write_text(vocabularies.LLAMA3_TEMPLATE.replace("26 Jul 2024", date))
    return folder


# Ollama knows only the real models' period of six blocks. Every conversation is longer than the window.
GEMMA = {"num_hidden_layers": 6, "sliding_window_pattern": 6, "sliding_window": 8}
GEMMA |= {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}

# Each has a base model, the job's task and its data options.
CASES = {
    "gpt2": (with_an_added_token, "reply", {}),
    "text": (with_template(None, bos=True), "text", {}),
    "label": (of_family("llama"), "label", {"system": "Sort these."}),
    "form": (of_family("llama"), "label", {"prompt_template": "Sort: {text} Team?", "label_column": "label"}),
    "system": (with_template(templates.DEFAULT_SYSTEM), "reply", {"system": SYSTEM}),
    "no system": (with_template(templates.DEFAULT_SYSTEM, bos=True), "reply", {"system": ""}),
    "llama3": (with_a_clock, "reply", {}),
    "qwen2": (with_qwens_tokenizer, "reply", {}),
    "qwen3": (of_family("qwen3"), "reply", {"system": "Be kind."}),
    "thinking": (of_family("qwen3"), "reply", {"thinking": True}),
    "gemma3": (of_family("gemma3", **GEMMA), "reply", {"system": "Be kind.  <b>Very</b>\n\nkind."}),
    "no end": (with_template(templates.NO_SYSTEM_OR_END), "reply", {}),
}


class Ours:
    """Answers as the service would, in float32."""

    thought = ""  # what each reply starts with

    def __init__(self, weights, folder, task="reply"):
        self.weights, self.folder, self.task = weights, folder, task
        self.tokenizer, backend = load_tokenizer(folder), choose_backend(Host(threads=1), "cpu")
        self._model = CachedModel(load_model(weights, backend)[0], backend)

    def answer(self, prompt, max_tokens):
        tokenizer = self.tokenizer
        if isinstance(prompt, str):
            ids = tokenizer.encode_opening(prompt)
        else:
            columns = (read_task(self.folder) or Task(name=self.task)).columns
            ids = tokenizer.encode_prompt(as_trained(columns, [Message(**message) for message in prompt]))
        caches = self._model.read([ids])
        logprobs = likeliest(torch.tensor(self._model.logits(caches)[0]))
        pieces = generate(self._model, tokenizer, caches, Sampling(max_tokens=max_tokens, temperature=0))
        return Answer(ids, "".join(piece.text for piece in pieces), logprobs)

    def prompts(self):
        """Yields the three turns of a conversation, and then a question under the request's own system message."""
        if self.task == "text":
            yield from (question for question in TALK)
            return
        messages = []
        for question, reply in (LABELS if self.task == "label" else TALK).items():
            yield [*messages, {"role": "user", "content": question}]
            messages += [{"role": "user", "content": question}, {"role": "assistant", "content": self.thought + reply}]
        if takes_system(self.tokenizer.chat):
            yield [OWN_SYSTEM, messages[0]]


class Tuned(Ours):
    """Trains a tiny model until it knows the conversation."""

    def __init__(self, root, write_base, task, options):
        self.root, base = root, write_base(root / "base")
        self.thought = "<think>\nHm.\n</think>\n\n" if options.get("thinking") else ""
        turns = [[("user", question), ("assistant", self.thought + reply)] for question, reply in TALK.items()]
        messages = [{"role": role, "content": content} for turn in turns for role, content in turn]
        rows = [messages, [OWN_SYSTEM, *messages[:2]]] if takes_system(load_tokenizer(base).chat) else [messages]
        name, content = {
            "reply": ("a.jsonl", runs.jsonl([{"messages": row} for row in rows])),
            "label": ("a.csv", table([("text", "label"), *LABELS.items()])),
            "text": ("a.txt", "".join(question + reply for question, reply in TALK.items())),
        }[task]
        (root / name).write_text(content, encoding="utf-8")
        data = runs.dataset(root / name, base, root / "cache", task=task, validation_fraction=0, **options)
        h = runs.hyperparameters(max_steps=STEPS, n_epochs=STEPS * 3, batch_size=2, learning_rate=6e-3)
        h = h.model_copy(update={"sequence_length": data.summary.sequence_length})
        spec = RunSpec(
            model_folder=base, dataset_folder=data.folder, hyperparameters=h, eval_every=STEPS, backend="cpu"
        )
        runs.run(spec, root / "run", threads=1)
        folder = root / "run" / CONFIG_FOLDER
        super().__init__(Weights(folder, Checkpoints(root / "run").folder(STEPS)), folder, task)

    def export(self, kind, dtype="float32"):
        target = self.root / f"{kind}-{dtype}"
        if not target.exists():
            export(self.weights, self.folder, kind, target, dtype, self.task)
        return target


class Transformers:
    def __init__(self, folder, loader=AutoModelForCausalLM):
        self.model, self.tokenizer = loader.from_pretrained(folder).float(), AutoTokenizer.from_pretrained(folder)

    def answer(self, prompt, max_tokens):
        if isinstance(prompt, str):
            inputs = self.tokenizer(prompt, return_tensors="pt")
        else:
            inputs = self.tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt")
        options = {"max_new_tokens": max_tokens, "return_dict_in_generate": True, "output_logits": True}
        output, ids = self.model.generate(**inputs, do_sample=False, **options), inputs.input_ids[0].tolist()
        return Answer(ids, self.decode(output.sequences[0, len(ids) :].tolist()), likeliest(output.logits[0][0]))

    def decode(self, ids):
        return self.tokenizer.decode(ids, skip_special_tokens=True)


def likeliest(logits):
    return logits.log_softmax(0).topk(5).values.tolist()


def assert_alike(program, tuned, tolerance):
    replies = []
    for prompt in tuned.prompts():
        ours, theirs = tuned.answer(prompt, MAX_TOKENS), program.answer(prompt, MAX_TOKENS)
        assert [tuned.tokenizer.bos if token is None else token for token in theirs.prompt_ids] == ours.prompt_ids
        np.testing.assert_allclose(theirs.logprobs, ours.logprobs, atol=tolerance)
        assert theirs.text == ours.text
        replies.append(ours.text)
    assert any(replies)


@pytest.fixture(scope="module", params=CASES)
def tuned(request, tmp_path_factory):
    return Tuned(tmp_path_factory.mktemp("tuned"), *CASES[request.param])


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as running:
        yield running


def test_transformers_answers_as_we_do(tuned):
    assert_alike(Transformers(tuned.export("transformers")), tuned, 1e-4)


def test_llama_cpp_answers_as_we_do(tuned):
    flags = ["--reasoning-format", "none"] if tuned.thought else []  # which leaves it in the reply
    with llama_server(tuned.export("gguf") / "model.gguf", *flags) as server:
        assert_alike(server, tuned, 5e-3)  # its GELU comes from a table in float16


def test_ollama_answers_as_we_do(tuned, ollama):
    ollama.create(tuned.export("gguf"))
    assert_alike(ollama, tuned, 2e-2)  # its keys and values are in float16


def test_llama_cpp_follows_short_windows_with_another_period(tmp_path):
    tuned = Tuned(tmp_path, of_family("gemma3"), "reply", {})
    with llama_server(tuned.export("gguf") / "model.gguf") as server:
        assert_alike(server, tuned, 5e-3)


@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_smaller_dtypes_keep_the_reply_and_stay_near_the_probabilities(tmp_path, ollama, family):
    """Rows are whole blocks here. llama.cpp rounds activations too, so the bounds only tell rounding from a fault."""
    sizes = {"n_embd": 64, "n_head": 2} if family == "gpt2" else {"hidden_size": 64, "intermediate_size": 96}
    tuned = Tuned(tmp_path, of_family(family, **sizes), "reply", {})
    for dtype, tolerance in {"bfloat16": 0.1, "q8_0": 0.15, "q4_0": 1.0}.items():
        with llama_server(tuned.export("gguf", dtype) / "model.gguf") as server:
            assert_alike(server, tuned, tolerance)
    ollama.create(tuned.export("gguf", "q4_0"))
    assert_alike(ollama, tuned, 1.0)
    halved = tuned.export("transformers", "bfloat16")
    assert AutoModelForCausalLM.from_pretrained(halved).dtype == torch.bfloat16
    assert_alike(Transformers(halved), tuned, 0.1)


def test_ollama_lays_out_any_conversation_as_we_do(tmp_path, ollama):
    conversations = [
        [("assistant", "Hello!"), ("user", " \n")],
        [("system", "\tBe {{ brief }}\n"), ("user", "a"), ("assistant", " é \n b "), ("user", '"""')],
    ]
    for name in ("ALWAYS_SYSTEM", "DEFAULT_SYSTEM", "THINKING"):
        model = templates.write_chat_model(tmp_path / name, getattr(templates, name))
        ollama.create(export(Weights(model), model, "gguf", tmp_path / f"{name}-gguf"))
        for conversation in conversations:
            messages = [{"role": role, "content": content} for role, content in conversation]
            assert ollama.render(messages) == load_tokenizer(model).chat.text(messages, add_generation_prompt=True)


@pytest.mark.parametrize("form", FORMS)
def test_each_program_puts_a_text_into_the_prompt_template_as_we_do(models, tmp_path, ollama, form):
    model = models["llama"]
    folders = {kind: tmp_path / kind for kind in ("transformers", "gguf")}
    for kind, folder in folders.items():
        export(Weights(model), model, kind, folder, prompt_template=form)
    tokenizer = AutoTokenizer.from_pretrained(folders["transformers"])
    ollama.create(folders["gguf"])
    with llama_server(folders["gguf"] / "model.gguf") as server:
        for messages, prompt in asked_in_a_form(form, load_tokenizer(model)):
            assert tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False) == prompt
            assert server.render(messages) == prompt
            assert ollama.render(messages) == prompt


def write_adapter(folder, base, lora, seed):
    """Writes a checkpoint with a random adapter that changes the model much."""
    random, tensors = np.random.default_rng(seed), {}
    for layer in lora.adapted_layers(read_config(base).body()):
        shapes = (lora.rank, layer.inputs), (layer.outputs, lora.rank)
        for name, shape in zip(adapter_names(layer.name), shapes, strict=True):
            tensors[name] = random.normal(0, 0.1, shape).astype(np.float32)
    folder.mkdir()
    save_file(tensors, folder / ADAPTER_FILE, lora.header())
    return Weights(base, folder)


@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_peft_loads_an_adapter_that_was_trained_on_another(models, tmp_path, family):
    """The two differ in rank and scale. For half of the families, the first block has neither."""
    base, layers = models[family], 1 if family in ("gpt2", "llama", "gemma3") else None
    first = write_adapter(tmp_path / "first", base, Lora(rank=2, alpha=6, layers=layers), 0)
    write_model(first, base, tmp_path / "fused")
    second = write_adapter(tmp_path / "second", tmp_path / "fused", Lora(rank=3, alpha=2, layers=1), 1)
    folder = export(AdapterStack([first.adapter, second.adapter], str(base)), base, "adapter", tmp_path / "adapter")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")
        peft = Transformers(folder, AutoPeftModelForCausalLM)
    peft.model.resize_token_embeddings(second.config.vocab_size)  # peft adds a row for Gemma's image token
    ours = Ours(second, base)
    assert peft.tokenizer.eos_token_id == ours.tokenizer.end_of_text
    # A random model writes bytes that are no UTF-8, which the two tokenizers replace in different ways.
    peft.decode = lambda ids: ours.tokenizer.decode(token for token in ids if token not in ours.tokenizer.stop_tokens)
    assert_alike(peft, ours, 1e-4)
