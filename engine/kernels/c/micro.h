/* The contract between the matmul's driver and a micro-kernel. As in BLIS, the driver knows the loops and the threads,
 * and the micro-kernel knows the arithmetic and the packed layout. A micro-kernel includes this file, and supplies:
 *
 *   TILE_ROWS, TILE_STRIPS  its register tile, in rows and in strips of LANES columns. TILE_ROWS divides LANES
 *   BLOCK_DEPTH             the values of k in one call
 *   strip_vectors(depth)    the size of a packed strip, which holds LANES outer indices in any layout
 *   pack(to, operand, outer, count, k, depth)
 *                           packs strips one after the other. operand.h reads each form that a weight is stored in
 *   reads_in_place(a, depth)  whether it can take a left factor's rows as they are stored
 *   tile(tile, prefetch)    adds one register tile's products to float32 sums
 *   prefetches_of(depth)    how many times `tile` advances the prefetch
 *   spin(rounds)            runs its multiply-add alone, to measure the peak
 *
 * A sum's bits may depend on its own row and column, and on nothing else. */
#include "vector.h"

#include "operand.h"
#include "prefetch.h"

enum { TILE_COLUMNS = TILE_STRIPS * LANES };

typedef struct {
    Floats *c; /* a row is `c_stride` vectors after the one above */
    Index c_stride;
    bool accumulate; /* if not, the sums start from zero */
    bool is_gram;
    Index depth;
    /* The left factor's rows are lanes of a packed strip, from `a_lane` on. If `a_row_bytes` is not 0, they are instead
     * a matrix's own, and `a_next_rows` is where those of the next tile begin. */
    const Words *a_strip;
    Index a_lane, a_row_bytes;
    const char *a_rows, *a_next_rows;
    const Words *b; /* the first of `strips` packed strips, of which at most TILE_STRIPS are multiplied */
    Index strips;
} Tile;
