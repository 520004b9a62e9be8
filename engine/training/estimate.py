"""What a run will need, before it starts: disk from its sizes, and time from trial.py. memory.py has the rest."""

import math
import shutil
from pathlib import Path
from typing import Literal

from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.energy.meter import estimate_joules
from tiletune.engine.errors import NoDiskError
from tiletune.engine.models.config import Config
from tiletune.engine.models.registry import read_config
from tiletune.engine.record import Record
from tiletune.engine.training import saver, schedule
from tiletune.engine.training.memory import check_memory, moment_bytes, peak_memory_bytes, trained_values
from tiletune.engine.training.spec import MOST_STEPS, Budget, Host, MemoryShare, RunSpec
from tiletune.engine.training.trial import working_seconds


class Estimate(Record):
    """What a job is estimated to cost on this machine."""

    basis: Literal["estimated"] = "estimated"
    steps: int
    seconds: float
    peak_memory_bytes: int
    disk_bytes: int
    joules: float


def disk_bytes(
    spec: RunSpec, config: Config, dataset: Dataset, *, resumable_checkpoints: int, merges_base: bool = False
) -> int:
    """Estimates the most disk that the job takes, when a checkpoint is written and the oldest is not yet removed.

    A job that `merges_base` first writes its parent's adapter and the base under it out as one model.
    """
    weights = trained_values(spec, config) * (resumable_checkpoints + 1 + bool(dataset.summary.scored_rows))
    return 4 * (weights + merges_base * config.parameter_count) + resumable_checkpoints * moment_bytes(spec, config)


def check_fits(
    spec: RunSpec,
    directory: Path,
    share: MemoryShare | None = None,
    *,
    continues_adapter: bool = False,
    merges_base: bool = False,
) -> None:
    """Refuses a job that needs more memory than the machine has, or more disk than is free."""
    config, dataset = read_config(spec.model_folder), Dataset(spec.dataset_folder)
    check_memory(spec, config, dataset, share, continues_adapter=continues_adapter)
    needed = disk_bytes(spec, config, dataset, resumable_checkpoints=1, merges_base=merges_base)
    disk = shutil.disk_usage(directory)
    if needed > disk.free:
        error = NoDiskError(
            f"This job needs at least {needed / 1e6:,.1f} MB of disk (estimated), and {disk.free / 1e6:,.1f} MB is "
            "free. Free some space, or use LoRA."
        )
        error.can_pass = needed < disk.total
        raise error


def estimate(spec: RunSpec, host: Host, *, merges_base: bool = False) -> Estimate:
    """Estimates a job's cost on this machine. It trains a part of the model for a second or so."""
    config, dataset = read_config(spec.model_folder), Dataset(spec.dataset_folder)
    steps = schedule.total_steps(spec.hyperparameters, len(dataset.train))
    evaluations = 1 + math.ceil(steps / spec.eval_every) if dataset.summary.scored_rows else 0
    seconds, threads = working_seconds(spec, host, config, dataset, evaluations)
    save_seconds = 4 * trained_values(spec, config) / saver.ASSUMED_BYTES_PER_SECOND
    whole_seconds = save_seconds + moment_bytes(spec, config) / saver.ASSUMED_BYTES_PER_SECOND
    interval = max(saver.LEAST_INTERVAL_SECONDS, whole_seconds / saver.CLOCK_SHARE)
    resumable = (steps - 1) // spec.checkpoint_every if spec.checkpoint_every else int(seconds / interval)
    busy = seconds * threads
    seconds += whole_seconds * resumable + save_seconds * max(1, evaluations - 1)
    joules = estimate_joules(host.energy, busy, seconds)
    share = min(1, (spec.budget.seconds or math.inf) / seconds, (spec.budget.joules or math.inf) / joules)
    return Estimate(
        steps=math.ceil(steps * share),
        seconds=seconds * share,
        peak_memory_bytes=peak_memory_bytes(spec, config, dataset),
        disk_bytes=disk_bytes(spec, config, dataset, resumable_checkpoints=min(3, resumable), merges_base=merges_base),
        joules=joules * share,
    )


def steps_in_budget(spec: RunSpec, host: Host) -> int:
    """Estimates how many steps would take the time of the run's budget."""
    assert spec.budget.seconds
    unlimited = estimate(spec.model_copy(update={"budget": Budget()}), host)
    return max(1, int(min(unlimited.steps * spec.budget.seconds / unlimited.seconds, MOST_STEPS)))
