"""When a run saves, what it keeps, and where it resumes."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path

from tiletune.engine.durable import Workspace
from tiletune.engine.errors import StorageError
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.weights import ADAPTER_FILE, CALIBRATION_FILE, HEAD_FILE, MODEL_FILE, Weights, read_into
from tiletune.engine.operating_system import clock_while_awake
from tiletune.engine.tensor_file import TensorFile
from tiletune.engine.training.checkpoints import OPTIMIZER_FILE, CheckpointWriter, RunState, Saved, worth_keeping
from tiletune.engine.training.events import CheckpointsChanged, Event, Notice
from tiletune.engine.training.spec import RunSpec
from tiletune.engine.training.stepper import Stepper

CLOCK_SHARE = 0.015  # of the run's time, for checkpoints that come by the clock
LEAST_INTERVAL_SECONDS = 30.0
ASSUMED_BYTES_PER_SECOND = 600e6  # until a checkpoint has been timed


def weights_seconds(stepper: Stepper) -> float:
    """Estimates how long the trained tensors take to save, without their moments."""
    return sum(parameter.values.nbytes for parameter in stepper.parameters.values()) / ASSUMED_BYTES_PER_SECOND


class Saver:
    def __init__(self, spec: RunSpec, directory: Path, workspace: Workspace) -> None:
        self._spec, self._checkpoints = spec, CheckpointWriter(directory, workspace)
        self.directory, self.workspace = directory, workspace
        self._weights_file = ADAPTER_FILE if spec.lora else MODEL_FILE
        self._cost_seconds: float | None = None
        self._last_time = clock_while_awake()

    def find_start(self) -> Generator[Event, None, Saved | None]:
        """Returns the latest whole checkpoint that the run can go on from, or that ends it."""
        for step in reversed(self._checkpoints.steps()):
            try:
                saved = self._checkpoints.read(step)
                if saved and not (saved.resumable or saved.ends_the_run):
                    continue
                if saved and self._checkpoints.is_whole(saved):
                    return saved
            except OSError as error:
                raise StorageError(
                    f"The checkpoint of step {step} cannot be read ({error.strerror}). Check the disk, then resume "
                    f"the job. To go on from the checkpoint before, move the job's checkpoints/step-{step} away."
                ) from error
            yield self._set_aside(step)
        return None

    def restore(self, stepper: Stepper, step: int) -> None:
        """Reads a checkpoint's weights and moments into a stepper."""
        self.read_weights(stepper, step)
        moments = TensorFile(self._checkpoints.folder(step) / OPTIMIZER_FILE)
        for name, moment in stepper.optimizer.moments.items():
            moments.read(name, moment)

    def read_weights(self, stepper: Stepper, step: int) -> None:
        stepper.read_parameters(self._checkpoints.folder(step) / self._weights_file)
        if stepper.head_parameters:
            read_into(stepper.head_parameters, TensorFile(self._checkpoints.folder(step) / HEAD_FILE))

    def calibration_of(self, step: int) -> Calibration | None:
        path = self._checkpoints.folder(step) / CALIBRATION_FILE
        return Calibration.read(TensorFile(path)) if path.is_file() else None

    def has_weights(self, step: int) -> bool:
        """Tells whether a step's weights are saved and undamaged."""
        try:
            saved = self._checkpoints.read(step)
            return bool(saved and self._checkpoints.is_whole(saved, with_optimizer=False))
        except FileNotFoundError:
            return False

    def is_due(self, stepper: Stepper, step: int) -> bool:
        """Tells whether it is time for a checkpoint that the run can resume from."""
        if self._spec.checkpoint_every:
            return step % self._spec.checkpoint_every == 0
        if self._cost_seconds is None:
            moment_bytes = sum(moment.nbytes for moment in stepper.optimizer.moments.values())
            self._cost_seconds = weights_seconds(stepper) + moment_bytes / ASSUMED_BYTES_PER_SECOND
        return clock_while_awake() - self._last_time >= max(LEAST_INTERVAL_SECONDS, self._cost_seconds / CLOCK_SHARE)

    def save(self, stepper: Stepper, base: Weights, state: RunState, *, resumable: bool) -> Iterator[Event]:
        start, lora = clock_while_awake(), self._spec.lora
        held = {self._weights_file: stepper.parameters, HEAD_FILE: stepper.head_parameters}
        files = {file: {name: each.values for name, each in own.items()} for file, own in held.items() if own}
        if calibration := stepper.model.calibration:
            files[CALIBRATION_FILE] = calibration.tensors()
        if resumable:
            files[OPTIMIZER_FILE] = stepper.optimizer.moments
        self._checkpoints.save(state, files, lora.header() if lora else base.metadata)
        yield from self.tidy(state.row.step)
        if resumable:
            self._last_time = clock_while_awake()
            self._cost_seconds = self._last_time - start

    def tidy(self, latest_step: int) -> Iterator[Event]:
        """Reports the checkpoints that are worth keeping, and then removes the others.

        Those past `latest_step` hold weights without moments, which the run is about to make again.
        """
        checkpoints, all_saved = self._checkpoints, []
        for step in checkpoints.steps():
            with suppress(FileNotFoundError):  # a folder that has lost its checkpoint.json is left alone
                if saved := checkpoints.read(step):
                    all_saved.append(saved)
                else:
                    yield self._set_aside(step)
        kept = worth_keeping([saved for saved in all_saved if saved.step <= latest_step])
        if kept and kept[-1].ends_the_run:
            for saved in kept:
                checkpoints.drop_optimizer(saved)
        yield CheckpointsChanged(checkpoints=tuple(map(checkpoints.describe, kept)))
        for saved in all_saved:
            if saved not in kept:
                checkpoints.remove(saved.step)

    def _set_aside(self, step: int) -> Notice:
        name = self._checkpoints.set_aside(step)
        message = f"The checkpoint of step {step} is damaged, and is not used. It is kept as checkpoints/{name}."
        return Notice(level="warn", message=message)
