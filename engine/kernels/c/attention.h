/* Causal attention in float32, a task for each head of each sequence and a block of queries at a time.
 *
 * Scores are held as (keys, queries), with the queries across a vector's lanes, so that softmax needs no sum
 * across lanes. The backward pass computes them again: nothing of size T × T is kept. Each sum runs
 * through the keys in order, so a query's bits do not depend on which other queries come with it. */

enum { QUERY_BLOCK = 2 * LANES };

/* c (rows, width) = or += a (rows, depth) · b (depth, width), where a[r, k] is a[r · a_row + k · a_depth].
 * `rows` is a multiple of TILE_ROWS, and `width` of QUERY_BLOCK. */
static void small_product(float *c, bool accumulate, const float *a, Index a_row, Index a_depth, const float *b,
                          Index rows, Index depth, Index width) {
    for (Index r = 0; r < rows; r += TILE_ROWS) {
        for (Index column = 0; column < width; column += QUERY_BLOCK) {
            Floats sums[TILE_ROWS][2], *tile = (Floats *)(c + r * width + column);
            UNROLL for (int i = 0; i < TILE_ROWS; i++) {
                UNROLL for (int j = 0; j < 2; j++) sums[i][j] = accumulate ? tile[i * width / LANES + j] : splat(0);
            }
            for (Index k = 0; k < depth; k++) {
                const Floats *right = (const Floats *)(b + k * width + column);
                UNROLL for (int i = 0; i < TILE_ROWS; i++) {
                    float left = a[(r + i) * a_row + k * a_depth];
                    UNROLL for (int j = 0; j < 2; j++) sums[i][j] += left * right[j];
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

/* Leaves out the keys that none of the sequence's queries sees. */
INLINE Keys keys_of(const Attention *a, Index s) {
    Index queries = a->bounds[s + 1] - a->bounds[s];
    if (!a->key_rows) return (Keys){NULL, a->bounds[s], queries};
    Index count = a->key_bounds[s + 1] - a->key_bounds[s], unseen = window_start(a, count - queries);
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

/* A lane past the last query may see no key at all. Its weights are then NaN, and nothing reads them. */
static void causal_softmax(float *scores, Index keys, Index first_query, Index window) {
    for (Index half = 0; half < 2; half++) {
        Floats *s = (Floats *)scores + half, top = splat(-INFINITY), sum = {0};
        Words queries = lane_numbers() + (uint32_t)(first_query + half * LANES);
        for (Index j = first_query; j < keys; j++) s[2 * j] = choose((Words)(queries < (uint32_t)j), top, s[2 * j]);
        for (Index j = 0; window && j < smaller(keys, first_query + QUERY_BLOCK - window); j++) {
            s[2 * j] = choose((Words)(queries >= (uint32_t)(j + window)), top, s[2 * j]);
        }
        for (Index j = 0; j < keys; j++) top = maximum(top, s[2 * j]);
        for (Index j = 0; j < keys; j++) sum += s[2 * j] = exponential(s[2 * j] - top);
        Floats inverse = 1.0f / sum;
        for (Index j = 0; j < keys; j++) s[2 * j] *= inverse;
    }
}

/* Turns the gradient of the weights into that of the scores. */
static void softmax_backward(float *gradient, const float *weights, Index keys) {
    for (Index half = 0; half < 2; half++) {
        Floats *g = (Floats *)gradient + half, mean = {0};
        const Floats *p = (const Floats *)weights + half;
        for (Index j = 0; j < keys; j++) mean += p[2 * j] * g[2 * j];
        for (Index j = 0; j < keys; j++) g[2 * j] = p[2 * j] * (g[2 * j] - mean);
    }
}

typedef struct {
    Attention attention; /* whose `dk` and `dv` have a part for each query head */
    Matrix dk, dv;
    float *memory;
    Index floats_per_thread, sequences_per_task;
} AttentionJob;

static Index attention_floats(Index length, Index width) {
    return 4 * length * width + 2 * length * QUERY_BLOCK + 4 * QUERY_BLOCK * width;
}

static void attend(const Attention *a, Index s, Index head_number, float *memory) {
    Index D = a->head_size, width = round_up(D, QUERY_BLOCK);
    Index head = head_number * D, kv_head = head_number / (a->q.columns / a->k.columns) * D;
    Keys own = keys_of(a, s);
    Index start = a->bounds[s], T = a->bounds[s + 1] - start, earlier = own.count - T;
    Index padded = round_up(own.count, TILE_ROWS), sequence = padded * width, block = QUERY_BLOCK * width;
    float *k = memory, *v = k + sequence, *dk = v + sequence, *dv = dk + sequence;
    float *p = dv + sequence, *dp = p + padded * QUERY_BLOCK, *q = dp + padded * QUERY_BLOCK;
    float *dy = q + block, *transposed = dy + block, *result = transposed + block, scale = 1.0f / sqrtf((float)D);
    bool backward = a->dy.data != NULL;

    gather_keys(k, head_of(&a->k, kv_head, D), own, padded, width);
    gather_keys(v, head_of(&a->v, kv_head, D), own, padded, width);
    if (backward) memset(dk, 0, 2 * sequence * sizeof(float));
    for (Index first = 0; first < T; first += QUERY_BLOCK) {
        Index queries = smaller(QUERY_BLOCK, T - first), rows = round_up(queries, TILE_ROWS);
        /* Whole tiles of keys that lie before the block's window are skipped. */
        Index skipped = window_start(a, earlier + first) / TILE_ROWS * TILE_ROWS, at = skipped * width;
        Index keys = round_up(earlier + first + queries, TILE_ROWS) - skipped;
        Matrix out = part_of(&a->out, start + first, queries, head, D);
        gather_head(q, part_of(&a->q, start + first, queries, head, D), QUERY_BLOCK, width, scale);
        transpose_block(transposed, q, width);
        small_product(p, false, k + at, width, 1, transposed, keys, D, QUERY_BLOCK);
        causal_softmax(p, keys, earlier + first - skipped, a->window);
        if (!backward) {
            small_product(result, false, p, 1, QUERY_BLOCK, v + at, rows, keys, width);
            scatter_head(out, result, width, 1);
            continue;
        }
        gather_head(dy, part_of(&a->dy, start + first, queries, head, D), QUERY_BLOCK, width, 1);
        transpose_block(transposed, dy, width);
        small_product(dp, false, v + at, width, 1, transposed, keys, D, QUERY_BLOCK);
        softmax_backward(dp, p, keys);
        small_product(dv + at, true, p, QUERY_BLOCK, 1, dy, keys, queries, width);
        small_product(dk + at, true, dp, QUERY_BLOCK, 1, q, keys, queries, width);
        small_product(result, false, dp, 1, QUERY_BLOCK, k + at, rows, keys, width);
        scatter_head(out, result, width, scale);
    }
    if (backward) {
        scatter_keys(head_of(&a->dk, head, D), dk, own, width);
        scatter_keys(head_of(&a->dv, head, D), dv, own, width);
    }
}

/* Attends with a sequence's only query. The lanes run along the head, and the keys are read where they lie. */
static void attend_with_one(const Attention *a, Index s, Index head_number, float *memory) {
    Index D = a->head_size, width = round_up(D, LANES), vectors = width / LANES;
    Index head = head_number * D, kv_head = head_number / (a->q.columns / a->k.columns) * D;
    const Matrix k = head_of(&a->k, kv_head, D), v = head_of(&a->v, kv_head, D);
    Keys own = keys_of(a, s);
    Floats *q = (Floats *)memory, *result = q + vectors, *weights = result + vectors, total = {0};
    float *scores = (float *)weights, top = -INFINITY;

    gather_head((float *)q, part_of(&a->q, s, 1, head, D), 1, width, 1.0f / sqrtf((float)D));
    for (Index j = 0; j < own.count; j++) {
        Floats products = {0};
        for (Index i = 0; i < vectors; i++) products += q[i] * load(&k, row_of(own, j), i * LANES);
        scores[j] = sum_of(products);
        top = scores[j] > top ? scores[j] : top;
    }
    for (Index j = 0; j < own.count; j += LANES) {
        total += weights[j / LANES] = exponential(first_lanes(weights[j / LANES], own.count - j, -INFINITY) - top);
    }
    memset(result, 0, width * sizeof(float));
    for (Index j = 0; j < own.count; j++) {
        for (Index i = 0; i < vectors; i++) result[i] += scores[j] * load(&v, row_of(own, j), i * LANES);
    }
    scatter_head(part_of(&a->out, s, 1, head, D), (float *)result, width, 1.0f / sum_of(total));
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
