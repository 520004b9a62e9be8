/* A block of a product's result. matmul.h and dot.h each make its sums in their own way, and finish it here. */

typedef struct {
    Index row, rows, column, columns;
} Block;

/* Adds the bias and the residual to the sums and stores them, or updates the weight with them. */
static void finish_block(const Product *p, Floats *sums, Index stride, Block at) {
    if (p->update) {
        for (Index r = 0; p->more.places && r < at.rows; r++) {
            Index place = p->more.places[at.row + r];
            for (Index c = 0; place != NO_ROW && c < at.columns; c += LANES) {
                sums[r * stride + c / LANES] += load(&p->more.values, place, at.column + c);
            }
        }
        Matrix gradient = {(char *)sums, at.rows, at.columns, stride * (Index)sizeof(Floats), false};
        adamw_block(p->update, &gradient, at.row, at.column);
        return;
    }
    const Matrix out = p->out, bias = p->bias, add = p->add;
    const bool is_gram = p->is_gram;
    for (Index r = 0; r < at.rows; r++) {
        for (Index c = 0; c < at.columns; c += LANES) {
            Floats value = sums[r * stride + c / LANES];
            if (bias.data) value += load(&bias, 0, at.column + c);
            if (add.data) value += load(&add, at.row + r, at.column + c);
            if (is_gram) {
                value = choose((Words)(lane_numbers() + (uint32_t)(at.column + c) < (uint32_t)(at.row + r)), splat(0),
                               value);
            }
            store(&out, at.row + r, at.column + c, value);
        }
    }
}
