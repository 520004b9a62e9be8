/* Arm with FEAT_BF16: bfdot multiplies 8 pairs of bfloat16 at once. It rounds its sums to odd, not to the nearest. */
#include "kernels.h"

#if HAS_NEON_BF16
#define NAME "neon_bf16"
#define TABLE neon_bf16_kernels
#if defined(__clang__)
#define TARGET "bf16,dotprod"
#else
#define TARGET "arch=armv8.2-a+bf16+dotprod"
#endif
#include <arm_neon.h>

#include "target.h"

#define HAS_BYTE_DOT
#include "arm.h"

#define WORD_DEPTH 2
#define HAS_BFLOAT16_PAIRS
INLINE Floats multiply_add(Floats sum, Words a, Words b) {
    return (Floats)vbfdotq_f32((float32x4_t)sum, (bfloat16x8_t)b, (bfloat16x8_t)a);
}

#include "micro_bfloat16.h"
#include "table.h"
#endif
