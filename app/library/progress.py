"""Shows progress in a terminal or a notebook, and nowhere else."""

import sys
from typing import Any

from tqdm import tqdm

_QUIET_SECONDS = 1.0  # work that ends sooner shows no bar


def is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def bar(unit: str, total: int | None, done: int = 0, *, shown: bool | None = None) -> "tqdm[Any]":
    hidden = not (is_watched() if shown is None else shown)
    return tqdm(total=total, initial=done, unit=unit, disable=hidden, delay=0 if shown else _QUIET_SECONDS)
