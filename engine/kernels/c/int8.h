/* The micro-kernel for products of 8-bit integers, which every instruction set has beside its own. int8.py is its twin,
 * and says what it computes. Its sums are whole numbers, so all kernels but `portable` give the same bits.
 *
 * A lane's word holds four values of k. A strip's words are followed by a vector of its units, and by one from which
 * the sums start. That one takes out the LEFT_OFFSET that some instructions need in the left factor's bytes. */

enum { GROUP = 32, BYTE_DEPTH = 4 };
_Static_assert(BLOCK_DEPTH == 256, "a block of k shares one unit");

INLINE Index int8_words(Index depth) { return round_up(depth, GROUP) / BYTE_DEPTH; }
INLINE Index int8_strip_vectors(Index depth) { return int8_words(depth) + 2; }

/* Writes the rotation of a group of a bfloat16 strip, and returns the largest bits of its magnitudes. */
INLINE Words rotate_group(Floats *to, const Words *group, Words top) {
    Floats v[GROUP];
    UNROLL for (int i = 0; i < GROUP; i++) {
        Words word = group[i / WORD_DEPTH];
        Floats value = (Floats)(WORD_DEPTH == 1 ? word : i % 2 ? word & 0xffff0000 : word << 16);
        v[i] = ((i & i >> 1) ^ (i >> 2 & i >> 3)) & 1 ? -value : value;
    }
    UNROLL for (int apart = 1; apart < GROUP; apart *= 2) {
        UNROLL for (int pair = 0; pair < GROUP / 2; pair++) {
            int i = pair / apart * 2 * apart + pair % apart;
            Floats first = v[i], second = v[i + apart];
            v[i] = first + second, v[i + apart] = first - second;
        }
    }
    UNROLL for (int i = 0; i < GROUP; i++) to[i] = v[i], top = larger_words(top, (Words)v[i] & 0x7fffffff);
    return top;
}

/* Turns a strip of bfloat16, which has room for whole groups, into one of integers. */
static __attribute__((noinline)) void to_int8(Words *to, Words *strip, Index depth, bool is_left) {
    Floats rotated[BLOCK_DEPTH];
    Index words = int8_words(depth);
    for (Index w = words_of(depth); w < words * BYTE_DEPTH / WORD_DEPTH; w++) strip[w] = (Words){0};
    Words top = (Words)splat(0x1p-100f); /* magnitudes are ordered as their bits are, with NaN on top */
    for (Index k = 0; k < depth; k += GROUP) top = rotate_group(rotated + k, strip + k / WORD_DEPTH, top);

    const Words offsets = LEFT_OFFSET * 0x01010101u + (Words){0};
    Floats scale = 127.0f / (Floats)top;
    Ints excess = {0};
    for (Index w = 0; w < words; w++) {
        /* Adding 1.5 · 2^23 + 128 leaves 128 more than the nearest whole number in the lowest byte. */
        Words word = -(0x4b400000u + (0x4b400000u << 8)) + (Words){0};
        UNROLL for (int i = 0; i < BYTE_DEPTH; i++) {
            word += (Words)fused(rotated[w * BYTE_DEPTH + i], scale, splat(12583040.0f)) << 8 * i;
        }
        to[w] = word ^ (is_left ? 0x80808080u ^ offsets : 0x80808080u + (Words){0});
        if (LEFT_OFFSET) excess = multiply_bytes(excess, offsets, to[w]);
    }
    to[words] = (Words)choose((Words)((Floats)top < INFINITY), (Floats)top * 0.001391942482f, splat(NAN));
    to[words + 1] = (Words)-excess;
}

static void pack_int8(Words *to, const Operand *x, Index outer, Index count, Index k, Index depth) {
    Words wide[TILE_STRIPS * (BLOCK_DEPTH / WORD_DEPTH + 1)];
    Index stride = strip_vectors(round_up(depth, GROUP));
    Index at_once =
        x->k_along_rows ? LANES : TILE_COLUMNS; /* as few as can be read in long runs, so as to stay in L1 */
    for (Index end = outer + count; outer < end; outer += at_once) {
        Index some = smaller(at_once, end - outer);
        pack_bfloat16(wide, stride, x, outer, some, k, depth);
        for (Index s = 0; s * LANES < some; s++, to += int8_strip_vectors(depth)) {
            to_int8(to, wide + s * stride, depth, x->is_left);
        }
    }
}

INLINE Index int8_prefetches_of(Index depth) { return int8_words(depth) / TILE_WORDS; }

/* In a Gram matrix the left factor is the right one's own strips, and gets its offset as it is read. */
INLINE void int8_tile_of(int strips, bool is_gram, const Tile *t, Prefetch *ahead) {
    const Index words = int8_words(t->depth), stride = words + 2;
    const uint32_t *a = (const uint32_t *)t->a_strip + t->a_lane;
    const Words *b = t->b;
    Ints sums[TILE_ROWS][TILE_STRIPS];
    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        UNROLL for (int j = 0; j < strips; j++) sums[i][j] = (Ints)b[j * stride + words + 1];
    }
    Cursor cursor = ahead->cursor;
    for (const Words *last = b + words; b < last;) {
        prefetch_next(&cursor, ahead);
        for (int word = 0; word < TILE_WORDS; word++, a += LANES, b++) {
            Words right[TILE_STRIPS];
            UNROLL for (int j = 0; j < strips; j++) right[j] = b[j * stride];
            UNROLL for (int i = 0; i < TILE_ROWS; i++) {
                Words left = (a[i] + (Words){0}) ^ (is_gram ? LEFT_OFFSET * 0x01010101u : 0);
                UNROLL for (int j = 0; j < strips; j++) sums[i][j] = multiply_bytes(sums[i][j], left, right[j]);
            }
        }
    }
    ahead->cursor.at = cursor.at;
    add_scaled_sums(strips, sums, t, (const float *)a, b, stride);
}

static __attribute__((noinline)) void int8_tile(const Tile *t, Prefetch *ahead) {
    if (t->strips >= TILE_STRIPS) {
        if (LEFT_OFFSET && t->is_gram) int8_tile_of(TILE_STRIPS, true, t, ahead);
        else int8_tile_of(TILE_STRIPS, false, t, ahead);
        return;
    }
    for (Tile one = *t; one.strips > 0; one.strips--, one.c++, one.b += int8_strip_vectors(t->depth)) {
        int8_tile_of(1, t->is_gram, &one, ahead);
    }
}
