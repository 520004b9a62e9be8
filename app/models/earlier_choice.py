"""Keeps the model that `auto` chose beside the dataset that was made for it.

The choice needs a pass over the whole training file. With it and the dataset at hand, the same request reads no file.
"""

import hashlib
import json
from contextlib import suppress
from importlib.metadata import version

from tiletune.app.models import job_data
from tiletune.app.planning.job_settings import Choice, StoredSettings
from tiletune.app.store.database import Database
from tiletune.app.store.records import Base
from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.training.spec import Host

_FILE = "choice.json"
_DECIDE_NOTHING = {"suffix", "metadata", "request"}  # the last repeats the other settings


def choose_model(database: Database, settings: StoredSettings, base: Base, host: Host) -> tuple[Choice, Survey | None]:
    """Returns the choice that was kept for these very settings on this host, or else makes one with its survey."""
    key = _key(settings, host)
    for path in database.data.datasets_of(settings.training_file, settings.validation_file).glob(f"*/{_FILE}"):
        with suppress(OSError, ValueError):  # it is being pruned or written
            match json.loads(path.read_bytes()):
                case [str(kept), str(model), str(reason)] if kept == key:
                    return Choice(model, reason), None
    return job_data.choose_model(database, settings, base, host)


def keep(choice: Choice, settings: StoredSettings, host: Host, dataset: Dataset) -> None:
    """Keeps the choice for settings whose model is still `auto`, for as long as their dataset is kept."""
    with suppress(OSError):  # the choice is then made again
        (dataset.folder / _FILE).write_text(json.dumps([_key(settings, host), *choice]), encoding="utf-8")


def _key(settings: StoredSettings, host: Host) -> str:
    asked = settings.model_dump(mode="json", exclude=_DECIDE_NOTHING)
    parts = [version("tiletune"), asked, host.model_dump(mode="json")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
