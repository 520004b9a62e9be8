/* tiletune.engine.kernels._native: checks shapes, then calls a kernel without the GIL. See _native.pyi. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <string.h>

#include "platform.h"
#include "pool.h"

#include "arguments.h"
#include "cpu.h"

static const Kernels *runnable[MAX_KERNELS];
static int runnable_count;
static Lock one_call = NEW_LOCK;

/* What every call starts with: (a kernel's place in `names`, threads). */
typedef struct {
    const Kernels *kernels;
    int threads;
    PyThreadState *python;
} Call;

static int call_on(PyObject *object, void *to) {
    Call *call = to;
    int place;
    if (!PyArg_ParseTuple(object, "ii", &place, &call->threads)) return 0;
    if (place < 0 || place >= runnable_count || call->threads < 1) return refuse("no such kernel or thread count");
    call->kernels = runnable[place];
    return 1;
}

static const Kernels *enter(Call *call) {
    call->python = PyEval_SaveThread();
    lock(&one_call);
    use_threads((int)smaller(call->threads, MAX_THREADS));
    return call->kernels;
}

static PyObject *leave(Call *call, bool had_memory) {
    unlock(&one_call);
    PyEval_RestoreThread(call->python);
    return had_memory ? Py_BuildValue("") : PyErr_NoMemory();
}

static PyObject *mismatch(void) {
    refuse("the arrays' shapes or types do not agree");
    return NULL;
}

static bool terms_agree(Product *p) {
    p->term_count = p->terms[1].a.stored.data ? 2 : 1;
    p->m = outer_size(&p->terms[0].a);
    p->n = outer_size(&p->terms[0].b);
    for (const Term *t = p->terms; t < p->terms + p->term_count; t++) {
        if (!t->a.stored.data || !t->b.stored.data || inner_size(&t->a) != inner_size(&t->b)) return false;
        if (outer_size(&t->a) != p->m || outer_size(&t->b) != p->n) return false;
    }
    return true;
}

/* Gives a factor of 8-bit integers its packed form, if the array has the size and the alignment for that. */
static bool takes_packed(const Call *call, Operand *x, const Matrix *packed) {
    if (!packed->data) return true;
    if (!x->int8 || (uintptr_t)packed->data % 64 || !is_float(packed, 1, call->kernels->pack_once(x) / 4)) return false;
    x->packed = packed->data;
    return true;
}

static PyObject *pack_once(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    Matrix packed;
    Operand b = {.int8 = true};
    if (!PyArg_ParseTuple(args, "O&O&O&", call_on, &call, output, &packed, right_factor, &b)) return NULL;
    if (!b.stored.data || !takes_packed(&call, &b, &packed)) return mismatch();
    Index bytes = enter(&call)->pack_once(&b);
    Py_DECREF(leave(&call, true));
    return PyLong_FromSsize_t(bytes / 4);
}

static PyObject *matmul(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    Product p = {0};
    Operand *b = &p.terms[0].b;
    Matrix packed = {0};
    int dither, is_gram, decoding, int8 = false;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&pO&O&O&O&pp|pO&", call_on, &call, output, &p.out, left_factor, &p.terms[0].a,
                          right_factor, b, input, &b->centre, &dither, left_factor, &p.terms[1].a, right_factor,
                          &p.terms[1].b, input, &p.bias, input, &p.add, &is_gram, &decoding, &int8, input, &packed))
        return NULL;
    b->dither = dither, p.is_gram = is_gram, p.decoding = decoding, p.terms[0].a.int8 = b->int8 = int8;
    p.terms[0].a.is_left = !is_gram;
    if (!terms_agree(&p) || !is(&p.out, p.m, p.n) || !absent_or(&p.bias, 1, p.n) || !absent_or(&p.add, p.m, p.n) ||
        (p.is_gram && p.m != p.n) || (b->centre.data && !is_float(&b->centre, 1, b->stored.columns)) ||
        ((b->stored.bfloat16 || b->block_bytes) && (b->centre.data || b->dither)) || (int8 && decoding) ||
        !takes_packed(&call, b, &packed))
        return mismatch();
    return leave(&call, enter(&call)->matmul(&p));
}

/* Gives a gradient its places, which may be left out, if they suit the weight. */
static bool takes_places(Rows *gradient, Integers places, const Matrix *weight) {
    gradient->places = places.values;
    return is_float(&gradient->values, gradient->values.rows, weight->columns) &&
           lie_in(places, NO_ROW, gradient->values.rows) &&
           (places.values ? places.count : gradient->values.rows) == weight->rows;
}

static PyObject *matmul_adamw(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    AdamW update;
    Product p = {.update = &update};
    Integers places = {0};
    int int8;
    if (!PyArg_ParseTuple(args, "O&O&O&O&p|O&O&", call_on, &call, adamw_state, &update, left_factor, &p.terms[0].a,
                          right_factor, &p.terms[0].b, &int8, input, &p.more.values, integers, &places))
        return NULL;
    p.terms[0].a.int8 = p.terms[0].b.int8 = int8;
    if (!terms_agree(&p) || !is(&update.weight, p.m, p.n) ||
        (places.values && !takes_places(&p.more, places, &update.weight)))
        return mismatch();
    return leave(&call, enter(&call)->matmul(&p));
}

static PyObject *adamw(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    AdamW update;
    Rows gradient;
    Integers places = {0};
    if (!PyArg_ParseTuple(args, "O&O&O&|O&", call_on, &call, adamw_state, &update, input, &gradient.values, integers,
                          &places))
        return NULL;
    if (!takes_places(&gradient, places, &update.weight)) return mismatch();
    return leave(&call, enter(&call)->adamw(&update, &gradient));
}

static PyObject *norm(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    Norm n = {0};
    int centred;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&fp|O&O&O&", call_on, &call, output, &n.out, input, &n.x, input, &n.weight,
                          input, &n.bias, &n.epsilon, &centred, input, &n.dy, input, &n.add, output, &n.partial))
        return NULL;
    n.centred = centred;
    Index rows = n.x.rows, width = n.x.columns;
    if (!like(&n.out, &n.x) || !is(&n.weight, 1, width) || !absent_or(&n.bias, 1, width) ||
        !absent_or(&n.add, rows, width) ||
        (n.dy.data && !(like(&n.dy, &n.x) && is_float(&n.partial, divide_up(rows, NORM_CHUNK_ROWS), 2 * width))))
        return mismatch();
    enter(&call)->norm(&n);
    return leave(&call, true);
}

static PyObject *activation(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    Activation a = {0};
    int kind;
    if (!PyArg_ParseTuple(args, "O&O&O&O&i|O&O&", call_on, &call, output, &a.out, input, &a.x, input, &a.up, &kind,
                          input, &a.dy, output, &a.dup))
        return NULL;
    a.kind = kind;
    Index rows = a.x.rows, width = a.x.columns;
    if (!like(&a.out, &a.x) || !absent_or(&a.up, rows, width) || !absent_or(&a.dy, rows, width) ||
        !absent_or(&a.dup, rows, width))
        return mismatch();
    enter(&call)->activation(&a);
    return leave(&call, true);
}

static PyObject *rope(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    Rope r;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&", call_on, &call, output, &r.out, input, &r.x, input, &r.cosine, input,
                          &r.sine))
        return NULL;
    if (!like(&r.out, &r.x) || !like(&r.sine, &r.cosine) || r.cosine.rows != r.x.rows ||
        r.x.columns % (2 * r.cosine.columns))
        return mismatch();
    enter(&call)->rope(&r);
    return leave(&call, true);
}

/* Tells whether every sequence has queries, at least as many keys, and only keys that exist. */
static bool sequences_agree(const Attention *a, Integers key_rows, Integers key_bounds) {
    if (a->sequences < 1 || a->bounds[0] != 0 || a->bounds[a->sequences] != a->q.rows) return false;
    for (Index s = 0; s < a->sequences; s++) {
        if (a->bounds[s] >= a->bounds[s + 1]) return false;
    }
    if (!a->key_rows) return a->k.rows == a->q.rows;
    if (key_bounds.count != a->sequences + 1 || a->key_bounds[0] != 0 || a->key_bounds[a->sequences] != key_rows.count)
        return false;
    for (Index s = 0; s < a->sequences; s++) {
        if ((Index)a->key_bounds[s + 1] - a->key_bounds[s] < a->bounds[s + 1] - a->bounds[s]) return false;
    }
    return lie_in(key_rows, 0, a->k.rows);
}

static PyObject *attention(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    Attention a = {0};
    Integers bounds, key_rows, key_bounds;
    int decoding, looks_ahead;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&(O&O&O&pp)nn|O&O&O&", call_on, &call, output, &a.out, input, &a.q, input,
                          &a.k, input, &a.v, integers, &bounds, optional_integers, &key_rows, optional_integers,
                          &key_bounds, &decoding, &looks_ahead, &a.head_size, &a.window, input, &a.dy, output, &a.dk,
                          output, &a.dv))
        return NULL;
    a.bounds = bounds.values, a.key_rows = key_rows.values, a.key_bounds = key_bounds.values;
    a.sequences = bounds.count - 1, a.decoding = decoding, a.looks_ahead = looks_ahead;
    if (!like(&a.out, &a.q) || !like(&a.v, &a.k) || a.head_size < 1 || a.window < 0 || a.k.columns % a.head_size ||
        a.q.columns % a.k.columns || !sequences_agree(&a, key_rows, key_bounds) ||
        (a.dy.data && !(like(&a.dy, &a.q) && like(&a.dk, &a.k) && like(&a.dv, &a.k))) ||
        (a.decoding && (a.dy.data || a.sequences != a.q.rows)) || (a.looks_ahead && (a.key_rows || a.decoding)))
        return mismatch();
    return leave(&call, enter(&call)->attention(&a));
}

static PyObject *cross_entropy(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    CrossEntropy e;
    Integers targets;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&f", call_on, &call, output, &e.losses, output, &e.logits, integers, &targets,
                          output, &e.gradient, &e.scale))
        return NULL;
    e.targets = targets.values;
    if (!is_float(&e.logits, targets.count, e.logits.columns) || !is_float(&e.losses, 1, targets.count) ||
        !absent_or(&e.gradient, targets.count, e.logits.columns) || !lie_in(targets, 0, e.logits.columns))
        return mismatch();
    enter(&call)->cross_entropy(&e);
    return leave(&call, true);
}

static PyObject *column_sums(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    Matrix sums, x;
    int squared;
    if (!PyArg_ParseTuple(args, "O&O&O&p", call_on, &call, output, &sums, input, &x, &squared)) return NULL;
    if (!is(&sums, 1, x.columns)) return mismatch();
    enter(&call)->column_sums(&x, &sums, squared);
    return leave(&call, true);
}

static PyObject *take_columns(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    Columns c;
    Integers places;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&", call_on, &call, output, &c.out, input, &c.x, integers, &places, input,
                          &c.scales))
        return NULL;
    c.places = places.values;
    if (!c.x.bfloat16 || !c.out.bfloat16 || !is(&c.out, c.x.rows, places.count) || !is(&c.scales, 1, places.count) ||
        !lie_in(places, 0, c.x.columns))
        return mismatch();
    enter(&call)->take_columns(&c);
    return leave(&call, true);
}

static PyObject *inner_product(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    Matrix a, b;
    double sum = 0;
    if (!PyArg_ParseTuple(args, "O&O&O&", call_on, &call, input, &a, input, &b)) return NULL;
    if (!like(&a, &b) || !b.data) return mismatch();
    PyObject *none = leave(&call, enter(&call)->inner_product(&a, &b, &sum));
    Py_XDECREF(none);
    return none ? PyFloat_FromDouble(sum) : NULL;
}

static PyObject *spin(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call;
    Index rounds;
    if (!PyArg_ParseTuple(args, "O&n", call_on, &call, &rounds)) return NULL;
    double flops = enter(&call)->spin(rounds);
    Py_DECREF(leave(&call, true));
    return PyFloat_FromDouble(flops);
}

static PyObject *names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    PyObject *list = PyList_New(runnable_count);
    for (int i = 0; list && i < runnable_count; i++) PyList_SetItem(list, i, PyUnicode_FromString(runnable[i]->name));
    return list;
}

#define METHOD(name) {#name, name, METH_VARARGS, NULL}
static PyMethodDef methods[] = {
    METHOD(matmul),       METHOD(matmul_adamw),  METHOD(pack_once), METHOD(adamw),         METHOD(norm),
    METHOD(activation),   METHOD(rope),          METHOD(attention), METHOD(cross_entropy), METHOD(column_sums),
    METHOD(take_columns), METHOD(inner_product), METHOD(spin),      METHOD(names),         {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = methods};

#if !defined(_WIN32)
/* A fork waits for the call that is under way, so that its child finds the lock free and the pool at rest. */
static void before_fork(void) { lock(&one_call); }
static void in_parent(void) { unlock(&one_call); }
static void in_child(void) {
    forget_helpers();
    unlock(&one_call);
}
#endif

PyMODINIT_FUNC PyInit__native(void) {
#if !defined(_WIN32)
    if (!runnable_count) pthread_atfork(before_fork, in_parent, in_child);
#endif
    runnable_count = find_kernels(runnable);
    if (!(array_struct_name = PyUnicode_InternFromString("__array_struct__"))) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntMacro(module, NORM_CHUNK_ROWS) != 0) Py_CLEAR(module);
    return module;
}
