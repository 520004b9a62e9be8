"""Tells a child's parent how far the reading of a job's files has come."""

from contextlib import AbstractContextManager

from tiletune.app.child.channel import Channel
from tiletune.app.store.records import Activity
from tiletune.engine.data.formats import progress


def reading_reported(channel: Channel) -> AbstractContextManager[None]:
    """Sends an `Activity` now and then, for as long as files are read."""
    return progress.reported_to(
        lambda done, total: channel.send(Activity(kind="preparing", bytes=done, total_bytes=total))
    )
