/* Loads, stores and maths on one vector. A load past a row's end gives zeros, and a store there is dropped. */

#if defined(__clang__)
#define SHUFFLE(a, b, picks) __builtin_shufflevector(a, b, picks)
#else
#define SHUFFLE(a, b, picks) __builtin_shuffle(a, b, (Words){picks})
#endif

INLINE Floats splat(float x) { return x - (Floats){0}; }

INLINE Words lane_numbers(void) {
    Words lanes;
    UNROLL for (int i = 0; i < LANES; i++) lanes[i] = (uint32_t)i;
    return lanes;
}

INLINE Floats choose(Words mask, Floats yes, Floats no) { return (Floats)((mask & (Words)yes) | (~mask & (Words)no)); }
INLINE Floats maximum(Floats a, Floats b) { return choose((Words)(a < b), b, a); }

/* `x` in the first `count` lanes, and `filler` in the rest. */
INLINE Floats first_lanes(Floats x, Index count, float filler) {
    return count >= LANES ? x : choose((Words)(lane_numbers() < (uint32_t)count), x, splat(filler));
}

INLINE float sum_of(Floats x) {
    UNROLL for (int width = LANES; width > 1; width /= 2) {
        x = (Floats)SHUFFLE((Words)x, (Words)x, ZIP_LOW) + (Floats)SHUFFLE((Words)x, (Words)x, ZIP_HIGH);
    }
    return x[0];
}

/* Returns the sums of LANES vectors, each in its own lane. It overwrites them. */
INLINE Floats sums_of(Floats vectors[LANES]) {
    UNROLL for (int left = LANES / 2; left > 0; left /= 2) {
        UNROLL for (int i = 0; i < left; i++) {
            Words a = (Words)vectors[i], b = (Words)vectors[i + left];
            vectors[i] = (Floats)SHUFFLE(a, b, ZIP_LOW) + (Floats)SHUFFLE(a, b, ZIP_HIGH);
        }
    }
    return vectors[0];
}

#ifndef HAS_TRANSPOSE
INLINE void transpose(Words rows[LANES]) {
    UNROLL for (int round = 1; round < LANES; round *= 2) {
        Words zipped[LANES];
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIP_HIGH);
        }
        UNROLL for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
}
#endif

/* The upper half of each word is x as bfloat16, rounded to the nearest with ties to even. */
INLINE Words nearest(Floats x) { return (Words)x + 0x7fff + ((Words)x >> 16 & 1); }

INLINE Index element_bytes(const Matrix *x) { return x->bfloat16 ? 2 : 4; }

INLINE char *address(const Matrix *x, Index row, Index column) {
    return x->data + row * x->row_bytes + column * element_bytes(x);
}

INLINE Floats load_whole(const char *from, bool bfloat16) {
    if (bfloat16) {
        Halves halves;
        memcpy(&halves, from, sizeof halves);
        return (Floats)(widen(halves) << 16);
    }
    Floats floats;
    memcpy(&floats, from, sizeof floats);
    return floats;
}

INLINE void store_whole(char *to, bool bfloat16, Floats x) {
    if (bfloat16) {
        Halves halves = __builtin_convertvector(nearest(x) >> 16, Halves);
        memcpy(to, &halves, sizeof halves);
    } else {
        memcpy(to, &x, sizeof x);
    }
}

#ifndef HAS_MASKS
static __attribute__((noinline)) Words load_bytes(const char *from, Index count) {
    Words bytes = {0};
    memcpy(&bytes, from, count);
    return bytes;
}

static __attribute__((noinline)) void store_bytes(char *to, Index count, Words bytes) { memcpy(to, &bytes, count); }
#endif

INLINE Floats load_end(const Matrix *x, Index row, Index column) {
    if (column >= x->columns) return splat(0);
    Words bytes = load_bytes(address(x, row, column), (x->columns - column) * element_bytes(x));
    return load_whole((const char *)&bytes, x->bfloat16);
}

INLINE void store_end(const Matrix *x, Index row, Index column, Floats values) {
    Words bytes = {0};
    store_whole((char *)&bytes, x->bfloat16, values);
    if (column < x->columns) store_bytes(address(x, row, column), (x->columns - column) * element_bytes(x), bytes);
}

INLINE Floats load(const Matrix *x, Index row, Index column) {
    if (__builtin_expect(column + LANES > x->columns, 0)) return load_end(x, row, column);
    return load_whole(address(x, row, column), x->bfloat16);
}

INLINE void store(const Matrix *x, Index row, Index column, Floats values) {
    if (__builtin_expect(column + LANES > x->columns, 0)) store_end(x, row, column, values);
    else store_whole(address(x, row, column), x->bfloat16, values);
}

INLINE Matrix part_of(const Matrix *x, Index row, Index rows, Index column, Index columns) {
    return (Matrix){address(x, row, column), rows, columns, x->row_bytes, x->bfloat16};
}

/* e^x within 2 units in the last place; 0 below −87, and e^88 above 88. NaN stays NaN. */
INLINE Floats exponential(Floats x) {
    Words vanishes = (Words)(x < -87.0f);
    x = choose((Words)(x > 88.0f), splat(88.0f), x);
    /* Adding 1.5 · 2^23 leaves the nearest whole number of x / ln 2 in the low bits. */
    Floats shifted = x * 1.44269504f + 12582912.0f, n = shifted - 12582912.0f;
    Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
    Floats series = splat(1.0f / 5040);
    static const float taylor[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f};
    UNROLL for (int i = 0; i < 7; i++) series = series * r + taylor[i];
    return choose(vanishes, splat(0), series * (Floats)(((Words)shifted + 127) << 23));
}

INLINE Floats sigmoid(Floats x) { return 1.0f / (1.0f + exponential(-x)); }

/* Rows in one task of an element-wise pass: enough to repay handing it to another thread. */
INLINE Index rows_per_task(const Matrix *x) { return divide_up(8192, x->columns); }
