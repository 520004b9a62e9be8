"""Stops a sweep's trailing jobs early, by successive halving.

At each rung, a fixed number of jobs go on. A job that reaches one is stopped once that many others have done better
there, and goes on once it is certain that fewer will. Until then it saves, and waits in the queue. So the same jobs
survive whether they run one by one or all at once, and all that a restart needs is in their records.
"""

import math
from collections import defaultdict

from sqlalchemy import Connection, select

from tiletune.app.data_dir import DataDir
from tiletune.app.store import jobs, sweeps, tables, work
from tiletune.app.store.database import Database
from tiletune.app.store.history import add_event
from tiletune.app.store.records import ENDED, EarlyStopping, JobRecord, Rung
from tiletune.app.store.sweep_ranking import Basis, basis_of, merit_among
from tiletune.engine.text.figures import figure, score_words
from tiletune.engine.training.events import MetricsRow


def after_step(db: Connection, data: DataDir, job: JobRecord, row: MetricsRow) -> None:
    """Records the rungs that a job has reached with this step, and acts on what that decides.

    Call this in the transaction that stores the step. It may set the job's `stop_request`.
    """
    if not job.sweep_id or row.valid_loss is None or not job.total_steps or row.step >= job.total_steps:
        return
    if not (rule := sweeps.get(db, job.sweep_id).early_stopping):
        return
    rungs, first_step = job.rungs or (), max(1, job.total_steps // rule.parts)
    reached = sum(row.step >= first_step * rule.reduction_factor**index for index in range(rule.rungs))
    if reached > len(rungs):
        job.rungs = rungs + (Rung(step=row.step, score=row.valid_score, loss=row.valid_loss),) * (reached - len(rungs))
    if _is_undecided(job):
        _decide(db, data, rule, [job if each.id == job.id else each for each in sweeps.jobs_of(db, job.sweep_id)])


def review(db: Connection, data: DataDir, sweep_id: str) -> None:
    """Decides for a sweep's jobs that wait for another which has meanwhile failed, ended or been taken away."""
    members = sweeps.jobs_of(db, sweep_id)
    if any(map(_is_undecided, members)) and (rule := sweeps.get(db, sweep_id).early_stopping):
        _decide(db, data, rule, members)


def review_all(database: Database) -> None:
    """Reviews every sweep that has a job waiting at a rung."""
    with database.read() as db:
        waiting = select(tables.jobs.c.sweep_id).filter_by(status="queued", waits_at_rung=True)
        sweep_ids = db.scalars(waiting.distinct()).all()
    for sweep_id in sweep_ids:
        with database.write() as db:
            review(db, database.data, sweep_id)


def _decide(db: Connection, data: DataDir, rule: EarlyStopping, members: list[JobRecord]) -> None:
    """Lets each job at a rung go on, stops it, or has it wait. Jobs that cannot be compared are halved apart."""
    heats: defaultdict[Basis, list[JobRecord]] = defaultdict(list)
    for job in members:
        if basis := basis_of(job):
            heats[basis].append(job)
    # Until every job has been validated, it is not known how many each heat has.
    if all(job.data_summary or job.status in ENDED for job in members):
        for heat in heats.values():
            for index in range(rule.rungs):
                _decide_rung(db, data, heat, index, math.ceil(len(heat) / rule.reduction_factor ** (index + 1)))
    for job in filter(_is_undecided, members):
        if not job.waits_at_rung:
            job.waits_at_rung = True
            work.save(db, job)
            add_event(db, job.number, "Waits for the sweep's other jobs to come as far, to be compared with them.")
        if job.status == "running" and not job.stop_request:
            jobs.halt(db, data, job, "queued")


def _decide_rung(db: Connection, data: DataDir, heat: list[JobRecord], index: int, places: int) -> None:
    """Decides all that is certain at one rung, from which `places` jobs go on."""
    rivals = [job for job in heat if _counts_at(job, index)]
    marks = {job.id: mark for job in rivals if (mark := _mark_at(job, index))}
    merit_of = merit_among(heat)
    arrived = [job for job in rivals if job.id in marks]
    arrived.sort(key=lambda job: merit_of(marks[job.id].score, marks[job.id].loss), reverse=True)
    to_come = len(rivals) - len(arrived)
    for ahead, job in enumerate(arrived):
        mark = marks[job.id]
        if mark.passed or not _is_in_the_race(job):
            continue
        if ahead >= places:
            job.stop_reason, job.waits_at_rung = _reason(job, mark, ahead, places), False
            add_event(db, job.number, job.stop_reason)
            jobs.halt(db, data, job, "cancelled")
        elif ahead + to_come < places:
            _let_pass(db, job, index, places)


def _let_pass(db: Connection, job: JobRecord, index: int, places: int) -> None:
    rungs = job.rungs or ()
    job.rungs = (*rungs[:index], rungs[index].model_copy(update={"passed": True}), *rungs[index + 1 :])
    job.waits_at_rung = False
    if job.stop_request == "queued":
        job.stop_request = None
    work.save(db, job)
    standing = "the best" if places == 1 else f"among the best {places}"
    add_event(db, job.number, f"Goes on: at step {rungs[index].step:,} it is {standing} in the sweep.")


def _is_in_the_race(job: JobRecord) -> bool:
    return job.status not in ENDED and job.stop_request != "cancelled"


def _is_undecided(job: JobRecord) -> bool:
    return _is_in_the_race(job) and not all(rung.passed for rung in job.rungs or ())


def _counts_at(job: JobRecord, index: int) -> bool:
    """Tells whether a job takes, or may yet take, a place at a rung. A failure or a user's cancel frees its place."""
    if job.stop_reason and job.status != "succeeded":
        return sum(rung.passed for rung in job.rungs or ()) > index
    return job.status == "succeeded" or _is_in_the_race(job)


def _mark_at(job: JobRecord, index: int) -> Rung | None:
    """Returns a job's figures at a rung, once it has passed all before. A job that ended sooner has its last ones."""
    rungs, results = job.rungs or (), job.results
    if job.status == "succeeded" and index >= len(rungs) and results and results.valid_loss is not None:
        return Rung(step=job.step, score=results.score, loss=results.valid_loss)
    is_due = job.status == "succeeded" or all(rung.passed for rung in rungs[:index])
    return rungs[index] if is_due and index < len(rungs) else None


def _reason(job: JobRecord, mark: Rung, ahead: int, places: int) -> str:
    figures = f"validation loss of {mark.loss:.4f}"
    if mark.score is not None and job.results and (name := job.results.score_name):
        figures = f"{score_words(name)} of {figure(name, mark.score)} and {figures}"
    others = "another job" if ahead == 1 else f"{ahead} other jobs"
    survivors = "the best goes" if places == 1 else f"the best {places} go"
    return (
        f"Stopped early at step {mark.step:,} of {job.total_steps:,}: its {figures} trailed {others} of the sweep, "
        f"and only {survivors} on."
    )
