"""Storing what a job's process reports."""

import time

from sqlalchemy import Connection

from tiletune.app.figures import score_in_words
from tiletune.app.planning import job_plan
from tiletune.app.planning.data_notices import notices_of
from tiletune.app.store import history
from tiletune.app.store.records import Activity, JobRecord
from tiletune.app.worker.messages import Chosen, Validated
from tiletune.engine.text.counts import counted
from tiletune.engine.training import events

Report = Activity | Chosen | Validated | events.Event


def record(db: Connection, job: JobRecord, report: Report) -> None:
    match report:
        case Activity():
            job.activity = report
        case Chosen():
            job.settings, job.base = report.settings, report.base
            job.model_name = job.settings.model_name(job.id, job.base.origin)
            history.add_event(db, job.number, str(job.settings.model_note))
        case Validated():
            if not job.dataset:
                for notice in notices_of(report.data_summary):
                    record(db, job, notice)
            job.settings, job.base, job.total_steps = report.settings, report.base, report.total_steps
            job.dataset, job.data_summary = report.dataset, job.settings.noted(report.data_summary)
        case events.Started():
            _record_start(db, job, report)
        case events.Fitted():
            _record_fit(db, job, report.total_steps)
        case events.Stepped():
            _record_step(db, job, report)
        case events.Scored():
            history.set_scores(db, job.number, report)
        case events.Sampled():
            history.add_sample(db, job.number, report)
        case events.CheckpointsChanged():
            job.checkpoints = report.checkpoints
        case events.Offloaded():
            history.set_offload(db, job.number, report.report)
        case events.Notice():
            history.add_event(db, job.number, report.message, report.level)
        case events.Stopped() | events.Finished():
            job.results = report.results


def _record_start(db: Connection, job: JobRecord, event: events.Started) -> None:
    history.forget_after(db, job.number, event.step or -1)
    job.step, job.results, job.activity = event.step, event.results, None
    job.total_steps = event.total_steps
    job.starts += 1
    opening = f"Going on from step {event.step:,}" if event.step else "Started"
    history.add_event(
        db, job.number, f"{opening}, with the kernel {event.kernel} on {counted(event.threads, 'thread')}."
    )


def _record_fit(db: Connection, job: JobRecord, steps: int) -> None:
    assert job.data_summary  # a job that runs has been validated
    job.settings = job_plan.with_fitted_steps(job.settings, steps, job.data_summary.train.sequences)
    job.total_steps = steps
    fit = "1 step fits" if steps == 1 else f"{steps:,} steps fit"
    history.add_event(db, job.number, f"At the pace measured so far, {fit} in the time.")


def _record_step(db: Connection, job: JobRecord, event: events.Stepped) -> None:
    row = event.row
    history.add_step(db, job.number, event)
    job.step, job.results = row.step, event.results
    job.estimated_finish = None if event.seconds_left is None else round(time.time() + event.seconds_left)
    if row.step > job.furthest_step:
        job.furthest_step, job.crashes = row.step, 0
    if row.valid_loss is not None and row.step > history.last_announced_evaluation(db, job.number):
        figures = f"validation loss {row.valid_loss:.4f}"
        if row.valid_score is not None:
            figures = f"{score_in_words(event.results)}, {figures}"
        what = ", on the frozen encoder" * (row.step == event.results.initial_step > 0)
        history.add_event(db, job.number, f"Step {row.step:,} of {job.total_steps:,}{what}: {figures}.", data=row)
