"""Fits the NPU time model's six costs to timings from silicon, and shows its error."""

from statistics import median

import numpy as np

from tiletune.engine.npu.devices import DEVICES
from tiletune.engine.npu.options import FactorType
from tiletune.engine.npu.plan import Design, Layout, Plan
from tiletune.engine.npu.report import Sides
from tiletune.engine.npu.timing import KernelTerms, kernel_seconds

Timing = tuple[Plan, float]


def on_8700g(factor_type: FactorType, b_layout: Layout, *rows: tuple[Sides, Sides, int, int]) -> list[Timing]:
    """Returns timings of the stock design on a Ryzen 7 8700G. A row is a shape, a tile, its C buffers and the µs."""
    return [
        (Plan(Design(DEVICES["xdna1-desktop"], tile, c_buffers, b_layout, factor_type), shape), microseconds / 1e6)
        for shape, tile, c_buffers, microseconds in rows
    ]


# From the logs of jdominick05/ignite-xdna, in which repeats differ by 4%. The terms were chosen with these in view.
FITTED = [
    *on_8700g(
        "bfloat16",
        "row",
        ((512, 512, 512), (64, 64, 32), 2, 317),
        ((1024, 1024, 1024), (64, 64, 32), 2, 1145),
        ((2048, 2048, 2048), (64, 64, 32), 2, 9675),
        ((512, 4096, 4096), (64, 64, 32), 2, 10275),
        ((1024, 4096, 4096), (64, 64, 32), 2, 19306),
        ((2048, 4096, 4096), (64, 64, 32), 2, 38152),
        ((256, 4096, 4096), (32, 64, 32), 2, 8300),
        ((512, 4096, 4096), (32, 64, 32), 2, 16239),
        ((128, 4096, 4096), (16, 64, 32), 2, 7213),
        ((512, 4096, 4096), (16, 64, 32), 2, 27207),
        ((2048, 2048, 2048), (64, 64, 32), 1, 10717),
        ((1024, 1024, 1024), (64, 64, 64), 1, 1032),
        ((2048, 2048, 2048), (64, 64, 64), 1, 6866),
        ((2048, 4096, 4096), (64, 64, 64), 1, 25903),
        ((2048, 2048, 2048), (32, 64, 128), 1, 6886),
        ((2048, 2048, 2048), (128, 32, 64), 1, 8295),
    ),
    *on_8700g(
        "int8",
        "row",
        ((512, 512, 512), (64, 64, 32), 2, 273),
        ((1024, 1024, 1024), (64, 64, 32), 2, 783),
        ((2048, 2048, 2048), (64, 64, 32), 2, 7238),
        ((2048, 4096, 4096), (64, 64, 32), 2, 33560),
        ((128, 4096, 4096), (16, 64, 32), 2, 7338),
        ((512, 4096, 4096), (32, 64, 32), 2, 16427),
        ((2048, 2048, 2048), (128, 64, 32), 2, 5381),
        ((512, 512, 1024), (64, 64, 64), 2, 304),
        ((2048, 2048, 2048), (64, 64, 64), 2, 3732),
        ((512, 4096, 4096), (64, 64, 64), 2, 5435),
    ),
]

# Every other combination that ran in its int8_matmul_sweep_npu.log, gemm_tile_sweep_c_single_buffer_npu.log and
# bf16_matmul_n64_single_buffer_npu.log. They were first read after the terms had been chosen, and are never fitted.
HELD_OUT = [
    *on_8700g(
        "bfloat16",
        "row",
        ((2048, 2048, 2048), (128, 64, 32), 1, 8043),
        ((2048, 2048, 2048), (64, 128, 32), 1, 9493),
        ((2048, 2048, 2048), (64, 32, 128), 1, 8003),
        ((4096, 2048, 2048), (64, 64, 32), 2, 20657),
        ((4096, 2048, 2048), (64, 64, 64), 1, 13695),
        ((1024, 1024, 1024), (32, 64, 128), 1, 1089),
        ((4096, 2048, 2048), (32, 64, 128), 1, 13627),
        ((2048, 4096, 4096), (32, 64, 128), 1, 25448),
        ((1024, 1024, 1024), (128, 64, 32), 1, 1139),
        ((4096, 2048, 2048), (128, 64, 32), 1, 16181),
        ((512, 512, 512), (64, 64, 64), 1, 295),
        ((2048, 4096, 4096), (64, 64, 32), 1, 39482),
    ),
    *on_8700g(
        "bfloat16",
        "column",
        ((2048, 2048, 2048), (128, 64, 32), 1, 7710),
        ((2048, 2048, 2048), (32, 64, 128), 1, 7879),
        ((2048, 2048, 2048), (64, 64, 64), 1, 7070),
    ),
    *on_8700g(
        "int8",
        "row",
        ((512, 512, 1024), (64, 64, 32), 2, 351),
        ((512, 512, 2048), (64, 64, 32), 2, 538),
        ((4096, 2048, 2048), (64, 64, 32), 2, 14394),
        ((256, 4096, 4096), (32, 64, 32), 2, 8249),
        ((512, 4096, 4096), (64, 64, 32), 2, 9160),
        ((1024, 4096, 4096), (64, 64, 32), 2, 17558),
        ((512, 4096, 4096), (16, 64, 32), 2, 28167),
        ((2048, 2048, 2048), (64, 128, 32), 2, 6162),
        ((512, 512, 512), (64, 64, 64), 2, 276),
        ((512, 512, 2048), (64, 64, 64), 2, 422),
        ((1024, 1024, 1024), (64, 64, 64), 2, 606),
        ((4096, 2048, 2048), (64, 64, 64), 2, 7458),
        ((2048, 4096, 4096), (64, 64, 64), 2, 21054),
        ((128, 4096, 4096), (16, 64, 64), 2, 3935),
        ((256, 4096, 4096), (32, 64, 64), 2, 4549),
        ((1024, 4096, 4096), (64, 64, 64), 2, 10468),
        ((2048, 2048, 2048), (128, 64, 64), 1, 3668),
        ((2048, 2048, 2048), (64, 128, 64), 1, 3541),
    ),
]

# Other devices, never fitted: Taka et al. at 1.27 TFLOP/s (its bfloat16 output is modelled as float32), a
# community log at 4.64 TFLOP/s, and mlir-aie #3442. The sources of the last two do not give their C buffers.
OTHER_DEVICES: list[Timing] = [
    (Plan(Design(DEVICES["xdna1"], (96, 56, 96), 1), (4224, 4032, 4224)), 2 * 4224 * 4032 * 4224 / 1.27e12),
    (Plan(Design(DEVICES["xdna2"], (64, 64, 64), 1, "row"), (2048, 2048, 2048)), 2 * 2048**3 / 4.64e12),
    (Plan(Design(DEVICES["xdna2"], (64, 32, 128), 1, "row"), (512, 1024, 4096)), 0.92e-3),
]

_FIRST_GUESS = KernelTerms(200e-6, 20, 20, 20, 2, 1)
_ITERATIONS, _NUDGE = 6, 1e-6


def errors(timings: list[Timing], costs: KernelTerms) -> list[float]:
    return [kernel_seconds(plan, costs) / seconds - 1 for plan, seconds in timings]


def fit(timings: list[Timing]) -> KernelTerms:
    """Returns the costs with the least squared relative error, by Gauss-Newton steps that keep each one positive."""
    costs = np.array(_FIRST_GUESS)
    for _ in range(_ITERATIONS):
        tried = costs * np.vstack([np.ones(len(costs)), 1 + _NUDGE * np.eye(len(costs))])
        here, *nudged = (np.array(errors(timings, KernelTerms(*each))) for each in tried.tolist())
        costs *= np.exp(np.linalg.lstsq((np.array(nudged) - here).T / _NUDGE, -here)[0])
    return KernelTerms(*costs.tolist())


def leave_one_out() -> list[float]:
    return [errors([timing], fit(FITTED[:i] + FITTED[i + 1 :]))[0] for i, timing in enumerate(FITTED)]


def main() -> None:
    costs = fit(FITTED)
    print(costs)
    for title, timings, found in (
        ("Fitted, each left out in turn", FITTED, leave_one_out()),
        ("Held out", HELD_OUT, errors(HELD_OUT, costs)),
        ("Other devices", OTHER_DEVICES, errors(OTHER_DEVICES, costs)),
    ):
        print(f"\n{title}: {median(map(abs, found)):.1%} at the median, {max(map(abs, found)):.1%} at worst")
        for (plan, seconds), error in zip(timings, found, strict=True):
            design = plan.design
            print(
                f"{plan.shape!s:20} {design.factor_type:8} {design.tile!s:14} {design.c_buffers} {design.b_layout:6} "
                f"{seconds * 1e6:8.0f} µs {error:+6.1%}  {design.device.description}"
            )


if __name__ == "__main__":
    main()
