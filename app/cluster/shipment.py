"""An order as it is handed over for a node: with the list of its files, and the memory that it needs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tiletune.app.processes.order import Order

PIECE_BYTES = 4 << 20  # the most of a file that one call carries


class Stamp(NamedTuple):
    """Holds what changes whenever a file does."""

    size_bytes: int
    inode: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


@dataclass(frozen=True)
class Shipment:
    """Holds an order. Its files were checked when they had these stamps, and may be sent much later."""

    order: Order
    files: dict[Path, Stamp]
    memory_bytes: int


def pack(order: Order) -> Shipment:
    return Shipment(order, {path: Stamp.of(path) for path in order.files()}, order.memory_bytes())


def moved_under(root: Path, path: Path) -> Path:
    """Returns where a node keeps one of this machine's files: at the same path, below the work's own folder."""
    return root.joinpath(*Path(os.path.normpath(path.absolute())).parts[1:])
