"""Writes a tuned encoder as one of transformers' own classifiers, or bare if it has no head. Neither needs our code.

Our head reads a token's state or the pooled states, centred and scaled (objectives/pooled.py). The tensors that are
added here make transformers compute the same. Their factors are powers of two, which bfloat16 holds exactly.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tiletune.engine.errors import SettingError
from tiletune.engine.export.content import Content, rows_of, safetensors
from tiletune.engine.export.options import ExportDtype
from tiletune.engine.export.outputs import OUTPUTS, folded_head
from tiletune.engine.kernels.arrays import Array
from tiletune.engine.models.bert import BertBlock, BertConfig, DistilBertConfig
from tiletune.engine.models.config import Config
from tiletune.engine.models.encoder import POOLING_BLOCK_KEY
from tiletune.engine.models.modernbert import ModernBertConfig
from tiletune.engine.models.weights import Weights
from tiletune.engine.tensor_file import Shape
from tiletune.engine.text.task import Task

_LARGE = 2.0**24  # beside a term that is so many times larger, float32 keeps nothing of a residual or an epsilon
_SMALL = 2.0**-16  # tanh is linear for a normalised vector that is scaled by this
_BFLOAT16_SPREADS = 16  # beyond so many from zero, bfloat16 can round a number by over a sixteenth of a spread
_HEAD_KEYS = ("num_labels", "_num_labels", "problem_type", "id2label", "label2id")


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


def with_outputs(fields: dict[str, Any], config: Config, task: Task) -> dict[str, Any]:
    """Returns the fields of a base's config.json, with the task's outputs and without any block that only pools."""
    outputs = OUTPUTS[task.name]
    names = outputs.names(task)
    own = {
        "architectures": [_NAMES[config.model_type].family + outputs.model_class],
        "problem_type": outputs.problem_type,
        "id2label": dict(enumerate(names)),
        "label2id": {name: number for number, name in enumerate(names)},
        config.depth_key: getattr(config, config.depth_key),
    }
    kept = {key: value for key, value in fields.items() if key not in (*_HEAD_KEYS, POOLING_BLOCK_KEY)}
    return kept | {key: value for key, value in own.items() if value}


def encoder_config(fields: dict[str, Any], config: Config, task: Task) -> dict[str, Any]:
    """Returns the fields of a base's config.json, changed to those of the task's model in transformers."""
    assert task.encoder
    fields = with_outputs(fields, config, task)
    if not OUTPUTS[task.name].has_head:
        return fields
    if isinstance(config, BertConfig):
        return fields | {config.depth_key: getattr(config, config.depth_key) + 1, POOLING_BLOCK_KEY: True}
    pooling = {"classifier_pooling": task.encoder.pooling, "classifier_activation": "linear", "classifier_bias": False}
    return fields | pooling


def encoder_tensors(weights: Weights, task: Task, dtype: ExportDtype) -> Content:
    """Returns a model.safetensors with the encoder, any adapter fused into it, and any classifier."""
    config, has_head = weights.config, OUTPUTS[task.name].has_head
    if dtype != "float32":
        _check_rounding(config, task, dtype)
    added = _classifier(weights, task) if has_head else _pooler(config)
    own_names = {name if has_head else name.removeprefix(config.name_prefix): name for name in weights.shapes}

    def rows(name: str) -> Iterable[Array]:
        return [np.atleast_2d(added[name]).astype(np.float32)] if name in added else rows_of(weights, own_names[name])

    shapes = {name: weights.shapes[own] for name, own in own_names.items()}
    shapes |= {name: tensor.shape for name, tensor in added.items()}
    return safetensors(shapes, rows, dtype, weights.metadata, dither=weights.from_bfloat16)


def _check_rounding(config: Config, task: Task, dtype: ExportDtype) -> None:
    """Refuses a narrow dtype where the outputs are small differences of large terms."""
    if isinstance(config, DistilBertConfig) and OUTPUTS[task.name].model_class == "ForSequenceClassification":
        message = f"DistilBERT's classifier in transformers would give other answers in {dtype}. Choose float32."
        raise SettingError(message, param="dtype")
    if task.scale and abs(task.scale.mean) > _BFLOAT16_SPREADS * task.scale.spread:
        message = f"The model's numbers lie too near each other, for their size, to differ in {dtype}. Choose float32."
        raise SettingError(message, param="dtype")


def _pooler(config: Config) -> dict[str, Array]:
    """Returns the layer that a bare BERT or RoBERTa would report as missing. No embedding passes through it."""
    if not isinstance(config, BertConfig) or isinstance(config, DistilBertConfig):
        return {}
    width = config.hidden_size
    return {"pooler.dense.weight": np.eye(width, dtype=np.float32), "pooler.dense.bias": np.zeros(width, np.float32)}


def _classifier(weights: Weights, task: Task) -> dict[str, Array]:
    assert task.encoder
    config, names = weights.config, _NAMES[weights.config.model_type]
    weight, bias = folded_head(weights, task)
    width = weight.shape[1]
    identity = np.eye(width, dtype=np.float32)
    added: dict[str, Array]
    if isinstance(config, ModernBertConfig):  # its head pools and normalises by itself
        added = _neutral(config.norm("head.norm").shapes()) | {f"{names.dense}.weight": _LARGE * identity}
        return added | {f"{names.logits}.weight": weight, f"{names.logits}.bias": bias}

    assert isinstance(config, BertConfig)
    if OUTPUTS[task.name].is_for_each_token:
        return _pooling_block(config, takes_mean=False) | {"classifier.weight": weight, "classifier.bias": bias}
    # A shift keeps every value above ReLU's bend, since none of a normalised vector exceeds the root of its width.
    scale, shift = (1, math.ceil(width**0.5)) if isinstance(config, DistilBertConfig) else (_SMALL, 0)
    weight = weight - weight.mean(axis=1, keepdims=True)  # a centred vector's logits stay, and a shift adds nothing
    return _pooling_block(config, takes_mean=task.encoder.pooling == "mean") | {
        f"{names.dense}.weight": scale * identity,
        f"{names.dense}.bias": np.full(width, shift),
        f"{names.logits}.weight": weight / scale,
        f"{names.logits}.bias": bias,
    }


def _pooling_block(config: BertConfig, *, takes_mean: bool) -> dict[str, Array]:
    """Returns a further block that leaves a text's vector at its first token, which is all that a classifier reads.

    With queries and keys of zero, attention takes the mean of the tokens that are not padding. The MLP adds nothing.
    The first norm's gain drowns the second one's epsilon. Without the mean, it only centres and scales each token.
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
