/* What the kernels on 512-bit vectors share. They have 32 registers. */
#include <immintrin.h>

#include "target.h"

#define LANES 16
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#include "types.h"

INLINE Floats square_root(Floats x) { return _mm512_sqrt_ps(x); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Words widen(Halves x) { return (Words)_mm512_cvtepu16_epi32((__m256i)x); }
INLINE Ints widen_bytes(const char *from) { return (Ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from)); }
INLINE Floats splat_float16(int16_t bits) { return _mm512_cvtph_ps(_mm256_set1_epi16(bits)); }

#define HAS_MASKS
INLINE Words load_bytes(const char *from, Index count) {
    return (Words)_mm512_maskz_loadu_epi8((1ull << count) - 1, from);
}
INLINE void store_bytes(char *to, Index count, Words x) {
    _mm512_mask_storeu_epi8(to, (1ull << count) - 1, (__m512i)x);
}

/* The upper halves of 32 words, in order. */
INLINE Words upper_halves(Words first, Words second) {
    Words even = {0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60};
    Words picks = (even + 1) | (even + 3) << 16;
    return (Words)_mm512_permutex2var_epi16((__m512i)first, (__m512i)picks, (__m512i)second);
}

INLINE Words larger_halves(Words a, Words b) { return (Words)_mm512_max_epu16((__m512i)a, (__m512i)b); }
INLINE Words larger_words(Words a, Words b) { return (Words)_mm512_max_epu32((__m512i)a, (__m512i)b); }

#define LEFT_OFFSET 128
INLINE Ints multiply_bytes(Ints sum, Words left, Words right) {
    return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)left, (__m512i)right);
}
