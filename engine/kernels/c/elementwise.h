/* The passes between the matmuls. kernels.h says what each computes. */

typedef struct {
    float mean, inverse_deviation;
} Moments;

INLINE Moments moments_of(const Norm *job, Index r) {
    const Matrix *x = &job->x;
    Floats sum = {0}, squares = {0};
    for (Index c = 0; job->centred && c < x->columns; c += LANES) sum += load(x, r, c);
    float mean = sum_of(sum) / (float)x->columns;
    for (Index c = 0; c < x->columns; c += LANES) {
        Floats deviation = first_lanes(load(x, r, c) - mean, x->columns - c, 0);
        squares += deviation * deviation;
    }
    return (Moments){mean, 1.0f / sqrtf(sum_of(squares) / (float)x->columns + job->epsilon)};
}

INLINE Floats normalised(const Norm *job, Moments moments, Index r, Index c) {
    return (load(&job->x, r, c) - moments.mean) * moments.inverse_deviation;
}

static void norm_forward_task(const void *argument, Index task, int thread) {
    (void)thread;
    const Norm job = *(const Norm *)argument;
    for (Index r = task * NORM_CHUNK_ROWS; r < smaller((task + 1) * NORM_CHUNK_ROWS, job.x.rows); r++) {
        Moments moments = moments_of(&job, r);
        for (Index c = 0; c < job.x.columns; c += LANES) {
            Floats y = normalised(&job, moments, r, c) * load(&job.weight, 0, c);
            store(&job.out, r, c, job.bias.data ? y + load(&job.bias, 0, c) : y);
        }
    }
}

static void norm_backward_task(const void *argument, Index task, int thread) {
    (void)thread;
    const Norm job = *(const Norm *)argument;
    Index width = job.x.columns;
    Matrix dweight = part_of(&job.partial, task, 1, 0, width), dbias = part_of(&job.partial, task, 1, width, width);
    memset(dweight.data, 0, 2 * width * sizeof(float));
    for (Index r = task * NORM_CHUNK_ROWS; r < smaller((task + 1) * NORM_CHUNK_ROWS, job.x.rows); r++) {
        Moments moments = moments_of(&job, r);
        Floats sum = {0}, sum_along = {0};
        for (Index c = 0; c < width; c += LANES) {
            Floats dy = load(&job.dy, r, c), unit = normalised(&job, moments, r, c);
            Floats g = dy * load(&job.weight, 0, c);
            sum += g;
            sum_along += g * unit;
            store(&dweight, 0, c, load(&dweight, 0, c) + dy * unit);
            store(&dbias, 0, c, load(&dbias, 0, c) + dy);
        }
        float mean = job.centred ? sum_of(sum) / (float)width : 0, along = sum_of(sum_along) / (float)width;
        for (Index c = 0; c < width; c += LANES) {
            Floats g = load(&job.dy, r, c) * load(&job.weight, 0, c);
            Floats dx = (g - mean - along * normalised(&job, moments, r, c)) * moments.inverse_deviation;
            store(&job.out, r, c, job.add.data ? dx + load(&job.add, r, c) : dx);
        }
    }
}

static void norm(const Norm *job) {
    run_tasks(job->dy.data ? norm_backward_task : norm_forward_task, job, divide_up(job->x.rows, NORM_CHUNK_ROWS));
}

/* Returns the normal distribution's function within 1e-7, by Abramowitz and Stegun's 26.2.17, and its density. */
INLINE Floats normal_distribution(Floats x, Floats *density) {
    static const float terms[] = {-1.821255978f, 1.781477937f, -0.356563782f, 0.319381530f};
    Floats t = 1.0f / (1.0f + 0.2316419f * maximum(x, -x)), series = splat(1.330274429f);
    UNROLL for (int i = 0; i < 4; i++) series = series * t + terms[i];
    *density = 0.3989422804f * exponential(-0.5f * x * x);
    Floats tail = *density * series * t;
    return choose((Words)(x < 0.0f), tail, 1.0f - tail);
}

static void erf_gelu_task(const void *argument, Index task, int thread) {
    (void)thread;
    const Activation job = *(const Activation *)argument;
    Index rows = rows_per_task(&job.x);
    for (Index r = task * rows; r < smaller((task + 1) * rows, job.x.rows); r++) {
        for (Index c = 0; c < job.x.columns; c += LANES) {
            Floats x = load(&job.x, r, c), density, gate = normal_distribution(x, &density);
            Floats up = job.up.data ? load(&job.up, r, c) : splat(1);
            if (job.dy.data) {
                Floats dy = load(&job.dy, r, c);
                store(&job.out, r, c, dy * up * (gate + x * density));
                if (job.dup.data) store(&job.dup, r, c, dy * x * gate);
            } else {
                store(&job.out, r, c, x * gate * up);
            }
        }
    }
}

static void activation_task(const void *argument, Index task, int thread) {
    (void)thread;
    const Activation job = *(const Activation *)argument;
    Index rows = rows_per_task(&job.x);
    /* GELU in its tanh form is x · sigmoid(linear · x + cubic · x³), and SiLU is x · sigmoid(x). */
    float linear = job.kind == SILU ? 1.0f : 1.5957691216f, cubic = job.kind == SILU ? 0.0f : 0.0713548163f;
    for (Index r = task * rows; r < smaller((task + 1) * rows, job.x.rows); r++) {
        for (Index c = 0; c < job.x.columns; c += LANES) {
            Floats x = load(&job.x, r, c), gate = sigmoid(x * (linear + cubic * x * x));
            Floats up = job.up.data ? load(&job.up, r, c) : splat(1);
            if (job.dy.data) {
                Floats dy = load(&job.dy, r, c);
                store(&job.out, r, c, dy * up * gate * (1.0f + x * (1.0f - gate) * (linear + 3 * cubic * x * x)));
                if (job.dup.data) store(&job.dup, r, c, dy * x * gate);
            } else {
                store(&job.out, r, c, x * gate * up);
            }
        }
    }
}

static void activation(const Activation *job) {
    Index tasks = divide_up(job->x.rows, rows_per_task(&job->x));
    run_tasks(job->kind == ERF_GELU ? erf_gelu_task : activation_task, job, tasks);
}

static void rope_task(const void *argument, Index task, int thread) {
    (void)thread;
    const Rope job = *(const Rope *)argument;
    Index rows = rows_per_task(&job.x), half = job.cosine.columns;
    for (Index r = task * rows; r < smaller((task + 1) * rows, job.x.rows); r++) {
        for (Index head = 0; head < job.x.columns; head += 2 * half) {
            Matrix low = part_of(&job.x, r, 1, head, half), high = part_of(&job.x, r, 1, head + half, half);
            Matrix new_low = part_of(&job.out, r, 1, head, half), new_high = part_of(&job.out, r, 1, head + half, half);
            for (Index c = 0; c < half; c += LANES) {
                Floats a = load(&low, 0, c), b = load(&high, 0, c);
                Floats cosine = load(&job.cosine, r, c), sine = load(&job.sine, r, c);
                store(&new_low, 0, c, a * cosine - b * sine);
                store(&new_high, 0, c, b * cosine + a * sine);
            }
        }
    }
}

static void rope(const Rope *job) { run_tasks(rope_task, job, divide_up(job->x.rows, rows_per_task(&job->x))); }

static void cross_entropy_task(const void *argument, Index r, int thread) {
    (void)thread;
    const CrossEntropy job = *(const CrossEntropy *)argument;
    Index width = job.logits.columns;
    float *at_target = (float *)address(&job.logits, r, job.targets[r]), target_logit = *at_target;
    Floats tops = splat(-INFINITY), sums = {0};
    for (Index c = 0; c < width; c += LANES)
        tops = maximum(tops, first_lanes(load(&job.logits, r, c), width - c, -INFINITY));
    float top = tops[0];
    for (int i = 1; i < LANES; i++) top = tops[i] > top ? tops[i] : top;
    for (Index c = 0; c < width; c += LANES) {
        Floats e = first_lanes(exponential(load(&job.logits, r, c) - top), width - c, 0);
        store(&job.logits, r, c, e);
        sums += e;
    }
    float sum = sum_of(sums);
    *(float *)address(&job.losses, 0, r) = logf(sum) + (top - target_logit);
    if (!job.gradient.data) return;
    *at_target -= sum;
    for (Index c = 0; c < width; c += LANES) store(&job.gradient, r, c, load(&job.logits, r, c) * (job.scale / sum));
}

static void cross_entropy(const CrossEntropy *job) { run_tasks(cross_entropy_task, job, job->logits.rows); }

enum { SUM_VECTORS = 8 };

typedef struct {
    Matrix x, out;
    bool squared;
} ColumnSums;

static void column_sums_task(const void *argument, Index task, int thread) {
    (void)thread;
    const ColumnSums job = *(const ColumnSums *)argument;
    Index column = task * SUM_VECTORS * LANES;
    Floats sums[SUM_VECTORS] = {{0}};
    for (Index r = 0; r < job.x.rows; r++) {
        UNROLL for (int i = 0; i < SUM_VECTORS; i++) {
            __builtin_prefetch((const void *)((uintptr_t)address(&job.x, r, column + i * LANES) + 8 * job.x.row_bytes));
            Floats x = load(&job.x, r, column + i * LANES);
            sums[i] += x * (job.squared ? x : splat(1));
        }
    }
    UNROLL for (int i = 0; i < SUM_VECTORS; i++) store(&job.out, 0, column + i * LANES, sums[i]);
}

static void column_sums(const Matrix *x, const Matrix *sums, bool squared) {
    run_tasks(column_sums_task, &(ColumnSums){*x, *sums, squared}, divide_up(x->columns, SUM_VECTORS * LANES));
}

static void take_columns_task(const void *argument, Index r, int thread) {
    (void)thread;
    const Columns job = *(const Columns *)argument;
    const uint16_t *from = (const uint16_t *)address(&job.x, r, 0);
    uint16_t *to = (uint16_t *)address(&job.out, r, 0);
    for (Index c = 0; c < job.out.columns; c++) to[c] = from[job.places[c]];
    for (Index c = 0; c < job.out.columns; c += LANES) {
        store(&job.out, r, c, load(&job.out, r, c) * load(&job.scales, 0, c));
    }
}

static void take_columns(const Columns *job) { run_tasks(take_columns_task, job, job->x.rows); }

typedef struct {
    Matrix a, b;
    double *sums; /* one for each task */
} InnerProduct;

static void inner_product_task(const void *argument, Index task, int thread) {
    (void)thread;
    const InnerProduct job = *(const InnerProduct *)argument;
    Index rows = rows_per_task(&job.a);
    Floats sums[4] = {{0}};
    for (Index r = task * rows; r < smaller((task + 1) * rows, job.a.rows); r++) {
        for (Index c = 0; c < job.a.columns; c += 4 * LANES) {
            UNROLL for (int i = 0; i < 4; i++) {
                Index column = c + i * LANES;
                sums[i] += load(&job.a, r, column) * load(&job.b, r, column);
            }
        }
    }
    job.sums[task] = sum_of(sums[0] + sums[1] + sums[2] + sums[3]);
}

static bool inner_product(const Matrix *a, const Matrix *b, double *sum) {
    Index tasks = divide_up(a->rows, rows_per_task(a));
    InnerProduct job = {*a, *b, workspace(tasks * sizeof(double))};
    if (!job.sums) return false;
    run_tasks(inner_product_task, &job, tasks);
    for (Index task = 0; task < tasks; task++) *sum += job.sums[task];
    return true;
}
