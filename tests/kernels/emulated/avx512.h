/* The AVX-512 and VNNI instructions that the kernels use, in plain C, after the pseudocode in Intel's guide.
 *
 * It is included before each source file, so that a CPU with only AVX2 runs every kernel. That tests their C, and
 * says nothing of their speed, or of the code that a compiler makes for the real instructions. */
#define _GNU_SOURCE 1
#include <cpuid.h>
#include <immintrin.h>
#include <stdint.h>

#define EMULATED
#define UNROLL
#define __builtin_ia32_xgetbv(number) ~0u
#define __get_cpuid_count(leaf, subleaf, a, b, c, d) ((void)(leaf), (void)(subleaf), *(a) = *(b) = *(c) = *(d) = ~0u)

typedef union {
    __m512 floats;
    __m512i integers;
    __m512bh pairs;
    __m256i half;
    __m128i quarter;
    float f32[16];
    uint32_t u32[16];
    int16_t i16[32];
    uint16_t u16[32];
    int8_t i8[64];
    uint8_t u8[64];
} Register;

/* The result's lane i, for `count` lanes of a type, is an expression of the registers a, b and c. */
#define EACH(kind, count, lane, expression, ...)                                                                       \
    ({                                                                                                                 \
        const Register in[3] = {__VA_ARGS__}, *a = in, *b = in + 1, *c = in + 2;                                       \
        Register out = {0};                                                                                            \
        for (int i = 0; i < count; i++) out.lane[i] = (expression);                                                    \
        (void)b, (void)c, (void)a;                                                                                     \
        out.kind;                                                                                                      \
    })

static inline float from_bfloat16(uint16_t bits) {
    uint32_t word = (uint32_t)bits << 16;
    float value;
    __builtin_memcpy(&value, &word, sizeof value);
    return value;
}

static inline uint16_t to_bfloat16(uint32_t bits) { return (bits + 0x7fff + (bits >> 16 & 1)) >> 16; }

/* The odd pair is added first. */
static inline __m512 dot_pairs(__m512 sum, __m512bh x, __m512bh y) {
    return EACH(floats, 16, f32,
                a->f32[i] + from_bfloat16(b->u16[2 * i + 1]) * from_bfloat16(c->u16[2 * i + 1]) +
                    from_bfloat16(b->u16[2 * i]) * from_bfloat16(c->u16[2 * i]),
                {.floats = sum}, {.pairs = x}, {.pairs = y});
}

static inline __m512i dot_integers(__m512i sum, __m512i x, __m512i y) {
    return EACH(integers, 16, u32,
                a->u32[i] + (uint32_t)(b->i16[2 * i] * c->i16[2 * i]) +
                    (uint32_t)(b->i16[2 * i + 1] * c->i16[2 * i + 1]),
                {.integers = sum}, {.integers = x}, {.integers = y});
}

static inline int32_t dot_bytes(const Register *unsigned_bytes, const Register *bytes, int lane) {
    int32_t sum = 0;
    for (int i = 4 * lane; i < 4 * lane + 4; i++) sum += unsigned_bytes->u8[i] * bytes->i8[i];
    return sum;
}

static inline __m512i load_masked(uint64_t mask, const char *from) {
    return EACH(integers, 64, i8, mask >> i & 1 ? from[i] : 0, {.u32 = {0}});
}

static inline void store_masked(char *to, uint64_t mask, __m512i x) {
    for (int i = 0; i < 64; i++) {
        if (mask >> i & 1) to[i] = (Register){.integers = x}.i8[i];
    }
}

#define _mm512_dpbf16_ps dot_pairs
#define _mm512_cvtne2ps_pbh(high, low)                                                                                 \
    EACH(integers, 32, u16, to_bfloat16((i < 16 ? b : a)->u32[i % 16]), {.floats = high}, {.floats = low})
#define _mm512_dpwssd_epi32 dot_integers
#define _mm256_dpwssd_avx_epi32(sum, x, y) _mm256_add_epi32(sum, _mm256_madd_epi16(x, y))
#define _mm512_dpbusd_epi32(sum, x, y)                                                                                 \
    EACH(integers, 16, u32, a->u32[i] + dot_bytes(b, c, i), {.integers = sum}, {.integers = x}, {.integers = y})
#define _mm256_dpbusd_avx_epi32(sum, x, y)                                                                             \
    EACH(half, 8, u32, a->u32[i] + dot_bytes(b, c, i), {.half = sum}, {.half = x}, {.half = y})
#define _mm512_max_epu32(x, y)                                                                                         \
    EACH(integers, 16, u32, a->u32[i] > b->u32[i] ? a->u32[i] : b->u32[i], {.integers = x}, {.integers = y})
#define _mm512_maskz_loadu_epi8 load_masked
#define _mm512_mask_storeu_epi8 store_masked
#define _mm512_fmadd_ps(x, y, z)                                                                                       \
    EACH(floats, 16, f32, __builtin_fmaf(a->f32[i], b->f32[i], c->f32[i]), {.floats = x}, {.floats = y}, {.floats = z})
#define _mm512_sqrt_ps(x) EACH(floats, 16, f32, __builtin_sqrtf(a->f32[i]), {.floats = x})
#define _mm512_cvtepu16_epi32(x) EACH(integers, 16, u32, a->u16[i], {.half = x})
#define _mm512_cvtepi8_epi32(x) EACH(integers, 16, u32, (uint32_t)a->i8[i], {.quarter = x})
#define _mm512_cvtph_ps(x) EACH(floats, 16, f32, _cvtsh_ss(a->u16[i]), {.half = x})
#define _mm512_max_epu16(x, y)                                                                                         \
    EACH(integers, 32, u16, a->u16[i] > b->u16[i] ? a->u16[i] : b->u16[i], {.integers = x}, {.integers = y})
#define _mm512_permutex2var_epi16(x, picks, y)                                                                         \
    EACH(integers, 32, u16, (b->u16[i] & 32 ? c : a)->u16[b->u16[i] & 31], {.integers = x}, {.integers = picks},       \
         {.integers = y})
