/* The operations that each instruction set provides. module.c has checked every shape before one is called.
 *
 * Work is divided only along an output's rows and columns, and every sum runs in a fixed order, so that
 * results do not depend on the number of threads. Functions that return false found no memory. */
#ifndef TILETUNE_KERNELS_H
#define TILETUNE_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t Index;

/* Rows of float32 or bfloat16. `data` is NULL for an optional argument that was left out. */
typedef struct {
    char *data;
    Index rows, columns, row_bytes;
    bool bfloat16;
} Matrix;

/* GGUF's quantised formats cut each row into blocks of 32 values, of these sizes. */
enum { QUANTIZED_BLOCK = 32, Q8_0_BYTES = 34, Q4_0_BYTES = 18 };

/* A factor of a product, rounded to bfloat16 as it is read. Seen from the product it has an inner index k
 * and an outer one: m for the left factor, n for the right. */
typedef struct {
    Matrix stored;
    bool k_along_rows; /* k counts the stored columns, so that a stored row holds one outer index */
    Matrix centre;     /* one row, subtracted from every stored row before rounding */
    bool dither;       /* round by a fixed offset for each element, not to the nearest */
    Index block_bytes; /* if this is not 0, the rows are quantised, and `stored.columns` counts their values */
    bool is_left;
    bool int8;    /* it is rounded on to 8-bit integers, as int8.h says. Both factors of a term are, or neither */
    void *packed; /* all of it, as pack_once has left it, or NULL */
} Operand;

typedef struct {
    Operand a, b;
} Term;

/* With g = gradient_scale · gradient:  weight = keep · weight − step · mean / (√variance + epsilon).
 * Moments in bfloat16 are rounded up or down by an offset that follows from `number` and their place. */
typedef struct {
    Matrix weight, mean, variance;
    float gradient_scale, beta1, beta2, keep, step, epsilon;
    uint32_t number;
} AdamW;

/* A gradient, or a part of one. With `places`, that of row r is row places[r] of `values`, or zero if that is NO_ROW.
 */
enum { NO_ROW = -1 };
typedef struct {
    Matrix values;
    const int32_t *places;
} Rows;

/* The sum of the terms goes to `out`, with `bias` and `add`; or it is a gradient, and is spent on `update`. */
typedef struct {
    Term terms[2];
    int term_count;
    Index m, n;
    Matrix out, bias, add;
    const AdamW *update;
    Rows more;    /* of the update's gradient, if it has `places` */
    bool is_gram; /* the factors are x and its transpose. `out` is zero below its diagonal, which saves half the work */
    bool decoding; /* there are few rows, too few to repay packing the weight */
} Product;

/* LayerNorm, or RMSNorm if not `centred`. The backward pass adds `add` to the input's gradient, and writes
 * the weight's and the bias's gradients over each NORM_CHUNK_ROWS rows to a row of `partial`, side by side. */
enum { NORM_CHUNK_ROWS = 16 };
typedef struct {
    Matrix x, weight, bias, out, dy, add, partial;
    float epsilon;
    bool centred;
} Norm;

/* GELU or SiLU of x, times `up` if there is one. With `dy`, `out` and `dup` get the gradients of x and of up. */
typedef struct {
    Matrix x, up, out, dy, dup;
    enum { TANH_GELU, SILU, ERF_GELU } kind;
} Activation;

/* Turns the pair (i, i + D/2) of each head by the angle whose cosine and sine are in column i. */
typedef struct {
    Matrix x, cosine, sine, out;
} Rope;

/* Attention for sequences whose queries are the rows bounds[s] to bounds[s + 1]. Without `key_rows`, those are
 * a sequence's keys too. With them, its keys are the rows key_rows[key_bounds[s]] and on, of which several sequences
 * may share some, and its queries stand at its last positions. With `dy`, `out` gets the gradient of q, and `dk` and
 * `dv` those of k and v. */
typedef struct {
    Matrix q, k, v, out, dy, dk, dv;
    const int32_t *bounds, *key_rows, *key_bounds;
    Index sequences, head_size;
    Index window;     /* a query sees only this many keys, its own being the last; or all before it, if this is 0 */
    bool decoding;    /* each sequence has one query, and a kernel for just that is used */
    bool looks_ahead; /* a query sees as far after itself as before itself. It takes no `key_rows`. */
} Attention;

/* `losses` is one row. `gradient`, if there is one, gets scale · (softmax − one-hot). Overwrites `logits`. */
typedef struct {
    Matrix logits, losses, gradient;
    const int32_t *targets;
    float scale;
} CrossEntropy;

/* Column j of `out` is column places[j] of x, times scales[j]. Both are bfloat16. */
typedef struct {
    Matrix x, scales, out;
    const int32_t *places;
} Columns;

typedef struct {
    const char *name;
    bool (*matmul)(const Product *);
    Index (*pack_once)(const Operand *); /* fills `packed`, unless that is NULL, and returns its size in bytes */
    bool (*adamw)(const AdamW *, const Rows *gradient);
    void (*norm)(const Norm *);
    void (*activation)(const Activation *);
    void (*rope)(const Rope *);
    bool (*attention)(const Attention *);
    void (*cross_entropy)(const CrossEntropy *);
    void (*column_sums)(const Matrix *x, const Matrix *sums, bool squared);
    void (*take_columns)(const Columns *);
    bool (*inner_product)(const Matrix *a, const Matrix *b, double *sum);
    double (*spin)(Index rounds); /* multiply-adds on registers alone, on every thread; returns their FLOPs */
} Kernels;

extern const Kernels avx512_bf16_kernels, avx512_vnni_kernels, avx_vnni_kernels, avx2_int16_kernels, avx2_kernels,
    neon_bf16_kernels, neon_kernels, portable_kernels;

#if defined(__x86_64__) && __has_include(<avxvnniintrin.h>) /* since gcc 11 and clang 12 */
#define HAS_AVX_VNNI 1
#else
#define HAS_AVX_VNNI 0
#endif

#if defined(__aarch64__) && (__clang_major__ >= 16 || __GNUC__ >= 10) /* which can target it for one file */
#define HAS_NEON_BF16 1
#else
#define HAS_NEON_BF16 0
#endif

static inline Index outer_size(const Operand *x) { return x->k_along_rows ? x->stored.rows : x->stored.columns; }
static inline Index inner_size(const Operand *x) { return x->k_along_rows ? x->stored.columns : x->stored.rows; }
static inline Index smaller(Index a, Index b) { return a < b ? a : b; }
static inline Index larger(Index a, Index b) { return a > b ? a : b; }
static inline Index divide_up(Index a, Index b) { return (Index)((size_t)(a + b - 1) / (size_t)b); } /* a >= 0 */
static inline Index round_up(Index a, Index b) { return divide_up(a, b) * b; }

#endif
