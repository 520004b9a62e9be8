/* Ice Lake, Tiger Lake and Xeons since Cascade Lake: vpdpwssd multiplies 32 pairs of 16-bit integers at once. */
#if defined(__x86_64__)
#define NAME "avx512_vnni"
#define TABLE avx512_vnni_kernels
#define TARGET "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma"
#include "x86_512.h"

enum { TILE_ROWS = 8, TILE_STRIPS = 3, TILE_WORDS = 1 };

INLINE Ints multiply_add(Ints sum, Words a, Words b) {
    return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

#include "micro_int16.h"
#include "table.h"
#endif
