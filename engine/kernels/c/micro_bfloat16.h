/* The micro-kernel that has the device's own arithmetic: exact products of bfloat16, summed in float32. */
#include "micro.h"

enum { BLOCK_DEPTH = 256 };
typedef Floats Sums;

#include "pack.h"
#include "tile.h"

INLINE void pack(Words *to, const Operand *x, Index outer, Index count, Index k, Index depth) {
    pack_bfloat16(to, strip_vectors(depth), x, outer, count, k, depth);
}

/* Stored pairs of bfloat16 are words as they stand. */
INLINE bool reads_in_place(const Operand *a, Index depth) {
    return WORD_DEPTH == 2 && a->k_along_rows && a->stored.bfloat16 && a->stored.row_bytes &&
           depth == words_of(depth) * WORD_DEPTH;
}

INLINE void tile_of(int strips, bool a_packed, const Tile *t, Prefetch *ahead) {
    Floats sums[TILE_ROWS][TILE_STRIPS], *c = t->c;
    Index c_stride = t->c_stride;
    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        UNROLL for (int j = 0; j < strips; j++) sums[i][j] = t->accumulate ? c[i * c_stride + j] : splat(0);
    }
    multiply_tile(strips, a_packed, sums, t, ahead);
    c = t->c, c_stride = t->c_stride;
    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        UNROLL for (int j = 0; j < strips; j++) c[i * c_stride + j] = sums[i][j];
    }
}

INLINE void tile_reading(bool a_packed, const Tile *t, Prefetch *ahead) {
    if (t->strips == 1) tile_of(1, a_packed, t, ahead);
    else if (t->strips == 2) tile_of(2, a_packed, t, ahead);
    else if (TILE_STRIPS > 3 && t->strips == 3) tile_of(3, a_packed, t, ahead);
    else if (TILE_STRIPS > 4 && t->strips == 4) tile_of(4, a_packed, t, ahead);
    else if (TILE_STRIPS > 5 && t->strips == 5) tile_of(5, a_packed, t, ahead);
    else tile_of(TILE_STRIPS, a_packed, t, ahead);
}

static __attribute__((noinline)) void tile(const Tile *t, Prefetch *ahead) {
    if (WORD_DEPTH == 1 || !t->a_row_bytes) tile_reading(true, t, ahead);
    else tile_reading(false, t, ahead);
}
