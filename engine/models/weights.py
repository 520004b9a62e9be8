"""A model's tensors on disk: a transformers folder, with a run's checkpoint laid over it if there is one."""

import copy
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.errors import ModelError
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.kernels.quantized import row_pieces
from tiletune.engine.models import lora
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.config import Config
from tiletune.engine.models.gradients import Parameter
from tiletune.engine.models.heads import PooledHead
from tiletune.engine.models.loader import Loader
from tiletune.engine.models.lora import Adapter, Lora
from tiletune.engine.models.model import Model
from tiletune.engine.models.registry import read_config
from tiletune.engine.tensor_file import Shape, TensorFile
from tiletune.engine.text.settings import damaged, read_object

MODEL_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
ADAPTER_FILE = "adapter_model.safetensors"
# These two are safetensors files under another suffix, since some programs load every *.safetensors as weights.
HEAD_FILE = "tiletune_head.tensors"  # of an encoder
CALIBRATION_FILE = "tiletune_calibration.tensors"  # of a model that was scored
OWN_FILES = (HEAD_FILE, CALIBRATION_FILE)
PICKLE_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth")

# In the header of float32 weights that were trained from bfloat16 ones, and so still lie close to that grid.
_FROM_BFLOAT16 = "tiletune.from_bfloat16"

_HEAD = "lm_head.weight"

Training = Lora | Literal["all", "nothing"]


class Weights:
    """Reads a model's tensors. Every name and shape is checked against the config as the files are opened."""

    def __init__(self, folder: Path, checkpoint: Path | None = None) -> None:
        self.folder, self.checkpoint, self.config = folder, checkpoint, read_config(folder)
        model = self.config.build()
        self.shapes = model.shapes()
        self.linear_layers = {f"{layer.name}.weight": layer for layer in model.linear_layers()}
        # A checkpoint that holds every weight needs nothing of the folder but its config.
        self.trained_file = checkpoint / MODEL_FILE if checkpoint and (checkpoint / MODEL_FILE).is_file() else None
        paths = [self.trained_file] if self.trained_file else weight_files(folder)
        self._tied = f"{model.body.tokens.name}.weight" if self.config.tie_word_embeddings else None
        self._files = list(map(TensorFile, paths))
        self._places = _locate(self.config, self.shapes, self._files, self._tied)
        self.from_bfloat16 = any(
            file.entries[name].dtype == "BF16" or _FROM_BFLOAT16 in file.metadata
            for file, name in self._places.values()
        )
        self.own_files = open_own_files(checkpoint or folder)
        self.head_file, self.calibration_file = map(self.own_files.get, OWN_FILES)
        self.adapter: Adapter | None = None
        if checkpoint and not self.trained_file:
            self.adapter = Adapter.open(checkpoint / ADAPTER_FILE)

    @property
    def metadata(self) -> dict[str, str]:
        """Returns the header fields of a file that is made from these weights."""
        return {_FROM_BFLOAT16: "true"} if self.from_bfloat16 else {}

    def read(self, name: str, out: Floats | None = None) -> Floats:
        """Returns a tensor in float32, with the adapter fused into it."""
        file, stored_name = self._places[name]
        tensor = file.read(stored_name, out)
        if self.adapter and name in self.linear_layers:
            self.adapter.fuse(tensor, self.linear_layers[name])
        return tensor

    def read_rows(self, name: str, rows: slice) -> Floats:
        """Returns consecutive rows of a matrix in float32, as they are stored: no adapter is fused into them."""
        file, stored_name = self._places[name]
        return file.read_rows(stored_name, rows)

    def ignores_a_head(self) -> bool:
        """Tells whether the config ties the head to the embedding, while the files hold a head that differs from it."""
        file = next((file for file in self._files if _HEAD in file.entries), None)
        if not self._tied or not file:
            return False
        shape = self.shapes[self._tied]
        return file.entries[_HEAD].shape != shape or any(
            (file.read_rows(_HEAD, rows) != self.read_rows(self._tied, rows)).any() for rows in row_pieces(shape)
        )

    def without_adapter(self) -> Self:
        """Returns the weights that the adapter was trained beside."""
        base = copy.copy(self)
        base.adapter = None
        return base


class TrainedWeights(Weights):
    """Reads a model whose every weight is being trained, as a checkpoint of it would be read if one were saved now."""

    def __init__(self, base: Weights, parameters: Mapping[str, Parameter]) -> None:
        self.config, self.shapes, self.from_bfloat16 = base.config, base.shapes, base.from_bfloat16
        self.adapter = self.head_file = self.calibration_file = None
        self.own_files, self._parameters = {}, parameters

    def read(self, name: str, out: Floats | None = None) -> Floats:
        return self._parameters[name].values


def open_own_files(folder: Path) -> dict[str, TensorFile]:
    """Opens those of `OWN_FILES` that a folder has."""
    return {name: TensorFile(folder / name) for name in OWN_FILES if (folder / name).is_file()}


def load_model(
    weights: Weights, backend: Backend, training: Training = "nothing", seed: int = 0
) -> tuple[Model[Any], dict[str, Parameter]]:
    """Returns the model with its tensors loaded, and by name those that a checkpoint of its training holds.

    If nothing is trained, a saved adapter is held as its run held it: apart from the frozen weights. Such a model also
    gets the head and the calibration that were saved with it.
    """
    if training != "nothing":
        return _load_layers(weights, backend, training, seed)
    if adapter := weights.adapter:
        model, parameters = _load_layers(weights.without_adapter(), backend, adapter.lora, seed)
        read_into(parameters, adapter.file)
    else:
        model, _ = _load_layers(weights, backend, training, seed)
    if isinstance(model.head, PooledHead) and (file := weights.head_file):
        model.head.make(math.prod(file.shape_of("bias")), model.body.tokens.width, backend)
        read_into(model.head.parameters, file)
    if weights.calibration_file:
        model.calibration = Calibration.read(weights.calibration_file)
    return model, {}


def read_into(parameters: Mapping[str, Parameter], file: TensorFile) -> None:
    for name, parameter in parameters.items():
        if file.shape_of(name) != parameter.values.shape:
            raise _mismatch(f"{name} in {file.path.name} is not {list(parameter.values.shape)}")
        file.read(name, parameter.values)


def _load_layers(
    weights: Weights, backend: Backend, training: Training, seed: int
) -> tuple[Model[Any], dict[str, Parameter]]:
    model = weights.config.build()
    quantization = training.quantization if isinstance(training, Lora) else None
    loader = Loader(weights, backend, "trained" if training == "all" else "frozen", quantization)
    for layer in model.layers():
        layer.load(loader)
    if isinstance(training, Lora):
        return model, lora.wrap(model.body, backend, training, seed)
    for layer in model.body.embedding_layers():
        for parameter in layer.parameters():
            parameter.is_fixed = not model.body.trains_embeddings
    return model, loader.parameters


def shard_names(index: Path) -> list[str]:
    """Returns the names of the files that a sharded model's index lists."""
    names = read_object(index).get("weight_map")
    if not isinstance(names, dict) or not all(
        isinstance(name, str) and Path(name).name == name and name.endswith(".safetensors") for name in names.values()
    ):
        raise damaged(INDEX_FILE, "its weight_map does not name safetensors files in the same folder")
    return sorted(set(names.values()))


def no_safetensors(file_names: list[str]) -> ModelError:
    pickles = [name for name in file_names if name.endswith(PICKLE_SUFFIXES)]
    found = f"has only pickle weights ({pickles[0]}), which can run code as they load" if pickles else "has no weights"
    return ModelError(
        f"The model {found}. Choose one with a {MODEL_FILE}, or convert it with transformers' save_pretrained.",
        param="model",
        code="no_safetensors",
    )


def weight_files(folder: Path) -> list[Path]:
    if (folder / MODEL_FILE).is_file():
        return [folder / MODEL_FILE]
    if not (folder / INDEX_FILE).is_file():
        raise no_safetensors(sorted(path.name for path in folder.iterdir()))
    shards = [folder / name for name in shard_names(folder / INDEX_FILE)]
    for shard in shards:
        if not shard.is_file():
            raise damaged(INDEX_FILE, f"it names {shard.name}, which is missing")
    return shards


def _locate(
    config: Config, shapes: dict[str, Shape], files: list[TensorFile], tied: str | None
) -> dict[str, tuple[TensorFile, str]]:
    """Finds each of the config's tensors: the file that has it, and its name there.

    `tied` names an embedding that is also the head. A checkpoint may hold it under either name, or under both.
    """
    places = {}
    for file in files:
        for stored_name, entry in file.entries.items():
            name = config.own_name(stored_name)
            name = name if name in shapes else config.name_prefix + name
            if name in shapes and entry.shape == shapes[name]:
                places[name] = file, stored_name
            elif name in shapes:
                raise _mismatch(f"{stored_name} is {list(entry.shape)}, but the config makes it {list(shapes[name])}")
            elif tied and stored_name == _HEAD and entry.shape == shapes[tied]:
                places.setdefault(tied, (file, stored_name))
            elif not config.has_no_use_for(stored_name):
                raise _mismatch(f"the config has no place for {stored_name}")
    if missing := [name for name in shapes if name not in places]:
        raise _mismatch(f"{missing[0]} is missing")
    return places


def _mismatch(cause: str) -> ModelError:
    return ModelError(
        f"The model's weights do not match its config.json: {cause}. Download or copy the model again.",
        param="model",
    )
