"""The layers that the families share, each with its forward and its backward pass.

M counts a batch's tokens, and C is the model's width. A layer is first made with only its name and sizes, which is
enough to list a model's tensors. `load` then gives it their values.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from tiletune.engine.backends.weight import Use
from tiletune.engine.kernels.arrays import Array, Floats, Ints
from tiletune.engine.models.batch import Batch
from tiletune.engine.models.gradients import Parameter
from tiletune.engine.models.loader import Loader
from tiletune.engine.tensor_file import Shape


class Layer(ABC):
    """A layer that has tensors. Its name is the one that transformers gives it."""

    name: str

    @abstractmethod
    def shapes(self) -> dict[str, Shape]:
        """Returns the shape of each tensor, by its name in a checkpoint."""

    @abstractmethod
    def load(self, loader: Loader) -> None:
        """Reads the tensors. Each one that is to be trained gets a `Parameter`."""

    def parameters(self) -> list[Parameter]:
        """Lists the layer's trained tensors."""
        return [value for value in vars(self).values() if isinstance(value, Parameter)]


@dataclass(eq=False)
class Linear(Layer):
    """Computes x · W + bias, from (M, inputs) to (M, outputs)."""

    name: str
    inputs: int
    outputs: int
    has_bias: bool
    transposed: bool = True  # whether W is stored as (outputs, inputs), as torch's Linear stores it

    def shapes(self) -> dict[str, Shape]:
        weight = (self.outputs, self.inputs) if self.transposed else (self.inputs, self.outputs)
        return {f"{self.name}.weight": weight} | ({f"{self.name}.bias": (self.outputs,)} if self.has_bias else {})

    def load(self, loader: Loader) -> None:
        self.weight, self.trained_weight = loader.matrix(f"{self.name}.weight", "linear", transposed=self.transposed)
        self.bias, self.trained_bias = loader.optional(f"{self.name}.bias")

    def forward(self, x: Array, batch: Batch, add: Floats | None = None) -> Floats:
        batch.save(self, x)
        return batch.backend.matmul(x, self.weight, "forward", bias=self.bias, add=add, decoding=batch.decoding)

    def backward(self, dy: Array, batch: Batch, add: Floats | None = None) -> Floats:
        (x,) = batch.take(self)
        if self.trained_weight and self.transposed:
            self.trained_weight.add_product(dy, x)
        elif self.trained_weight:
            self.trained_weight.add_product(x, dy)
        if self.trained_bias:
            self.trained_bias.add_dense(batch.ops.column_sums(dy))
        return batch.backend.matmul(dy, self.weight.T, "input_gradient", add=add)


@dataclass(eq=False)
class Norm(Layer):
    """Normalises each row. This is LayerNorm, with a bias, if it `subtracts_mean`, and otherwise RMSNorm.

    A row may hold several `heads` of the norm's width, each of which is normalised by itself.
    """

    name: str
    width: int
    epsilon: float
    subtracts_mean: bool = False
    heads: int = 1
    for_matmul: bool = True  # whether the result feeds only matmuls
    lacks_bias: bool = False  # although it subtracts the mean

    def shapes(self) -> dict[str, Shape]:
        kinds = ("weight", "bias") if self.subtracts_mean and not self.lacks_bias else ("weight",)
        return {f"{self.name}.{kind}": (self.width,) for kind in kinds}

    def load(self, loader: Loader) -> None:
        self.weight, self.trained_weight = loader.tensor(f"{self.name}.weight")
        self.bias, self.trained_bias = loader.optional(f"{self.name}.bias")

    @property
    def gain(self) -> Floats:
        return self.weight

    def forward(self, x: Floats, batch: Batch) -> Array:
        heads = x.reshape(len(x) * self.heads, self.width)
        batch.save(self, heads)
        y = batch.ops.norm(heads, self.gain, self.bias, self.epsilon, self.subtracts_mean, for_matmul=self.for_matmul)
        return y.reshape(x.shape)

    def backward(self, dy: Floats, batch: Batch, add: Floats | None = None) -> Floats:
        (heads,) = batch.take(self)
        dx, dweight, dbias = batch.ops.norm_backward(
            dy.reshape(heads.shape), heads, self.gain, self.epsilon, self.subtracts_mean, add
        )
        if self.trained_weight:
            self.trained_weight.add_dense(dweight)
        if self.trained_bias:
            self.trained_bias.add_dense(dbias)
        return dx.reshape(dy.shape)


@dataclass(eq=False)
class Embedding(Layer):
    """A table of (rows, C), in which tokens or positions are looked up."""

    name: str
    rows: int
    width: int
    is_head: bool = False  # whether its product with the states goes into a softmax
    quantizable: bool = True  # whether `lora.quantization` applies to it

    def shapes(self) -> dict[str, Shape]:
        return {f"{self.name}.weight": (self.rows, self.width)}

    def load(self, loader: Loader) -> None:
        use: Use = "head" if self.is_head else "table"
        self.table, self.trained = loader.matrix(f"{self.name}.weight", use, quantizable=self.quantizable)

    def forward(self, indices: Ints) -> Floats:
        return self.table.rows(indices)

    def backward(self, dx: Floats, indices: Ints) -> None:
        if self.trained:
            self.trained.add_rows(indices, dx)


@dataclass(eq=False)
class Attention:
    """Attention of q (M, H·D) on k and v (M, KV·D), for H query heads and KV key heads of size D."""

    head_size: int
    window: int | None = None  # how many tokens a query sees, on one side, with its own, if not all

    def forward(self, q: Floats, k: Floats, v: Floats, batch: Batch) -> Array:
        batch.save(self, q, k, v)
        return batch.attend(self, q, k, v, self.head_size, self.window)

    def backward(self, dy: Floats, batch: Batch) -> Array:
        """Returns the gradients of q, k and v, side by side."""
        q, k, v = batch.take(self)
        return batch.ops.attention_backward(dy, q, k, v, batch.sequences, self.head_size, self.window)
