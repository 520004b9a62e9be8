/* Which kernels this CPU can run. */
#if defined(__x86_64__)
#include <cpuid.h>
#endif

enum { MAX_KERNELS = 6 };

#if HAS_AVX_VNNI
static bool has_avx_vnni(void) { /* few compilers' __builtin_cpu_supports know it */
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax >> 4 & 1;
}
#endif

/* Lists them, fastest first, and returns their number. */
static int find_kernels(const Kernels *found[MAX_KERNELS]) {
    int count = 0;
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 =
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    /* Before Zen 3, AMD's cores multiply integers at half the rate of floats, so the integers gain nothing. */
    bool integers_gain = !__builtin_cpu_is("amdfam15h") && !__builtin_cpu_is("amdfam17h");
    if (avx512 && __builtin_cpu_supports("avx512bf16")) found[count++] = &avx512_bf16_kernels;
    if (avx512 && __builtin_cpu_supports("avx512vnni")) found[count++] = &avx512_vnni_kernels;
#if HAS_AVX_VNNI
    if (avx2 && has_avx_vnni()) found[count++] = &avx_vnni_kernels;
#endif
    if (avx2) {
        found[count++] = integers_gain ? &avx2_int16_kernels : &avx2_kernels;
        found[count++] = integers_gain ? &avx2_kernels : &avx2_int16_kernels;
    }
#endif
    found[count++] = &portable_kernels;
    return count;
}
