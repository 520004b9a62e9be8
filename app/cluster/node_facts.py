"""What a node says of itself, before any work is sent to it."""

import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tiletune.app
import tiletune.engine
from tiletune.app.data_dir import DataDir
from tiletune.app.settings import Settings
from tiletune.engine import durable, machine
from tiletune.engine.energy.meter import detect_source
from tiletune.engine.kernels.native import choose_kernel


def own_version() -> str:
    """Returns the release, with a digest of the Python source. Two commits can share a release's number."""
    digest = hashlib.sha256()
    for package in (tiletune.app, tiletune.engine):
        for path in sorted(Path(package.__path__[0]).rglob("*.py"), key=Path.as_posix):
            digest.update(path.read_text("utf-8").encode())
    return f"{version('tiletune')}+{digest.hexdigest()[:8]}"


def inspect_node(kernel: str | None) -> dict[str, Any]:
    """Returns this machine's fields of a `Node`, and deletes what work that was killed here has left."""
    settings = Settings()
    durable.remove_partials(DataDir(settings.data_dir).scratch)
    return {
        "version": own_version(),
        "cpu": machine.cpu_name(),
        "kernel": choose_kernel(kernel or settings.kernel),
        "energy_source": detect_source(settings.machine.energy),
    }
