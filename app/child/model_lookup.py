"""Finds the model that an order names, and makes sure that it is on the disk and can fit in memory."""

from collections.abc import Container
from typing import NamedTuple

from tiletune.app.errors import ApiError
from tiletune.app.models import catalog
from tiletune.app.store.database import Database
from tiletune.engine import machine
from tiletune.engine.errors import NoMemoryError
from tiletune.engine.training.memory import evaluation_bytes


class Found(NamedTuple):
    """Names the weights that a model's name has now, and never any others."""

    exact_name: str
    memory_bytes: int  # estimated
    name: str  # which a reply shows: the one that was given, or for a job's id its model's


def look_up(database: Database, name: str, held: Container[str]) -> Found:
    """Finds a model. Unless it is `held`, downloads what it lacks, if the machine could hold it at all."""
    if tuned := catalog.find_tuned(database, name):
        job, lora = tuned.job, tuned.job.settings.lora
        exact_name = f"{job.model_name}:ckpt-step-{tuned.checkpoint.step}"
        name = job.model_name if name == job.id else name
        folder, base = catalog.config_folder_of(database, job.id), catalog.under_the_adapter(database, job).base
    else:
        base, folder = catalog.inspect(database, name)
        base, lora = catalog.pinned(database, base), None
        exact_name = f"{base.repository or base.origin}@{base.revision}"
    found = Found(exact_name, evaluation_bytes(folder, lora.quantization if lora else None), name)
    is_new = exact_name not in held
    if is_new and found.memory_bytes > (total := machine.total_memory_bytes()):
        raise NoMemoryError(f"{_needs(found)}, and the machine has {total / 1e9:.2f} GB. Choose a smaller model.")
    # A local base is always checked, so that the answer does not depend on what is still in memory.
    if lora and (is_new or base.local):
        catalog.base_in_use(database, base)
    elif is_new and not tuned:
        catalog.whole_folder(database, base)
    return found


def lack_of_memory(found: Found) -> ApiError | None:
    """Returns the error that refuses to load a model now, or None if there is room for it."""
    if found.memory_bytes <= (free := machine.available_memory_bytes()):
        return None
    cure = "Close other programs, wait for a running job or pause it, or choose a smaller model."
    return ApiError(503, NoMemoryError.code, f"{_needs(found)}, and {free / 1e9:.2f} GB is free (measured). {cure}")


def _needs(found: Found) -> str:
    return f"This model needs about {found.memory_bytes / 1e9:.2f} GB of memory (estimated)"
