"""Describes the devices that can be modelled. Each constant names its source, or is marked as fitted or assumed.

[RF]   Rösti and Franz, arXiv 2504.03083
[T]    Taka et al., arXiv 2512.13282
[M]    the mlir-aie matrix multiplication examples
[I]    the logs of jdominick05/ignite-xdna
"""

from dataclasses import dataclass, replace
from typing import Literal

from tiletune.engine.npu.options import DeviceName

ROWS = 4  # of cores [RF]
L1_BYTES = 64 << 10  # in a core [T]
L2_BYTES = 512 << 10  # in a memory tile [T]
STACK_BYTES = 3328  # of L1 [M]
SHIM_DESCRIPTORS = 16  # [M]
MAX_STRIDE_WORDS = 1 << 20  # of a shim DMA, in 32-bit words [M]

# The host beside the NPU.
HOST_BYTES_PER_SECOND = 45e9  # assumed: read plus written, half the peak of two channels of DDR5-5600
TRANSPOSE_SLOWDOWN = 2.0  # assumed: against a straight copy
ROTATION_SLOWDOWN = 2.0  # assumed: rotating and rounding a factor to int8, against a straight copy
SYNC_SECONDS = 20e-6  # assumed: once before a call and once after
HOST_FLOPS_PER_SECOND = 211e9  # derived from [RF]: llm.c's matmuls on the 7940HS. Decides only what is offloaded
# Assumed: a shape's shim descriptors and two values for each core. A new type is assumed to cost no more: a core's
# program would hold both loops, int8 tiles fit in the buffers of bfloat16's, and a memory tile needs new descriptors.
NEW_SHAPE_SECONDS = 10e-6


@dataclass(frozen=True)
class Device:
    """Describes one NPU: the size, clock and arithmetic of its array, its memory bandwidth and its power."""

    description: str
    columns: int
    clock_hz: float
    arithmetic: Literal["bfloat16", "bfp16"]
    product: tuple[int, int, int]  # what a core multiplies in one instruction, which takes a cycle
    int8_product: tuple[int, int, int]
    memory_bytes_per_second: float  # main memory, as a matmul sees it
    whole_array_seconds: float  # to reconfigure
    watts: tuple[float, float]

    @property
    def cores(self) -> int:
        return ROWS * self.columns


_XDNA1 = Device(
    description="XDNA1 in a Ryzen 9 7940HS, the paper's laptop",
    columns=4,  # [RF]
    clock_hz=1.0e9,  # [RF]
    arithmetic="bfloat16",
    product=(4, 8, 4),  # [RF]
    int8_product=(4, 8, 8),  # [M], and 256 multiply-adds a cycle [I]
    memory_bytes_per_second=15e9,  # [T]
    whole_array_seconds=3.4e-3,  # [T]
    watts=(1.0, 5.0),  # assumed: none are published
)

DEVICES: dict[DeviceName, Device] = {
    "xdna1": _XDNA1,
    "xdna1-desktop": replace(
        _XDNA1,
        description="XDNA1 in a Ryzen 7 8700G",
        clock_hz=1.8e9,  # [I]
        memory_bytes_per_second=20e9,  # [I]
    ),
    "xdna2": Device(
        description="XDNA2, as in Ryzen AI 300, multiplying through bfp16",
        columns=8,  # [T]
        clock_hz=1.8e9,  # [T]
        arithmetic="bfp16",
        product=(8, 8, 8),  # [M]. One a cycle is assumed, in both types
        int8_product=(8, 8, 8),  # [M]
        memory_bytes_per_second=50e9,  # [T]
        whole_array_seconds=4.9e-3,  # [T]
        watts=(1.1, 1.8),  # assumed, from a second-hand report
    ),
}
