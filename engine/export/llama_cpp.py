"""Writes a GGUF file for llama.cpp, a tensor at a time."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType

from tiletune.engine.export.content import Content, rows_of, to_bytes
from tiletune.engine.export.gguf_families import GgufFamily
from tiletune.engine.export.options import ExportDtype
from tiletune.engine.export.tuned import TunedModel
from tiletune.engine.export.vocabulary import add_tokenizer
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.weights import Weights
from tiletune.engine.tensor_file import Shape

GGUF_FILE = "model.gguf"

_TYPES = {
    "float32": (TensorType.F32, gguf.LlamaFileType.ALL_F32),
    "bfloat16": (TensorType.BF16, gguf.LlamaFileType.MOSTLY_BF16),
    "q8_0": (TensorType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
    "q4_0": (TensorType.Q4_0, gguf.LlamaFileType.MOSTLY_Q4_0),
}
_VALUE_TYPES = {int: gguf.GGUFValueType.UINT32, float: gguf.GGUFValueType.FLOAT32, str: gguf.GGUFValueType.STRING}


class _Tensor(NamedTuple):
    """Describes a tensor as the GGUF file holds it."""

    name: str
    shape: Shape
    dtype: ExportDtype
    rows: Iterable[Floats]

    @property
    def type(self) -> TensorType:
        return _TYPES[self.dtype][0]

    @property
    def size_bytes(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.type))


def encode(weights: Weights, model: TunedModel, name: str, dtype: ExportDtype, family: GgufFamily) -> Content:
    """Returns a GGUF file of a model of that family. The header is made at once, so a fault shows before it is sent."""
    tensors = list(_tensors(weights, family, dtype))
    header = _header(weights, model, name, dtype, family, tensors)

    def pieces() -> Iterator[bytes]:
        yield header + _padding(len(header))
        for tensor in tensors:
            yield from (to_bytes(rows, tensor.dtype, dither=weights.from_bfloat16) for rows in tensor.rows)
            yield _padding(tensor.size_bytes)

    return Content(pieces(), sum(tensor.size_bytes for tensor in tensors))


def _tensors(weights: Weights, family: GgufFamily, dtype: ExportDtype) -> Iterator[_Tensor]:
    """Lists the file's tensors, without reading any yet. llama.cpp wants each linear layer's outputs first."""
    config = weights.config
    architecture = next(key for key, value in gguf.MODEL_ARCH_NAMES.items() if value == family.architecture)
    names = gguf.get_tensor_name_map(architecture, getattr(config, config.depth_key))
    to_transpose = {name for name, layer in weights.linear_layers.items() if not layer.transposed}

    def rearrange(name: str, tensor: Floats) -> Floats:
        return family.layout(name, tensor.T if name in to_transpose else tensor)

    for name, stored_shape in weights.shapes.items():
        gguf_name = str(names.get_name(name, try_suffixes=(".weight", ".bias")))
        shape = stored_shape[::-1] if name in to_transpose else stored_shape
        yield _Tensor(gguf_name, shape, _dtype_of(gguf_name, shape, dtype), rows_of(weights, name, rearrange))
    for gguf_name, values in family.extra_tensors.items():
        yield _Tensor(gguf_name, values.shape, "float32", [values])


def _dtype_of(name: str, shape: Shape, asked: ExportDtype) -> ExportDtype:
    """Chooses a tensor's dtype. As in llama.cpp's own files, those that rounding would hurt most are kept wider."""
    block_values = gguf.GGML_QUANT_SIZES[_TYPES[asked][0]][0]
    if len(shape) == 1 or name == "position_embd.weight" or shape[-1] % block_values:
        return "float32"
    if asked == "q4_0" and name in ("token_embd.weight", "output.weight"):
        return "q8_0"
    return asked


def _header(
    weights: Weights, model: TunedModel, name: str, dtype: ExportDtype, family: GgufFamily, tensors: list[_Tensor]
) -> bytes:
    config = weights.config
    with tempfile.TemporaryDirectory() as scratch:  # the library writes only to a path
        writer = gguf.GGUFWriter(Path(scratch, GGUF_FILE), family.architecture)
        writer.add_name(name)
        writer.add_file_type(_TYPES[dtype][1])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        if model.is_greedy:
            writer.add_float32("general.sampling.temp", 0)
        sizes = {"context_length": config.context_length, "embedding_length": config.body().tokens.width}
        for key, value in {**sizes, **family.settings}.items():
            writer.add_key_value(f"{family.architecture}.{key}", value, _VALUE_TYPES[type(value)])
        add_tokenizer(writer, model, config.vocab_size)
        for tensor in tensors:
            writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.size_bytes, tensor.type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        return Path(scratch, GGUF_FILE).read_bytes()


def _padding(size_bytes: int) -> bytes:
    return bytes(-size_bytes % gguf.GGUF_DEFAULT_ALIGNMENT)
