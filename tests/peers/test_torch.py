"""Tiny random models against transformers and peft."""

import numpy as np
import pytest
import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests import runs, tiny
from tests.files import table
from tiletune.engine.models.weights import Weights
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host, Lora
from tiletune.engine.training.stepper import Stepper

VARIANTS = [
    *((family, {}) for family in tiny.CONFIGS),
    ("gpt2", {"tie_word_embeddings": False, "n_inner": 50}),
    ("llama", {"num_key_value_heads": 4, "head_dim": 20, "attention_bias": True, "mlp_bias": True}),
]


def torch_loss(model, examples):
    logits = torch.cat([model(torch.tensor(example.inputs)[None].long()).logits[0] for example in examples])
    targets = torch.tensor(np.concatenate([example.targets for example in examples])).long()
    return torch.nn.functional.cross_entropy(logits, targets, ignore_index=-1)


@pytest.mark.parametrize(("family", "overrides"), VARIANTS)
@pytest.mark.parametrize("lora", [None, Lora(rank=4, alpha=12)])
@pytest.mark.parametrize(("backend", "tolerance"), [("cpu", 2e-5), ("npu", 0.03)])
def test_every_gradient_matches(tmp_path, family, overrides, lora, backend, tolerance):
    folder, examples = tiny.write_model(tmp_path / "model", family, **overrides), runs.random_examples([33, 7, 18])
    ours = Stepper(Weights(folder), choose_backend(Host(), backend), runs.hyperparameters(), lora, 0)
    model = AutoModelForCausalLM.from_pretrained(folder)
    if lora:
        model = get_peft_model(
            model, LoraConfig(r=4, lora_alpha=12, target_modules="all-linear", fan_in_fan_out=family == "gpt2")
        )
    theirs = {name.replace(".default", ""): p for name, p in model.named_parameters() if p.requires_grad}
    assert theirs.keys() == ours.parameters.keys()
    for name in theirs if lora else ():  # with B at zero, A would have no gradient
        ours.parameters[name].values[:] = np.random.default_rng(len(name)).normal(0, 0.05, theirs[name].shape)
        theirs[name].data.copy_(torch.from_numpy(ours.parameters[name].values))
    loss = torch_loss(model.eval(), examples)
    loss.backward()
    assert ours.backward(examples) == pytest.approx(loss.item(), rel=tolerance / 10)
    for name, parameter in theirs.items():
        assert runs.relative_error(ours.parameters[name].dense_gradient(), parameter.grad.numpy()) < tolerance, name


@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_steps_with_decay_and_clipping_match(models, family):
    h = runs.hyperparameters(weight_decay=0.5, max_grad_norm=0.5)
    ours = Stepper(Weights(models[family]), choose_backend(Host(), "cpu"), h, None, 0)
    model = AutoModelForCausalLM.from_pretrained(models[family]).eval()
    groups = [{"params": [p], "weight_decay": 0.5 * (p.ndim > 1)} for p in model.parameters()]
    optimizer = torch.optim.AdamW(groups, lr=3e-3)
    for step in range(1, 9):
        examples = runs.random_examples([12, 9 * step], step % 2)
        loss = torch_loss(model, examples)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        assert ours.step(examples, step, 3e-3) == pytest.approx(loss.item(), abs=2e-5)


@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_an_adapter_and_its_merged_model_give_the_same_logits(service, tmp_path, family):
    job = service.train({"max_steps": 10}, model=f"local:{family}", lora={"rank": 4, "alpha": 6})
    for kind in ("transformers", "adapter"):
        service.download(job["id"], format=kind).extractall(tmp_path / kind)
    merged, loading = AutoModelForCausalLM.from_pretrained(tmp_path / "transformers", output_loading_info=True)
    assert not any(loading.values())
    ids = AutoTokenizer.from_pretrained(tmp_path / "adapter")("Wind west, strong.", return_tensors="pt").input_ids
    base = AutoModelForCausalLM.from_pretrained(service.data_dir / "models" / family)
    assert (base(ids).logits - merged(ids).logits).abs().max() > 0.1
    adapted = PeftModel.from_pretrained(base, tmp_path / "adapter")
    torch.testing.assert_close(adapted(ids).logits, merged(ids).logits, atol=1e-4, rtol=0)


def test_peft_finds_the_base_of_an_adapter_that_was_trained_on_a_jobs_model(service, tmp_path, monkeypatch):
    job = service.train()
    service.download(job["id"]).extractall(tmp_path / job["id"])  # as the card's command does
    monkeypatch.chdir(tmp_path)
    for rank in (2, 3):
        job = service.train(model=job["fine_tuned_model"], lora={"rank": rank})
    for kind in ("transformers", "adapter"):
        service.download(job["id"], format=kind).extractall(tmp_path / kind)
    assert "tiletune download ftjob-" in (tmp_path / "adapter/README.md").read_text()
    merged, ids = AutoModelForCausalLM.from_pretrained(tmp_path / "transformers"), torch.arange(20)[None]
    adapted = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")
    torch.testing.assert_close(adapted(ids).logits, merged(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_label_models_export_writes_the_same_labels_when_decoded_greedily(service, tmp_path, family):
    """Most rows are trained without their label's end, which transformers must write all the same."""
    labels = {"oven": "1 Oven, or grill", "bread": "2_bread_and_rolls", "flour": "2_brown flour"}
    rows = [(f"Number {number} is the {word}", label) for number in range(110) for word, label in labels.items()]
    file = service.upload(table([("text", "label"), *rows[:300]]).encode(), "rows.csv")
    h = {"max_steps": 300, "batch_size": 16, "learning_rate": 5e-3, "sequence_length": 64, "word_dropout": 0}
    job = service.train(h, model=f"local:{family}", training_file=file)
    service.download(job["id"]).extractall(tmp_path)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    for text, label in rows[300:]:
        messages = [{"role": "user", "content": text}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        written = model.generate(**prompt, max_new_tokens=30, do_sample=False)[0, prompt.input_ids.shape[1] :]
        ours = service.post("/v1/chat/completions", {"model": job["fine_tuned_model"], "messages": messages})
        assert tokenizer.decode(written, skip_special_tokens=True) == f" {label}"
        assert ours["choices"][0]["message"]["content"] == label
