"""The conditions and the order by which a list of jobs is searched."""

import re
import time
from collections.abc import Sequence

from sqlalchemy import ColumnElement, String, case, false, func, literal, or_, select

from tiletune.app.store.presence import LiveWorker
from tiletune.app.store.records import ENDED
from tiletune.app.store.tables import files, jobs

_STALLED_AFTER_SECONDS = 10


def _figure(name: str) -> ColumnElement[float]:
    return func.coalesce(jobs.c.results[f"chosen_{name}"].as_float(), jobs.c.results[name].as_float())


_IS_MEASURED = or_(
    jobs.c.status == "succeeded",
    _figure("valid_loss").is_distinct_from(jobs.c.results["initial_valid_loss"].as_float()),
)
# The score that `own_figures` gives. A job without one comes last.
SCORE = func.coalesce(case((_IS_MEASURED, _figure("score"))), -1)

_MODEL = jobs.c.settings["model"].as_string()
_FILENAME = select(files.c.filename).where(files.c.id == jobs.c.settings["training_file"].as_string()).scalar_subquery()
_NAMES = (
    jobs.c.id,
    jobs.c.status,
    jobs.c.settings["suffix"].as_string(),
    jobs.c.model_name,
    _MODEL,
    case((_MODEL.startswith("ft:") | (jobs.c.status == "succeeded"), "tuned")),
    _FILENAME,
)


def _state(workers: Sequence[LiveWorker]) -> ColumnElement[str]:
    """Returns the page's word for a job's state, as its `stateOf` finds it."""
    stalled = [worker for worker in workers if time.time() - worker.beat / 1e9 >= _STALLED_AFTER_SECONDS]

    def held_by(holders: Sequence[LiveWorker]) -> ColumnElement[bool]:
        return or_(false(), *(jobs.c.claim.startswith(f"{worker.id}.", autoescape=True) for worker in holders))

    return case(
        (jobs.c.status.in_([*ENDED, "paused"]), jobs.c.status),
        (held_by(stalled), "stalled"),
        (literal(not workers), "no worker"),
        (jobs.c.stop_request.in_(["paused", "cancelled"]), "saving"),
        (jobs.c.activity.is_not(None), "starting"),
        (jobs.c.status == "running", "running"),
        (held_by(workers), "starting"),
        else_="waiting",
    )


def mentioning(words: Sequence[str], workers: Sequence[LiveWorker]) -> list[ColumnElement[bool]]:
    """Returns the conditions that a job's names or its state hold each word, in either case.

    SQLite's LIKE would ignore the case of ASCII letters only.
    """
    text = func.printf("%s " * (len(_NAMES) + 1), *_NAMES, _state(workers), type_=String)
    return [text.regexp_match(f"(?i){re.escape(word)}") for word in words]
