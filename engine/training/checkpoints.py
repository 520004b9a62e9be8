"""A run's checkpoints. Each is checkpoints/step-N/: the trained tensors, the optimiser's moments and checkpoint.json.

Only a wrong checksum proves that a checkpoint is damaged. An error in reading one is raised as it is, since the
disk may be back in a moment.
"""

import json
import re
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from tiletune.engine import checksums, tensor_file
from tiletune.engine.durable import Workspace
from tiletune.engine.errors import ModelError, TemporaryError
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.kernels.arrays import Array
from tiletune.engine.kernels.bfloat16 import BFLOAT16, largest_magnitude
from tiletune.engine.models.weights import ADAPTER_FILE, MODEL_FILE, OWN_FILES
from tiletune.engine.npu.ledger import LedgerState
from tiletune.engine.operating_system import is_in_use
from tiletune.engine.training.choice import Leader
from tiletune.engine.training.events import Checkpoint, MetricsRow, Results

STATE_FILE = "checkpoint.json"
OPTIMIZER_FILE = "optimizer.safetensors"

_FILES = (STATE_FILE, MODEL_FILE, ADAPTER_FILE, OPTIMIZER_FILE, *OWN_FILES)
_FOLDER_NAME = re.compile(r"step-([1-9][0-9]*)")


class FoldAnswer(BaseModel):
    """Holds the answer for one row, from a model that was trained without it."""

    prediction: Prediction
    distance: float


class RunState(BaseModel):
    """Holds all of a run's state but its tensors. Its place in the data and in the schedule follow from the step."""

    row: MetricsRow = MetricsRow(step=0)  # of the latest step
    reported: bool = False  # whether that step has been evaluated, sampled and reported
    results: Results = Results()
    kernel: str = ""
    step_seconds: float = 0.0
    head_seconds: float = 0.0  # of those, an encoder's first step
    computed_tokens: int = 0
    joules_to_best: float | None = None
    evaluations_since_best: int = 0
    evaluation_seconds: float = 0.0  # of the latest
    sample_seconds: float = 0.0
    fitted_steps: int | None = None  # the run's length, once `budget.fit` has chosen it
    step_ends: list[float] = []  # until then, the run's seconds at the end of each step
    fold_answers: dict[int, FoldAnswer] = {}  # by row, while a run is being scored out of fold
    ledger: LedgerState = LedgerState()
    leader: Leader | None = None  # release 0.2.0 and those before it stored none

    @property
    def best_trained_step(self) -> int | None:
        """The step that the run may choose in place of its last, whether or not it beats the base model."""
        return self.leader.standing.step if self.leader else self.results.best_step or None


class Saved(BaseModel):
    """What checkpoint.json holds."""

    format_version: Literal[1] = 1
    created_at: int
    state: RunState
    checksums: dict[str, int]  # CRC-32 of each file

    @property
    def step(self) -> int:
        return self.state.row.step

    @property
    def resumable(self) -> bool:
        return OPTIMIZER_FILE in self.checksums

    @property
    def ends_the_run(self) -> bool:
        return self.state.results.end_reason is not None


class NotFiniteError(Exception):
    """Tensors that hold NaN or infinity are never saved."""


class Checkpoints:
    """Reads the checkpoints in a run's directory."""

    def __init__(self, directory: Path) -> None:
        self.root = directory / "checkpoints"

    def folder(self, step: int) -> Path:
        return self.root / f"step-{step}"

    def steps(self) -> list[int]:
        """Lists the steps that have a checkpoint, in order. Strays, such as `step-50 copy`, are left out."""
        names = [path.name for path in self.root.iterdir()] if self.root.exists() else []
        steps = [int(found[1]) for name in names if (found := _FOLDER_NAME.fullmatch(name))]
        return sorted(step for step in steps if self._files(step))

    def read(self, step: int) -> Saved | None:
        """Reads a checkpoint.json, or returns None if it is damaged. Fields that a later release added are ignored."""
        content = (self.folder(step) / STATE_FILE).read_bytes()
        try:
            fields = json.loads(content)
        except ValueError:
            return None
        if not isinstance(fields, dict) or fields.pop("checksum", None) != checksums.of_json(fields):
            return None
        try:
            saved = Saved.model_validate(fields, extra="ignore")
        except ValidationError as error:
            message = f"A newer tiletune wrote the checkpoint of step {step}. Upgrade tiletune to use it."
            raise TemporaryError(message, code="newer_checkpoint") from error
        return saved if saved.step == step else None

    def is_whole(self, saved: Saved, *, with_optimizer: bool = True) -> bool:
        names = [name for name in saved.checksums if with_optimizer or name != OPTIMIZER_FILE]
        return all(checksums.of_file(self.folder(saved.step) / name) == saved.checksums[name] for name in names)

    def whole_folder(self, step: int) -> Path:
        """Returns a checkpoint's folder, once its weights have been checked."""
        saved = self.read(step)
        if not saved or not self.is_whole(saved, with_optimizer=False):
            message = f"The checkpoint of step {step} is damaged. Choose another."
            raise ModelError(message, param="checkpoint", code="damaged_checkpoint")
        return self.folder(step)

    def describe(self, saved: Saved) -> Checkpoint:
        return Checkpoint(
            step=saved.step,
            created_at=saved.created_at,
            train_loss=saved.state.row.train_loss,
            valid_loss=saved.state.row.valid_loss,
            valid_score=saved.state.row.valid_score,
            resumable=saved.resumable,
            size_bytes=self.size_bytes(saved.step),
        )

    def size_bytes(self, step: int) -> int:
        return sum(path.stat().st_size for path in self._files(step))

    def _files(self, step: int) -> list[Path]:
        return [path for name in _FILES if (path := self.folder(step) / name).exists()]


class CheckpointWriter(Checkpoints):
    """Saves and removes checkpoints, for as long as its workspace exists."""

    def __init__(self, directory: Path, workspace: Workspace) -> None:
        super().__init__(directory)
        self._workspace = workspace

    def save(self, state: RunState, files: Mapping[str, Mapping[str, Array]], metadata: Mapping[str, str]) -> None:
        """Saves the latest step. If it has a checkpoint already, this adds the files that it lacks."""
        step = state.row.step
        folder = self.folder(step)
        earlier = self.read(step) if (folder / STATE_FILE).exists() else None
        saved = Saved(created_at=int(time.time()), state=state, checksums=earlier.checksums if earlier else {})
        if earlier:
            for name in files.keys() - saved.checksums.keys():
                with self._workspace.new_file(folder / name) as path:
                    saved.checksums[name] = _write(path, files[name], metadata)
            self._rewrite(saved)
            return
        with self._workspace.new_folder(folder) as scratch:
            saved.checksums = {name: _write(scratch / name, files[name], metadata) for name in files}
            (scratch / STATE_FILE).write_bytes(_encode(saved))
            self.root.mkdir(exist_ok=True)
            if folder.exists():
                self.set_aside(step)

    def drop_optimizer(self, saved: Saved) -> None:
        if saved.checksums.pop(OPTIMIZER_FILE, None) is not None:
            self._rewrite(saved)
        if (path := self.folder(saved.step) / OPTIMIZER_FILE).exists():
            self._remove_unless_in_use(path)

    def remove(self, step: int) -> None:
        self._remove_unless_in_use(self.folder(step))

    def set_aside(self, step: int) -> str:
        """Renames a folder that cannot be used, so that what is left in it can still be rescued. Returns its name."""
        name = f"damaged-step-{step}-{time.time_ns()}"
        self._workspace.move(self.folder(step), self.root / name)
        return name

    def _remove_unless_in_use(self, path: Path) -> None:
        """Removes a file or a folder. Windows keeps one that is being read, which is then left for the next save."""
        try:
            self._workspace.remove(path)
        except OSError as error:
            if not is_in_use(error):
                raise

    def _rewrite(self, saved: Saved) -> None:
        with self._workspace.new_file(self.folder(saved.step) / STATE_FILE) as path:
            path.write_bytes(_encode(saved))


def worth_keeping(all_saved: list[Saved]) -> list[Saved]:
    """Chooses the checkpoints to keep, from a list in the order of their steps.

    A run keeps its latest checkpoint, and the two latest that it can resume from. For each, it also keeps the best
    weights up to that step, so that going back loses no best. A run that has ended keeps its latest two and its best.
    """
    if not all_saved:
        return []
    latest = all_saved[-1]
    if latest.ends_the_run:
        steps = {saved.step for saved in all_saved[-2:]} | {latest.state.best_trained_step}
    else:
        anchors = [latest, *[saved for saved in all_saved if saved.resumable][-2:]]
        steps = {step for saved in anchors for step in (saved.step, saved.state.best_trained_step)}
    return [saved for saved in all_saved if saved.step in steps]


def _write(path: Path, tensors: Mapping[str, Array], metadata: Mapping[str, str]) -> int:
    """Writes a safetensors file, and returns its checksum."""

    def finite(name: str) -> Array:
        if not largest_magnitude(tensors[name]) < 1e38:
            raise NotFiniteError(name)
        return tensors[name]

    shapes = {name: x.shape for name, x in tensors.items()}
    narrow = {name for name, x in tensors.items() if x.dtype == BFLOAT16}
    with path.open("wb") as file, ThreadPoolExecutor(1) as beside:
        checksum = beside.submit(checksums.of_pieces, tensor_file.encode(shapes, finite, metadata, narrow))
        file.writelines(tensor_file.encode(shapes, tensors.__getitem__, metadata, narrow))
    return checksum.result()


def _encode(saved: Saved) -> bytes:
    fields = saved.model_dump(mode="json")
    return json.dumps(fields | {"checksum": checksums.of_json(fields)}, indent=1).encode()
