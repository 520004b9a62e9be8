"""The service's settings. Each is also a variable: TILETUNE_PORT, TILETUNE_DATA_DIR and so on."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs
from pydantic import Field, field_validator
from pydantic_core import PydanticCustomError
from pydantic_settings import BaseSettings, SettingsConfigDict

from tiletune.app.hub_variables import HUB_VARIABLES
from tiletune.engine.energy.options import EnergyOptions
from tiletune.engine.operating_system import with_room_for_long_paths

if TYPE_CHECKING:  # the command line starts without numpy
    from tiletune.engine.training.spec import Host

_ENERGY = EnergyOptions()


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TILETUNE_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("tiletune", appauthor=False))
    threads: int | None = Field(default=None, ge=1, le=256)
    jobs_at_once: int = Field(default=1, ge=1, le=256)  # on this machine, each with a share of its threads and memory
    no_worker: bool = False
    only_evaluations: bool = False  # the worker leaves the jobs in the queue
    start_ahead: bool = False  # the first job's process and the first download's start with the service
    ray: str | None = None  # the address of the Ray cluster on which jobs and evaluations run
    ray_cores: int | None = Field(default=None, ge=1, le=256)  # for each of them; by default, the smallest node's
    ray_without_token: bool = False
    api_key: str | None = None
    allowed_hosts: str = ""  # further names for the Host header, with commas between them
    kernel: str | None = None
    watts_per_core: float = Field(default=_ENERGY.watts_per_core, gt=0, le=1000)
    base_watts: float = Field(default=_ENERGY.base_watts, ge=0, le=10_000)
    sysfs_root: Path = _ENERGY.sysfs_root
    lease_seconds: float = Field(default=30, ge=1)  # for which a process may be frozen
    idle_seconds: float = Field(default=60, gt=0)  # after which generation frees its models

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return with_room_for_long_paths(path.expanduser().absolute())

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: str | None) -> str | None:
        if key is not None and not re.fullmatch(r"[!-~]+", key):
            raise PydanticCustomError("key", "Use only ASCII letters, digits and punctuation, with no spaces")
        return key

    @field_validator("ray")
    @classmethod
    def _is_a_head(cls, address: str | None) -> str | None:
        """Refuses the addresses for which Ray would start a cluster of its own, or go through Ray Client."""
        found = re.fullmatch(r"auto|(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{4,5})", address or "auto")
        if not found or (found[1] and not 1024 <= int(found[1]) <= 65535):
            raise PydanticCustomError("address", "Give the Ray head's HOST:PORT, such as 192.168.1.10:6379, or auto")
        return address

    @property
    def machine(self) -> "Host":
        from tiletune.engine.training.spec import Host

        energy = EnergyOptions(
            watts_per_core=self.watts_per_core, base_watts=self.base_watts, sysfs_root=self.sysfs_root
        )
        return Host(threads=self.threads, kernel=self.kernel, energy=energy)

    def environment(self) -> dict[str, str]:
        """Returns the variables that give a child process the same settings."""
        own = {f"TILETUNE_{name.upper()}": "" if value is None else str(value) for name, value in self}
        return {**os.environ, **own, **HUB_VARIABLES}


def python_command(module: str, *arguments: str) -> list[str]:
    """Returns the command that runs a module. -P keeps the working directory's files from being imported."""
    return [sys.executable, "-P", "-m", module, *arguments]
