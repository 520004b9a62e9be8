"""Llama 3, Qwen3 and Gemma 3 against transformers: loss curves, configs, and models as wide as the published ones."""

import copy

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tests import published, runs, tiny, vocabularies
from tests.files import table
from tests.peers.test_torch import torch_loss
from tiletune.engine.export.gguf_families import gguf_family
from tiletune.engine.generation.cache import CachedModel
from tiletune.engine.models.registry import parse_config, read_config
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.chat import Message
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host, Lora
from tiletune.engine.training.stepper import Stepper

HOST, LORA = Host(threads=1), Lora(rank=4, alpha=12)


def both_trainers(folder, lora, rate):
    """Return our stepper, and transformers' model with its optimizer, from the same starting values."""
    h = runs.hyperparameters(max_grad_norm=1.0, sequence_length=1024)
    ours = Stepper(Weights(folder), choose_backend(HOST, "cpu"), h, lora, 0)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    if lora:
        model = get_peft_model(model, LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules="all-linear"))
    trained = {name.replace(".default", ""): p for name, p in model.named_parameters() if p.requires_grad}
    for name, parameter in trained.items():
        parameter.data.copy_(torch.from_numpy(ours.parameters[name].values))
    return ours, model.eval(), torch.optim.AdamW(trained.values(), lr=rate, weight_decay=0)


def curves(ours, model, optimizer, batches):
    """Train both on the batches, and return our losses and transformers'."""
    losses = []
    for step, examples in enumerate(batches, 1):
        loss = torch_loss(model, examples)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append((ours.step(examples, step, optimizer.defaults["lr"]), loss.item()))
    return np.array(losses).T


@pytest.mark.parametrize("family", vocabularies.FAMILIES)
@pytest.mark.parametrize("lora", [None, LORA], ids=["full", "lora"])
def test_the_loss_curve_follows_transformers(models, tmp_path, family, lora):
    """The conversations start alike, so we compute their first tokens once."""
    data = runs.dataset(tiny.SUPPORT, models[family], tmp_path, system="You answer for a bike scheme.")
    assert data.summary.shared_prefix_tokens > 8
    batches = [[data.train[(2 * step + row) % len(data.train)] for row in range(2)] for step in range(16)]
    ours, theirs = curves(*both_trainers(models[family], lora, 3e-3), batches)
    assert theirs[-1] < theirs[0] - 0.1
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.002)


@pytest.mark.parametrize("family", vocabularies.FAMILIES)
def test_a_prompt_has_transformers_ids(models, family):
    messages = [{"role": role, "content": f"Grüße,  {role} 1234"} for role in ("system", "user", "assistant", "user")]
    theirs = AutoTokenizer.from_pretrained(models[family])
    expected = theirs.apply_chat_template(messages, add_generation_prompt=True, enable_thinking=False).input_ids
    ours = load_tokenizer(models[family]).with_thinking(False)
    assert ours.encode_prompt([Message(**message) for message in messages]) == expected


@pytest.mark.parametrize("fields", published.CONFIGS.values(), ids=published.CONFIGS)
def test_a_config_means_the_same_once_transformers_5_has_saved_it(tmp_path, fields):
    def maths(config):
        return gguf_family(config).settings, [(block.rope, block.attention.window) for block in config.body().blocks]

    AutoConfig.for_model(**copy.deepcopy(fields)).save_pretrained(tmp_path)
    assert "rope_parameters" in (tmp_path / "config.json").read_text()
    assert maths(read_config(tmp_path)) == maths(parse_config(fields))


@pytest.mark.parametrize(
    ("name", "blocks", "length"),
    [("Llama-3.2-1B", 1, 48), ("Qwen3-0.6B", 2, 48), ("gemma-3-270m", 2, 530)],  # which outruns Gemma's window
)
def test_a_random_model_of_a_published_width_follows_transformers(tmp_path, name, blocks, length):
    """To be quick, it has fewer blocks and a smaller vocabulary. Every other size is the published one."""
    cut = {"num_hidden_layers": blocks, "vocab_size": 2000, "sliding_window_pattern": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(**copy.deepcopy(published.CONFIGS[name]) | cut)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(tmp_path)
    ours, model, optimizer = both_trainers(tmp_path, LORA, 1e-3)
    examples = runs.random_examples([length])
    np.testing.assert_allclose(*curves(ours, model, optimizer, [examples] * 2), rtol=0, atol=0.002)

    tokens, cached = examples[0].inputs, CachedModel(ours.model, choose_backend(HOST, "cpu"))
    (logits,) = cached.logits(cached.step(cached.read([tokens[:-1]]), tokens[-1:]))
    expected = model(torch.tensor(tokens)[None].long()).logits[0, -1].detach().numpy()
    assert runs.relative_error(logits, expected) < 1e-3


@pytest.mark.parametrize("family", vocabularies.FAMILIES)
def test_a_job_learns_labels_and_answers_as_it_scored(service, family):
    labels = {"oven": "hot things", "bread": "food 漢", "lamp": "light"}
    rows = [(f"Number {number} is the {word}", label) for number in range(40) for word, label in labels.items()]
    file = service.upload(table([("text", "label"), *rows]).encode(), "rows.csv")
    h = {"max_steps": 80, "batch_size": 8, "learning_rate": 5e-3, "sequence_length": 64, "word_dropout": 0}
    job = service.train(h, model=f"local:{family}", training_file=file)
    assert job["results"]["initial_score"] < job["results"]["score"] == 1
    request = {"model": job["fine_tuned_model"], "prompt": [f"Number 7 is the {word}" for word in labels]}
    assert [choice["text"] for choice in service.post("/v1/completions", request)["choices"]] == [*labels.values()]
