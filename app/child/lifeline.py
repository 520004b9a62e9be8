"""A child's standard input is a pipe that its parent never writes to. It ends when the parent does, by any means."""

import os
import threading
from collections.abc import Callable


def take_standard_input() -> int:
    """Returns a descriptor of the parent's pipe, and leaves an empty standard input in its place.

    On Windows, a thread that waits to read a pipe blocks every library that looks at the same pipe as it loads.
    """
    pipe, empty = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(empty, 0)
    os.close(empty)
    return pipe


def when_parent_ends(action: Callable[[], object] = lambda: os._exit(1)) -> None:
    pipe = take_standard_input()

    def wait() -> None:
        while os.read(pipe, 4096):
            pass
        action()

    threading.Thread(target=wait, daemon=True).start()
