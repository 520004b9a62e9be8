/* x86 since 2013. The product of two bfloat16 numbers is exact in float32, so an FMA gives the same sums. */
#if defined(__x86_64__)
#define NAME "avx2"
#define TABLE avx2_kernels
#define TARGET "avx2,fma,f16c"
#include "x86_256.h"

enum { TILE_ROWS = 4, TILE_STRIPS = 3, TILE_WORDS = 1 };

#define WORD_DEPTH 1
INLINE Floats multiply_add(Floats sum, Words a, Words b) { return _mm256_fmadd_ps((Floats)a, (Floats)b, sum); }

#include "micro_bfloat16.h"
#include "table.h"
#endif
