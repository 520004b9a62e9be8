"""Meters a job's time and energy, leaving out any stretch in which the machine sleeps or the process is frozen."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple, Self

from tiletune.engine.energy.options import EnergyOptions
from tiletune.engine.energy.report import EnergySource, joint_source
from tiletune.engine.energy.sensors import Battery, Rapl
from tiletune.engine.operating_system import clock_through_sleep

_TICK_SECONDS = 0.5
_GAP_SECONDS = 5.0  # a longer time between two readings means that the process was not running


class Reading(NamedTuple):
    seconds: float
    joules: float


def detect_source(options: EnergyOptions) -> EnergySource:
    """Returns the name of the first sensor that works, or "estimated" if none does."""
    return next((sensor.source for sensor in _sensors(options) if sensor.works()), "estimated")


def estimate_joules(options: EnergyOptions, cpu_seconds: float, seconds: float) -> float:
    return options.watts_per_core * cpu_seconds + options.base_watts * seconds


class Meter:
    """Adds up the seconds and joules since it was created.

    Inside a `with` block, a thread reads it twice a second, to follow a battery's power and to notice gaps. Its
    clock runs on during sleep, which so shows as a gap, and what a sensor counted meanwhile is left out too.
    """

    def __init__(self, options: EnergyOptions, clock: Callable[[], float] = clock_through_sleep) -> None:
        self._options, self._clock = options, clock
        self._sensors = _sensors(options)
        self._source: EnergySource | None = None
        self._total = Reading(0.0, 0.0)
        self._time, self._cpu_time = clock(), time.process_time()
        self._lock, self._closed = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    @property
    def source(self) -> EnergySource:
        return self._source or detect_source(self._options)

    def read(self) -> Reading:
        """Reads the clock and the sensors, and returns the totals so far."""
        with self._lock:
            now, cpu_now = self._clock(), time.process_time()
            seconds, cpu_seconds = now - self._time, cpu_now - self._cpu_time
            self._time, self._cpu_time = now, cpu_now
            measured = [(s.source, joules) for s in self._sensors if (joules := s.joules(seconds)) is not None]
            if seconds > _GAP_SECONDS:  # only the CPU time is known to have been work
                seconds = min(cpu_seconds, seconds, _TICK_SECONDS)
                joules = estimate_joules(self._options, cpu_seconds, seconds) if not measured else 0.0
            else:
                estimate = estimate_joules(self._options, cpu_seconds, seconds)
                source, joules = measured[0] if measured else ("estimated", estimate)
                self._source = joint_source(self._source or source, source)
            self._total = Reading(self._total.seconds + seconds, self._total.joules + joules)
            return self._total

    def _tick(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            self.read()


def _sensors(options: EnergyOptions) -> tuple[Rapl, Battery]:
    return Rapl(options.sysfs_root), Battery(options.sysfs_root)
