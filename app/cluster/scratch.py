"""Gives a process a folder that is deleted when the process ends, by any means.

Ray kills an actor, and its children, with no chance to clear up. So the folder belongs to a keeper, which is nobody's
child, and which waits for the end of a pipe. If the keeper is killed too, the next one deletes what it has left.
"""

import subprocess
import sys
from pathlib import Path

from tiletune.engine import durable
from tiletune.engine.errors import StorageError

_DETACH = "import subprocess, sys; subprocess.Popen(sys.argv[1:], start_new_session=True)"


class Scratch:
    """Holds a new folder in `root`, for as long as this object lives."""

    def __init__(self, root: Path) -> None:
        with durable.storage_errors(root):
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
        keeper = [sys.executable, "-P", "-m", __name__, str(root)]
        pipe = subprocess.PIPE
        self._launcher = subprocess.Popen([sys.executable, "-I", "-S", "-c", _DETACH, *keeper], stdin=pipe, stdout=pipe)
        self._launcher.wait()
        assert self._launcher.stdout
        name = self._launcher.stdout.readline().decode().strip()
        if not name:
            raise StorageError(f"No folder can be made in {root}. Check it and its disk, then try again.")
        self.path = root / name


if __name__ == "__main__":  # the keeper
    durable.remove_partials(Path(sys.argv[1]))
    with durable.workspace_in(Path(sys.argv[1])) as workspace:
        print(workspace.path.name, flush=True)
        sys.stdin.buffer.read()
