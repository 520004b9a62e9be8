/* Attention, a task for each head of each sequence and a block of queries at a time.
 *
 * Scores are held as (keys, queries), with the queries across a vector's lanes, so that softmax needs no sum
 * across lanes. The backward pass computes them again: nothing of size T × T is kept. Each sum runs
 * through the keys in order, so a query's bits do not depend on which other queries come with it.
 *
 * Sums and softmax are in float32. So are the products' factors, unless the CPU multiplies pairs of bfloat16: then
 * two neighbours along the summed index share a 32-bit word. */

enum { QUERY_BLOCK = 2 * LANES, VALUE_VECTORS = 4, KEYS_AHEAD = 8 };

#ifdef HAS_BFLOAT16_PAIRS
enum { PER_WORD = 2 };

INLINE Floats multiply_words(Floats sum, Words a, Words b) { return multiply_add(sum, a, b); }

/* Returns (rows, width) floats as words, for a product that sums along a row. Only `used` columns count. */
static const void *words_along(void *to, const float *from, Index rows, Index width, Index used) {
    Words *next = to;
    for (Index r = 0; r < rows; r++) {
        for (Index c = 0; c < width; c += 2 * LANES) {
            const Floats *x = (const Floats *)(from + r * width + c);
            Floats low = first_lanes(x[0], larger(0, used - c), 0);
            *next++ = upper_halves(nearest(low), nearest(first_lanes(x[1], larger(0, used - c - LANES), 0)));
        }
    }
    return to;
}

/* Returns (rows, width) floats as words, for a product that sums down the rows, whose number is even. */
static const void *words_down(void *to, const float *from, Index rows, Index width) {
    Words *next = to;
    for (Index r = 0; r < rows; r += 2) {
        for (Index c = 0; c < width; c += LANES) {
            const Floats *x = (const Floats *)(from + r * width + c);
            *next++ = nearest(x[0]) >> 16 | (nearest(x[width / LANES]) & 0xffff0000);
        }
    }
    return to;
}
#else
enum { PER_WORD = 1 };

INLINE Floats multiply_words(Floats sum, Words a, Words b) { return sum + (Floats)a * (Floats)b; }

INLINE const void *words_along(void *to, const float *from, Index rows, Index width, Index used) {
    return (void)to, (void)rows, (void)width, (void)used, from;
}

INLINE const void *words_down(void *to, const float *from, Index rows, Index width) {
    return (void)to, (void)rows, (void)width, from;
}
#endif

/* c (rows, width) = or += a (rows, depth) · b (depth, width), where word k of a's row r is a[r · a_row + k · a_word].
 * `rows` is a multiple of TILE_ROWS, and `width` of QUERY_BLOCK. */
static void small_product(float *c, bool accumulate, const uint32_t *a, Index a_row, Index a_word, const uint32_t *b,
                          Index rows, Index depth, Index width) {
    for (Index r = 0; r < rows; r += TILE_ROWS) {
        for (Index column = 0; column < width; column += QUERY_BLOCK) {
            Floats sums[TILE_ROWS][2], *tile = (Floats *)(c + r * width + column);
            UNROLL for (int i = 0; i < TILE_ROWS; i++) {
                UNROLL for (int j = 0; j < 2; j++) sums[i][j] = accumulate ? tile[i * width / LANES + j] : splat(0);
            }
            for (Index k = 0; k < divide_up(depth, PER_WORD); k++) {
                const Words *right = (const Words *)(b + k * width + column);
                UNROLL for (int i = 0; i < TILE_ROWS; i++) {
                    Words left = a[(r + i) * a_row + k * a_word] + (Words){0};
                    UNROLL for (int j = 0; j < 2; j++) sums[i][j] = multiply_words(sums[i][j], left, right[j]);
                }
            }
            UNROLL for (int i = 0; i < TILE_ROWS; i++) {
                UNROLL for (int j = 0; j < 2; j++) tile[i * width / LANES + j] = sums[i][j];
            }
        }
    }
}

/* Copies a head to (rows, width) floats, padded with zeros. */
static void gather_head(float *to, Matrix from, Index rows, Index width, float scale) {
    for (Index r = 0; r < rows; r++) {
        for (Index c = 0; c < width; c += LANES) {
            *(Floats *)(to + r * width + c) = r < from.rows ? load(&from, r, c) * scale : splat(0);
        }
    }
}

static void scatter_head(Matrix to, const float *from, Index width, float scale) {
    for (Index r = 0; r < to.rows; r++) {
        for (Index c = 0; c < to.columns; c += LANES) store(&to, r, c, *(const Floats *)(from + r * width + c) * scale);
    }
}

/* One sequence's keys: `count` rows, which are listed in `rows` or else follow each other from `start`. */
typedef struct {
    const int32_t *rows;
    Index start, count;
} Keys;

/* The first key that the query at a position sees. */
INLINE Index window_start(const Attention *a, Index query) { return a->window ? larger(0, query + 1 - a->window) : 0; }

/* Leaves out the keys that none of the sequence's queries sees, but not half of a word. */
INLINE Keys keys_of(const Attention *a, Index s) {
    Index queries = a->bounds[s + 1] - a->bounds[s];
    if (!a->key_rows) return (Keys){NULL, a->bounds[s], queries};
    Index count = a->key_bounds[s + 1] - a->key_bounds[s], unseen = window_start(a, count - queries);
    if (!a->decoding) unseen -= unseen % PER_WORD;
    return (Keys){a->key_rows + a->key_bounds[s] + unseen, 0, count - unseen};
}

INLINE Index row_of(Keys keys, Index j) { return keys.rows ? keys.rows[j] : keys.start + j; }
INLINE Matrix head_of(const Matrix *x, Index column, Index size) { return part_of(x, 0, x->rows, column, size); }

static void gather_keys(float *to, Matrix from, Keys keys, Index rows, Index width) {
    for (Index j = 0; j < rows; j++) {
        for (Index c = 0; c < width; c += LANES) {
            *(Floats *)(to + j * width + c) = j < keys.count ? load(&from, row_of(keys, j), c) : splat(0);
        }
    }
}

/* Writes the keys' gradients, or adds them where other sequences may have the same keys. */
static void scatter_keys(Matrix to, const float *from, Keys keys, Index width) {
    for (Index j = 0; j < keys.count; j++) {
        for (Index c = 0; c < to.columns; c += LANES) {
            Floats gradient = *(const Floats *)(from + j * width + c);
            store(&to, row_of(keys, j), c, keys.rows ? gradient + load(&to, row_of(keys, j), c) : gradient);
        }
    }
}

/* (QUERY_BLOCK, width) to (width, QUERY_BLOCK). */
static void transpose_block(float *to, const float *from, Index width) {
    for (Index r = 0; r < QUERY_BLOCK; r += LANES) {
        for (Index c = 0; c < width; c += LANES) {
            Words square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) square[i] = *(const Words *)(from + (r + i) * width + c);
            transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) * (Words *)(to + (c + i) * QUERY_BLOCK + r) = square[i];
        }
    }
}

/* A lane past the last query may see no key at all. Its weights are then NaN, and nothing reads them.
 * A query sees no key that lies over `ahead` after it, nor the padding from `real_keys` on. */
static void masked_softmax(float *scores, Index keys, Index real_keys, Index first_query, Index window, Index ahead) {
    Floats(*s)[2] = (Floats(*)[2])scores, hidden = splat(-INFINITY), top[2] = {hidden, hidden}, sum[2] = {{0}};
    for (int half = 0; half < 2; half++) {
        Words queries = lane_numbers() + (uint32_t)(first_query + half * LANES);
        for (Index j = first_query + ahead; j < keys; j++) {
            s[j][half] = choose((Words)(queries < (uint32_t)(j - ahead)), hidden, s[j][half]);
        }
        for (Index j = real_keys; j < keys; j++) s[j][half] = hidden;
        for (Index j = 0; window && j < smaller(keys, first_query + QUERY_BLOCK - window); j++) {
            s[j][half] = choose((Words)(queries >= (uint32_t)(j + window)), hidden, s[j][half]);
        }
    }
    for (Index j = 0; j < keys; j++) {
        UNROLL for (int half = 0; half < 2; half++) top[half] = maximum(top[half], s[j][half]);
    }
    for (Index j = 0; j < keys; j++) {
        UNROLL for (int half = 0; half < 2; half++) sum[half] += s[j][half] = exponential(s[j][half] - top[half]);
    }
    Floats inverse[2] = {1.0f / sum[0], 1.0f / sum[1]};
    for (Index j = 0; j < keys; j++) {
        UNROLL for (int half = 0; half < 2; half++) s[j][half] *= inverse[half];
    }
}

/* Turns the gradient of the weights into that of the scores. */
static void softmax_backward(float *gradient, const float *weights, Index keys) {
    Floats(*g)[2] = (Floats(*)[2])gradient, (*p)[2] = (Floats(*)[2])weights, mean[2] = {{0}};
    for (Index j = 0; j < keys; j++) {
        UNROLL for (int half = 0; half < 2; half++) mean[half] += p[j][half] * g[j][half];
    }
    for (Index j = 0; j < keys; j++) {
        UNROLL for (int half = 0; half < 2; half++) g[j][half] = p[j][half] * (g[j][half] - mean[half]);
    }
}

typedef struct {
    Attention attention; /* whose `dk` and `dv` have a part for each query head */
    Matrix dk, dv;
    float *memory;
    Index floats_per_thread, sequences_per_task;
} AttentionJob;

/* A thread's memory, for `length` keys and a block of queries. */
typedef struct {
    float *k, *v, *dk, *dv, *p, *dp, *q, *dy, *transposed, *result;
    float *k_along, *k_down, *v_words, *score_words, *block_words; /* room for words, if they are not the floats */
} AttentionMemory;

static Index attention_floats(Index length, Index width) {
    Index sequence = length * width, scores = length * QUERY_BLOCK, block = QUERY_BLOCK * width;
    return 4 * sequence + 2 * scores + 4 * block + (PER_WORD - 1) * (3 * sequence + scores + block) / 2;
}

INLINE AttentionMemory attention_memory(float *start, Index length, Index width) {
    Index sequence = length * width, scores = length * QUERY_BLOCK, block = QUERY_BLOCK * width;
    AttentionMemory m = {.k = start};
    m.v = m.k + sequence, m.dk = m.v + sequence, m.dv = m.dk + sequence;
    m.p = m.dv + sequence, m.dp = m.p + scores;
    m.q = m.dp + scores, m.dy = m.q + block, m.transposed = m.dy + block, m.result = m.transposed + block;
    if (PER_WORD == 1) return m;
    m.k_along = m.result + block, m.k_down = m.k_along + sequence / 2, m.v_words = m.k_down + sequence / 2;
    m.score_words = m.v_words + sequence / 2, m.block_words = m.score_words + scores / 2;
    return m;
}

static void attend(const Attention *a, Index s, Index head_number, float *memory) {
    Index D = a->head_size, width = round_up(D, QUERY_BLOCK), row_words = width / PER_WORD;
    Index head = head_number * D, kv_head = head_number / (a->q.columns / a->k.columns) * D;
    Keys own = keys_of(a, s);
    Index start = a->bounds[s], T = a->bounds[s + 1] - start, earlier = own.count - T;
    Index padded = round_up(own.count, TILE_ROWS);
    const AttentionMemory m = attention_memory(memory, padded, width);
    float scale = 1.0f / sqrtf((float)D);
    bool backward = a->dy.data != NULL;
    Index ahead = !a->looks_ahead ? 0 : a->window ? a->window - 1 : T;

    gather_keys(m.k, head_of(&a->k, kv_head, D), own, padded, width);
    gather_keys(m.v, head_of(&a->v, kv_head, D), own, padded, width);
    const uint32_t *k_along = words_along(m.k_along, m.k, padded, width, width);
    const uint32_t *k_down = backward ? words_down(m.k_down, m.k, padded, width) : NULL;
    const uint32_t *v =
        backward ? words_along(m.v_words, m.v, padded, width, width) : words_down(m.v_words, m.v, padded, width);
    if (backward) memset(m.dk, 0, 2 * padded * width * sizeof(float));
    for (Index first = 0; first < T; first += QUERY_BLOCK) {
        Index queries = smaller(QUERY_BLOCK, T - first), rows = round_up(queries, TILE_ROWS);
        /* Whole tiles of keys that lie before the block's window are skipped. */
        Index skipped = window_start(a, earlier + first) / TILE_ROWS * TILE_ROWS, at = skipped * row_words;
        Index keys = round_up(smaller(earlier + first + queries + ahead, own.count), TILE_ROWS) - skipped;
        Matrix out = part_of(&a->out, start + first, queries, head, D);
        const uint32_t *left, *right;

        gather_head(m.q, part_of(&a->q, start + first, queries, head, D), QUERY_BLOCK, width, scale);
        transpose_block(m.transposed, m.q, width);
        right = words_down(m.block_words, m.transposed, width, QUERY_BLOCK);
        small_product(m.p, false, k_along + at, row_words, 1, right, keys, D, QUERY_BLOCK); /* k · qᵀ */
        masked_softmax(m.p, keys, own.count - skipped, earlier + first - skipped, a->window, ahead);
        if (!backward) {
            left = words_down(m.score_words, m.p, keys, QUERY_BLOCK);
            small_product(m.result, false, left, 1, QUERY_BLOCK, v + at, rows, keys, width); /* pᵀ · v */
            scatter_head(out, m.result, width, 1);
            continue;
        }
        gather_head(m.dy, part_of(&a->dy, start + first, queries, head, D), QUERY_BLOCK, width, 1);
        transpose_block(m.transposed, m.dy, width);
        right = words_down(m.block_words, m.transposed, width, QUERY_BLOCK);
        small_product(m.dp, false, v + at, row_words, 1, right, keys, D, QUERY_BLOCK); /* v · dyᵀ */
        softmax_backward(m.dp, m.p, keys);

        left = words_along(m.score_words, m.p, keys, QUERY_BLOCK, queries); /* dv = p · dy */
        right = words_down(m.block_words, m.dy, rows, width);
        small_product(m.dv + skipped * width, true, left, QUERY_BLOCK / PER_WORD, 1, right, keys, queries, width);
        left = words_along(m.score_words, m.dp, keys, QUERY_BLOCK, queries); /* dk = dp · q */
        right = words_down(m.block_words, m.q, rows, width);
        small_product(m.dk + skipped * width, true, left, QUERY_BLOCK / PER_WORD, 1, right, keys, queries, width);
        left = words_down(m.score_words, m.dp, keys, QUERY_BLOCK); /* dq = dpᵀ · k */
        small_product(m.result, false, left, 1, QUERY_BLOCK, k_down + at, rows, keys, width);
        scatter_head(out, m.result, width, scale);
    }
    if (backward) {
        scatter_keys(head_of(&a->dk, head, D), m.dk, own, width);
        scatter_keys(head_of(&a->dv, head, D), m.dv, own, width);
    }
}

INLINE void prefetch_row(const Matrix *x, Index row) {
    for (Index c = 0; c < x->columns; c += LINE_BYTES / sizeof(float)) __builtin_prefetch(address(x, row, c));
}

/* Loads a vector of a key or a value. `whole` says that it is in float32 and inside the row, so nothing is checked. */
INLINE Floats load_cached(const Matrix *x, bool whole, Index row, Index vector) {
    if (!whole) return load(x, row, vector * LANES);
    return load_whole(x->data + row * x->row_bytes + vector * sizeof(Floats), false);
}

/* Attends with a sequence's only query. The lanes run along the head, and the keys are read where they lie. */
INLINE void attend_in_place(bool whole, const Attention *a, Index s, Index head_number, float *memory) {
    Index D = a->head_size, width = round_up(D, LANES), vectors = width / LANES;
    Index head = head_number * D, kv_head = head_number / (a->q.columns / a->k.columns) * D;
    const Matrix k = head_of(&a->k, kv_head, D), v = head_of(&a->v, kv_head, D);
    Keys own = keys_of(a, s);
    Floats *q = (Floats *)memory, *result = q + vectors, *weights = result + vectors;
    Floats tops = splat(-INFINITY), total = {0};

    gather_head((float *)q, part_of(&a->q, s, 1, head, D), 1, width, 1.0f / sqrtf((float)D));
    for (Index j = 0; j < own.count; j += LANES) { /* past the last key, it is taken again */
        Floats products[LANES];
        for (int r = 0; r < LANES; r++) {
            Index row = row_of(own, smaller(j + r, own.count - 1));
            prefetch_row(&k, row_of(own, smaller(j + r + KEYS_AHEAD, own.count - 1)));
            prefetch_row(&v, row);
            Floats sum = {0};
            for (Index i = 0; i < vectors; i++) sum += q[i] * load_cached(&k, whole, row, i);
            products[r] = sum;
        }
        tops = maximum(tops, weights[j / LANES] = sums_of(products));
    }
    float top = tops[0];
    for (int lane = 1; lane < LANES; lane++) top = tops[lane] > top ? tops[lane] : top;
    for (Index j = 0; j < own.count; j += LANES) {
        total += weights[j / LANES] = exponential(first_lanes(weights[j / LANES], own.count - j, -INFINITY) - top);
    }
    for (Index first = 0; first < vectors; first += VALUE_VECTORS) {
        Floats sums[VALUE_VECTORS] = {{0}};
        for (Index j = 0; j < own.count; j++) {
            UNROLL for (int i = 0; i < VALUE_VECTORS; i++) {
                sums[i] += ((const float *)weights)[j] * load_cached(&v, whole, row_of(own, j), first + i);
            }
        }
        UNROLL for (int i = 0; i < VALUE_VECTORS; i++) {
            if (first + i < vectors) result[first + i] = sums[i];
        }
    }
    scatter_head(part_of(&a->out, s, 1, head, D), (float *)result, width, 1.0f / sum_of(total));
}

static void attend_with_one(const Attention *a, Index s, Index head_number, float *memory) {
    if (a->head_size % (VALUE_VECTORS * LANES) || a->k.bfloat16 || a->v.bfloat16)
        attend_in_place(false, a, s, head_number, memory);
    else attend_in_place(true, a, s, head_number, memory);
}

static void attention_task(const void *argument, Index task, int thread) {
    const AttentionJob *job = argument;
    const Attention *a = &job->attention;
    Index heads = a->q.columns / a->head_size, first = task / heads * job->sequences_per_task;
    for (Index r = 0; a->dy.data && a->key_rows && r < a->k.rows; r++) { /* each sequence adds its part */
        memset(address(&a->dk, r, task * a->head_size), 0, a->head_size * sizeof(float));
        memset(address(&a->dv, r, task * a->head_size), 0, a->head_size * sizeof(float));
    }
    for (Index s = first; s < first + job->sequences_per_task; s++) {
        (a->decoding ? attend_with_one : attend)(a, s, task % heads, job->memory + thread * job->floats_per_thread);
    }
}

/* Sums a row of the gradients of k or v over the query heads that share each key head. */
static void sum_groups(const Matrix *to, const Matrix *by_query_head, Index r, Index D) {
    Index group = by_query_head->columns / to->columns;
    for (Index column = 0; column < to->columns; column += D) {
        Matrix head = head_of(to, column, D);
        for (Index c = 0; c < D; c += LANES) {
            Floats sum = {0};
            for (Index g = 0; g < group; g++) sum += load(by_query_head, r, column * group + g * D + c);
            store(&head, r, c, sum);
        }
    }
}

static void sum_groups_task(const void *argument, Index r, int thread) {
    (void)thread;
    const AttentionJob *job = argument;
    sum_groups(&job->dk, &job->attention.dk, r, job->attention.head_size);
    sum_groups(&job->dv, &job->attention.dv, r, job->attention.head_size);
}

static bool attention(const Attention *a) {
    Index longest = 0, width = a->q.columns, heads = width / a->head_size;
    for (Index s = 0; s < a->sequences; s++) longest = larger(longest, keys_of(a, s).count);
    Index floats = attention_floats(round_up(longest, TILE_ROWS), round_up(a->head_size, QUERY_BLOCK));
    /* Where query heads or sequences share keys, each query head first gets its own gradients of k and v. Sequences
     * that add to the same ones take turns, in one task. */
    Index own_floats = a->dy.data && (a->key_rows || width > a->k.columns) ? a->k.rows * width : 0;
    float *memory = workspace((thread_count() * floats + 2 * own_floats) * sizeof(float));
    if (!memory) return false;
    AttentionJob job = {*a, a->dk, a->dv, memory, floats, a->dy.data && a->key_rows ? a->sequences : 1};
    if (own_floats) {
        float *own = memory + thread_count() * floats;
        job.attention.dk = (Matrix){(char *)own, a->k.rows, width, width * sizeof(float), false};
        job.attention.dv = (Matrix){(char *)(own + own_floats), a->k.rows, width, width * sizeof(float), false};
    }
    run_tasks(attention_task, &job, a->sequences / job.sequences_per_task * heads);
    if (own_floats) run_tasks(sum_groups_task, &job, a->k.rows);
    return true;
}
