"""Writes a tuned encoder as one of transformers' own classifiers, so that it loads with no code of ours.

Our head reads the pooled states, centred and scaled (objectives/pooled.py). The tensors that are added here make
transformers compute the same. Their factors are powers of two, which bfloat16 holds exactly.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tiletune.engine.errors import SettingError
from tiletune.engine.export.content import Content, rows_of, safetensors
from tiletune.engine.export.options import ExportDtype
from tiletune.engine.kernels.arrays import Array
from tiletune.engine.models.bert import BertBlock, BertConfig, DistilBertConfig
from tiletune.engine.models.config import Config
from tiletune.engine.models.encoder import POOLING_BLOCK_KEY
from tiletune.engine.models.modernbert import ModernBertConfig
from tiletune.engine.models.weights import HEAD_FILE, Weights
from tiletune.engine.tensor_file import Shape
from tiletune.engine.text.settings import damaged
from tiletune.engine.text.task import Task

_LARGE = 2.0**24  # beside a term that is so many times larger, float32 keeps nothing of a residual or an epsilon
_SMALL = 2.0**-16  # tanh is linear for a normalised vector that is scaled by this


class _Names(NamedTuple):
    """Holds transformers' names for a family's classifier, and for the two linear layers after its pooling."""

    family: str
    dense: str
    logits: str


_NAMES = {
    "bert": _Names("Bert", "bert.pooler.dense", "classifier"),
    "roberta": _Names("Roberta", "classifier.dense", "classifier.out_proj"),
    "xlm-roberta": _Names("XLMRoberta", "classifier.dense", "classifier.out_proj"),
    "distilbert": _Names("DistilBert", "pre_classifier", "classifier"),
    "modernbert": _Names("ModernBert", "head.dense", "classifier"),
}


def with_labels(fields: dict[str, Any], config: Config, task: Task) -> dict[str, Any]:
    """Returns the fields of a base's config.json, with the task's labels."""
    return {key: value for key, value in fields.items() if key not in ("num_labels", "_num_labels")} | {
        "architectures": [f"{_NAMES[config.model_type].family}ForSequenceClassification"],
        "problem_type": "single_label_classification",
        "id2label": dict(enumerate(task.labels)),
        "label2id": {label: number for number, label in enumerate(task.labels)},
    }


def classifier_config(fields: dict[str, Any], config: Config, task: Task) -> dict[str, Any]:
    """Returns the fields of a base's config.json, changed to those of the classifier."""
    assert task.encoder
    fields = with_labels(fields, config, task)
    if isinstance(config, BertConfig):
        return fields | {config.depth_key: getattr(config, config.depth_key) + 1, POOLING_BLOCK_KEY: True}
    pooling = {"classifier_pooling": task.encoder.pooling, "classifier_activation": "linear", "classifier_bias": False}
    return fields | pooling


def classifier_tensors(weights: Weights, task: Task, dtype: ExportDtype) -> Content:
    """Returns a model.safetensors with the encoder, any adapter fused into it, and the classifier."""
    if isinstance(weights.config, DistilBertConfig) and dtype != "float32":
        message = f"DistilBERT's classifier in transformers would give other answers in {dtype}. Choose float32."
        raise SettingError(message, param="dtype")
    added = _added_tensors(weights, task)

    def rows(name: str) -> Iterable[Array]:
        return [np.atleast_2d(added[name]).astype(np.float32)] if name in added else rows_of(weights, name)

    shapes = weights.shapes | {name: tensor.shape for name, tensor in added.items()}
    return safetensors(shapes, rows, dtype, weights.metadata, dither=weights.from_bfloat16)


def _added_tensors(weights: Weights, task: Task) -> dict[str, Array]:
    assert task.encoder
    if not weights.head_file:
        raise damaged(HEAD_FILE, "it is missing")
    config, names = weights.config, _NAMES[weights.config.model_type]
    weight, bias = (weights.head_file.read(name).astype(np.float64) for name in ("weight", "bias"))
    width = weight.shape[1]
    identity = np.eye(width, dtype=np.float32)
    added: dict[str, Array]
    if isinstance(config, ModernBertConfig):  # its head pools and normalises by itself
        added = _neutral(config.norm("head.norm").shapes()) | {f"{names.dense}.weight": _LARGE * identity}
        return added | {f"{names.logits}.weight": weight, f"{names.logits}.bias": bias}

    assert isinstance(config, BertConfig)
    # A shift keeps every value above ReLU's bend, since none of a normalised vector exceeds the root of its width.
    scale, shift = (1, math.ceil(width**0.5)) if isinstance(config, DistilBertConfig) else (_SMALL, 0)
    weight -= weight.mean(axis=1, keepdims=True)  # the logits of a centred vector stay, and a shift adds nothing
    return _pooling_block(config, takes_mean=task.encoder.pooling == "mean") | {
        f"{names.dense}.weight": scale * identity,
        f"{names.dense}.bias": np.full(width, shift),
        f"{names.logits}.weight": weight / scale,
        f"{names.logits}.bias": bias,
    }


def _pooling_block(config: BertConfig, *, takes_mean: bool) -> dict[str, Array]:
    """Returns a further block that leaves a text's vector at its first token, which is all that a classifier reads.

    With queries and keys of zero, attention takes the mean of the tokens that are not padding. The MLP adds nothing.
    The first norm's gain drowns the second one's epsilon.
    """
    block = BertBlock(config, getattr(config, config.depth_key))
    tensors = _neutral({name: shape for layer in block.layers().values() for name, shape in layer.shapes().items()})
    tensors[f"{block.attention_norm.name}.weight"] = np.full(config.hidden_size, _LARGE)
    if takes_mean:
        identity = np.eye(config.hidden_size, dtype=np.float32)
        tensors |= {f"{block.v.name}.weight": identity, f"{block.o.name}.weight": _LARGE * identity}
    return tensors


def _neutral(shapes: dict[str, Shape]) -> dict[str, Array]:
    """Returns ones for a norm's gains, and zeros for all else."""
    return {
        name: np.broadcast_to(np.float32(len(shape) == 1 and name.endswith(".weight")), shape)
        for name, shape in shapes.items()
    }
