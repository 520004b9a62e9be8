"""Finds the cores and memory that this process may use, within its CPU affinity and its container's limits."""

import math
import os
import platform
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from tiletune.engine import operating_system


def usable_cores(root: Path = Path("/")) -> int:
    """Returns the number of physical cores that this process may use.

    A core's second hardware thread is not counted. It adds nothing to a kernel that keeps the multipliers busy.
    """
    if hasattr(os, "sched_getaffinity"):
        topology = root / "sys/devices/system/cpu"
        cores = len({_read(topology / f"cpu{n}/topology/core_cpus_list") or n for n in os.sched_getaffinity(0)})
    else:
        cores = operating_system.fast_cores()
    for group in _control_groups(root, "cpu"):
        limit = _read(group / "cpu.max").split() or [_read(group / f"cpu.cfs_{x}_us") for x in ("quota", "period")]
        if all(map(str.isdigit, limit)):
            cores = min(cores, max(1, math.floor(int(limit[0]) / int(limit[1]))))
    return cores


def total_memory_bytes(root: Path = Path("/")) -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits(root))])


def available_memory_bytes(root: Path = Path("/")) -> int:
    return min([psutil.virtual_memory().available, *(max(0, limit - used) for limit, used in _memory_limits(root))])


def peak_memory_bytes() -> int:
    """Returns this process's peak resident size.

    On Linux it is read from /proc, because getrusage would also count the parent's peak, across an exec.
    """
    if peak := _field(Path("/proc/self/status"), "VmHWM:"):
        return int(peak.split()[0]) * 1024
    return operating_system.peak_resident_bytes()


def cpu_name() -> str:
    linux_name = _field(Path("/proc/cpuinfo"), "model name").lstrip(": ")
    return linux_name or operating_system.processor_name() or platform.machine()


def platform_name() -> str:
    """Returns the system and the instruction set that this Python was built for, such as `win-amd64`."""
    return sysconfig.get_platform()


def _memory_limits(root: Path) -> Iterator[tuple[int, int]]:
    """Yields each memory limit on this process, with the bytes that are used of it apart from the page cache.

    `memory.high` counts as a limit. A process over it is not killed, but is slowed almost to a halt.
    """
    for group in _control_groups(root, "memory"):
        stat = group / "memory.stat"
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if (limit := _read(group / name)).isdigit():
                yield int(limit), int(_field(stat, "anon ") or _field(stat, "total_rss ") or 0)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """Yields the folders of this process's control group and of those above it, for cgroup version 2 or 1."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))


def _field(path: Path, name: str) -> str:
    lines = _read(path).splitlines()
    return next((line.removeprefix(name).strip() for line in lines if line.startswith(name)), "")


def _read(path: Path) -> str:
    if sys.platform == "linux":
        with suppress(OSError):
            return path.read_text().strip()
    return ""
