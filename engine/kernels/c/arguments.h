/* Converters for PyArg_ParseTuple's "O&", from numpy arrays. None stands for an argument that is left out. The call's
 * own tuple keeps each array alive. */

static int refuse(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return 0;
}

/* What `__array_struct__` points to, in numpy's array interface. Python's own buffers have no type for bfloat16. */
typedef struct {
    int two, dimensions;
    char kind;
    int item_bytes, flags;
    const Py_intptr_t *shape, *strides;
    char *data;
} ArrayInterface;
enum { NATIVE_ORDER = 0x200, WRITABLE = 0x400 };

/* A vector is one row. */
typedef struct {
    char *data, kind;
    Index item_bytes, rows, columns, row_bytes, column_bytes;
} Array;

static PyObject *array_struct_name;

static int read_array(PyObject *object, Array *to, int flags) {
    PyObject *capsule = PyObject_GetAttr(object, array_struct_name);
    const ArrayInterface *a = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    int read = a != NULL;
    flags |= NATIVE_ORDER;
    if (read && (a->flags & flags) != flags) read = refuse("expected native byte order, and a result to be writable");
    if (read && (a->dimensions < 1 || a->dimensions > 2 || !a->shape[0] || !a->shape[a->dimensions - 1]))
        read = refuse("expected a vector or a matrix that is not empty");
    if (read && a->dimensions == 1) *to = (Array){a->data, a->kind, a->item_bytes, 1, a->shape[0], 0, a->strides[0]};
    if (read && a->dimensions == 2)
        *to = (Array){a->data, a->kind, a->item_bytes, a->shape[0], a->shape[1], a->strides[0], a->strides[1]};
    Py_XDECREF(capsule);
    return read;
}

static bool has_type(const Array *a, char kind, Index bytes) { return a->kind == kind && a->item_bytes == bytes; }
static bool has_contiguous_rows(const Array *a) { return a->column_bytes == a->item_bytes || a->columns == 1; }

/* With `transposed`, the array may be a transposed view. */
static int read_matrix(PyObject *object, Matrix *to, int flags, bool *transposed) {
    *to = (Matrix){0};
    if (object == Py_None) return 1;
    Array a;
    if (!read_array(object, &a, flags)) return 0;
    bool bfloat16 = has_type(&a, 'V', 2);
    if (!bfloat16 && !has_type(&a, 'f', 4)) return refuse("expected float32 or bfloat16");
    if (transposed && (*transposed = !has_contiguous_rows(&a)))
        a = (Array){a.data, a.kind, a.item_bytes, a.columns, a.rows, a.column_bytes, a.row_bytes};
    *to = (Matrix){a.data, a.rows, a.columns, a.row_bytes, bfloat16};
    return has_contiguous_rows(&a) ? 1 : refuse("expected contiguous rows");
}

static int input(PyObject *object, void *to) { return read_matrix(object, to, 0, NULL); }
static int output(PyObject *object, void *to) { return read_matrix(object, to, WRITABLE, NULL); }

static int left_factor(PyObject *object, void *to) {
    bool transposed = false;
    int read = read_matrix(object, &((Operand *)to)->stored, 0, &transposed);
    ((Operand *)to)->k_along_rows = !transposed, ((Operand *)to)->is_left = true;
    return read;
}

/* A quantised factor comes as (its rows of bytes, the bytes of a block, whether it is transposed). */
static int quantized_factor(PyObject *object, Operand *to) {
    PyObject *blocks;
    Index bytes;
    int transposed;
    Array a;
    if (!PyArg_ParseTuple(object, "Onp", &blocks, &bytes, &transposed) || !read_array(blocks, &a, 0)) return 0;
    if ((bytes != Q8_0_BYTES && bytes != Q4_0_BYTES) || !has_type(&a, 'u', 1) || !has_contiguous_rows(&a) ||
        a.columns % bytes)
        return refuse("expected rows of whole blocks");
    to->stored = (Matrix){a.data, a.rows, a.columns / bytes * QUANTIZED_BLOCK, a.row_bytes, false};
    to->k_along_rows = transposed;
    to->block_bytes = bytes;
    return 1;
}

static int right_factor(PyObject *object, void *to) {
    if (PyTuple_Check(object)) return quantized_factor(object, to);
    return read_matrix(object, &((Operand *)to)->stored, 0, &((Operand *)to)->k_along_rows);
}

typedef struct {
    const int32_t *values;
    Index count;
} Integers;

static int integers(PyObject *object, void *to) {
    Array a;
    if (!read_array(object, &a, 0)) return 0;
    *(Integers *)to = (Integers){(const int32_t *)a.data, a.columns};
    return has_type(&a, 'i', 4) && a.rows == 1 && has_contiguous_rows(&a) ? 1 : refuse("expected a vector of int32");
}

static int optional_integers(PyObject *object, void *to) {
    *(Integers *)to = (Integers){0};
    return object == Py_None || integers(object, to);
}

static bool lie_in(Integers x, Index first, Index end) {
    for (Index i = 0; i < x.count; i++) {
        if (x.values[i] < first || x.values[i] >= end) return false;
    }
    return true;
}

static bool is(const Matrix *x, Index rows, Index columns) {
    return x->data && x->rows == rows && x->columns == columns;
}
static bool is_float(const Matrix *x, Index rows, Index columns) { return is(x, rows, columns) && !x->bfloat16; }
static bool like(const Matrix *x, const Matrix *other) { return is(x, other->rows, other->columns); }
static bool absent_or(const Matrix *x, Index rows, Index columns) { return !x->data || is(x, rows, columns); }

static int adamw_state(PyObject *object, void *to) {
    AdamW *o = to;
    if (!PyArg_ParseTuple(object, "O&O&O&ffffffI", output, &o->weight, output, &o->mean, output, &o->variance,
                          &o->gradient_scale, &o->beta1, &o->beta2, &o->keep, &o->step, &o->epsilon, &o->number))
        return 0;
    Index rows = o->weight.rows, columns = o->weight.columns;
    if (is_float(&o->weight, rows, columns) && is(&o->mean, rows, columns) && is(&o->variance, rows, columns) &&
        o->mean.bfloat16 == o->variance.bfloat16)
        return 1;
    return refuse("expected a weight in float32, and moments of its shape and of one type");
}
