/* Rounds a block of an operand to bfloat16, in the order in which tile.h reads it.
 *
 * A strip is a run of vectors, with an outer index in each lane. A lane's word holds WORD_DEPTH values of k: two in
 * bfloat16, or one as a float32. Whatever lies past the operand's edges is zero. */

enum { ROWS_AHEAD = 16, SQUARE_DEPTH = LANES * WORD_DEPTH };

/* The words of a strip that a tile multiplies. */
INLINE Index words_of(Index depth) { return round_up(depth, TILE_WORDS * WORD_DEPTH) / WORD_DEPTH; }

/* Vectors from one strip to the next. The spare one at the end keeps the strips in different sets of the cache. */
INLINE Index strip_vectors(Index depth) { return round_up(depth, SQUARE_DEPTH) / WORD_DEPTH + 1; }

INLINE Words read_vector(const Operand *x, Reading reading, Index row, Index column) {
    return reading == ANY ? read_edge(x, row, column) : read_rounded(x, reading, row, column);
}

INLINE Floats read_floats(const Operand *x, Index row, Index column) {
    return load_whole(x->stored.data + row * x->stored.row_bytes + 4 * column, false);
}

/* One vector of a strip, where a stored row holds one k. */
INLINE Words read_across(const Operand *x, Reading reading, Index outer, Index k) {
#ifdef HAS_NEAREST_HALVES
    if (reading == WHOLE_FLOAT32)
        return zip_halves(nearest_halves(read_floats(x, k, outer), read_floats(x, k + 1, outer)));
#endif
    Words first = read_vector(x, reading, k, outer);
    return WORD_DEPTH == 1 ? first & 0xffff0000 : first >> 16 | (read_vector(x, reading, k + 1, outer) & 0xffff0000);
}

/* LANES vectors of a strip, where a stored row holds one outer index. */
INLINE void pack_square(Words *to, const Operand *x, Reading reading, Index outer, Index k) {
    Words square[LANES];
    UNROLL for (int i = 0; i < LANES; i++) {
#if WORD_DEPTH == 1
        square[i] = read_vector(x, reading, outer + i, k) & 0xffff0000;
#else
        if (reading == WHOLE_BFLOAT16)
            memcpy(&square[i], x->stored.data + (outer + i) * x->stored.row_bytes + 2 * k, sizeof *to);
#ifdef HAS_NEAREST_HALVES
        else if (reading == WHOLE_FLOAT32)
            square[i] = nearest_halves(read_floats(x, outer + i, k), read_floats(x, outer + i, k + LANES));
#endif
        else
            square[i] =
                upper_halves(read_vector(x, reading, outer + i, k), read_vector(x, reading, outer + i, k + LANES));
#endif
    }
    transpose(square);
    UNROLL for (int i = 0; i < LANES; i++) to[i] = square[i];
}

INLINE void pack_reading(Words *to, Index stride, const Operand *operand, Reading reading, Index outer, Index strips,
                         Index k, Index depth) {
    const Operand x = *operand;
    if (x.k_along_rows) {
        for (Index s = 0; s < strips; s++) {
            for (Index d = 0; d < depth; d += SQUARE_DEPTH) {
                pack_square(to + s * stride + d / WORD_DEPTH, &x, reading, outer + s * LANES, k + d);
            }
        }
        return;
    }
    uintptr_t later = (uintptr_t)operand_address(&x, k, outer) + ROWS_AHEAD * x.stored.row_bytes;
    Index bytes = strips * LANES * (x.block_bytes ? 1 : element_bytes(&x.stored));
    for (Index d = 0; d < depth; d += WORD_DEPTH) {
        UNROLL for (int i = 0; reading != ANY && i < WORD_DEPTH; i++, later += x.stored.row_bytes) {
            for (Index byte = 0; byte < bytes; byte += LINE_BYTES) __builtin_prefetch((const void *)(later + byte));
        }
        for (Index s = 0; s < strips; s++) {
            to[s * stride + d / WORD_DEPTH] = read_across(&x, reading, outer + s * LANES, k + d);
        }
    }
}

static void pack_edge(Words *to, Index stride, const Operand *x, Index outer, Index strips, Index k, Index depth) {
    pack_reading(to, stride, x, ANY, outer, strips, k, words_of(depth) * WORD_DEPTH);
}

/* Packs `count` outer indices from `outer`, and `depth` values from `k`, into strips that are `stride` apart. */
static void pack_bfloat16(Words *to, Index stride, const Operand *x, Index outer, Index count, Index k, Index depth) {
    Index strips = count / LANES;
    Index whole = depth - depth % (x->k_along_rows ? SQUARE_DEPTH : TILE_WORDS * WORD_DEPTH);
    if (x->block_bytes == Q8_0_BYTES) pack_reading(to, stride, x, WHOLE_Q8_0, outer, strips, k, whole);
    else if (x->block_bytes) pack_reading(to, stride, x, WHOLE_Q4_0, outer, strips, k, whole);
    else if (x->stored.bfloat16) pack_reading(to, stride, x, WHOLE_BFLOAT16, outer, strips, k, whole);
    else if (x->centre.data || x->dither) pack_reading(to, stride, x, WHOLE_ADJUSTED, outer, strips, k, whole);
    else pack_reading(to, stride, x, WHOLE_FLOAT32, outer, strips, k, whole);
    if (whole < depth) pack_edge(to + whole / WORD_DEPTH, stride, x, outer, strips, k + whole, depth - whole);
    if (count % LANES) pack_edge(to + strips * stride, stride, x, outer + strips * LANES, 1, k, depth);
}
