/* The matmul driver. A task makes one block of the result in its thread's own memory, then finishes it.
 *
 * The right factor is usually a weight, and is read once. A task packs one panel of it at a time, straight into
 * L1, while the next block is prefetched: so no packed copy of the weights need be kept. The left factor holds
 * activations. If many tasks read it, it is packed once for all of them. For a weight's update both factors are
 * activations, and what is prefetched is mostly the weight with its moments.
 *
 *                                      b (k x n)
 *                                 +----+-----------+----+
 *                                 |    |panel|     |    |  BLOCK_DEPTH
 *                                 +----+-----------+----+
 *                                 |    |           |    |
 *                                 +----+-----------+----+
 *            a (m x k)                   result
 *         +-------+-------+       +----+-----------+----+
 *         |.......|       |       |    |tile |     |    |  TILE_ROWS
 *         |       |       |       |    |   block   |    |  block_rows
 *         +-------+-------+       +----+-----------+----+
 *         |       |       |       |    |           |    |
 *         +-------+-------+       +----+-----------+----+
 *        BLOCK_DEPTH                   block_columns
 *
 *   for each block of the result, as one task on any thread               block_task
 *     for each term (a weight, and perhaps its adapter), and each block of k
 *       for each panel of TILE_COLUMNS columns: pack it                   multiply_block
 *         for each TILE_ROWS rows: add one register tile to the sums      the micro-kernel (micro.h, int8.h)
 *     add the bias and the residual and store, or update the weight       finish_block (block.h)
 *
 * Each sum runs through k in order within one task, so its bits do not depend on the number of threads. */

enum {
    PACK_COUNT = 128, /* outer indices that one task packs beforehand */
    BLOCK_ROWS = 512,
    BLOCK_COLUMNS = 192,
    UPDATE_ROWS = 32, /* wide, flat blocks: main memory is quickest along rows */
    UPDATE_COLUMNS = 768,
    FEW_USES = 4,            /* blocks across, up to which each task fetches the left factor for itself */
    CACHED_VALUES = 1 << 18, /* of the left factor, that stay in L2 from one task to the next */
};

/* An operand that is packed whole, block of k after block of k. */
typedef struct {
    const Operand *source;
    Words *vectors;
    Index strips, first_task;
} Packed;

typedef struct {
    const Product *product;
    Packed packed[4]; /* a and b of each term; without a source if it is not packed beforehand */
    Index block_rows, block_columns, row_blocks, tasks;
    Words *memory;
    Index vectors_per_thread;
} MatmulJob;

INLINE Index depth_at(const Operand *x, Index k) { return smaller(BLOCK_DEPTH, inner_size(x) - k); }

INLINE Index strip_size(const Operand *x, Index depth) {
    return x->int8 ? int8_strip_vectors(depth) : strip_vectors(depth);
}

INLINE void pack_part(Words *to, const Operand *x, Index outer, Index count, Index k, Index depth) {
    (x->int8 ? pack_int8 : pack)(to, x, outer, count, k, depth);
}

INLINE bool stays_in_place(const Operand *a, Index depth) { return !a->int8 && reads_in_place(a, depth); }

/* Plans the packing of a whole operand, whose tasks come after `first_task` others. */
INLINE Packed whole(const Operand *x, Index first_task) {
    return (Packed){x, x->packed, divide_up(outer_size(x), LANES), first_task};
}

INLINE Index packing_tasks(const Operand *x) {
    return divide_up(inner_size(x), BLOCK_DEPTH) * divide_up(outer_size(x), PACK_COUNT);
}

INLINE Index packed_vectors(const Operand *x) {
    Index blocks = inner_size(x) / BLOCK_DEPTH, rest = inner_size(x) % BLOCK_DEPTH;
    return divide_up(outer_size(x), LANES) * (blocks * strip_size(x, BLOCK_DEPTH) + (rest ? strip_size(x, rest) : 0));
}

INLINE Words *packed_at(const Packed *p, Index outer, Index k) {
    return p->vectors + k / BLOCK_DEPTH * p->strips * strip_size(p->source, BLOCK_DEPTH) +
           outer / LANES * strip_size(p->source, depth_at(p->source, k));
}

static void pack_task(const void *argument, Index task, int thread) {
    (void)thread;
    const Packed *p = ((const MatmulJob *)argument)->packed + 3;
    while (!p->source || p->first_task > task) p--;
    Index blocks = divide_up(inner_size(p->source), BLOCK_DEPTH), own = task - p->first_task;
    Index outer = own / blocks * PACK_COUNT, k = own % blocks * BLOCK_DEPTH;
    pack_part(packed_at(p, outer, k), p->source, outer, smaller(PACK_COUNT, outer_size(p->source) - outer), k,
              depth_at(p->source, k));
}

static Index pack_once(const Operand *x) {
    if (x->packed) run_tasks(pack_task, &(MatmulJob){.packed = {whole(x, 0)}}, packing_tasks(x));
    return packed_vectors(x) * (Index)sizeof(Words);
}

INLINE Block block_of(const MatmulJob *job, Index task) {
    Index row = task % job->row_blocks * job->block_rows, column = task / job->row_blocks * job->block_columns;
    return (Block){row, smaller(job->block_rows, job->product->m - row), column,
                   smaller(job->block_columns, job->product->n - column)};
}

/* What to fetch while the first term's block at k is multiplied. */
INLINE void plan_prefetch(Prefetch *ahead, const MatmulJob *job, Index task, Index k) {
    const Product *p = job->product;
    const Operand *b = &p->terms[0].b;
    Block at = block_of(job, task);
    bool last = k + BLOCK_DEPTH >= inner_size(b);
    Block next = last ? block_of(job, smaller(task + 1, job->tasks - 1)) : at;
    Index next_k = last ? 0 : k + BLOCK_DEPTH;
    Index depth = depth_at(b, next_k);
    if (p->update && !job->packed[0].source)
        prefetch_operand(ahead, &p->terms[0].a, next.row, next.rows, next_k, depth);
    if (!job->packed[1].source) prefetch_operand(ahead, b, next.column, next.columns, next_k, depth);
    if (b->packed) {
        Index bytes = divide_up(next.columns, LANES) * strip_size(b, depth) * (Index)sizeof(Words);
        prefetch_bytes(ahead, (const char *)packed_at(&job->packed[1], next.column, next_k), 1, bytes, 0);
    }
    if (p->update) {
        Index blocks = divide_up(inner_size(b), BLOCK_DEPTH), turn = k / BLOCK_DEPTH;
        Index first = at.rows * turn / blocks, rows = at.rows * (turn + 1) / blocks - first;
        prefetch_add(ahead, &p->update->weight, at.row + first, rows, at.column, at.columns);
        prefetch_add(ahead, &p->update->mean, at.row + first, rows, at.column, at.columns);
        prefetch_add(ahead, &p->update->variance, at.row + first, rows, at.column, at.columns);
    } else if (last) {
        if (p->add.data != p->out.data) prefetch_add(ahead, &p->add, at.row, at.rows, at.column, at.columns);
        prefetch_add(ahead, &p->out, at.row, at.rows, at.column, at.columns);
    }
}

/* A thread's memory holds a panel of the right factor, a block of the left one, and the block's sums. */
INLINE Index panel_vectors(void) { return TILE_STRIPS * strip_vectors(BLOCK_DEPTH); }
INLINE Index left_vectors(Index rows) { return divide_up(rows, LANES) * strip_vectors(BLOCK_DEPTH); }

/* Adds one term's block at k to the sums. */
static void multiply_block(const MatmulJob *job, int term, Index task, Index k, Words *own) {
    const Product *p = job->product;
    const Operand *a = &p->terms[term].a, *b = &p->terms[term].b;
    const Packed *packed_a = &job->packed[2 * term], *packed_b = packed_a + 1;
    Block at = block_of(job, task);
    Index strips = divide_up(at.columns, LANES), depth = depth_at(a, k), apart = strip_size(a, depth);
    Words *panel = own, *own_a = panel + panel_vectors();
    Floats *sums = (Floats *)own_a + left_vectors(job->block_rows);

    /* Rows that are read in place. The rest, at an edge, are packed. */
    Index in_place = !packed_a->source && stays_in_place(a, depth) ? at.rows - at.rows % TILE_ROWS : 0;
    const Words *left = packed_a->source ? packed_at(packed_a, at.row, k) : own_a;
    if (!packed_a->source && in_place < at.rows) pack_part(own_a, a, at.row + in_place, at.rows - in_place, k, depth);

    Tile t = {.c_stride = strips | 1, .accumulate = term > 0 || k > 0, .is_gram = p->is_gram, .depth = depth};
    Prefetch ahead = {0};
    if (term == 0) plan_prefetch(&ahead, job, task, k);
    Index turns_each = a->int8 ? int8_prefetches_of(depth) : prefetches_of(depth);
    prefetch_start(&ahead, divide_up(strips, TILE_STRIPS) * divide_up(at.rows, TILE_ROWS) * turns_each);
    for (Index s = 0; s < strips; s += TILE_STRIPS) {
        Index column = at.column + s * LANES;
        Index rows = p->is_gram ? smaller(at.rows, column + TILE_COLUMNS - at.row) : at.rows;
        t.strips = strips - s;
        t.b = packed_b->source ? packed_at(packed_b, column, k) : panel;
        if (!packed_b->source && rows > 0) pack_part(panel, b, column, smaller(TILE_COLUMNS, p->n - column), k, depth);
        for (Index r = 0; r < rows; r += TILE_ROWS) {
            t.c = sums + r * t.c_stride + s;
            t.a_row_bytes = r < in_place ? a->stored.row_bytes : 0;
            if (r < in_place) {
                bool turns = r + TILE_ROWS >= rows,
                     moves_on = turns && t.strips <= TILE_STRIPS && k + depth < inner_size(a);
                t.a_rows = address(&a->stored, at.row + r, k);
                t.a_next_rows = address(&a->stored, at.row + (turns ? 0 : r + TILE_ROWS), moves_on ? k + depth : k);
            } else {
                t.a_strip = left + (r - in_place) / LANES * apart;
                t.a_lane = (r - in_place) % LANES;
            }
            (a->int8 ? int8_tile : tile)(&t, &ahead);
        }
    }
}

static void block_task(const void *argument, Index task, int thread) {
    const MatmulJob *job = argument;
    const Product *p = job->product;
    Words *own = job->memory + thread * job->vectors_per_thread;
    for (int term = 0; term < p->term_count; term++) {
        for (Index k = 0; k < inner_size(&p->terms[term].a); k += BLOCK_DEPTH) multiply_block(job, term, task, k, own);
    }
    Block at = block_of(job, task);
    finish_block(p, (Floats *)own + panel_vectors() + left_vectors(job->block_rows), divide_up(at.columns, LANES) | 1,
                 at);
}

/* Takes the blocks with which the busiest thread has least to do. A block costs its area, and its edges for
 * reading the operands. Rows too deep for L2 are read anew for each block, more slowly than 512-bit vectors use them.
 * Where cores differ in speed, all wait for a slow one's last block, so that counts too. */
static void choose_blocks(MatmulJob *job) {
    const Product *p = job->product;
    Index least = PTRDIFF_MAX, widest = p->is_gram ? TILE_COLUMNS : BLOCK_COLUMNS;
    for (Index cuts = divide_up(p->m, BLOCK_ROWS), last = cuts + thread_count(); cuts < last; cuts++) {
        Index rows = round_up(divide_up(p->m, cuts), LANES);
        Index left_edge = LANES == 16 && rows * inner_size(&p->terms[0].a) > CACHED_VALUES ? 16 : 4;
        for (Index columns = widest; columns > 0; columns -= TILE_COLUMNS) {
            Index rounds = divide_up(divide_up(p->m, rows) * divide_up(p->n, columns), thread_count());
            Index half_blocks = 2 * rounds + (thread_count() > 1);
            Index cost = half_blocks * (rows + 16) * (smaller(columns, p->n) + left_edge);
            if (cost < least) least = cost, job->block_rows = rows, job->block_columns = columns;
        }
    }
}

static bool matmul(const Product *p) {
    if (suits_dot(p)) return dot(p);
    MatmulJob job = {p, .block_rows = UPDATE_ROWS, .block_columns = UPDATE_COLUMNS};
    if (p->update) { /* the packed columns are to stay in L2, however deep they are */
        job.block_columns = round_up(divide_up(p->n, divide_up(p->n, UPDATE_COLUMNS)), TILE_COLUMNS);
        if (inner_size(&p->terms[0].b) > BLOCK_DEPTH)
            job.block_rows = 2 * UPDATE_ROWS, job.block_columns = BLOCK_COLUMNS;
        if (p->m <= LANES) job.block_columns = BLOCK_COLUMNS;
    } else {
        choose_blocks(&job);
    }
    job.row_blocks = divide_up(p->m, job.block_rows);
    job.tasks = job.row_blocks * divide_up(p->n, job.block_columns);
    job.vectors_per_thread =
        panel_vectors() + left_vectors(job.block_rows) + job.block_rows * (job.block_columns / LANES + 1);

    Index vectors = thread_count() * job.vectors_per_thread, offsets[4] = {0}, pack_tasks = 0;
    for (int i = 0; i < 2 * p->term_count; i++) {
        const Operand *x = i % 2 ? &p->terms[i / 2].b : &p->terms[i / 2].a;
        Index uses = i % 2 ? job.row_blocks : job.tasks / job.row_blocks;
        Index few = p->update || stays_in_place(x, BLOCK_DEPTH) ? FEW_USES : 1;
        bool beforehand = i % 2 ? p->update && uses > 1 : uses > few || p->is_gram;
        if (beforehand || x->packed) job.packed[i] = whole(x, pack_tasks);
        if (!beforehand || x->packed) continue;
        offsets[i] = vectors;
        vectors += packed_vectors(x);
        pack_tasks += packing_tasks(x);
    }
    if (!(job.memory = workspace(vectors * sizeof(Words)))) return false;
    for (int i = 0; i < 4; i++) {
        if (offsets[i]) job.packed[i].vectors = job.memory + offsets[i];
    }
    run_tasks(pack_task, &job, pack_tasks);
    if (p->is_gram) job.packed[1] = job.packed[0];
    run_tasks(block_task, &job, job.tasks);
    return true;
}
