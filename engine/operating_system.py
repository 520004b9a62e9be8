"""What differs between Linux, Windows and macOS, in Python. kernels/c/platform.h is its counterpart in C."""

import ctypes
import os
import re
import signal
import stat
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import FileIO, TextIOWrapper
from mmap import mmap
from pathlib import Path
from typing import IO, Any, Protocol

import psutil

_IN_USE_ERRORS = (5, 32, 33)  # Windows' ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION and ERROR_LOCK_VIOLATION
_BATTERY_STATE = struct.Struct("<3x?12xi12x")  # `Discharging` and `Rate` of Windows' SYSTEM_BATTERY_STATE
_UNKNOWN_RATE = -(1 << 31)
_NOT_A_WINDOWS_NAME = re.compile(r'.*[<>:"|?*\x00-\x1f].*|.*[^.][. ]|(con|prn|aux|nul|com\d|lpt\d) *(\..*)?', re.I)


def is_in_use(error: OSError) -> bool:
    """Tells whether Windows may have refused a change because a file is open. No other system refuses for that."""
    return getattr(error, "winerror", None) in _IN_USE_ERRORS


def is_hidden(path: Path) -> bool:
    """Tells whether a file or a folder is hidden: by a dot before its name, or by Windows' or macOS's mark."""
    status = path.lstat()
    attributes, flags = getattr(status, "st_file_attributes", 0), getattr(status, "st_flags", 0)
    return path.name.startswith(".") or bool(attributes & stat.FILE_ATTRIBUTE_HIDDEN or flags & stat.UF_HIDDEN)


def discharge_watts(battery_state: bytes) -> float:
    """Returns the power that leaves the batteries by a SYSTEM_BATTERY_STATE, or 0 if none does or it is not known."""
    discharging, milliwatts = _BATTERY_STATE.unpack(battery_state)
    return abs(milliwatts) / 1000 if discharging and milliwatts != _UNKNOWN_RATE else 0.0


if sys.platform == "win32":
    import threading
    import winreg

    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
    DEAF_TO_CTRL_C: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

    _O_OBTAIN_DIR = 0x2000
    _ES_CONTINUOUS, _ES_SYSTEM_REQUIRED = 0x80000000, 1
    _SYSTEM_BATTERY_STATE = 5
    _SHORT_ROOT_CHARS = 100  # which leaves room within MAX_PATH for every name in a data directory
    _seeking = threading.Lock()

    def sync(path: Path) -> None:
        """Waits until a file or a folder is on the disk. Not every file system of Windows can flush a folder."""
        try:
            with _opened(path, os.O_RDWR | _O_OBTAIN_DIR) as descriptor:
                os.fsync(descriptor)
        except OSError:
            if not path.is_dir():
                raise

    def read_at(file: FileIO, buffer: memoryview, position: int) -> int:
        with _seeking:
            file.seek(position)
            return file.readinto(buffer)

    def with_room_for_long_paths(folder: Path) -> Path:
        """Returns a form of an absolute folder under which a path may pass Windows' limit of 260 characters."""
        name = os.path.normpath(folder)
        if len(name) <= _SHORT_ROOT_CHARS or name.startswith("\\\\?\\"):
            return folder
        return Path(f"\\\\?\\UNC{name[1:]}" if name.startswith("\\\\") else f"\\\\?\\{name}")

    def can_be_named(path: Path) -> bool:
        """Tells whether a path can be a file's. Windows takes `nul.csv` for a device, and `a:b` for a hidden stream."""
        return not any(map(_NOT_A_WINDOWS_NAME.fullmatch, path.parts[bool(path.anchor) :]))

    def map_pages(size: int) -> mmap:
        return mmap(-1, size)

    def peak_resident_bytes() -> int:
        return psutil.Process().memory_info().peak_wset

    def processor_name() -> str:
        with suppress(OSError):
            key = winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0")
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
        return ""

    def clock_through_sleep() -> float:
        return time.perf_counter()

    def clock_while_awake() -> float:
        """Returns the seconds on a clock that stands still during sleep. It ticks every 16 ms."""
        ticks = ctypes.c_uint64()
        ctypes.windll.kernel32.QueryUnbiasedInterruptTime(ctypes.byref(ticks))
        return ticks.value / 1e7

    def quote_argument(argument: str) -> str:
        """Returns an argument as cmd and PowerShell take it."""
        return argument if re.fullmatch(r"[\w.:/\\-]+", argument) else f'"{argument}"'

    def battery_state() -> bytes:
        state = ctypes.create_string_buffer(_BATTERY_STATE.size)  # which stays zero if the call fails
        ctypes.windll.powrprof.CallNtPowerInformation(_SYSTEM_BATTERY_STATE, None, 0, state, len(state))
        return state.raw

    @contextmanager
    def awake() -> Iterator[None]:
        """Keeps the machine from sleeping for being idle. Windows holds this for each thread."""
        set_state = ctypes.windll.kernel32.SetThreadExecutionState
        set_state(ctypes.c_uint(_ES_CONTINUOUS | _ES_SYSTEM_REQUIRED))
        try:
            yield
        finally:
            set_state(ctypes.c_uint(_ES_CONTINUOUS))

else:
    import fcntl
    import resource
    import shlex
    from mmap import MAP_ANONYMOUS, MAP_PRIVATE

    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
    DEAF_TO_CTRL_C: dict[str, Any] = {"start_new_session": True}

    def sync(path: Path) -> None:
        """Waits until a file or a folder is on the disk. On macOS, fsync alone leaves it in the drive's cache."""
        with _opened(path, os.O_RDONLY) as descriptor:
            if sys.platform == "darwin":
                with suppress(OSError):  # a file system on the network lacks it
                    fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                    return
            os.fsync(descriptor)

    def read_at(file: FileIO, buffer: memoryview, position: int) -> int:
        return os.preadv(file.fileno(), [buffer], position)

    def with_room_for_long_paths(folder: Path) -> Path:
        return folder

    def can_be_named(path: Path) -> bool:
        return True

    def map_pages(size: int) -> mmap:
        return mmap(-1, size, flags=MAP_PRIVATE | MAP_ANONYMOUS)

    def peak_resident_bytes() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def processor_name() -> str:
        return _sysctl("machdep.cpu.brand_string")

    def clock_through_sleep() -> float:
        return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))

    def clock_while_awake() -> float:
        return time.monotonic()

    def quote_argument(argument: str) -> str:
        return shlex.quote(argument)

    def battery_state() -> bytes:
        return bytes(_BATTERY_STATE.size)

    @contextmanager
    def awake() -> Iterator[None]:
        """Keeps a Mac from sleeping for being idle, at most until this process ends."""
        keeper = None
        if sys.platform == "darwin":
            with suppress(OSError):
                keeper = subprocess.Popen(["caffeinate", "-i", "-w", str(os.getpid())], stdin=subprocess.DEVNULL)
        try:
            yield
        finally:
            if keeper:
                keeper.kill()
                keeper.wait()


def fast_cores() -> int:
    """Returns the number of physical cores, of which on Apple's chips only the performance cores count."""
    return int(_sysctl("hw.perflevel0.physicalcpu") or psutil.cpu_count(logical=False) or 1)


class Stoppable(Protocol):
    @property
    def stdin(self) -> IO[bytes] | None: ...

    def terminate(self) -> None: ...


def ask_to_stop(child: Stoppable) -> None:
    """Asks a child that watches its standard input to save and end. On Windows, `terminate` would kill it."""
    if child.stdin:
        child.stdin.close()
    if sys.platform != "win32":
        child.terminate()


def write_utf8() -> None:
    """Makes redirected output UTF-8 on Windows, whose code pages lack most characters. A console takes them all."""
    for stream in (sys.stdout, sys.stderr):
        if sys.platform == "win32" and isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def return_freed_memory() -> None:
    """Has glibc give the memory that has been freed back to the system."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)


@cache
def _sysctl(name: str) -> str:
    if sys.platform != "darwin":
        return ""
    return subprocess.run(["/usr/sbin/sysctl", "-n", name], capture_output=True, text=True).stdout.strip()


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
