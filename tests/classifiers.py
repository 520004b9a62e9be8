"""Tiny tuned encoders with random heads and adapters, made without a run."""

import json

import numpy as np
from safetensors.numpy import save_file

from tests import tiny
from tiletune.engine.models.lora import Lora, adapter_names
from tiletune.engine.models.weights import ADAPTER_FILE, HEAD_FILE, MODEL_FILE, Weights, load_model
from tiletune.engine.objectives.pooled import text_vectors
from tiletune.engine.text.task import Task, read_task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.config_folder import write_config_folder
from tiletune.engine.training.spec import Host

LABELS = ("billing", "shipping", "Rückgabe")
TEXTS = ["Where is my order?", "no", "I was charged twice, and the [SEP] [PAD] lamp came broken."]


def write_base(folder, family, pooling="mean", prompt=""):
    """Writes a tiny encoder as sentence-transformers would."""
    tiny.write_model(folder, family)
    (folder / "1_Pooling").mkdir()
    modes = {"pooling_mode_mean_tokens": pooling == "mean", "pooling_mode_cls_token": pooling == "cls"}
    (folder / "1_Pooling/config.json").write_text(json.dumps(modes))
    (folder / "config_sentence_transformers.json").write_text(json.dumps({"prompts": {"classification": prompt}}))
    return folder


def tune(base, folder, lora=None, labels=LABELS):
    """Writes a checkpoint and a config folder as a run would. Returns its weights, and that folder."""
    weights, tokenizer, random = Weights(base), load_tokenizer(base), np.random.default_rng(len(labels))
    body, checkpoint = weights.config.body(), folder / "checkpoint"
    checkpoint.mkdir(parents=True)

    def normal(shapes, deviation):
        return {name: random.normal(0, deviation, shape).astype(np.float32) for name, shape in shapes.items()}

    save_file(normal({"weight": (len(labels), body.tokens.width), "bias": (len(labels),)}, 0.3), checkpoint / HEAD_FILE)
    if isinstance(lora, Lora):
        shapes = {}
        for layer in lora.adapted_layers(body):
            shapes |= zip(
                adapter_names(layer.name), [(lora.rank, layer.inputs), (layer.outputs, lora.rank)], strict=True
            )
        save_file(normal(shapes, 0.1), checkpoint / ADAPTER_FILE, lora.header())
    else:
        changes = normal(weights.shapes, 0.03)
        save_file({name: weights.read(name) + change for name, change in changes.items()}, checkpoint / MODEL_FILE)
    task = Task(name="label", labels=labels, encoder=tokenizer.encoder_use(body.context_length))
    write_config_folder(base, tokenizer, task, folder / "config")
    return Weights(base, checkpoint), folder / "config"


def logits(weights, config_folder, texts=TEXTS):
    """Returns the engine's logits in float32, before any calibration."""
    backend, tokenizer = choose_backend(Host(), "cpu"), load_tokenizer(config_folder)
    model, _ = load_model(weights, backend)
    vectors = text_vectors(model.body, backend, list(map(tokenizer.encode, texts)), read_task(config_folder).encoder)
    return model.head.logits(vectors, backend)
