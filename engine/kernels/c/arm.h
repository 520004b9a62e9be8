/* What the kernels on Arm's 128-bit vectors share. Of their 32 registers, the tile's sums take 24. */
#include <arm_neon.h>
#include <math.h>
#include <string.h>

#include "pool.h"

#define LANES 4
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#include "types.h"

enum { TILE_ROWS = 4, TILE_STRIPS = 6, TILE_WORDS = 1 };

INLINE Floats square_root(Floats x) { return (Floats)vsqrtq_f32((float32x4_t)x); }
INLINE Floats fused(Floats a, Floats b, Floats c) {
    return (Floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}
INLINE Words widen(Halves x) { return (Words)vmovl_u16((uint16x4_t)x); }
INLINE Floats splat_float16(int16_t bits) { return (Floats)vcvt_f32_f16(vreinterpret_f16_s16(vdup_n_s16(bits))); }

INLINE Ints widen_bytes(const char *from) {
    int32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return (Ints)vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(bytes)))));
}

/* The upper halves of 8 words, in order. */
INLINE Words upper_halves(Words first, Words second) {
    return (Words)vuzp2q_u16((uint16x8_t)first, (uint16x8_t)second);
}

INLINE Words larger_words(Words a, Words b) { return (Words)vmaxq_u32((uint32x4_t)a, (uint32x4_t)b); }

#define LEFT_OFFSET 0
INLINE Ints multiply_bytes(Ints sum, Words left, Words right) {
    int8x16_t a = (int8x16_t)left, b = (int8x16_t)right;
#if defined(HAS_BYTE_DOT) || defined(__ARM_FEATURE_DOTPROD) /* which every Mac has */
    return (Ints)vdotq_s32((int32x4_t)sum, b, a);
#else
    return (Ints)vpadalq_s16((int32x4_t)sum, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#endif
}
