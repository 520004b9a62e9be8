"""Estimates the time, tiling and traffic of a single matmul on one device."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from tiletune.engine.npu.devices import DEVICES
from tiletune.engine.npu.options import DeviceName, FactorType, TileSides
from tiletune.engine.npu.plan import Design, Layout, plan_for
from tiletune.engine.npu.report import MemoryUse, Sides, StageSeconds, Tiling, Traffic
from tiletune.engine.npu.timing import (
    Handling,
    best_design,
    call_stages,
    reconfigure_seconds,
    repays_dispatch,
)
from tiletune.engine.record import Record

Side = Annotated[int, Field(ge=1, le=1 << 20)]


class EstimateRequest(Record):
    """Asks how an M × K matrix times a K × N matrix would run on a device."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"device": "xdna1", "shape": [256, 768, 2304]}]})

    device: DeviceName = "xdna1"
    shape: tuple[Side, Side, Side] = Field(description="The sizes [M, K, N] of the product.")
    tile: TileSides | None = Field(default=None, description="The tile's sizes [m, k, n]. Null picks the fastest.")
    c_buffers: Literal[1, 2] | None = Field(
        default=None,
        description="The number of C buffers in each core. Null means 2 if a tile is given, else the fastest.",
    )
    b_layout: Layout | Literal["col"] = "row"
    factor_type: FactorType = Field(
        default="bfloat16", description="int8 is planned as in a job: in blocks of 256, with the tile made deeper."
    )


class MatmulEstimate(Record):
    """Describes how one matmul would run on a device. Its times are modelled, and nothing ran on an NPU."""

    object: Literal["npu.estimate"] = "npu.estimate"
    basis: Literal["modelled"] = "modelled"
    device: DeviceName
    shape: Sides
    factor_type: FactorType
    padded: Sides
    tile: Sides
    c_buffers: int
    b_layout: Layout
    kernel_seconds: float = Field(description="The time from submit to completion, without the host's copies.")
    total_seconds: float
    modelled_seconds: StageSeconds = Field(description="The time of each stage, on a shape's first call.")
    flops_per_second: float = Field(description="The product's FLOPs divided by `kernel_seconds`.")
    repays_dispatch: bool = Field(description="Whether offloading pays. If not, a job plans this product for the host.")
    tiling: Tiling
    traffic: Traffic
    l1: MemoryUse
    l2: MemoryUse


def estimate_matmul(request: EstimateRequest) -> MatmulEstimate:
    """Plans and prices a matmul, with the tile that the request gives or else with the fastest one."""
    device, (M, K, N) = DEVICES[request.device], request.shape
    layout: Layout = "row" if request.b_layout == "row" else "column"
    if request.tile:
        design = Design(device, request.tile, request.c_buffers or 2, layout).checked("tile")
    else:
        calls = {(request.shape, request.factor_type): 1}
        design = best_design(device, calls, layout, [request.c_buffers] if request.c_buffers else [2, 1])
    design = design.for_type(request.factor_type)
    plan = plan_for(design, request.shape)
    stages = call_stages(plan, Handling(), Handling(), copy_result=True)
    stages = stages._replace(reconfigure=reconfigure_seconds(device, whole_array=False))
    return MatmulEstimate(
        device=request.device,
        shape=request.shape,
        factor_type=request.factor_type,
        padded=plan.padded,
        tile=design.tile,
        c_buffers=design.c_buffers,
        b_layout=layout,
        kernel_seconds=stages.kernel,
        total_seconds=sum(stages),
        modelled_seconds=stages.report(),
        flops_per_second=2 * M * K * N / stages.kernel,
        repays_dispatch=repays_dispatch(device, request.shape, request.factor_type),
        tiling=plan.tiling,
        traffic=plan.traffic,
        l1=design.l1,
        l2=design.l2,
    )
