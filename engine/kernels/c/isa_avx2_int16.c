/* x86 since 2013: vpmaddwd multiplies 16 pairs of 16-bit integers, and vpaddd adds them to the sums. */
#if defined(__x86_64__)
#define NAME "avx2_int16"
#define TABLE avx2_int16_kernels
#define TARGET "avx2,fma,f16c"
#include "x86_256.h"

enum { TILE_ROWS = 4, TILE_STRIPS = 3, TILE_WORDS = 4 };

INLINE Ints multiply_add(Ints sum, Words a, Words b) { return sum + (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b); }

/* One row of a whole tile. The sums take 12 registers, the left word and a product 2, and so only two of the three
 * right vectors get one. gcc does not find this use of them, and spills. */
#define HAS_MULTIPLY_ROW
INLINE void multiply_row(Ints sums[3], const uint32_t *left, const Words *first, Words second, Words third) {
    Words word, product;
    __asm__(
        "vpbroadcastd %[left], %[word]\n\t"
        "vpmaddwd %[third], %[word], %[product]\n\t"
        "vpaddd %[product], %[sum2], %[sum2]\n\t"
        "vpmaddwd %[second], %[word], %[product]\n\t"
        "vpaddd %[product], %[sum1], %[sum1]\n\t"
        "vpmaddwd %[first], %[word], %[product]\n\t"
        "vpaddd %[product], %[sum0], %[sum0]"
        : [sum0] "+x"(sums[0]), [sum1] "+x"(sums[1]), [sum2] "+x"(sums[2]), [word] "=&x"(word), [product] "=&x"(product)
        : [left] "m"(*left), [first] "m"(*first), [second] "x"(second), [third] "x"(third));
}

#include "micro_int16.h"
#include "table.h"
#endif
