/* Any CPU: the compiler turns these 128-bit vectors into what it has, such as SSE2 on x86. */
#include <math.h>
#include <string.h>

#include "pool.h"

#define NAME "portable"
#define TABLE portable_kernels
#define LANES 4
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#include "types.h"

enum { TILE_ROWS = 4, TILE_STRIPS = 3, TILE_WORDS = 1 };

INLINE Floats square_root(Floats x) { return (Floats){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE Floats fused(Floats a, Floats b, Floats c) { return a * b + c; }
INLINE Words widen(Halves x) { return __builtin_convertvector(x, Words); }
INLINE Ints widen_bytes(const char *from) {
    return (Ints){(int8_t)from[0], (int8_t)from[1], (int8_t)from[2], (int8_t)from[3]};
}

INLINE Floats splat_float16(int16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent ? (float)(fraction + 1024) * (float)(1u << exponent) * 0x1p-25f : (float)fraction * 0x1p-24f;
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return (bits < 0 ? -size : size) - (Floats){0};
}

INLINE Words larger_words(Words a, Words b) { return a ^ ((a ^ b) & (Words)(a < b)); }

#define LEFT_OFFSET 0
INLINE Ints multiply_bytes(Ints sum, Words left, Words right) {
    UNROLL for (int up = 0; up < 32; up += 8) sum += ((Ints)(left << up) >> 24) * ((Ints)(right << up) >> 24);
    return sum;
}

#define WORD_DEPTH 1
INLINE Floats multiply_add(Floats sum, Words a, Words b) { return sum + (Floats)a * (Floats)b; }

#include "micro_bfloat16.h"
#include "table.h"
