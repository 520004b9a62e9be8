"""Measures a preference run's pairs with its starting model once, and keeps the result in the run's directory.

So no second model is in memory. The file holds the losses of both replies: first of the held-out pairs that are scored,
and then of the training pairs that the steps will take, in the order of the first epoch.
"""

import zlib
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path

import numpy as np

from tiletune.engine import tensor_file
from tiletune.engine.data.tokens.dataset import Dataset, Example, Examples
from tiletune.engine.durable import Workspace
from tiletune.engine.errors import ModelError, NotFiniteOutputError
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.objectives.preference import Pair, leads
from tiletune.engine.operating_system import clock_while_awake
from tiletune.engine.training import schedule
from tiletune.engine.training.events import Notice
from tiletune.engine.training.spec import RunSpec
from tiletune.engine.training.stepper import Stepper

REFERENCE_FILE = "reference.safetensors"

_FORMAT_VERSION = "1"
_SAVING_SECONDS = 30.0


class Reference(Examples):
    """Serves the training pairs, each with the starting model's lead, once `measure` has completed them."""

    def __init__(self, spec: RunSpec, dataset: Dataset, directory: Path, workspace: Workspace) -> None:
        self._dataset, self._path, self._workspace = dataset, directory / REFERENCE_FILE, workspace
        h, pairs = spec.hyperparameters, len(dataset.train)
        steps = schedule.total_steps(h, pairs)
        self._order = schedule.order_of(pairs, spec.seed, 0) if spec.shuffle else np.arange(pairs)
        trained = self._order[: steps * h.batch_size * h.gradient_accumulation_steps]
        self.most_steps = steps if len(trained) < pairs else None  # for which it has the pairs
        self._held_out = dataset.validation.spread(spec.eval_tokens)
        self._places = np.full(pairs, len(self._held_out) + pairs)  # of each training pair among the losses
        self._places[trained] = len(self._held_out) + np.arange(len(trained))
        self._losses: Floats = np.zeros((len(self._held_out) + len(trained), 2), np.float32)
        self._done = self._read()

    def __len__(self) -> int:
        return len(self._dataset.train)

    def __getitem__(self, index: int) -> Pair:
        return Pair(self._dataset.train[index], leads(self._losses[[self._places[index]]]).item())

    @property
    def is_whole(self) -> bool:
        return self._done == len(self._losses)

    @property
    def held_out(self) -> Floats:
        """Returns the (pairs, 2) losses of the replies of the pairs that are scored."""
        return self._losses[: len(self._held_out)]

    def measure(self, stepper: Stepper, should_stop: Callable[[], object]) -> Generator[Notice, None, bool]:
        """Measures the pairs that are left, with a stepper that is as before step 1. Returns False if it was stopped.

        It goes on from the end of a pass, so the passes and their bits are the same however often it stops.
        """
        total, saved = len(self._losses), clock_while_awake()
        yield Notice(level="info", message=f"Measuring {total - self._done:,} pairs with the starting model, once.")
        for group in stepper.passes(Pair(self._stored(place)) for place in range(self._done, total)):
            if should_stop():
                break
            losses = stepper.token_losses(group)
            if not np.isfinite(losses).all():
                raise NotFiniteOutputError
            self._losses[self._done : self._done + len(group)] = losses
            self._done += len(group)
            if clock_while_awake() - saved >= _SAVING_SECONDS and not self.is_whole:
                self._write()
                saved = clock_while_awake()
                yield Notice(level="info", message=f"Measured {self._done:,} of {total:,} pairs.")
        self._write()
        return self.is_whole

    def _stored(self, place: int) -> Example:
        if place < len(self._held_out):
            return self._dataset.validation[self._held_out[place]]
        return self._dataset.train[int(self._order[place - len(self._held_out)])]

    def _header(self, losses: Floats) -> dict[str, str]:
        """Returns what shows that some losses are undamaged, and are of these pairs in this order."""
        order = np.concatenate([np.array(self._held_out, np.int64), self._order]).astype("<i8")
        checksum = zlib.crc32(losses.tobytes(), zlib.crc32(order.tobytes()))
        return {"format_version": _FORMAT_VERSION, "data": self._dataset.summary.fingerprint, "crc32": str(checksum)}

    def _read(self) -> int:
        """Takes the losses that are stored, and returns their number. A file that is of no use counts as none."""
        with suppress(FileNotFoundError, ModelError, KeyError):
            file = tensor_file.TensorFile(self._path)
            losses = file.read("losses")
            if self._header(losses).items() <= file.metadata.items():
                count = min(len(losses), len(self._losses))  # `budget.fit` may have shortened the run since
                self._losses[:count] = losses[:count]
                return count
        return 0

    def _write(self) -> None:
        losses = self._losses[: self._done]
        with self._workspace.new_file(self._path) as path, path.open("wb") as file:
            file.writelines(tensor_file.encode({"losses": losses.shape}, lambda _: losses, self._header(losses)))
