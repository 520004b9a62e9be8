"""Moves an alias to another model, and says what that changes for a program that asks it."""

from contextlib import suppress
from typing import NamedTuple

from tiletune.app.errors import ApiError, conflict, status_of
from tiletune.app.models import catalog
from tiletune.app.models.trained_task import task_of
from tiletune.app.store import aliases
from tiletune.app.store.database import Database
from tiletune.app.store.records import AliasRecord
from tiletune.engine import hub
from tiletune.engine.data.rows.prompting import input_columns
from tiletune.engine.errors import EngineError
from tiletune.engine.text.answer_words import label_noun
from tiletune.engine.text.counts import counted
from tiletune.engine.text.task import Task, read_task

_ID_PREFIXES = ("ftjob-", "ftsweep-", "file-", "eval-")
_LABELS_LISTED = 10
_OTHER_VECTORS = "This model's vectors do not match those of the one before. Embed again any that you have stored."


class Switch(NamedTuple):
    alias: AliasRecord
    previous_model: str | None
    warnings: list[str]


class _Target(NamedTuple):
    model: str
    job_id: str | None
    task: Task | None


def move(database: Database, name: str, model: str) -> Switch:
    """Makes an alias name a model, which may be given by any of its names."""
    _check_name(database, name)
    target = _target(database, catalog.unaliased(database, model))
    if target.model == name:
        raise _taken(name)
    alias, previous = aliases.move(database, name, target.model, target.job_id)
    return Switch(alias, previous, _warnings(database, previous, target))


def roll_back(database: Database, name: str) -> Switch:
    """Returns an alias to the model before. It never passes over one that is gone, which would be a surprise."""
    while True:
        with database.read() as db:
            seen = aliases.get(db, name)
        if not seen.history:
            raise conflict("no_earlier_model", f"The alias {name!r} has no earlier model. Move it to one by its name.")
        if not (target := _kept(database, seen.history[0].model)):
            kept = next((earlier.model for earlier in seen.history[1:] if _kept(database, earlier.model)), None)
            cure = f"To go further back, move it to {kept}." if kept else "No earlier one is left."
            cause = f"The model before, {seen.history[0].model}, has been deleted, so the alias stays as it is."
            raise conflict("earlier_model_deleted", f"{cause} {cure}")
        if alias := aliases.roll_back(database, seen):
            return Switch(alias, seen.model, _warnings(database, seen.model, target))


def switch_warnings(old: Task | None, new: Task | None) -> list[str]:
    """Lists what a program that asked the old model must know of the new one. A base model has no task."""
    if (old and old.name) != (new and new.name):
        was, now = (f"has the task {task.name!r}" if task else "is a base model" for task in (old, new))
        vectors = [_OTHER_VECTORS] if any(task and task.name == "search" for task in (old, new)) else []
        return [f"This model {now}, and the one before {was}. Check that your program can read its answers.", *vectors]
    if not old or not new:
        return []
    warnings = []
    if set(before := input_columns(old.columns)) != set(after := input_columns(new.columns)):
        took, takes = (f"the columns {_listed(names)}" if names else "a plain text" for names in (before, after))
        warnings.append(f"This model takes {takes}, and the one before took {took}. Check what your program sends.")
    known = set(new.labels)
    if lost := [label for label in old.labels if label not in known]:
        count = counted(len(lost), label_noun(new.name))
        warnings.append(f"This model lacks {count} of the one before, and never gives: {_listed(lost)}.")
    if new.name == "search":
        warnings.append(_OTHER_VECTORS)
    return warnings


def _check_name(database: Database, name: str) -> None:
    """Refuses a new alias whose name could stand for anything else. Some of the hub's oldest names have no owner."""
    if not catalog.ALIAS_NAME.fullmatch(name):
        form = "Give up to 64 letters, digits, hyphens and underscores, with a letter or a digit first."
        raise ApiError(400, "invalid_alias", f"An alias cannot be called {name[:100]!r}. {form}", "name")
    if name == "auto" or name in hub.CATALOGUE or name.startswith(_ID_PREFIXES):
        raise _taken(name)
    if catalog.unaliased(database, name) == name and _is_downloaded(name):
        raise _taken(name)


def _is_downloaded(name: str) -> bool:
    with suppress(ValueError):  # the hub allows no such name
        return hub.cached(name) is not None
    return False


def _taken(name: str) -> ApiError:
    return ApiError(400, "invalid_alias", f"{name!r} is a model's name or has an id's form. Choose another.", "name")


def _target(database: Database, name: str) -> _Target:
    if not (tuned := catalog.find_tuned(database, name)):
        return _Target(name, None, read_task(catalog.inspect(database, name)[1]))
    job = tuned.job
    return _Target(job.model_name if name == job.id else name, job.id, task_of(database.data, job))


def _kept(database: Database, name: str) -> _Target | None:
    """Finds a model that an alias once named, or returns None if it is gone."""
    try:
        return _target(database, name)
    except EngineError as error:
        if status_of(error) != 404:
            raise
        return None


def _warnings(database: Database, previous: str | None, target: _Target) -> list[str]:
    """Compares the two models of a switch that has been made, which no fault of the old model may now fail."""
    if not previous or previous == target.model:
        return []
    try:
        return switch_warnings(_target(database, previous).task, target.task)
    except (EngineError, OSError):
        return ["The model before cannot be read, so it is not known whether this one has its task and its labels."]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _LABELS_LISTED:,} more" if len(names) > _LABELS_LISTED else ""
    return ", ".join(map(repr, names[:_LABELS_LISTED])) + more
