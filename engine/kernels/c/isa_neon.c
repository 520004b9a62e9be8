/* Every 64-bit Arm. The product of two bfloat16 numbers is exact in float32, so fmla gives the same sums. */
#if defined(__aarch64__)
#define NAME "neon"
#define TABLE neon_kernels
#include "arm.h"

#define WORD_DEPTH 1
INLINE Floats multiply_add(Floats sum, Words a, Words b) {
    return (Floats)vfmaq_f32((float32x4_t)sum, (float32x4_t)b, (float32x4_t)a);
}

#include "micro_bfloat16.h"
#include "table.h"
#endif
