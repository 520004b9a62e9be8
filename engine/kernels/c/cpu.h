/* Which kernels this CPU can run. */
enum { MAX_KERNELS = 6 };

#if defined(__x86_64__)
/* This asks the CPU itself, since __builtin_cpu_supports needs a library that the wheels' linker lacks. */
#include <cpuid.h>

typedef struct {
    unsigned eax, ebx, ecx, edx;
} Leaf;

/* The bits of XCR0 by which the system says that it saves a thread's registers of each width. */
enum { SAVES_256 = 0x06, SAVES_512 = 0xe6 };

/* A leaf that the CPU lacks is all zeros. */
static Leaf read_leaf(unsigned number, unsigned subleaf) {
    Leaf leaf = {0};
    __get_cpuid_count(number, subleaf, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
    return leaf;
}

static __attribute__((target("xsave"))) unsigned read_xcr0(void) { return (unsigned)__builtin_ia32_xgetbv(0); }
static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static int find_tuned_kernels(const Kernels **found) {
    Leaf basic = read_leaf(1, 0), extended = read_leaf(7, 0), newest = read_leaf(7, 1);
    unsigned saved = basic.ecx & bit_OSXSAVE ? read_xcr0() : 0;
    bool avx2 = has_all(saved, SAVES_256) && has_all(basic.ecx, bit_FMA | bit_F16C) && extended.ebx & bit_AVX2;
    bool avx512 = has_all(saved, SAVES_512) && has_all(extended.ebx, bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
                  extended.ecx & bit_AVX512VNNI;
    /* Before Zen 3 (family 0x19), AMD's cores multiply integers at half the rate of floats, and gain nothing. */
    unsigned family = (basic.eax >> 8 & 0xf) + (basic.eax >> 20 & 0xff);
    bool integers_gain = read_leaf(0, 0).ebx != signature_AMD_ebx || family >= 0x19;

    int count = 0;
    if (avx512 && newest.eax & bit_AVX512BF16) found[count++] = &avx512_bf16_kernels;
    if (avx512) found[count++] = &avx512_vnni_kernels;
#if HAS_AVX_VNNI
    if (avx2 && newest.eax & bit_AVXVNNI) found[count++] = &avx_vnni_kernels;
#endif
    if (avx2) {
        found[count++] = integers_gain ? &avx2_int16_kernels : &avx2_kernels;
        found[count++] = integers_gain ? &avx2_kernels : &avx2_int16_kernels;
    }
    return count;
}

#elif defined(__aarch64__)
static int find_tuned_kernels(const Kernels **found) {
    int count = 0;
#if HAS_NEON_BF16
    if (has_arm_bfloat16() && ARM_BFLOAT16_GAINS) found[count++] = &neon_bf16_kernels;
#endif
    found[count++] = &neon_kernels;
#if HAS_NEON_BF16
    if (has_arm_bfloat16() && !ARM_BFLOAT16_GAINS) found[count++] = &neon_bf16_kernels;
#endif
    return count;
}

#else
static int find_tuned_kernels(const Kernels **found) { return (void)found, 0; }
#endif

/* Lists them, fastest first, and returns their number. */
static int find_kernels(const Kernels *found[MAX_KERNELS]) {
    int count = find_tuned_kernels(found);
    found[count++] = &portable_kernels;
    return count;
}
