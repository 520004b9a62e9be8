"""Makes the golden values with transformers, peft and torch's AdamW, in float64. It does not use the engine.

Run `python -m tests.golden.make` after a change to the cases. It needs the `peers` extra.
"""

import copy
import math
from itertools import pairwise

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from safetensors.numpy import save_file
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from tests.golden import cases, encoder_cases


def build(case, method):
    """Return the model, and its trained tensors under the names that they are saved with."""
    config = AutoConfig.for_model(**copy.deepcopy((cases.CONFIGS | encoder_cases.CONFIGS)[case]))
    kind = AutoModel if case in encoder_cases.CONFIGS else AutoModelForCausalLM
    model = kind.from_config(config, attn_implementation="eager")
    if hasattr(model, "pooler"):
        model.pooler = None
    trained = fill_trained_tensors(case, model)
    if method == "lora":
        lora = LoraConfig(
            r=cases.LORA_RANK,
            lora_alpha=cases.LORA_ALPHA,
            target_modules="all-linear",
            fan_in_fan_out=config.model_type == "gpt2",
        )
        model = get_peft_model(model, lora)
        trained = fill_trained_tensors(case, model)
    return model.double().eval(), trained


def fill_trained_tensors(case, model):
    trained = {name.replace(".default", ""): p for name, p in model.named_parameters() if p.requires_grad}
    for name, parameter in trained.items():
        parameter.data.copy_(torch.from_numpy(cases.weight(case, name, parameter.shape)))
    return trained


def logits_of(model, tokens):
    return model(torch.from_numpy(tokens).long()[None]).logits[0]


def mean_loss(model, batch):
    logits = torch.cat([logits_of(model, inputs) for inputs, _ in batch])
    targets = torch.from_numpy(np.concatenate([targets for _, targets in batch])).long()
    return torch.nn.functional.cross_entropy(logits, targets, ignore_index=-1)


def train(model, parameters):
    """Take an AdamW step on each batch, and return the losses before the updates."""
    groups = [{"params": [p], "weight_decay": cases.WEIGHT_DECAY if p.ndim > 1 else 0} for p in parameters]
    optimizer = torch.optim.AdamW(groups, lr=cases.LEARNING_RATE)
    losses = []
    norms = []
    for batch in cases.STEP_BATCHES:
        optimizer.zero_grad()
        loss = mean_loss(model, batch)
        loss.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(parameters, cases.MAX_GRAD_NORM).item())
        optimizer.step()
        losses.append(loss.detach())
    assert min(norms) < cases.MAX_GRAD_NORM < max(norms), norms
    return torch.stack(losses)


def compute(case, method):
    """Return the arrays of one golden file."""
    model, trained = build(case, method)
    values = {"logits": logits_of(model, cases.PROMPT), "loss": mean_loss(model, cases.BATCH)}
    values["loss"].backward()
    for name, parameter in trained.items():
        values[f"gradients/{name}"] = parameter.grad.clone()
    values["step_losses"] = train(model, list(trained.values()))
    values["trained_logits"] = logits_of(model, cases.PROMPT)
    return as_arrays(values)


def vector_of(model, text, pooling):
    """Reads a text in the fewest windows of equal lengths. Each counts by its length."""
    opening, closing = encoder_cases.OPENING, encoder_cases.CLOSING
    count = math.ceil(len(text) / (encoder_cases.WINDOW - len(opening) - len(closing)))
    total = 0
    for start, end in pairwise(len(text) * at // count for at in range(count + 1)):
        states = model(input_ids=torch.tensor([[*opening, *text[start:end].tolist(), *closing]])).last_hidden_state[0]
        total += len(states) * (states.mean(0) if pooling == "mean" else states[0])
    return (total - total.mean()) / total.std(correction=0)


def compute_encoder(case, method):
    """Returns the arrays of an encoder's golden file. The gradients are of the loss with smoothed labels."""
    model, trained = build(case, method)
    head = {name: torch.tensor(values).double().requires_grad_() for name, values in encoder_cases.HEAD.items()}
    vectors = torch.stack([vector_of(model, text, encoder_cases.POOLINGS[case]) for text in encoder_cases.TEXTS])
    logits, labels = vectors @ head["weight"].T + head["bias"], torch.tensor(encoder_cases.LABELS)
    torch.nn.functional.cross_entropy(logits, labels, label_smoothing=encoder_cases.SMOOTHING).backward()
    values = {"logits": logits, "loss": torch.nn.functional.cross_entropy(logits, labels)}
    values |= {f"gradients/{name}": parameter.grad for name, parameter in trained.items()}
    return as_arrays(values | {f"head_gradient/{name}": parameter.grad for name, parameter in head.items()})


def as_arrays(values):
    return {key: tensor.detach().float().contiguous().numpy() for key, tensor in values.items()}


def write_all(folder):
    for case in cases.CONFIGS | encoder_cases.CONFIGS:
        for method in cases.METHODS:
            arrays = (compute_encoder if case in encoder_cases.CONFIGS else compute)(case, method)
            save_file(arrays, folder / f"{case}.{method}.safetensors")


if __name__ == "__main__":
    write_all(cases.FOLDER)
