/* The inner loop of the micro-kernels that broadcast a word of the left factor across a vector of the right one.
 *
 * TILE_ROWS × TILE_STRIPS vectors of `Sums` stay in registers for a block of k. The loop is unrolled TILE_WORDS times,
 * and each turn of it prefetches once. The instruction set supplies multiply_add(sums, words, words), and with
 * HAS_MULTIPLY_ROW its own code for one row of a whole tile. */

enum { HALF_ROWS = TILE_ROWS / 2 };

/* The turns that a tile takes, over which its prefetches are spread. */
INLINE Index prefetches_of(Index depth) { return words_of(depth) / TILE_WORDS; }

/* Adds the products of one word of each row. The rows' words are `apart` bytes from each other. */
INLINE void multiply_word(int strips, Sums sums[][TILE_STRIPS], const char *upper, const char *lower, Index apart,
                          const Words *b, Index b_bytes) {
    Words right[TILE_STRIPS];
    UNROLL for (int j = 0; j < strips; j++) right[j] = *(const Words *)((const char *)b + j * b_bytes);
    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        const char *row = i < HALF_ROWS ? upper + i * apart : lower + (i - HALF_ROWS) * apart;
#ifdef HAS_MULTIPLY_ROW
        if (strips == TILE_STRIPS) {
            multiply_row(sums[i], (const uint32_t *)row, b, right[1], right[2]);
            continue;
        }
#endif
        uint32_t left;
        memcpy(&left, row, sizeof left);
        UNROLL for (int j = 0; j < strips; j++) sums[i][j] = multiply_add(sums[i][j], left + (Words){0}, right[j]);
    }
}

INLINE void multiply_tile(int strips, bool a_packed, Sums sums[][TILE_STRIPS], const Tile *t, Prefetch *ahead) {
    Cursor cursor = ahead->cursor;
    Index a_row = a_packed ? 4 : t->a_row_bytes, a_word = a_packed ? sizeof(Words) : 4;
    Index b_bytes = strip_vectors(t->depth) * sizeof(Words);
    const char *upper = a_packed ? (const char *)t->a_strip + 4 * t->a_lane : t->a_rows;
    const char *lower = upper + HALF_ROWS * a_row;
    for (const Words *b = t->b, *last = b + words_of(t->depth); b < last;) {
        /* Rows in place go a cache line at a time, and each line fetches the same one of the next tile. */
        UNROLL for (int i = 0; !a_packed && i < TILE_ROWS; i++) {
            __builtin_prefetch((const void *)((uintptr_t)t->a_next_rows + i * a_row + (upper - t->a_rows)));
        }
        const Words *end = a_packed ? last : b + smaller(LINE_BYTES / 4, last - b);
        for (; b < end; b += TILE_WORDS, upper += TILE_WORDS * a_word, lower += TILE_WORDS * a_word) {
            /* Left alone, gcc keeps a pointer for each row and each word, and runs out of registers. */
            if (TILE_WORDS > 1) __asm__("" : "+r"(b), "+r"(b_bytes));
            if (!a_packed) __asm__("" : "+r"(upper), "+r"(lower));
            prefetch_next(&cursor, ahead);
            UNROLL for (int word = 0; word < TILE_WORDS; word++) {
                const char *first = upper + word * a_word;
                const char *middle = a_packed ? first + HALF_ROWS * 4 : lower + word * 4;
                multiply_word(strips, sums, first, middle, a_row, b + word, b_bytes);
            }
        }
    }
    ahead->cursor.at = cursor.at;
}

/* Adds a tile's integer sums to its float32 ones. The units of one strip of columns are `stride` from the next's. */
INLINE void add_scaled_sums(int strips, Ints sums[][TILE_STRIPS], const Tile *t, const float *row_units,
                            const Words *column_units, Index stride) {
    const Tile at = *t;
    const Words keeps = -(uint32_t)at.accumulate + (Words){0};
    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        UNROLL for (int j = 0; j < strips; j++) {
            Floats *c = at.c + i * at.c_stride + j;
            /* One unit at a time, since the product of two may vanish where the result does not. */
            Floats scaled = __builtin_convertvector(sums[i][j], Floats) * row_units[i];
            *c = fused(scaled, (Floats)column_units[j * stride], (Floats)((Words)*c & keeps));
        }
    }
}

static void spin_task(const void *argument, Index task, int thread) {
    (void)task, (void)thread;
    volatile uint32_t unknown = 0;
    Sums sums[TILE_ROWS * TILE_STRIPS];
    UNROLL for (int i = 0; i < TILE_ROWS * TILE_STRIPS; i++) sums[i] = (Sums)(unknown + (Words){0});
    Words factor = unknown + (Words){0};
    for (Index round = *(const Index *)argument; round > 0; round--) {
        UNROLL for (int i = 0; i < TILE_ROWS * TILE_STRIPS; i++) {
            sums[i] = multiply_add(sums[i], (Words)sums[i], factor); /* so that no two products are the same */
        }
    }
    UNROLL for (int i = 0; i < TILE_ROWS * TILE_STRIPS; i++) unknown = ((Words)sums[i])[0];
}

static double spin(Index rounds) {
    run_tasks(spin_task, &rounds, thread_count());
    return 2.0 * WORD_DEPTH * TILE_ROWS * TILE_COLUMNS * (double)rounds * thread_count();
}
