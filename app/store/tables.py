"""The database's tables. A change here needs a migration: a test holds the two equal."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import JSON, Boolean, Column, Float, ForeignKey, Index, Integer, MetaData, Table, Text, text
from sqlalchemy.types import TypeDecorator

from tiletune.engine.errors import TemporaryError

FORMAT_VERSION = 3  # of the JSON columns. Raise it when they gain anything that the last release cannot read.

metadata = MetaData()
Json = JSON(none_as_null=True)


def _requested_columns() -> Iterator[Column[Any]]:
    """Yields the columns of all that a request with an Idempotency-Key can create."""
    yield Column("number", Integer, primary_key=True)
    yield Column("id", Text, nullable=False, unique=True)
    yield Column("created_at", Integer, nullable=False)
    yield Column("idempotency_key", Text, unique=True)
    yield Column("request_hash", Text, nullable=False)


def _work_columns() -> Iterator[Column[Any]]:
    """Yields the columns that jobs and evaluations share."""
    yield from _requested_columns()
    yield Column("status", Text, nullable=False, index=True)
    yield Column("finished_at", Integer)
    yield Column("estimated_finish", Integer)
    yield Column("claim", Text, index=True)  # "WORKER.TOKEN", while a worker has the work
    yield Column("activity", Json)
    yield Column("starts", Integer, nullable=False, server_default="0")
    yield Column("crashes", Integer, nullable=False, server_default="0")  # since the work last got further
    yield Column("error", Json)
    yield Column("node", Text)  # the machine of a cluster that it runs on, or last ran on


files = Table(
    "files",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("filename", Text, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("bytes", Integer, nullable=False),
    Column("created_at", Integer, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    *_work_columns(),
    Column("settings", Json, nullable=False),  # the body, with every value that is resolved so far
    Column("base", Json, nullable=False),  # where the base model is
    Column("parent_id", Text, index=True),  # the job that made the base model
    Column("model_name", Text, nullable=False),
    Column("dataset", Text),  # its folder's name, once the files are validated
    Column("data_summary", Json),
    Column("stop_request", Text),  # the status that a user wants the running job to take
    Column("step", Integer, nullable=False, server_default="0"),
    Column("furthest_step", Integer, nullable=False, server_default="0"),
    Column("total_steps", Integer),
    Column("results", Json),
    Column("checkpoints", Json),
    Column("sweep_id", Text, index=True),
    Column("combination", Json),  # its value of each field in the sweep's grid
    Column("rungs", Json),  # how it did at each point where its sweep stops the trailing jobs
    Column("waits_at_rung", Boolean, nullable=False, server_default="0"),  # so that no worker claims it
    Column("stop_reason", Text),  # why its sweep stopped it
    Column("made_way_at", Integer),  # when it first made way for an evaluation, since it last trained for a while
)

sweeps = Table(
    "sweeps",
    metadata,
    *_requested_columns(),
    Column("job", Json, nullable=False),  # the body that its jobs share, as the request gave it
    Column("grid", Json, nullable=False),
    Column("early_stopping", Json),
    Column("cancelled", Boolean, nullable=False, server_default="0"),
)


def _job_column(*, primary_key: bool) -> Column[int]:
    return Column("job", ForeignKey("jobs.number", ondelete="CASCADE"), nullable=False, primary_key=primary_key)


metrics = Table(
    "metrics",
    metadata,
    _job_column(primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("train_loss", Float),
    Column("valid_loss", Float),
    Column("learning_rate", Float),
    Column("tokens", Integer, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("flops", Integer, nullable=False),
    Column("joules", Float, nullable=False),
    Column("projected_seconds", Float),
    Column("projected_joules", Float),
    Column("elapsed_seconds", Float, nullable=False),
    Column("elapsed_joules", Float, nullable=False),
    Column("valid_score", Float),
    Index("ix_metrics_evaluated", "job", "step", sqlite_where=text("valid_loss IS NOT NULL")),
    sqlite_with_rowid=False,
)

events = Table(
    "events",
    metadata,
    Column("number", Integer, primary_key=True),
    _job_column(primary_key=False),
    Column("created_at", Integer, nullable=False),
    Column("level", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("data", Json),  # a metrics row, for an evaluation
    Index("ix_events_job", "job"),
)

samples = Table(
    "samples",
    metadata,
    Column("number", Integer, primary_key=True),
    _job_column(primary_key=False),
    Column("step", Integer, nullable=False),
    Column("prompt", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("finish_reason", Text),
    Index("ix_samples_job", "job"),
)

offloads = Table("offloads", metadata, _job_column(primary_key=True), Column("report", Json, nullable=False))

scores = Table(
    "scores",
    metadata,
    _job_column(primary_key=True),
    Column("step", Integer, nullable=False),  # the latest that was scored on the held-out rows
    Column("report", Json, nullable=False),
    Column("mistakes", Json, nullable=False),
)

evaluations = Table(
    "evaluations",
    metadata,
    *_work_columns(),
    Column("model", Text, nullable=False),  # its name, as the request gave it
    Column("job_id", Text, index=True),  # the job that made the model
    Column("base", Json),  # where the model is, if no job made it
    Column("file_id", Text, nullable=False, index=True),
    Column("data", Json),  # the options by which the file is read; null once the file is deleted
    Column("task", Text),
    Column("survey", Json),  # what a first reading of the file found
    Column("rows", Integer, nullable=False, server_default="0"),  # that have been answered
    Column("rows_bytes", Integer, nullable=False, server_default="0"),  # that they take in their file
    Column("seconds", Float, nullable=False, server_default="0"),  # that they took to answer
    Column("report", Json),
    Column("resumable", Boolean, nullable=False, server_default="0"),
    Column("min_precision", Float),  # as the request gave it
    Column("review", Json),  # the model's threshold for that or for its own, and what passed it
)

aliases = Table(
    "aliases",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),  # its name
    Column("created_at", Integer, nullable=False),
    Column("model", Text, nullable=False),  # never a job's id or another alias
    Column("job_id", Text, index=True),  # the job that made the model
    Column("moved_at", Integer, nullable=False),
    Column("history", Json, nullable=False),  # the models that rollbacks would return to, the latest first
)

labelings = Table(
    "labelings",
    metadata,
    *_requested_columns(),
    Column("file_id", Text, nullable=False, index=True),
    Column("settings", Json, nullable=False),  # from which the same rows can be read again
    Column("survey", Json, nullable=False),  # what the reading found
    Column("labels", Json, nullable=False),  # a label's number is its place here, so none is ever removed
    Column("revision", Integer, nullable=False, server_default="0"),  # counts the changes to its answers and labels
)

answers = Table(
    "answers",
    metadata,
    Column("labeling", ForeignKey("labelings.number"), primary_key=True),
    Column("row", Integer, primary_key=True),  # the first that has the text
    Column("labels", Json),  # their numbers, or null if the row was skipped
    Column("revision", Integer, nullable=False),  # of the labeling, once this was stored
    sqlite_with_rowid=False,
)

remains = Table(
    "remains",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("path", Text),  # of a file or a folder that is to be removed, from the data directory
    Column("job", Integer),  # or the number of a deleted job, whose rows in the other tables are
)


class _FormatVersion(TypeDecorator[int]):
    """Refuses a row of a newer format as it is read, before its JSON can be misunderstood."""

    impl, cache_ok = Integer, True

    def process_result_value(self, value: int | None, dialect: object) -> int | None:
        if value and value > FORMAT_VERSION:
            message = f"A newer tiletune wrote to this data directory (record format {value}). Upgrade tiletune"
            raise TemporaryError(f"{message}, or choose another with --data-dir.", code="newer_record")
        return value


# Each row with JSON holds the newest format that has been written to it.
VERSIONED = [table for table in metadata.tables.values() if any(isinstance(column.type, JSON) for column in table.c)]
for _table in VERSIONED:
    _stamps: dict[str, Any] = {"default": FORMAT_VERSION, "onupdate": text(f"max(format_version, {FORMAT_VERSION})")}
    _table.append_column(Column("format_version", _FormatVersion, nullable=False, server_default="1", **_stamps))
