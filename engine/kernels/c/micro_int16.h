/* The micro-kernel for CPUs without bfloat16, which multiply 16-bit integers at up to twice the rate of float32.
 *
 * The factors are rounded to bfloat16 first. Then the BLOCK_DEPTH values of each row or column are multiplied by one
 * power of two, and rounded to integers. It is the largest that keeps every value under 2^15 and their Euclidean norm
 * under MAX_NORM, though never more than 2^114. Rounding adds at most 8 to that norm, so by Cauchy–Schwarz no sum of
 * products reaches 2^31. A value that comes to 128 or more loses nothing, since bfloat16 has 8 digits. The twin of this
 * rounding is tests/int16.py. */
#define WORD_DEPTH 2
#include "micro.h"

enum { BLOCK_DEPTH = 256, MAX_NORM = 46000 };
typedef Ints Sums;

#include "pack.h"
#include "tile.h"

INLINE Floats minimum(Floats a, Floats b) { return choose((Words)(b < a), b, a); }
INLINE Floats power_of_two_below(Floats x) { return (Floats)((Words)x & 0x7f800000); }
INLINE Floats inverse_of_power(Floats power) { return (Floats)(0x7f000000 - (Words)power); }
INLINE Floats first_of_pair(Words pair) { return (Floats)(pair << 16); }
INLINE Floats second_of_pair(Words pair) { return (Floats)(pair & 0xffff0000); }

/* The largest magnitude in each lane of a strip. Magnitudes are ordered as their bits are, with NaN on top. */
INLINE Floats largest_of(const Words *strip, Index words) {
    Words top = {0};
    for (Index w = 0; w < words; w++) top = larger_halves(top, strip[w] & 0x7fff7fff);
    return second_of_pair(larger_halves(top, top << 16));
}

/* The Euclidean norm of each lane of a strip, times `factor`. */
INLINE Floats norm_of(const Words *strip, Index words, Floats factor) {
    Floats squares[TILE_WORDS][2] = {{{0}}}, total = {0};
    for (Index w = 0; w < words; w += TILE_WORDS) {
        UNROLL for (int i = 0; i < TILE_WORDS; i++) {
            Floats first = first_of_pair(strip[w + i]) * factor, second = second_of_pair(strip[w + i]) * factor;
            squares[i][0] += first * first;
            squares[i][1] += second * second;
        }
    }
    UNROLL for (int i = 0; i < TILE_WORDS; i++) total += squares[i][0] + squares[i][1];
    return square_root(total);
}

/* Turns a strip of bfloat16 into integers, in place. Returns what an integer of 1 stands for in each lane, which is NaN
 * where a value was not finite. The norm is taken near 1, so that no square overflows or vanishes. */
static Floats to_integers(Words *strip, Index words) {
    Floats top = largest_of(strip, words);
    Floats size = minimum(maximum(power_of_two_below(top), splat(0x1p-100f)), splat(0x1p126f));
    Floats near_one = inverse_of_power(size);
    Floats reach = maximum(top * near_one, norm_of(strip, words, near_one) * (32768.0f / MAX_NORM));
    Floats unit = size * (power_of_two_below(maximum(reach, splat(1))) * 0x1p-14f), scale = inverse_of_power(unit);
    for (Index w = 0; w < words; w++) {
        /* Adding 1.5 · 2^23 leaves the nearest whole number in the low bits. */
        Words first = (Words)(first_of_pair(strip[w]) * scale + 12582912.0f);
        Words second = (Words)(second_of_pair(strip[w]) * scale + 12582912.0f);
        strip[w] = (first & 0xffff) | second << 16;
    }
    return choose((Words)(top < INFINITY), unit, splat(NAN));
}

/* A strip's spare vector holds its units. */
static void pack(Words *to, const Operand *x, Index outer, Index count, Index k, Index depth) {
    pack_bfloat16(to, strip_vectors(depth), x, outer, count, k, depth);
    for (Index done = 0; done < count; done += LANES, to += strip_vectors(depth)) {
        to[strip_vectors(depth) - 1] = (Words)to_integers(to, words_of(depth));
    }
}

INLINE bool reads_in_place(const Operand *a, Index depth) { return (void)a, (void)depth, false; }

INLINE void tile_of(int strips, const Tile *t, Prefetch *ahead) {
    Ints sums[TILE_ROWS][TILE_STRIPS];
    UNROLL for (int i = 0; i < TILE_ROWS; i++) { UNROLL for (int j = 0; j < strips; j++) sums[i][j] = (Ints){0}; }
    multiply_tile(strips, true, sums, t, ahead);
    Index stride = strip_vectors(t->depth);
    add_scaled_sums(strips, sums, t, (const float *)(t->a_strip + stride - 1) + t->a_lane, t->b + stride - 1, stride);
}

static __attribute__((noinline)) void tile(const Tile *t, Prefetch *ahead) {
    if (t->strips == 1) tile_of(1, t, ahead);
    else if (t->strips == 2) tile_of(2, t, ahead);
    else tile_of(TILE_STRIPS, t, ahead);
}
