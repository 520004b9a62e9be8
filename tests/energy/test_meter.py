"""Against sysfs trees laid out as in the kernel's powercap and power_supply documentation."""

import struct

import pytest

from tiletune.engine import operating_system
from tiletune.engine.energy.meter import Meter, detect_source
from tiletune.engine.energy.options import EnergyOptions


class Machine:
    def __init__(self, root):
        self.root, self.now = root, 0.0
        self.options = EnergyOptions(sysfs_root=root, base_watts=7, watts_per_core=1e-9)

    def write(self, folder, **values):
        (self.root / "class" / folder).mkdir(parents=True, exist_ok=True)
        for name, value in values.items():
            (self.root / "class" / folder / name).write_text(f"{value}\n")

    def zone(self, zone, name, microjoules):
        self.write(f"powercap/{zone}", name=name, energy_uj=microjoules, max_energy_range_uj=262_000_000_000)

    def meter(self):
        return Meter(self.options, lambda: self.now)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_rapl_adds_packages_once_and_follows_a_wrap(machine):
    others = {"intel-rapl:0:0": "core", "intel-rapl:2": "psys", "intel-rapl-mmio:0": "package-0"}
    for zone, name in (others | {"intel-rapl:1": "package-1"}).items():
        machine.zone(zone, name, 0)
    machine.zone("intel-rapl:0", "package-0", 261_999_000_000)
    meter, machine.now = machine.meter(), 1
    for zone, name in (others | {"intel-rapl:1": "package-1", "intel-rapl:0": "package-0"}).items():
        machine.zone(zone, name, 4_000_000)
    assert (meter.read(), meter.source) == ((1, 9), "rapl")


@pytest.mark.parametrize("fault", ["unreadable", "garbage", "stuck", "reset"])
def test_a_sensor_that_fails_turns_the_figure_into_an_estimate(machine, fault):
    machine.zone("intel-rapl:0", "package-0", 0)
    meter, machine.now = machine.meter(), 1
    machine.zone("intel-rapl:0", "package-0", 20_000_000)
    meter.read()
    counter, machine.now = machine.root / "class/powercap/intel-rapl:0/energy_uj", 2
    if fault == "unreadable":  # as a file that only root may read, which these tests may be
        counter.unlink()
        counter.mkdir()
        assert detect_source(machine.options) == "estimated"
    elif fault != "stuck":
        counter.write_text("n/a" if fault == "garbage" else "5")
    assert (meter.read().joules, meter.source) == (pytest.approx(27), "estimated")


@pytest.mark.parametrize("values", [{"power_now": 12_000_000}, {"current_now": -1_000_000, "voltage_now": 12_000_000}])
def test_a_battery_counts_only_while_it_discharges(machine, values):
    machine.write("power_supply/BAT0", type="Battery", status="Discharging", **values)
    machine.write("power_supply/mouse", type="Battery", scope="Device", status="Discharging", power_now=9_000_000)
    machine.write("power_supply/AC", type="Mains", online=0)
    meter, machine.now = machine.meter(), 2
    assert (meter.read().joules, meter.source) == (24, "battery")
    machine.write("power_supply/BAT0", status="Charging")
    machine.now = 3
    assert (meter.read().joules, meter.source) == (pytest.approx(31), "estimated")


def test_sleep_is_neither_time_nor_energy(machine):
    machine.zone("intel-rapl:0", "package-0", 0)
    meter, machine.now = machine.meter(), 3600
    machine.zone("intel-rapl:0", "package-0", 900_000_000)
    assert meter.read() == (pytest.approx(0, abs=0.5), 0)
    assert meter.source == "rapl"


@pytest.mark.parametrize(("second_die_starts_at", "joules"), [(7_000_000, 4), (90_000_000, 8)], ids=["amd", "intel"])
def test_dies_that_share_a_counter_count_once(machine, second_die_starts_at, joules):
    starts = {"package-0-die-0": 7_000_000, "package-0-die-1": second_die_starts_at}
    for number, (name, start) in enumerate(starts.items()):
        machine.zone(f"intel-rapl:{number}", name, start)
    meter, machine.now = machine.meter(), 1
    for number, (name, start) in enumerate(starts.items()):
        machine.zone(f"intel-rapl:{number}", name, start + 4_000_000)
    assert (meter.read().joules, meter.source) == (joules, "rapl")


@pytest.mark.parametrize(
    ("discharging", "milliwatts", "source", "joules"),
    [(True, -12_500, "battery", 25), (False, 30_000, "estimated", 14), (True, -(1 << 31), "estimated", 14)],
)
def test_windows_gives_the_batterys_rate(machine, monkeypatch, discharging, milliwatts, source, joules):
    # SYSTEM_BATTERY_STATE: four flags, four spare bytes, two capacities, the rate, a time and two alerts.
    flags = not discharging, True, not discharging, discharging
    state = struct.pack("<4?4x2Ii3I", *flags, 50_000, 40_000, milliwatts, 3600, 1, 2)
    monkeypatch.setattr(operating_system, "battery_state", lambda: state)
    meter, machine.now = machine.meter(), 2
    assert (meter.read().joules, meter.source) == (pytest.approx(joules), source)
