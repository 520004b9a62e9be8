"""Defines what the ledger and the time model report to a user. Shapes are [M, K, N], and tiles are [m, k, n]."""

from typing import Literal

from pydantic import Field

from tiletune.engine.backends.protocol import Role
from tiletune.engine.npu.options import DeviceName, FactorType, NpuOptions
from tiletune.engine.record import Record

Placement = Literal["npu", "host"]
Sides = tuple[int, int, int]


class StageSeconds(Record):
    """Gives the modelled seconds of each stage of an offloaded call. The stages run one after another."""

    copy_: float = Field(alias="copy", description="The host copies into and out of the buffers that it shares.")
    transpose: float = Field(description="The host transposes an operand that is not in the layout the array reads.")
    sync: float = Field(description="The shared buffers are synchronised before and after the call.")
    reconfigure: float
    kernel: float = Field(description="The array computes. This is the time from submit to completion.")
    convert: float = Field(
        default=0.0,
        description="For int8, in place of `copy`: the host rotates and rounds the factors, and scales and adds the "
        "sums of their blocks.",
    )

    # `copy` is a method of every pydantic model, so the field has that name only in JSON.
    model_config = Record.model_config | {"serialize_by_alias": True}


class Traffic(Record):
    """Counts the data and the work that pass through the array, by the plan, for one call or for a whole job."""

    a_bytes: int = Field(description="The bytes of A that are read from main memory, repeats included.")
    b_bytes: int
    c_bytes: int = Field(description="The bytes of C that are written to main memory: in int8, for each block of K.")
    tile_products: int = Field(description="The number of products of an A tile and a B tile, over all cores.")
    output_tiles: int
    dispatches: int


class MemoryUse(Record):
    """Shows how the memory of one core or memory tile is used. The bytes of A, B and C cover all their buffers."""

    a_bytes: int
    b_bytes: int
    c_bytes: int
    stack_bytes: int
    used_bytes: int
    capacity_bytes: int


class ArrayLayout(Record):
    """Describes the device's array. Each of its columns has a shim tile, a memory tile and `rows` cores.

    In a product C = A · B, a tile of A feeds a row of cores, and a tile of B feeds a column.
    """

    description: str
    rows: int
    columns: int
    clock_hz: float
    peak_flops_per_second: float
    arithmetic: Literal["bfloat16", "bfp16"]
    l1: MemoryUse = Field(description="The use of each core's memory.")
    l2: MemoryUse = Field(description="The use of the fullest memory tile.")


class Int8Layout(Record):
    """Describes the array while it multiplies int8. The tile is then deeper, in no more bytes."""

    tile: Sides
    peak_flops_per_second: float
    l1: MemoryUse
    l2: MemoryUse


class Tiling(Record):
    """Describes how the result C is cut into blocks of (rows · m) × (columns · n) values.

    The array computes one block at a time, and each core computes one tile of that block.
    """

    row_blocks: int
    column_blocks: int
    k_blocks: int = Field(default=1, description="In int8, each block of 256 along K gives a C of its own.")
    k_tiles: int = Field(description="The number of products that a core adds into one C tile.")
    tiles_per_core: int
    dispatches: int = Field(description="There is more than one if the shape is too wide for a shim's DMA.")


class ShapeReport(Record):
    """Reports on a group of calls of one type whose shapes differ only in their number of tokens.

    Its FLOPs and seconds are summed over the group's calls in a step, and averaged over the steps.
    """

    shape: Sides = Field(description="The shape of the call with the most tokens. `padded` and `tiling` follow it.")
    factor_type: FactorType = "bfloat16"
    padded: Sides
    tiling: Tiling | None = Field(description="This is null if the product is planned for the host.")
    fewest_tokens: int
    most_tokens: int
    roles: tuple[Role, ...]
    placement: Placement
    reason: str | None = Field(description="Why the product is planned for the host.")
    calls_per_step: float
    flops: float = Field(description="The FLOPs of these calls, without padding.")
    host_seconds: float = Field(description="The measured time of these calls on this machine.")
    modelled_seconds: StageSeconds = Field(description="These are zero if the product is planned for the host.")


class Totals(Record):
    """Sums up all the weight matmuls of a step. Each figure is a mean over the job's steps."""

    calls_per_step: float
    offloaded_calls_per_step: float
    reconfigurations_per_step: float
    flops: float
    offloaded_flops: float
    host_seconds: float = Field(description="The measured time of all weight matmuls on this machine.")
    step_seconds: float = Field(description="The measured time of the whole step on this machine.")
    step_joules: float = Field(
        description="The energy of the whole step on this machine, from the job's energy source."
    )
    modelled_seconds: StageSeconds


class Counts(Record):
    """Counts the calls and the traffic of the whole job so far."""

    calls: int
    offloaded_calls: int
    reconfigurations: int = Field(description="The number of dispatches that change the shape or the type.")
    traffic: Traffic


class Range(Record):
    """Gives the two ends of a figure that is not known exactly."""

    low: float
    high: float


class Projection(Record):
    """Models this machine's mean step as if its offloaded matmuls ran on the NPU. Nothing ran on one."""

    step_seconds: float
    offload_seconds: float = Field(description="The modelled time of the offloaded matmuls, over all stages.")
    replaced_host_seconds: float = Field(
        description="The time that those matmuls take on this machine, less any fused weight update."
    )
    speedup: float = Field(description="The speed-up of the whole step. Under 1, this machine's own kernel is faster.")
    host_is_faster: bool
    step_joules: Range
    npu_watts: Range = Field(description="The power that the NPU is assumed to draw.")


class OffloadReport(Record):
    """Reports how a job's weight matmuls would run on the NPU, beside what they took on this machine."""

    format_version: Literal[1] = 1
    device: DeviceName
    tile: Sides
    c_buffers: int
    options: NpuOptions
    array: ArrayLayout
    int8: Int8Layout | None = Field(default=None, description="This is null if no int8 product is planned for the NPU.")
    steps: int
    shapes: tuple[ShapeReport, ...]
    totals: Totals
    counts: Counts
    projection: Projection | None = Field(description="This is null before the first step.")
    notes: tuple[str, ...] = Field(description="Sentences to show beside the figures.")
