"""Imports large parts of the program quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_objects() -> Iterator[None]:
    """Keeps the garbage collector from all that a block makes, since what imports make is never garbage.

    That saves a fifth of their time, and leaves their pages shared with forked processes. What exists by the
    block's end may never be collected, so it must be closed explicitly.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
