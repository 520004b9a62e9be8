"""The C extension. c/kernels.h says what each call computes; native.py is its only caller."""

from tiletune.engine.kernels.arrays import AdamWStep, Array, Ints, Sequences

NORM_CHUNK_ROWS: int

_On = tuple[int, int]  # a kernel's place in names(), and the number of threads
Blocks = tuple[Array, int, bool]  # quantised rows, the bytes of a block, and whether the factor is their transpose

def names() -> list[str]: ...
def matmul(
    on: _On,
    out: Array,
    a: Array,
    b: Array | Blocks,
    centre: Array | None,
    dither: bool,
    second_a: Array | None,
    second_b: Array | None,
    bias: Array | None,
    add: Array | None,
    is_gram: bool,
    decoding: bool,
    int8: bool = False,
    packed: Array | None = None,
    /,
) -> None: ...
def matmul_adamw(
    on: _On, step: AdamWStep, a: Array, b: Array, int8: bool, more: Array = ..., places: Ints = ..., /
) -> None: ...
def pack_once(on: _On, packed: Array | None, b: Array | Blocks, /) -> int: ...
def adamw(on: _On, step: AdamWStep, gradient: Array, places: Ints = ..., /) -> None: ...
def norm(
    on: _On,
    out: Array,
    x: Array,
    weight: Array,
    bias: Array | None,
    epsilon: float,
    centred: bool,
    dy: Array | None = None,
    add: Array | None = None,
    partial: Array | None = None,
    /,
) -> None: ...
def activation(
    on: _On, out: Array, x: Array, up: Array | None, kind: int, dy: Array | None = None, dup: Array | None = None, /
) -> None: ...
def rope(on: _On, out: Array, x: Array, cosine: Array, sine: Array, /) -> None: ...
def attention(
    on: _On,
    out: Array,
    q: Array,
    k: Array,
    v: Array,
    sequences: Sequences,
    head_size: int,
    window: int,
    dy: Array | None = None,
    dk: Array | None = None,
    dv: Array | None = None,
    /,
) -> None: ...
def cross_entropy(
    on: _On, losses: Array, logits: Array, targets: Ints, gradient: Array | None, scale: float, /
) -> None: ...
def column_sums(on: _On, sums: Array, x: Array, squared: bool, /) -> None: ...
def take_columns(on: _On, out: Array, x: Array, places: Ints, scales: Array, /) -> None: ...
def inner_product(on: _On, a: Array, b: Array, /) -> float: ...
def spin(on: _On, rounds: int, /) -> float: ...
