/* A few rows times a weight, and perhaps its adapter, as in decoding. Memory is the limit, and packing would add to it.
 *
 * Each result is a dot product summed in float32, with k across the lanes, even where the micro-kernel has integers. It
 * is summed in the same way however many rows there are, so a sequence gets the same bits alone as in a batch. */

enum { DOT_ROWS = 4, DOT_TILE = 4, DOT_COLUMNS = 32, DOT_STRIPS = DOT_COLUMNS / LANES };
enum { DOT_BATCH_TILE = LANES >= 16 ? DOT_TILE : 2 }; /* the columns whose sums fit in registers for DOT_ROWS rows */

typedef struct {
    const Product *product;
    Words *rounded; /* the left factor, as dot_row_task leaves it */
} DotJob;

/* Makes x86 load a vector once. Left alone, gcc loads it again for each product, and the loads then set the pace. */
INLINE Floats in_register(Floats x) {
#if defined(__x86_64__) && !defined(EMULATED)
    __asm__("" : "+v"(x));
#endif
    return x;
}

/* Leaves the products of some rows and some columns, from column `first` of the block, as sums across the lanes. */
INLINE void dot_tile(int rows, int columns, Index block_bytes, const DotJob *job, Block at, Index first,
                     Floats products[][LANES]) {
    const Matrix *b = &job->product->terms[0].b.stored;
    Index vectors = b->columns / LANES;
    const Floats *a = (const Floats *)job->rounded + at.row * vectors;
    const char *weights[DOT_TILE];
    Floats sums[DOT_ROWS][DOT_TILE];
    UNROLL for (int c = 0; c < columns; c++) {
        weights[c] = address(b, at.column + smaller(first + c, at.columns - 1), 0);
        UNROLL for (int r = 0; r < rows; r++) sums[r][c] = splat(0);
    }
    /* The next tiles' weights are fetched in the order of their addresses, which memory serves best. */
    uintptr_t ahead = (uintptr_t)weights[0] + columns * b->row_bytes + 2048;
    for (Index i = 0; !block_bytes && i < vectors / 2; i++) {
        Words pairs[DOT_TILE];
        UNROLL for (int c = 0; c < columns; c++) {
            if (c * sizeof(Words) % LINE_BYTES == 0)
                __builtin_prefetch((const void *)(ahead + (i * columns + c) * sizeof(Words)));
            memcpy(&pairs[c], weights[c] + i * sizeof(Words), sizeof(Words));
        }
#ifdef HAS_BFLOAT16_PAIRS
        UNROLL for (int r = 0; r < rows; r++) {
            Words left = (Words)in_register(a[r * vectors + i]);
            UNROLL for (int c = 0; c < columns; c++) sums[r][c] = multiply_add(sums[r][c], left, pairs[c]);
        }
#else
        UNROLL for (int odd = 0; odd < 2; odd++) {
            UNROLL for (int r = 0; r < rows; r++) {
                Floats left = in_register(a[r * vectors + 2 * i + odd]);
                UNROLL for (int c = 0; c < columns; c++) {
                    sums[r][c] += left * (Floats)(odd ? pairs[c] & 0xffff0000 : pairs[c] << 16);
                }
            }
        }
#endif
    }
    for (Index i = 0; block_bytes && i < b->columns / QUANTIZED_BLOCK; i++) {
        UNROLL for (int c = 0; c < columns; c++) {
            __builtin_prefetch((const void *)(ahead + (i * columns + c) * block_bytes));
            UNROLL for (int k = 0; k < QUANTIZED_BLOCK; k += LANES) {
                Floats values = read_quantized(weights[c] + i * block_bytes, block_bytes, k);
                Floats right = (Floats)(nearest(values) & 0xffff0000);
                UNROLL for (int r = 0; r < rows; r++) {
                    sums[r][c] += a[r * vectors + i * (QUANTIZED_BLOCK / LANES) + k / LANES] * right;
                }
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int c = 0; c < columns; c++) products[r][first % LANES + c] = sums[r][c];
    }
}

INLINE bool is_plain_float32(const Operand *x) {
    return !x->stored.bfloat16 && !x->block_bytes && !x->centre.data && !x->dither;
}

/* Adds a strip's products of a term whose right factor is in float32, as an adapter's are. */
INLINE void add_float32_term(int rows, const Term *term, Block at, Index first, Floats products[][LANES]) {
    const Matrix a = term->a.stored, b = term->b.stored;
    for (Index k = 0; k < a.columns; k += LANES) {
        Floats left[DOT_ROWS];
        UNROLL for (int r = 0; r < rows; r++) left[r] = (Floats)(nearest(load(&a, at.row + r, k)) & 0xffff0000);
        for (Index c = 0; c < smaller(LANES, at.columns - first); c++) {
            Floats right = (Floats)(nearest(load(&b, at.column + first + c, k)) & 0xffff0000);
            UNROLL for (int r = 0; r < rows; r++) products[r][c] += left[r] * right;
        }
    }
}

INLINE void dot_rows(int rows, int tile_columns, const DotJob *job, Block at) {
    Floats sums[DOT_ROWS][DOT_STRIPS], products[DOT_ROWS][LANES];
    const Term *terms = job->product->terms;
    Index block_bytes = terms[0].b.block_bytes;
    int tiled_terms = !is_plain_float32(&terms[0].b);
    for (Index strip = 0; strip * LANES < at.columns; strip++) {
        if (!tiled_terms) memset(products, 0, rows * sizeof products[0]);
        for (Index lane = 0; tiled_terms && lane < LANES; lane += tile_columns) {
            Index first = strip * LANES + lane;
            if (block_bytes == Q8_0_BYTES) dot_tile(rows, tile_columns, Q8_0_BYTES, job, at, first, products);
            else if (block_bytes) dot_tile(rows, tile_columns, Q4_0_BYTES, job, at, first, products);
            else dot_tile(rows, tile_columns, 0, job, at, first, products);
        }
        for (int term = tiled_terms; term < job->product->term_count; term++) {
            add_float32_term(rows, &terms[term], at, strip * LANES, products);
        }
        for (int r = 0; r < rows; r++) sums[r][strip] = sums_of(products[r]);
    }
    at.rows = rows;
    finish_block(job->product, sums[0], DOT_STRIPS, at);
}

/* The task's weights come from memory for its first rows, and from the cache for the rest. */
static void dot_task(const void *argument, Index task, int thread) {
    (void)thread;
    const DotJob *job = argument;
    Index column = task * DOT_COLUMNS;
    Block at = {0, job->product->m, column, smaller(DOT_COLUMNS, job->product->n - column)};
    const Matrix *adapter = &job->product->terms[1].b.stored;
    for (Index byte = 0; adapter->data && byte < at.columns * adapter->row_bytes; byte += LINE_BYTES) {
        __builtin_prefetch(address(adapter, column, 0) + byte);
    }
    for (; at.row + DOT_ROWS <= at.rows; at.row += DOT_ROWS) dot_rows(DOT_ROWS, DOT_BATCH_TILE, job, at);
    for (; at.row + 2 <= at.rows; at.row += 2) dot_rows(2, DOT_TILE, job, at);
    if (at.row < at.rows) dot_rows(1, DOT_TILE, job, at);
}

/* Rounds a row of the left factor. For a weight in bfloat16, it makes pairs too, or where the CPU cannot multiply
 * those, it sorts each two vectors into even k and odd k. */
static void dot_row_task(const void *argument, Index row, int thread) {
    (void)thread;
    const DotJob *job = argument;
    const Term *t = job->product->terms;
    for (Index k = 0; k < inner_size(&t->a); k += 2 * LANES) {
        Words low = read_edge(&t->a, row, k) & 0xffff0000, high = read_edge(&t->a, row, k + LANES) & 0xffff0000;
#ifdef HAS_BFLOAT16_PAIRS
        if (!t->b.block_bytes) {
            job->rounded[(row * inner_size(&t->a) + k / 2) / LANES] = upper_halves(low, high);
            continue;
        }
#endif
        /* One zip short of a full circle is an unzip. */
        for (int round = 1; !t->b.block_bytes && round < LANES; round *= 2) {
            Words zipped = SHUFFLE(low, high, ZIP_LOW);
            high = SHUFFLE(low, high, ZIP_HIGH), low = zipped;
        }
        Words *to = job->rounded + (row * inner_size(&t->a) + k) / LANES;
        to[0] = low, to[1] = high;
    }
}

static bool dot(const Product *p) {
    DotJob job = {p, workspace(p->m * inner_size(&p->terms[0].a) * sizeof(float))};
    if (!job.rounded) return false;
    if (!is_plain_float32(&p->terms[0].b)) run_tasks(dot_row_task, &job, p->m);
    run_tasks(dot_task, &job, divide_up(p->n, DOT_COLUMNS));
    return true;
}

static bool suits_dot(const Product *p) {
    for (const Term *t = p->terms; t < p->terms + p->term_count; t++) {
        bool is_tiled =
            t == p->terms && (t->b.stored.bfloat16 || t->b.block_bytes) && inner_size(&t->b) % (2 * LANES) == 0;
        if (!t->a.k_along_rows || !t->b.k_along_rows || !(is_tiled || is_plain_float32(&t->b))) return false;
    }
    return p->decoding;
}
