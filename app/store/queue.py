"""Decides which work is next, and which running jobs make way for it.

A claim to train or to evaluate has a turn, which is the use of a share of the cores and the memory. By default this
machine has one turn. A cluster's turns are counted apart from it.

Evaluations go first, because they are short and someone waits for each. If no turn is free, a job saves and goes back
to the front of the jobs. So that evaluations cannot hold it up for ever, it is overdue after `PATIENCE_SECONDS`. It
then goes before them, and makes no way until it has trained for `STRETCH_SECONDS`.

The conditions are cached: a busy worker asks three times a second, and building one takes far longer than testing it.
"""

from functools import cache
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, FromClause, Integer, Select, and_, cast, func, or_, select, update

from tiletune.app.store import sweeps
from tiletune.app.store.records import WAITING, JobRecord
from tiletune.app.store.tables import evaluations, jobs

PATIENCE_SECONDS = 600
STRETCH_SECONDS = 120
ON_CLUSTER = "-cluster"  # in a claim's token

_NOW = cast(func.strftime("%s", "now"), Integer)


class Turns(NamedTuple):
    """Says how many jobs and evaluations may run at once, among all workers, and where."""

    at_once: int = 1
    on_cluster: bool = False


ONE_TURN = Turns()


@cache
def next_job(turns: Turns) -> ColumnElement[bool]:
    """Returns the condition that a job may take a turn now."""
    goes_first = or_(_is_overdue(jobs), _waiting_evaluations() == 0)
    return and_(jobs.c.number == _first_job(), goes_first, _free(turns) > 0)


@cache
def next_evaluation(turns: Turns, *, behind_jobs: bool) -> ColumnElement[bool]:
    """Returns the condition that an evaluation may take a turn now. A worker that runs no jobs waits for none."""
    other, job = evaluations.alias(), jobs.alias()
    oldest = select(func.min(other.c.number)).where(_waits(other)).scalar_subquery()
    no_job_is_overdue = ~select(job).where(job.c.number == _first_job(), _is_overdue(job)).exists()
    return and_(evaluations.c.number == oldest, _free(turns) > 0, *[no_job_is_overdue] * behind_jobs)


@cache
def next_to_validate() -> ColumnElement[bool]:
    other = jobs.alias()
    unchecked = other.c.status == "validating_files", other.c.claim.is_(None), sweeps.lets_start(other)
    return jobs.c.number == select(func.min(other.c.number)).where(*unchecked).scalar_subquery()


def jobs_in_the_way(db: Connection, turns: Turns) -> list[str]:
    """Returns the ids of the running jobs that are to make way: one for each evaluation that finds no turn free."""
    lacking = db.execute(_lacking_turns(turns)).scalar_one()
    return list(db.scalars(_jobs_that_can_make_way(turns).limit(lacking))) if lacking > 0 else []


def keep_place(db: Connection, job: JobRecord, *, made_way: bool) -> None:
    """Notes that a job has made way, or else that it is owed nothing for having done so."""
    is_noted = jobs.c.made_way_at.is_not(None)
    change = update(jobs).filter_by(number=job.number).where(~is_noted if made_way else is_noted)
    db.execute(change.values(made_way_at=_NOW if made_way else None))


@cache
def _lacking_turns(turns: Turns) -> Select[int]:
    return select(_waiting_evaluations() - func.max(_free(turns), 0))


@cache
def _jobs_that_can_make_way(turns: Turns) -> Select[str]:
    """Selects first the jobs that are stopping anyway, and then the newest."""
    can = jobs.c.status == "running", _has_turn_of(jobs, turns), ~_is_overdue(jobs)
    return select(jobs.c.id).where(*can).order_by(jobs.c.stop_request.is_(None), jobs.c.number.desc())


def _first_job() -> ColumnElement[int]:
    """Selects the number of the waiting job that made way the longest ago, or else of the oldest."""
    job = jobs.alias()
    order = job.c.made_way_at.is_(None), job.c.made_way_at, job.c.number
    return select(job.c.number).where(_waits(job), sweeps.lets_start(job)).order_by(*order).limit(1).scalar_subquery()


def _waiting_evaluations() -> ColumnElement[int]:
    return select(func.count()).where(_waits(evaluations.alias())).scalar_subquery()


def _free(turns: Turns) -> ColumnElement[int]:
    def taken(table: FromClause) -> ColumnElement[int]:
        return select(func.count()).where(_has_turn_of(table, turns)).scalar_subquery()

    return turns.at_once - taken(jobs.alias()) - taken(evaluations.alias())


def _is_overdue(job: FromClause) -> ColumnElement[bool]:
    return and_(job.c.made_way_at.is_not(None), job.c.made_way_at <= _NOW - PATIENCE_SECONDS)


def _waits(table: FromClause) -> ColumnElement[bool]:
    return and_(table.c.status.in_(WAITING), or_(table.c.claim.is_(None), ~_has_turn(table)))


def _has_turn_of(table: FromClause, turns: Turns) -> ColumnElement[bool]:
    return and_(_has_turn(table), table.c.claim.contains(f"{ON_CLUSTER}-") == turns.on_cluster)


def _has_turn(table: FromClause) -> ColumnElement[bool]:
    return and_(table.c.claim > "", table.c.claim.not_like("%.check-%"))
