"""Defines where this machine's sensors are found, and the watts that are assumed where there are none."""

from pathlib import Path

from pydantic import Field

from tiletune.engine.record import Record


class EnergyOptions(Record):
    """Sets how energy is measured or estimated.

    The default watts are assumed, for a laptop's processor package: eight busy cores make 45 W.
    """

    watts_per_core: float = Field(default=5.0, gt=0, le=1000, description="The power that each busy core draws.")
    base_watts: float = Field(default=5.0, ge=0, le=10_000, description="The power that is drawn at any load.")
    sysfs_root: Path = Path("/sys")
    shared: bool = Field(default=False, description="Whether other jobs may run on the machine at the same time.")
