"""What a job has reported: metrics, events, scores, samples and the NPU's ledger."""

import math
import time
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select

from tiletune.app.store.records import EventRecord, Level
from tiletune.app.store.tables import events, metrics, offloads, samples, scores
from tiletune.engine.npu.report import OffloadReport
from tiletune.engine.training.events import MetricsRow, Sampled, Scored, Stepped, merit

METRIC_NAMES = [str(column.name) for column in metrics.c if column.name != "job"]


def add_event(db: Connection, job: int, message: str, level: Level = "info", data: MetricsRow | None = None) -> None:
    row = {"job": job, "created_at": int(time.time()), "level": level, "message": message}
    db.execute(insert(events), row | {"data": data and data.model_dump()})


def last_announced_evaluation(db: Connection, job: int) -> int:
    """Returns the latest step whose validation loss has an event, or −1."""
    announced = select(events.c.data).where(events.c.job == job, events.c.data.is_not(None))
    row = db.scalar(announced.order_by(events.c.number.desc()).limit(1))
    return int(row["step"]) if row else -1


def add_step(db: Connection, job: int, event: Stepped) -> None:
    results = event.results
    elapsed = {
        "elapsed_seconds": results.seconds,
        "elapsed_joules": results.energy.joules if results.energy else 0,
    }
    db.execute(insert(metrics).prefix_with("OR REPLACE"), {"job": job, **event.row.model_dump(), **elapsed})


def add_sample(db: Connection, job: int, sample: Sampled) -> None:
    db.execute(delete(samples).filter_by(job=job, step=sample.step, prompt=sample.prompt))
    db.execute(insert(samples).values(job=job, **sample.model_dump()))


def set_scores(db: Connection, job: int, scored: Scored) -> None:
    db.execute(insert(scores).prefix_with("OR REPLACE").values(job=job, **scored.model_dump(mode="json")))


def set_offload(db: Connection, job: int, report: OffloadReport) -> None:
    db.execute(insert(offloads).prefix_with("OR REPLACE").values(job=job, report=report.model_dump(mode="json")))


def forget_after(db: Connection, job: int, step: int) -> None:
    for table in (metrics, samples, scores):
        db.execute(delete(table).where(table.c.job == job, table.c.step > step))


def steps_after(db: Connection, job: int, after_step: int, limit: int) -> list[dict[str, Any]]:
    return _metric_rows(db, job, metrics.c.step > after_step, limit)


def thinned_steps(db: Connection, job: int, after_step: int, points: int) -> list[dict[str, Any]]:
    """Returns the rows for a chart: about `points` evenly spaced steps, as many evaluations, the best and the last."""
    own = metrics.c.job == job, metrics.c.step > after_step
    last = db.scalar(select(func.max(metrics.c.step)).where(*own)) or 0
    spacing = max(1, math.ceil((last - after_step) / points))
    steps = {last, *range(after_step + 1, last, spacing)}
    query = select(metrics.c.step, metrics.c.valid_loss, metrics.c.valid_score).where(
        *own, metrics.c.valid_loss.is_not(None)
    )
    if evaluated := db.execute(query).all():
        steps.update(row.step for row in evaluated[:: math.ceil(len(evaluated) / points)])
        trained = [row for row in evaluated if row.step] or evaluated
        steps.add(max(trained, key=lambda row: merit(row.valid_score, row.valid_loss)).step)
    return _metric_rows(db, job, metrics.c.step.in_(sorted(step for step in steps if step > after_step)), len(steps))


def events_after(db: Connection, job: int, after: int) -> list[EventRecord]:
    query = select(events).where(events.c.job == job, events.c.number > after).order_by(events.c.number)
    return list(map(EventRecord.of, db.execute(query)))


def events_before(db: Connection, job: int, before: int | None, limit: int) -> list[EventRecord]:
    query = select(events).where(events.c.job == job).order_by(events.c.number.desc()).limit(limit)
    return list(map(EventRecord.of, db.execute(query if before is None else query.where(events.c.number < before))))


def samples_of(db: Connection, job: int) -> list[Sampled]:
    query = select(samples).where(samples.c.job == job).order_by(samples.c.step, samples.c.number)
    return [Sampled.model_validate(row, from_attributes=True) for row in db.execute(query)]


def scores_of(db: Connection, job: int) -> Scored | None:
    row = db.execute(select(scores).where(scores.c.job == job)).first()
    return Scored.model_validate(row, from_attributes=True) if row else None


def offload_of(db: Connection, job: int) -> OffloadReport | None:
    row = db.execute(select(offloads).where(offloads.c.job == job)).first()
    return OffloadReport.model_validate(row.report) if row else None


def _metric_rows(db: Connection, job: int, condition: Any, limit: int) -> list[dict[str, Any]]:
    query = select(*(metrics.c[name] for name in METRIC_NAMES)).where(metrics.c.job == job, condition)
    return [
        dict(zip(METRIC_NAMES, row, strict=True)) for row in db.execute(query.order_by(metrics.c.step).limit(limit))
    ]
