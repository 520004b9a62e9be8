"""The order to train a job that has been validated."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tiletune.app.processes.order import Move, ShouldStop, config_files, model_files
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.durable import Workspace
from tiletune.engine.models.registry import read_config
from tiletune.engine.training import run
from tiletune.engine.training.checkpoints import Checkpoints
from tiletune.engine.training.config_folder import CONFIG_FOLDER
from tiletune.engine.training.events import Event
from tiletune.engine.training.memory import peak_memory_bytes
from tiletune.engine.training.reference import REFERENCE_FILE
from tiletune.engine.training.spec import Host, RunSpec


@dataclass(frozen=True)
class JobOrder:
    """Trains a run in its directory, from the latest checkpoint there. `Order` explains the methods."""

    spec: RunSpec
    directory: Path

    def files(self) -> list[Path]:
        spec, checkpoints = self.spec, Checkpoints(self.directory)
        folders = [spec.dataset_folder, *map(checkpoints.folder, checkpoints.steps())]
        files = [path for folder in folders for path in folder.iterdir() if path.is_file()]
        files += [*model_files(spec.model_folder), *config_files(self.directory / CONFIG_FOLDER)]
        files += self.directory.glob(REFERENCE_FILE)
        return [*files, spec.adapter_file] if spec.adapter_file else files

    def memory_bytes(self) -> int:
        return peak_memory_bytes(self.spec, read_config(self.spec.model_folder), Dataset(self.spec.dataset_folder))

    def moved(self, move: Move) -> Self:
        paths = {name: move(value) for name, value in self.spec if isinstance(value, Path)}
        return replace(self, spec=self.spec.model_copy(update=paths), directory=move(self.directory))

    def run(self, host: Host, should_stop: ShouldStop, workspace: Workspace) -> Iterator[Event]:
        self.directory.mkdir(parents=True, exist_ok=True)
        return run.train(self.spec, self.directory, host, should_stop, workspace)
