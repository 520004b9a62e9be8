"""Gives layers their tensors."""

from functools import partial
from typing import Protocol

from tiletune.engine.backends.blocks import block_kind, hold_in_blocks
from tiletune.engine.backends.protocol import Backend
from tiletune.engine.backends.weight import Purpose, Use, Weight
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.kernels.quantized import Quantization
from tiletune.engine.models.gradients import Parameter
from tiletune.engine.tensor_file import Shape


class TensorSource(Protocol):
    shapes: dict[str, Shape]
    from_bfloat16: bool

    def read(self, name: str, out: Floats | None = None) -> Floats: ...

    def read_rows(self, name: str, rows: slice) -> Floats: ...


class Loader:
    """Reads tensors for one purpose, and hands each matrix to the backend to hold."""

    def __init__(
        self, source: TensorSource, backend: Backend, purpose: Purpose, quantization: Quantization | None = None
    ) -> None:
        self.parameters: dict[str, Parameter] = {}  # the trained tensors, in the order in which they were read
        self._source, self._backend, self._purpose = source, backend, purpose
        self._quantization = quantization

    def tensor(self, name: str) -> tuple[Floats, Parameter | None]:
        """Returns a tensor in float32, with its `Parameter` if it is trained."""
        if self._purpose != "trained":
            return self._source.read(name), None
        values = self._source.read(name, self._backend.ops.empty(self._source.shapes[name]))
        self.parameters[name] = Parameter(values, self._backend)
        return values, self.parameters[name]

    def optional(self, name: str) -> tuple[Floats | None, Parameter | None]:
        """Does what `tensor` does, for a bias that the model may not have."""
        return self.tensor(name) if name in self._source.shapes else (None, None)

    def matrix(
        self, name: str, use: Use, *, transposed: bool = False, quantizable: bool = True
    ) -> tuple[Weight, Parameter | None]:
        """Returns a matrix as the backend holds it, with its `Parameter` if it is trained."""
        shape, from_bfloat16 = self._source.shapes[name], self._source.from_bfloat16
        width = shape[0] if use == "linear" and not transposed else shape[1]
        if quantizable and (kind := block_kind(self._quantization, use, width)):
            read_rows, threads = partial(self._source.read_rows, name), self._backend.threads
            return hold_in_blocks(read_rows, shape, use, kind, transposed=transposed, threads=threads), None
        values, parameter = self.tensor(name)
        weight = self._backend.hold(values, use, self._purpose, transposed=transposed, from_bfloat16=from_bfloat16)
        return weight, parameter
