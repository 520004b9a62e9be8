/* Zen 4 and later, and Xeons since Cooper Lake: vdpbf16ps multiplies 32 pairs of bfloat16 at once. */
#if defined(__x86_64__)
#define NAME "avx512_bf16"
#define TABLE avx512_bf16_kernels
#define TARGET "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16,fma"
#include "x86_512.h"

enum { TILE_ROWS = 8, TILE_STRIPS = 3, TILE_WORDS = 1 };

#define WORD_DEPTH 2
#define HAS_BFLOAT16_PAIRS
INLINE Floats multiply_add(Floats sum, Words a, Words b) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }

#define HAS_NEAREST_HALVES
INLINE Words nearest_halves(Floats first, Floats second) { return (Words)_mm512_cvtne2ps_pbh(second, first); }

INLINE Words zip_halves(Words x) {
    Words lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (Words)_mm512_permutex2var_epi16((__m512i)x, (__m512i)(lanes | (lanes + LANES) << 16), (__m512i)x);
}

#include "micro_bfloat16.h"
#include "table.h"
#endif
