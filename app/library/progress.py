"""Shows progress in a terminal or a notebook, and nowhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from tiletune.engine.data.formats.progress import reported_to

_QUIET_SECONDS = 1.0  # work that ends sooner shows no bar


def is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def bar(unit: str, total: int | None, done: int = 0, *, shown: bool | None = None) -> "tqdm[Any]":
    hidden = not (is_watched() if shown is None else shown)
    return tqdm(total=total, initial=done, unit=unit, disable=hidden, delay=0 if shown else _QUIET_SECONDS)


@contextmanager
def reading(*, shown: bool) -> Iterator[None]:
    """Shows how far the reading of a job's files has come, if that takes long."""
    words = "reading the data: {percentage:.0f}% (estimated)"
    with tqdm(total=1, bar_format=words, disable=not shown, delay=_QUIET_SECONDS, leave=False, miniters=0) as line:

        def show(done: int, total: int) -> None:
            line.update(done / total - line.n)

        with reported_to(show):
            yield
