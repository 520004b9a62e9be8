"""Tells a user how a job's files were read."""

from collections.abc import Iterator

from tiletune.engine.data.summary import DataSummary
from tiletune.engine.tasks.registry import type_for
from tiletune.engine.text.counts import counted
from tiletune.engine.training.events import Notice


def notices_of(data: DataSummary) -> Iterator[Notice]:
    size = f"{counted(data.train.tokens, 'token')} to train on, and {data.validation.tokens:,} to validate on"
    if data.for_encoder:
        held_out = f", and {data.validation.sequences:,} to score on" if data.validation.sequences else ""
        goal = type_for(data).words.goal.format(labels=f"{len(data.labels or ()):,}")
        size = f"{counted(data.train.sequences, 'row')} to train on{held_out}. The model will learn to {goal}"
    for message in (f"Read the file as {data.format}: {size}.", *data.notes):
        yield Notice(level="info", message=message)
    for message in data.warnings:
        yield Notice(level="warn", message=message)
    for verb, tally in (("Skipped", data.skipped), ("Trimmed", data.trimmed)):
        for first in tally.places[:1]:
            place = ", ".join(filter(None, (first.file, first.location)))
            yield Notice(level="warn", message=f"{verb} {tally.count:,}. The first is {place}: {first.reason}.")
