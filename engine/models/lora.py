"""LoRA: `wrap` puts adapters on a model, and `Adapter.fuse` adds a saved one into a weight."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.backends.weight import Weight
from tiletune.engine.kernels.arrays import Array, Floats
from tiletune.engine.kernels.quantized import Quantization
from tiletune.engine.models.batch import Batch
from tiletune.engine.models.body import Body
from tiletune.engine.models.gradients import Parameter
from tiletune.engine.models.layers import Linear
from tiletune.engine.record import Record
from tiletune.engine.tensor_file import TensorFile


class Lora(Record):
    """Trains a pair of low-rank matrices beside each linear layer of the blocks, and freezes all else."""

    rank: int = Field(default=8, ge=1, le=512)
    alpha: float = Field(default=16, gt=0, le=1e4, description="An adapter's output is scaled by alpha / rank.")
    layers: int | None = Field(
        default=None,
        ge=1,
        le=1024,
        description="Only so many of the last blocks get adapters, and the backward pass stops there. Null takes all.",
    )
    quantization: Quantization | None = Field(
        default=None, description="The frozen weights are held in these blocks of GGUF's. Null leaves them wide."
    )

    def frozen_blocks(self, body: Body) -> int:
        """Counts the first blocks, which have no adapters."""
        return max(0, len(body.blocks) - self.layers) if self.layers else 0

    def adapted_layers(self, body: Body) -> list[Linear]:
        """Lists the layers that get an adapter."""
        return [layer for block in body.blocks[self.frozen_blocks(body) :] for layer in block.linear_layers()]

    def header(self) -> dict[str, str]:
        """Returns the fields by which an adapter's file says how it was trained."""
        return {name: str(value) for name, value in self if value is not None}


class Adapter(NamedTuple):
    """A saved adapter."""

    file: TensorFile
    lora: Lora

    @classmethod
    def open(cls, path: Path) -> Self:
        file = TensorFile(path)
        return cls(file, Lora.model_validate(file.metadata, extra="ignore"))

    @property
    def rank(self) -> int:
        return self.lora.rank

    @property
    def alpha(self) -> float:
        return self.lora.alpha

    def fuse(self, weight: Floats, layer: Linear) -> None:
        """Adds a layer's adapter into its weight, in place, if it has one."""
        a_name, b_name = adapter_names(layer.name)
        if a_name in self.file.entries:
            a, b = self.file.read(a_name), self.alpha / self.rank * self.file.read(b_name)
            weight += b @ a if layer.transposed else a.T @ b.T


class LoraLinear(Linear):
    """Computes x · W + bias + scale · x · Aᵀ · Bᵀ, where A is (rank, inputs), B is (outputs, rank) and W is frozen."""

    def __init__(self, frozen: Linear, a: Parameter, b: Parameter, scale: float) -> None:
        super().__init__(frozen.name, frozen.inputs, frozen.outputs, frozen.has_bias, frozen.transposed)
        self.weight, self.bias = frozen.weight, frozen.bias
        self.a, self.b, self.scale = a, b, scale
        self._a_transposed = Weight.plain(a.values).T  # a view

    def forward(self, x: Array, batch: Batch, add: Floats | None = None) -> Floats:
        matmul, decoding = batch.backend.matmul, batch.decoding
        low = matmul(x, self._a_transposed, "forward", decoding=decoding)  # (M, rank)
        batch.ops.scale(low, self.scale)
        batch.save(self, x, low)
        plus = low, self.b.values.T
        return matmul(x, self.weight, "forward", plus=plus, bias=self.bias, add=add, decoding=decoding)

    def backward(self, dy: Array, batch: Batch, add: Floats | None = None) -> Floats:
        x, low = batch.take(self)
        dlow = batch.backend.matmul(dy, Weight.plain(self.b.values), "input_gradient")
        dlow *= self.scale
        self.a.add_product(dlow, x)
        self.b.add_product(dy, low)
        return batch.backend.matmul(dy, self.weight.T, "input_gradient", plus=(dlow, self.a.values), add=add)


def adapter_names(layer: str) -> tuple[str, str]:
    """Returns the names under which peft saves a layer's A and B."""
    return f"base_model.model.{layer}.lora_A.weight", f"base_model.model.{layer}.lora_B.weight"


def wrap(body: Body, backend: Backend, lora: Lora, seed: int) -> dict[str, Parameter]:
    """Gives the linear layers of a frozen body their adapters, and returns the adapters' tensors by name.

    As in peft, A starts uniform and B zero, so that an adapter at first changes nothing.
    """
    random, parameters = np.random.default_rng(seed), {}
    body.frozen_blocks = lora.frozen_blocks(body)
    for block in body.blocks[body.frozen_blocks :]:
        for attribute, layer in block.layers().items():
            if isinstance(layer, Linear):
                bound = layer.inputs**-0.5
                a = Parameter(random.uniform(-bound, bound, (lora.rank, layer.inputs)).astype(np.float32), backend)
                b = Parameter(np.zeros((layer.outputs, lora.rank), np.float32), backend)
                setattr(block, attribute, LoraLinear(layer, a, b, lora.alpha / lora.rank))
                a_name, b_name = adapter_names(layer.name)
                parameters[a_name], parameters[b_name] = a, b
    return parameters
