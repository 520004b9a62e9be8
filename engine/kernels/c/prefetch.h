/* Fetches what a matmul needs next into L2, a little at each step of the register tile, so that main memory
 * and the multipliers work at the same time. */

enum { MAX_REGIONS = 5, LINE_BYTES = 64 };

typedef struct {
    uintptr_t at, row_end, step; /* it moves `step` bytes at each turn of the tile */
} Cursor;

typedef struct {
    Cursor cursor;
    struct {
        uintptr_t next_row;
        Index rows, bytes, row_bytes;
    } regions[MAX_REGIONS];
    int count, current;
} Prefetch;

INLINE void prefetch_bytes(Prefetch *p, const char *start, Index rows, Index bytes, Index row_bytes) {
    p->regions[p->count].next_row = (uintptr_t)start;
    p->regions[p->count].rows = rows;
    p->regions[p->count].bytes = bytes;
    p->regions[p->count++].row_bytes = row_bytes;
}

INLINE void prefetch_add(Prefetch *p, const Matrix *x, Index row, Index rows, Index column, Index columns) {
    if (x->data) prefetch_bytes(p, address(x, row, column), rows, columns * element_bytes(x), x->row_bytes);
}

/* Adds `count` outer indices from `outer`, and `depth` values from `k`. */
INLINE void prefetch_operand(Prefetch *p, const Operand *x, Index outer, Index count, Index k, Index depth) {
    Index row = x->k_along_rows ? outer : k, rows = x->k_along_rows ? count : depth;
    Index column = x->k_along_rows ? k : outer, columns = x->k_along_rows ? depth : count;
    const char *start = operand_address(x, row, column);
    prefetch_bytes(p, start, rows, operand_address(x, row, column + columns) - start, x->stored.row_bytes);
}

/* Sets the pace, so that the regions are done at about the last of `steps`. */
INLINE void prefetch_start(Prefetch *p, Index steps) {
    Index bytes = 0;
    for (int i = 0; i < p->count; i++) bytes += p->regions[i].rows * (p->regions[i].bytes + LINE_BYTES / 2);
    p->cursor = (Cursor){.step = (uintptr_t)smaller(LINE_BYTES, divide_up(bytes, steps))};
}

INLINE void prefetch_next_row(Prefetch *p) {
    while (p->current < p->count && p->regions[p->current].rows == 0) p->current++;
    if (p->current == p->count) {
        p->cursor = (Cursor){(uintptr_t)p, UINTPTR_MAX, 0};
        return;
    }
    uintptr_t start = p->regions[p->current].next_row;
    p->cursor.at = start & -(uintptr_t)LINE_BYTES;
    p->cursor.row_end = (start + (uintptr_t)p->regions[p->current].bytes + LINE_BYTES - 1) & -(uintptr_t)LINE_BYTES;
    p->regions[p->current].next_row += (uintptr_t)p->regions[p->current].row_bytes;
    p->regions[p->current].rows--;
}

/* One turn of a tile, which keeps a copy of the cursor in registers. */
INLINE void prefetch_next(Cursor *cursor, Prefetch *p) {
    if (__builtin_expect(cursor->at >= cursor->row_end, 0)) {
        prefetch_next_row(p);
        *cursor = p->cursor;
    }
    __builtin_prefetch((const void *)cursor->at, 0, 2);
    cursor->at += cursor->step;
}
