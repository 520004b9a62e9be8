"""Reads the machine's energy sensors.

Each sensor's `joules` returns the energy used since it was last called, or None if the sensor cannot tell.
"""

from pathlib import Path

from tiletune.engine import operating_system
from tiletune.engine.energy.report import EnergySource


class Rapl:
    """Reads the processor's energy counters in /sys/class/powercap, which most kernels let only root read."""

    source: EnergySource = "rapl"

    def __init__(self, sysfs: Path) -> None:
        # Only whole packages: their subzones, `psys` and the MMIO view would count the same energy again.
        zones = sorted((sysfs / "class/powercap").glob("intel-rapl:*"))
        self._packages = [zone for zone in zones if _text(zone / "name").startswith("package")]
        packages = [_text(zone / "name").partition("-die-")[0] for zone in self._packages]
        self._first_dies = {
            zone: self._packages[packages.index(name)] for zone, name in zip(self._packages, packages, strict=True)
        }
        self._counters = self._read()

    def works(self) -> bool:
        return self._read() is not None

    def joules(self, seconds: float) -> float | None:
        before, self._counters = self._counters, self._read()
        if before is None or self._counters is None:
            return None
        microjoules = 0
        for zone, old, new in zip(self._packages, before, self._counters, strict=True):
            if self._repeats_a_counter(zone):
                continue
            wrap = _number(zone / "max_energy_range_uj") if new < old else 0
            if wrap is None:
                return None
            microjoules += new + wrap - old
        # A counter ticks every millisecond. One that stands still, or was reset, is not measuring.
        stuck = microjoules == 0 and seconds > 0.1
        reset = microjoules / 1e6 > 2000 * (seconds + 1)
        return None if stuck or reset else microjoules / 1e6

    def _repeats_a_counter(self, zone: Path) -> bool:
        """Tells whether a zone shows the same counter as the first die of its package.

        Before Linux 6.12, each die of an AMD processor has a zone, and each of them reports the whole package.
        Intel's dies have counters of their own. A shared counter reads between two readings of the first die's.
        """
        first = self._first_dies[zone]
        if zone == first:
            return False
        earlier, own, later = (_number(each / "energy_uj") or 0 for each in (first, zone, first))
        return earlier <= own <= later or later < earlier

    def _read(self) -> list[int] | None:
        counters = [n for zone in self._packages if (n := _number(zone / "energy_uj")) is not None]
        return counters if counters and len(counters) == len(self._packages) else None


class Battery:
    """Reads the batteries' power, from /sys/class/power_supply or Windows. It is the laptop's while they discharge."""

    source: EnergySource = "battery"

    def __init__(self, sysfs: Path) -> None:
        supplies = sorted((sysfs / "class/power_supply").glob("*"))
        # A mouse's or a headset's battery has the scope "Device".
        self._batteries = [s for s in supplies if _text(s / "type") == "Battery" and _text(s / "scope") != "Device"]
        self._last_watts = self._watts()

    def works(self) -> bool:
        return self._watts() > 0

    def joules(self, seconds: float) -> float | None:
        before, self._last_watts = self._last_watts, self._watts()
        return seconds * (before + self._last_watts) / 2 if before and self._last_watts else None

    def _watts(self) -> float:
        watts = operating_system.discharge_watts(operating_system.battery_state())
        for battery in self._batteries:
            if _text(battery / "status") == "Discharging":  # some drivers give that a negative sign
                power, current, voltage = (_number(battery / f"{x}_now") or 0 for x in ("power", "current", "voltage"))
                watts += abs(power) / 1e6 or abs(current * voltage) / 1e12
        return watts


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except (OSError, ValueError):
        return ""


def _number(path: Path) -> int | None:
    try:
        return int(_text(path))
    except ValueError:
        return None
