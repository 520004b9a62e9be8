/* What the kernels on 256-bit vectors share. They have 16 registers. */
#include <immintrin.h>

#include "target.h"

#define LANES 8
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#include "types.h"

INLINE Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Words widen(Halves x) { return (Words)_mm256_cvtepu16_epi32((__m128i)x); }
INLINE Ints widen_bytes(const char *from) { return (Ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from)); }
INLINE Floats splat_float16(int16_t bits) { return _mm256_cvtph_ps(_mm_set1_epi16(bits)); }

/* The upper halves of 16 words, in order. */
INLINE Words upper_halves(Words first, Words second) {
    return (Words)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)(first >> 16), (__m256i)(second >> 16)), 0xd8);
}

INLINE Words larger_halves(Words a, Words b) { return (Words)_mm256_max_epu16((__m256i)a, (__m256i)b); }
INLINE Words larger_words(Words a, Words b) { return (Words)_mm256_max_epu32((__m256i)a, (__m256i)b); }

#ifndef LEFT_OFFSET
#define LEFT_OFFSET 0
/* vpmaddubsw takes one side unsigned, so the signs move to the other. This is no faster than 16-bit integers. */
INLINE Ints multiply_bytes(Ints sum, Words left, Words right) {
    __m256i pairs =
        _mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)left), _mm256_sign_epi8((__m256i)right, (__m256i)left));
    return sum + (Ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}
#endif

/* A shuffle across the two halves of a register is slow, so only the last of the three rounds has any. */
#define HAS_TRANSPOSE
INLINE void transpose(Words rows[LANES]) {
    __m256i pairs[LANES], fours[LANES];
    UNROLL for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_epi32((__m256i)rows[i], (__m256i)rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_epi32((__m256i)rows[i], (__m256i)rows[i + 1]);
    }
    UNROLL for (int i = 0; i < LANES; i += 2) {
        int first = i / 4 * 4 + i % 4 / 2;
        fours[i] = _mm256_unpacklo_epi64(pairs[first], pairs[first + 2]);
        fours[i + 1] = _mm256_unpackhi_epi64(pairs[first], pairs[first + 2]);
    }
    UNROLL for (int i = 0; i < LANES / 2; i++) {
        rows[i] = (Words)_mm256_permute2x128_si256(fours[i], fours[i + 4], 0x20);
        rows[i + 4] = (Words)_mm256_permute2x128_si256(fours[i], fours[i + 4], 0x31);
    }
}
