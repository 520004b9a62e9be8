"""Plans how one matmul is laid on the array: its padding, its tiles, its dispatches and the traffic they cause."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from tiletune.engine.errors import SettingError
from tiletune.engine.kernels import int8
from tiletune.engine.npu.devices import L1_BYTES, L2_BYTES, MAX_STRIDE_WORDS, ROWS, STACK_BYTES, Device
from tiletune.engine.npu.options import FactorType
from tiletune.engine.npu.report import ArrayLayout, Int8Layout, MemoryUse, Sides, Tiling, Traffic

Layout = Literal["row", "column"]


class Design(NamedTuple):
    """Holds the choices that are configured once and serve every shape: the device, the tile and the buffers."""

    device: Device
    tile: Sides
    c_buffers: int
    b_layout: Layout = "column"
    factor_type: FactorType = "bfloat16"
    k_block: int | None = None  # the values along K that the array adds into one C, if not all of them

    def for_type(self, factor_type: FactorType) -> "Design":
        """Returns the form that this bfloat16 design takes for factors of a type.

        In int8 the array returns each block's int32 sums, and the host applies the units, as XDNA1 has no float32
        vector multiply. The tile's k becomes the largest that divides a block and needs no larger buffers.
        """
        if factor_type == "bfloat16":
            return self
        m, k, n = self.tile
        return self._replace(tile=(m, min(1 << k.bit_length(), int8.BLOCK), n), factor_type="int8", k_block=int8.BLOCK)

    @property
    def value_bytes(self) -> int:
        return 1 if self.factor_type == "int8" else 2

    def words(self, values: int) -> int:
        """Returns the number of 32-bit words that so many values of a factor take."""
        return values * self.value_bytes // 4

    @property
    def instruction(self) -> Sides:
        """Returns what a core multiplies in a cycle. It is assumed to leave lanes empty if the tile is too narrow."""
        r, s, t = self.device.int8_product if self.factor_type == "int8" else self.device.product
        return r, s, math.gcd(t, self.tile[2])

    @property
    def peak_flops_per_second(self) -> float:
        return 2 * math.prod(self.instruction) * self.device.cores * self.device.clock_hz

    @property
    def l1(self) -> MemoryUse:
        """Returns the use of a core's memory, which holds two tiles each of A and B, and C tiles of 32-bit sums."""
        (m, k, n), size = self.tile, self.value_bytes
        return _memory_use(2 * m * k * size, 2 * k * n * size, self.c_buffers * m * n * 4, STACK_BYTES, L1_BYTES)

    @property
    def l2(self) -> MemoryUse:
        """Returns the use of a memory tile, which double-buffers A, B and the C tiles of a whole column."""
        (m, k, n), size = self.tile, self.value_bytes
        return _memory_use(2 * m * k * size, 2 * k * n * size, 2 * ROWS * m * n * 4, 0, L2_BYTES)

    @property
    def widest(self) -> int:
        """Returns the most columns of C that one dispatch can compute.

        The DMA descriptor for C steps down by a block of rows, which is 4 · m · N words, and a stride is limited.
        """
        block = self.tile[2] * self.device.columns
        return MAX_STRIDE_WORDS // (ROWS * self.tile[0]) // block * block

    def fault(self) -> str | None:
        """Returns a message that says why the device cannot hold this design, or None if it can."""
        name = "/".join(map(str, self.tile))
        if any(size % unit for size, unit in zip(self.tile, self.device.product, strict=True)):
            units = "/".join(map(str, self.device.product))
            return f"Tile {name} is not made of the device's {units} products. Use multiples of those."
        for level, use in (("L1", self.l1), ("L2", self.l2)):
            if use.used_bytes > use.capacity_bytes:
                return (
                    f"Tile {name} does not fit in {level}: A {use.a_bytes:,} + B {use.b_bytes:,} + C {use.c_bytes:,} "
                    f"+ stack {use.stack_bytes:,} = {use.used_bytes:,} bytes, of {use.capacity_bytes:,}. "
                    f"Use a smaller tile{', or c_buffers 1' if self.c_buffers > 1 else ''}."
                )
        return None

    def checked(self, param: str) -> "Design":
        """Returns this design, or raises a SettingError that names `param` if the device cannot hold it."""
        if fault := self.fault():
            raise SettingError(fault, param=param)
        return self

    def describe(self) -> ArrayLayout:
        device = self.device
        return ArrayLayout(
            description=device.description,
            rows=ROWS,
            columns=device.columns,
            clock_hz=device.clock_hz,
            peak_flops_per_second=self.peak_flops_per_second,
            arithmetic=device.arithmetic,
            l1=self.l1,
            l2=self.l2,
        )

    def describe_int8(self) -> Int8Layout:
        own = self.for_type("int8")
        return Int8Layout(tile=own.tile, peak_flops_per_second=own.peak_flops_per_second, l1=own.l1, l2=own.l2)


@dataclass(frozen=True)
class Plan:
    """Lays one shape on one design."""

    design: Design
    shape: Sides

    @cached_property
    def padded(self) -> Sides:
        """Returns the shape, rounded up so that every core works on whole tiles."""
        (M, K, N), (m, k, n), columns = self.shape, self.design.tile, self.design.device.columns
        return _round_up(M, ROWS * m), _round_up(K, self.design.k_block or k), _round_up(N, columns * n)

    @property
    def depth(self) -> int:
        """Returns the number of values along K that go into one C. The host stores each such block on its own."""
        return self.design.k_block or self.padded[1]

    @cached_property
    def dispatches(self) -> tuple[Sides, ...]:
        """Returns the shape of each dispatch. The padded shape is cut along N if it is too wide for a shim's DMA."""
        (M, K, N), widest = self.padded, self.design.widest
        return tuple((M, K, min(widest, N - first)) for first in range(0, N, widest))

    @cached_property
    def tiling(self) -> Tiling:
        (M, K, N), (m, k, n) = self.padded, self.design.tile
        row_blocks, column_blocks = M // (ROWS * m), N // (self.design.device.columns * n)
        return Tiling(
            row_blocks=row_blocks,
            column_blocks=column_blocks,
            k_blocks=K // self.depth,
            k_tiles=self.depth // k,
            tiles_per_core=K // self.depth * row_blocks * column_blocks,
            dispatches=len(self.dispatches),
        )

    @cached_property
    def traffic(self) -> Traffic:
        (M, K, N), tiling, size = self.padded, self.tiling, self.design.value_bytes
        output_tiles = tiling.tiles_per_core * self.design.device.cores
        return Traffic(
            a_bytes=size * M * K * tiling.column_blocks,
            b_bytes=size * K * N * tiling.row_blocks,
            c_bytes=4 * M * N * tiling.k_blocks,
            tile_products=output_tiles * tiling.k_tiles,
            output_tiles=output_tiles,
            dispatches=tiling.dispatches,
        )


@lru_cache(maxsize=4096)
def plan_for(design: Design, shape: Sides) -> Plan:
    """Returns the plan for a shape, or raises a SettingError if K is too long for a shim's DMA."""
    plan = Plan(design, shape)
    if design.words(plan.depth) > MAX_STRIDE_WORDS:
        raise SettingError(
            f"K is {shape[1]:,}, but a shim DMA can step over rows of at most {2 * MAX_STRIDE_WORDS:,} values. "
            "Split the product along K.",
            param="shape",
        )
    return plan


def _memory_use(a: int, b: int, c: int, stack: int, capacity: int) -> MemoryUse:
    used = a + b + c + stack
    return MemoryUse(a_bytes=a, b_bytes=b, c_bytes=c, stack_bytes=stack, used_bytes=used, capacity_bytes=capacity)


def _round_up(size: int, unit: int) -> int:
    return (size + unit - 1) // unit * unit
