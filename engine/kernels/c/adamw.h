/* The optimiser's update. block.h applies it to a block of a gradient that is still in the cache. */

INLINE void adamw_vector(const AdamW *o, Floats gradient, Floats *weight, Floats *mean, Floats *variance) {
    Floats g = gradient * o->gradient_scale;
    *mean = o->beta1 * *mean + (1.0f - o->beta1) * g;
    *variance = o->beta2 * *variance + (1.0f - o->beta2) * g * g;
    *weight = o->keep * *weight - o->step * *mean / (square_root(*variance) + o->epsilon);
}

/* In bfloat16, a moment gets an offset and is truncated, which is right on average. */
INLINE void store_moment(char *to, bool narrow, Floats moment, Words offsets) {
    Halves halves = __builtin_convertvector(((Words)moment + offsets) >> 16, Halves);
    if (narrow) memcpy(to, &halves, sizeof halves);
    else memcpy(to, &moment, sizeof moment);
}

INLINE void adamw_rows(bool narrow, const AdamW o, const Matrix g, Index row, Index column) {
    const Index size = narrow ? 2 : 4;
    for (Index r = 0; r < g.rows; r++) {
        char *w = address(&o.weight, row + r, column), *m = address(&o.mean, row + r, column);
        char *v = address(&o.variance, row + r, column), *gradient = address(&g, r, 0);
        /* The same offsets as in bfloat16.py. */
        uint32_t place = (uint32_t)((row + r) * o.weight.columns + column);
        Words hash = (lane_numbers() + place) * 0xc13fa9a9u + o.number * 0x9e3779b1u;
        Index c = 0;
        for (; c + LANES <= g.columns; c += LANES, hash += LANES * 0xc13fa9a9u) {
            Floats weight = load_whole(w + 4 * c, false), mean = load_whole(m + size * c, narrow);
            Floats variance = load_whole(v + size * c, narrow);
            adamw_vector(&o, load_whole(gradient + 4 * c, false), &weight, &mean, &variance);
            store_whole(w + 4 * c, false, weight);
            store_moment(m + size * c, narrow, mean, hash >> 16);
            store_moment(v + size * c, narrow, variance, hash >> 16);
        }
        if (c < g.columns) {
            Floats weight = load(&o.weight, row + r, column + c), mean = load(&o.mean, row + r, column + c);
            Floats variance = load(&o.variance, row + r, column + c);
            adamw_vector(&o, load(&g, r, c), &weight, &mean, &variance);
            store(&o.weight, row + r, column + c, weight);
            Words bytes[2] = {{0}};
            store_moment((char *)&bytes[0], narrow, mean, hash >> 16);
            store_moment((char *)&bytes[1], narrow, variance, hash >> 16);
            store_bytes(m + size * c, size * (g.columns - c), bytes[0]);
            store_bytes(v + size * c, size * (g.columns - c), bytes[1]);
        }
    }
}

/* `block` is the gradient of the weights from (row, column) on. */
static void adamw_block(const AdamW *settings, const Matrix *block, Index row, Index column) {
    if (settings->mean.bfloat16) adamw_rows(true, *settings, *block, row, column);
    else adamw_rows(false, *settings, *block, row, column);
}

typedef struct {
    const AdamW *settings;
    Rows gradient;
    Matrix zeros; /* one row */
} AdamWJob;

/* Tells whether a gradient of zero would leave a row as it is. That holds for a token that has not come yet. */
INLINE bool is_at_rest(const AdamWJob *job, Index row) {
    const AdamW *o = job->settings;
    size_t bytes = o->mean.columns * element_bytes(&o->mean);
    return o->keep == 1 && !memcmp(address(&o->variance, row, 0), job->zeros.data, bytes) &&
           !memcmp(address(&o->mean, row, 0), job->zeros.data, bytes);
}

static void adamw_task(const void *argument, Index task, int thread) {
    (void)thread;
    const AdamWJob *job = argument;
    const Matrix *weight = &job->settings->weight;
    for (Index r = task * rows_per_task(weight); r < smaller((task + 1) * rows_per_task(weight), weight->rows); r++) {
        Index place = job->gradient.places ? job->gradient.places[r] : r;
        Matrix row = place == NO_ROW ? job->zeros : part_of(&job->gradient.values, place, 1, 0, weight->columns);
        if (place != NO_ROW || !is_at_rest(job, r)) adamw_block(job->settings, &row, r, 0);
    }
}

INLINE bool is_contiguous(const Matrix *x) { return x->row_bytes == x->columns * element_bytes(x); }

INLINE Matrix as_one_row(const Matrix *x) {
    return (Matrix){x->data, 1, x->rows * x->columns, x->rows * x->row_bytes, x->bfloat16};
}

static bool adamw(const AdamW *settings, const Rows *gradient) {
    AdamW o = *settings;
    Matrix g = gradient->values;
    const int32_t *places = gradient->places;
    /* The rows of an adapter's B are shorter than a vector, and are quicker to update end to end. */
    if (!places && g.columns < LANES && is_contiguous(&g) && is_contiguous(&o.weight) && is_contiguous(&o.mean) &&
        is_contiguous(&o.variance)) {
        g = as_one_row(&g), o.weight = as_one_row(&o.weight);
        o.mean = as_one_row(&o.mean), o.variance = as_one_row(&o.variance);
    }
    AdamWJob job = {&o, {g, places}, {NULL, 1, g.columns, 0, false}};
    if (places) {
        if (!(job.zeros.data = workspace(g.columns * sizeof(float)))) return false;
        memset(job.zeros.data, 0, g.columns * sizeof(float));
    }
    run_tasks(adamw_task, &job, divide_up(o.weight.rows, rows_per_task(&o.weight)));
    return true;
}
