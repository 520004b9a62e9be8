/* Intel's laptops since Alder Lake: vpdpwssd multiplies 16 pairs of 16-bit integers and adds them to the sums. */
#include "kernels.h"
#if HAS_AVX_VNNI
#define NAME "avx_vnni"
#define TABLE avx_vnni_kernels
#define TARGET "avx2,fma,f16c,avxvnni"
#define LEFT_OFFSET 128
#include "x86_256.h"

enum { TILE_ROWS = 4, TILE_STRIPS = 3, TILE_WORDS = 4 };

INLINE Ints multiply_add(Ints sum, Words a, Words b) {
#if defined(__clang__)
    /* clang splits the intrinsic into vpmaddwd and vpaddd. Without `volatile` it reorders these, and spills. */
    __asm__ volatile("%{vex%} vpdpwssd %[b], %[a], %[sum]" : [sum] "+x"(sum) : [a] "x"(a), [b] "x"(b));
    return sum;
#else
    return (Ints)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
#endif
}

INLINE Ints multiply_bytes(Ints sum, Words left, Words right) {
    return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)left, (__m256i)right);
}

#include "micro_int16.h"
#include "table.h"
#endif
