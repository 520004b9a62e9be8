/* The kernels are written once, on these vectors, and compiled once by each isa_*.c. An instruction set defines
 * LANES, the 32-bit lanes in a vector, and then these:
 *
 *   ZIP_LOW, ZIP_HIGH   the shuffles that interleave the lower and the upper halves of two vectors
 *   square_root         of each lane
 *   fused               a · b + c, rounded once if the CPU can, whatever the compiler's flags
 *   widen, widen_bytes  from unsigned 16-bit and signed 8-bit numbers to 32 bits
 *   splat_float16       one float16 in every lane
 *   upper_halves        of two vectors' words, in one vector. Only a micro-kernel with a WORD_DEPTH of 2 needs it
 *   larger_halves       the maximum of each unsigned 16-bit half. Only the integer micro-kernel needs it
 *   larger_words        the maximum of each unsigned word
 *   multiply_bytes      adds to each lane the products of its four bytes, which lie between −127 and 127. Those of the
 *                       left word have had LEFT_OFFSET added, which is 128 if the instruction takes them as unsigned
 *   HAS_MASKS           if it has its own load_bytes and store_bytes, for less than a vector
 *   HAS_TRANSPOSE       if it has its own transpose
 *   HAS_NEAREST_HALVES  if one instruction gives upper_halves of two rounded vectors. zip_halves interleaves those
 *   HAS_BFLOAT16_PAIRS  if multiply_add(floats, words, words) adds to each lane the products of its two bfloat16.
 *                       Attention and decoding then use it too
 *
 * It also supplies a micro-kernel for the matmul. micro.h gives that contract. */
typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));

#define INLINE static inline __attribute__((always_inline))
#ifndef UNROLL /* the tests' slow builds define it as nothing, and compile sooner */
#define UNROLL _Pragma("GCC unroll 32")
#endif
