/* The optimiser's update. block.h applies it to a block of a gradient that is still in the cache. */

INLINE void adamw_vector(const AdamW *o, Floats gradient, Floats *weight, Floats *mean, Floats *variance) {
    Floats g = gradient * o->gradient_scale;
    *mean = o->beta1 * *mean + (1.0f - o->beta1) * g;
    *variance = o->beta2 * *variance + (1.0f - o->beta2) * g * g;
    *weight = o->keep * *weight - o->step * *mean / (square_root(*variance) + o->epsilon);
}

/* `block` is the gradient of the weights from (row, column) on. */
static void adamw_block(const AdamW *settings, const Matrix *block, Index row, Index column) {
    const AdamW o = *settings;
    const Matrix g = *block;
    for (Index r = 0; r < g.rows; r++) {
        char *w = address(&o.weight, row + r, column), *m = address(&o.mean, row + r, column);
        char *v = address(&o.variance, row + r, column), *gradient = address(&g, r, 0);
        Index c = 0;
        for (; c + LANES <= g.columns; c += LANES) {
            Floats weight = load_whole(w + 4 * c, false), mean = load_whole(m + 4 * c, false);
            Floats variance = load_whole(v + 4 * c, false);
            adamw_vector(&o, load_whole(gradient + 4 * c, false), &weight, &mean, &variance);
            store_whole(w + 4 * c, false, weight);
            store_whole(m + 4 * c, false, mean);
            store_whole(v + 4 * c, false, variance);
        }
        if (c < g.columns) {
            Floats weight = load(&o.weight, row + r, column + c), mean = load(&o.mean, row + r, column + c);
            Floats variance = load(&o.variance, row + r, column + c);
            adamw_vector(&o, load(&g, r, c), &weight, &mean, &variance);
            store(&o.weight, row + r, column + c, weight);
            store(&o.mean, row + r, column + c, mean);
            store(&o.variance, row + r, column + c, variance);
        }
    }
}

typedef struct {
    const AdamW *settings;
    const Matrix *gradient;
} AdamWJob;

static void adamw_task(const void *argument, Index task, int thread) {
    (void)thread;
    const AdamWJob *job = argument;
    const Matrix *g = job->gradient;
    Index row = task * rows_per_task(g);
    Matrix block = part_of(g, row, smaller(rows_per_task(g), g->rows - row), 0, g->columns);
    adamw_block(job->settings, &block, row, 0);
}

INLINE bool is_contiguous(const Matrix *x) { return x->row_bytes == x->columns * element_bytes(x); }

INLINE Matrix as_one_row(const Matrix *x) {
    return (Matrix){x->data, 1, x->rows * x->columns, x->rows * x->row_bytes, x->bfloat16};
}

static void adamw(const AdamW *settings, const Matrix *gradient) {
    AdamW o = *settings;
    Matrix g = *gradient;
    /* The rows of an adapter's B are shorter than a vector, and are quicker to update end to end. */
    if (g.columns < LANES && is_contiguous(&g) && is_contiguous(&o.weight) && is_contiguous(&o.mean) &&
        is_contiguous(&o.variance)) {
        g = as_one_row(&g), o.weight = as_one_row(&o.weight);
        o.mean = as_one_row(&o.mean), o.variance = as_one_row(&o.variance);
    }
    run_tasks(adamw_task, &(AdamWJob){&o, &g}, divide_up(g.rows, rows_per_task(&g)));
}
