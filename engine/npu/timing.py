"""Models the time that a planned call would take on the device, stage by stage. Nothing here is measured."""

import math
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from tiletune.engine.npu import devices
from tiletune.engine.npu.devices import ROWS, Device
from tiletune.engine.npu.options import FactorType
from tiletune.engine.npu.plan import Design, Layout, Plan, plan_for
from tiletune.engine.npu.report import Sides, StageSeconds

_PAGE_BYTES = 4096


class KernelTerms(NamedTuple):
    """Holds one number for each of the six terms of a kernel's time: either its count or its unit cost."""

    dispatch: float  # submit and wait, with the first tile's way in and the last one's way out
    dma_run: float  # a contiguous run read from main memory, in the busier of a shim's two channels
    known_page: float  # a run that starts in another page than the one before, which the last tile read too
    new_page: float  # the same in a page that it did not read, as a tile of row-major B does
    product_cycle: float  # a multiply-add instruction in a core, with its share of the loads and stores
    single_buffer_output: float  # a value of C that leaves a column while its cores stand still, having one C buffer


# Fitted to the 8700G's timings by benchmarks/fit_npu.py. The first is in seconds. The rest are in cycles of the
# array's clock, which is what carries them over to the other devices.
COSTS = KernelTerms(
    dispatch=212.1e-6, dma_run=19.38, known_page=14.97, new_page=25.20, product_cycle=1.890, single_buffer_output=1.136
)


def kernel_terms(plan: Plan) -> KernelTerms:
    """Counts each term of a plan's kernel time.

    The counts are for one shim or one core, since all of them work at once. A term whose cost is in cycles is divided
    by the clock, so that its count times its cost is in seconds.
    """
    design, device, traffic = plan.design, plan.design.device, plan.traffic
    (M, K, N), (_, k, n), size, by_rows = plan.padded, design.tile, design.value_bytes, design.b_layout == "row"
    b_run, b_stride = (n, N) if by_rows else (k, plan.depth)
    a_runs, b_runs = traffic.a_bytes / (size * k) / ROWS, traffic.b_bytes / (size * b_run) / device.columns
    a_pages, b_pages = a_runs * min(1, size * plan.depth / _PAGE_BYTES), b_runs * min(1, size * b_stride / _PAGE_BYTES)
    return KernelTerms(
        dispatch=traffic.dispatches,
        dma_run=max(a_runs, b_runs) / device.clock_hz,
        known_page=(a_pages if by_rows else a_pages + b_pages) / device.clock_hz,
        new_page=b_pages / device.clock_hz if by_rows else 0,
        product_cycle=2 * M * K * N / design.peak_flops_per_second,
        single_buffer_output=_writing_seconds(plan) if design.c_buffers == 1 else 0,
    )


def kernel_seconds(plan: Plan, costs: KernelTerms = COSTS) -> float:
    """Returns the modelled time of a kernel, from submit to completion.

    The shims read while the cores multiply, but with two buffers each still waits for the other at times. So together
    they take the root of the sum of their squares: the longer one's time if it is much longer, and 1.4 times it if
    they are equal. A kernel never beats the streams that write C, nor main memory moving each matrix once.
    """
    each = KernelTerms(*(count * cost for count, cost in zip(kernel_terms(plan), costs, strict=True)))
    reading = each.dma_run + each.known_page + each.new_page
    working = max(math.hypot(reading, each.product_cycle) + each.single_buffer_output, _writing_seconds(plan))
    M, K, N = plan.padded
    moved_bytes = plan.design.value_bytes * (M * K + K * N) + plan.traffic.c_bytes
    return max(each.dispatch + working, moved_bytes / plan.design.device.memory_bytes_per_second)


def _writing_seconds(plan: Plan) -> float:
    """Returns the time that C takes to leave. Each column has one stream for it, which carries a word in a cycle."""
    return plan.traffic.c_bytes / 4 / plan.design.device.columns / plan.design.device.clock_hz


class Handling(NamedTuple):
    """Says what the host has to do to an operand before the array can read it."""

    copy: bool = True
    transpose: bool = False


class Stages(NamedTuple):
    """Holds the modelled seconds of each stage, for one call or for a sum of calls."""

    copy: float = 0.0
    transpose: float = 0.0
    sync: float = 0.0
    reconfigure: float = 0.0
    kernel: float = 0.0
    convert: float = 0.0

    def report(self, divisor: float = 1.0) -> StageSeconds:
        return StageSeconds.model_validate({name: value / divisor for name, value in self._asdict().items()})


@lru_cache(maxsize=4096)
def call_stages(plan: Plan, a: Handling, b: Handling, copy_result: bool) -> Stages:
    """Returns the modelled stages of one call, without reconfiguration, which depends on the call before.

    Inputs are rounded from float32 as they are copied, so each value moves 6 bytes, or 5 in int8, where it is rotated
    too. A transposition is done in the same pass, and is charged only the time that it adds. The host reads a C for
    each block along K, and writes their sum.
    """
    (M, K, N), is_int8 = plan.shape, plan.design.factor_type == "int8"
    copied, transposed = 4.0 * M * N * (plan.tiling.k_blocks + 1) * copy_result, 0.0
    for handling, values in ((a, M * K), (b, K * N)):
        moved = (4 + plan.design.value_bytes) * values
        copied += moved * handling.copy * (devices.ROTATION_SLOWDOWN if is_int8 else 1)
        transposed += moved * handling.transpose * (devices.TRANSPOSE_SLOWDOWN - handling.copy)
    rate = devices.HOST_BYTES_PER_SECOND
    stages = Stages(transpose=transposed / rate, sync=2 * devices.SYNC_SECONDS, kernel=kernel_seconds(plan))
    return stages._replace(convert=copied / rate) if is_int8 else stages._replace(copy=copied / rate)


def reconfigure_seconds(device: Device, whole_array: bool) -> float:
    return device.whole_array_seconds if whole_array else devices.NEW_SHAPE_SECONDS


@lru_cache(maxsize=4096)
def repays_dispatch(device: Device, shape: Sides, factor_type: FactorType) -> bool:
    """Tells whether a product is worth offloading, which is when the paper's design would beat the paper's CPU."""
    plan = plan_for(Design(device, (64, 64, 32), 2).for_type(factor_type), shape)
    host_seconds = 2 * shape[0] * shape[1] * shape[2] / devices.HOST_FLOPS_PER_SECOND
    return sum(call_stages(plan, Handling(), Handling(), copy_result=True)) < host_seconds


def best_design(
    device: Device,
    calls: Mapping[tuple[Sides, FactorType], int],
    b_layout: Layout = "column",
    c_buffers: Iterable[int] = (2, 1),
) -> Design:
    """Returns the design with the least total kernel time. `calls` gives the number of calls of each shape and type."""

    def seconds(design: Design) -> float:
        return sum(n * kernel_seconds(Plan(design.for_type(kind), shape)) for (shape, kind), n in calls.items())

    return min((design for buffers in c_buffers for design in _designs(device, buffers, b_layout)), key=seconds)


@cache
def _designs(device: Device, c_buffers: int, b_layout: Layout) -> list[Design]:
    """Lists the designs that fit the device, with tile sizes in the range that the time model was fitted to."""
    sizes = range(16, 129, 16)
    designs = (Design(device, tile, c_buffers, b_layout) for tile in product(sizes, sizes, sizes))
    return [design for design in designs if design.fault() is None]
