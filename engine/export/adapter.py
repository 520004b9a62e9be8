"""Writes LoRA adapters as peft saves one. No weight of the base model is read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tiletune.engine.export.content import Content, safetensors
from tiletune.engine.export.options import ExportDtype
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.config import Config
from tiletune.engine.models.layers import Linear
from tiletune.engine.models.lora import Adapter, adapter_names
from tiletune.engine.models.weights import ADAPTER_FILE
from tiletune.engine.tensor_file import Shape, TensorFile
from tiletune.engine.training.config_folder import json_bytes


class AdapterStack(NamedTuple):
    """Holds adapters that were each trained on the model that the one before made, and the base under them all."""

    adapters: Sequence[Adapter]
    base: str  # a hub id, or ./NAME for a folder that the user supplies
    revision: str | None = None  # the hub's
    own_files: Mapping[str, TensorFile] = {}  # the last adapter's head and calibration


def adapter_files(stack: AdapterStack, config: Config, dtype: ExportDtype) -> dict[str, Content]:
    """Returns peft's two files for one adapter that does what the whole stack does.

    B₁A₁ + B₂A₂ = [B₁ B₂] [A₁; A₂], so adapters join exactly into one whose rank is the sum of theirs.
    An encoder's goes on the bare body, whose layers' names lack the family's prefix.
    """
    adapters = stack.adapters
    rank = sum(adapter.rank for adapter in adapters)
    alpha = adapters[-1].alpha * (rank / adapters[-1].rank)
    saved = {name for adapter in adapters for name in adapter.file.entries}
    layers = [layer for layer in config.build().linear_layers() if adapter_names(layer.name)[0] in saved]
    layer_of = {name: layer for layer in layers for name in adapter_names(layer.name)}
    prefix = config.name_prefix if config.is_encoder else ""
    own_names = {name.replace(f"base_model.model.{prefix}", "base_model.model.", 1): name for name in layer_of}
    shapes = {name: _shape(name, layer_of[own], rank) for name, own in own_names.items()}

    def part(adapter: Adapter, name: str) -> Floats:
        if name not in adapter.file.entries:  # it has fewer blocks than another
            return np.zeros(_shape(name, layer_of[name], adapter.rank), np.float32)
        values = adapter.file.read(name)
        return values if _is_a(name) else values * np.float32(adapter.alpha / adapter.rank / (alpha / rank))

    def joined(name: str) -> list[Floats]:
        return [np.concatenate([part(adapter, own_names[name]) for adapter in adapters], axis=0 if _is_a(name) else 1)]

    settings: dict[str, object] = {
        "peft_type": "LORA",
        "task_type": "FEATURE_EXTRACTION" if config.is_encoder else "CAUSAL_LM",
        "base_model_name_or_path": stack.base,
        "revision": stack.revision,
        "r": rank,
        "lora_alpha": alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "fan_in_fan_out": not any(layer.transposed for layer in layers),
        **_targets(layers, config),
    }
    metadata = adapters[-1].file.metadata | {"rank": str(rank), "alpha": str(alpha)}
    return {
        "adapter_config.json": Content.of(json_bytes(settings)),
        ADAPTER_FILE: safetensors(shapes, joined, dtype, metadata),
    }


def _targets(layers: Sequence[Linear], config: Config) -> dict[str, object]:
    """Returns the settings by which peft finds the layers that have an adapter."""
    if config.is_encoder:  # whole names, since a pooler's layer and a pooling block's end as these do
        return {"target_modules": [layer.name.removeprefix(config.name_prefix) for layer in layers]}
    targets: dict[str, object] = {"target_modules": sorted({layer.name.rpartition(".")[2] for layer in layers})}
    # A layer's name starts with its block's, such as model.layers.7 or transformer.h.7.
    blocks = sorted({int(layer.name.split(".")[2]) for layer in layers})
    if len(blocks) < getattr(config, config.depth_key):
        targets |= {"layers_to_transform": blocks, "layers_pattern": layers[0].name.split(".")[1]}
    return targets


def _is_a(name: str) -> bool:
    return ".lora_A." in name


def _shape(name: str, layer: Linear, rank: int) -> Shape:
    return (rank, layer.inputs) if _is_a(name) else (layer.outputs, rank)
