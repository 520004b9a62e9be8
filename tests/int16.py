"""The rounding that the 16-bit integer kernels add to bfloat16's: the twin of micro_int16.h, which explains it."""

import numpy as np

KERNELS = ("avx512_vnni", "avx_vnni", "avx2_int16")
BLOCK_DEPTH, MAX_NORM = 256, 46_000


def rounded(rows):
    """Returns the values that such a kernel multiplies, given finite ones in bfloat16 with k along each row."""
    blocks = np.hsplit(rows.astype(np.float64), range(BLOCK_DEPTH, rows.shape[1], BLOCK_DEPTH))
    rounded_blocks = []
    for block in blocks:
        top, norm = np.abs(block).max(axis=1), np.linalg.norm(block, axis=1)
        reach = np.maximum(np.maximum(top, norm * 2**15 / MAX_NORM), 2.0**-100)
        unit = 2 ** (np.floor(np.log2(reach))[:, None] - 14)
        rounded_blocks.append(np.rint(block / unit) * unit)
    return np.hstack(rounded_blocks).astype(np.float32)
