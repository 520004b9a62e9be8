"""Lets the threads of the caller's program take turns at the models, and makes a fork wait for a turn's end.

The kernels share one pool of threads, which already has every core. A child of a fork gets no half-made pass.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_LOCK = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


@contextmanager
def turn() -> Iterator[None]:
    """Holds the models. Meanwhile numpy's BLAS has one thread, since its idle ones would spin beside ours."""
    with _LOCK, _blas().limit(limits=1):
        yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
