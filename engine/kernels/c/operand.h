/* Reads the elements of a product's factor, rounded to bfloat16, whatever form they are stored in. */

/* How to read. All but the last are for vectors that lie inside the operand, and compile to loops without tests. */
typedef enum { WHOLE_BFLOAT16, WHOLE_FLOAT32, WHOLE_ADJUSTED, WHOLE_Q8_0, WHOLE_Q4_0, ANY } Reading;

/* The address of an element, or of the quantised block that holds it. */
INLINE const char *operand_address(const Operand *x, Index row, Index column) {
    if (!x->block_bytes) return address(&x->stored, row, column);
    return x->stored.data + row * x->stored.row_bytes + column / QUANTIZED_BLOCK * x->block_bytes;
}

/* A block is a float16 scale and 32 small integers. q8_0 has a signed byte for each. In q4_0, byte i holds 8 more
 * than integer i in its lower half, and than integer i + 16 in its upper. */
INLINE Floats read_quantized(const char *row_start, size_t block_bytes, size_t column) {
    const char *block = row_start + column / QUANTIZED_BLOCK * block_bytes;
    int16_t scale;
    memcpy(&scale, block, sizeof scale);
    Ints integers = block_bytes == Q8_0_BYTES ? widen_bytes(block + 2 + column % 32)
                                              : (widen_bytes(block + 2 + column % 16) >> (column & 16) / 4 & 15) - 8;
    return __builtin_convertvector(integers, Floats) * splat_float16(scale);
}

/* The upper half of each word is a rounded element. The lower half is to be ignored. */
INLINE Words read_rounded(const Operand *x, Reading reading, Index row, Index column) {
    const Matrix *stored = &x->stored;
    if (reading == ANY && (row >= stored->rows || column >= stored->columns)) return (Words){0};
    const char *row_start = stored->data + row * stored->row_bytes;
    if (reading == WHOLE_BFLOAT16) return (Words)load_whole(row_start + 2 * column, true);
    if (reading == WHOLE_Q8_0) return nearest(read_quantized(row_start, Q8_0_BYTES, column));
    if (reading == WHOLE_Q4_0) return nearest(read_quantized(row_start, Q4_0_BYTES, column));
    if (reading == ANY && x->block_bytes) return nearest(read_quantized(row_start, x->block_bytes, column));
    Floats values = reading == ANY ? load(stored, row, column) : load_whole(row_start + 4 * column, false);
    if (reading == WHOLE_FLOAT32) return nearest(values);
    if (x->centre.data) {
        values -= reading == ANY ? load(&x->centre, 0, column) : load_whole(x->centre.data + 4 * column, false);
    }
    if (!x->dither) return nearest(values);
    /* The same offsets as in bfloat16.py. */
    Words hash = lane_numbers() * 0x9e3779b1u + ((uint32_t)column * 0x9e3779b1u + (uint32_t)row * 0xc13fa9a9u);
    return (Words)values + (hash >> 16);
}

/* Reads anywhere, and gives zeros past the edges. It is a call, since the compiler would copy its many cases. */
static __attribute__((noinline)) Words read_edge(const Operand *x, Index row, Index column) {
    return read_rounded(x, ANY, row, column);
}
