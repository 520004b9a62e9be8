"""Defines a job's `npu` field. The defaults are the paper's design on the paper's laptop."""

from typing import Annotated, Literal

from pydantic import Field

from tiletune.engine.record import Record

DeviceName = Literal["xdna1", "xdna1-desktop", "xdna2"]
FactorType = Literal["bfloat16", "int8"]
TileSide = Annotated[int, Field(ge=1, le=4096)]
TileSides = tuple[TileSide, TileSide, TileSide]


class NpuOptions(Record):
    """Chooses the NPU that a job is planned for, and how its matmuls would be offloaded.

    Only `exact` changes what is trained, by using the rounding of `device`. The other options change only the plan
    and the modelled time and energy.
    """

    device: DeviceName = "xdna1"
    exact: bool = Field(
        default=False,
        description="Runs every weight matmul on the tile-accurate emulator, with the device's own rounding. "
        "This is about a thousand times slower, so it suits tiny models and single steps.",
    )
    tile: TileSides | Literal["best"] = Field(
        default=(64, 64, 32),
        description='The sizes [m, k, n] of a tile. "best" picks the fastest single tile for the first step.',
    )
    c_buffers: Literal[1, 2] = Field(
        default=2, description='The number of output buffers in each core. The tile "best" picks its own number.'
    )
    zero_copy: bool = Field(
        default=False,
        description="Assumes that the host computes in buffers shared with the NPU, and so copies nothing.",
    )
    packed_weights: bool = Field(
        default=False, description="Assumes that weights stay in shared buffers, in the layout that the array reads."
    )
    reconfiguration: Literal["minimal", "whole_array"] = Field(
        default="minimal", description="Says how much of the array is reconfigured when the shape changes."
    )
