/* The extension module, which builds tuples from Arrow batches through the Arrow C data interface.
 * _native.pyi documents its functions. */

#include "native.h"

#define PLAN "cloudfetch_dbapi.plan"
#define ROWS_PER_ROUND 256 /* rows between calls of place_anchor and review_memo */
#define ANCHORS 256
#define LARGEST_IN_ARENA 512 /* CPython takes larger blocks from malloc, not from its arenas */

/* How to build the rows of one schema. It lives in a capsule for as long as the row builder. */
typedef struct {
    PyObject *hints;
    bool is_flat;
    int64_t width, rows_built;
    void *anchors[ANCHORS];
    Column columns[];
} Plan;

static void free_plan(PyObject *capsule) {
    Plan *plan = PyCapsule_GetPointer(capsule, PLAN);
    for (int64_t at = 0; at < plan->width; at++) drop_memo(&plan->columns[at]);
    for (int at = 0; at < ANCHORS; at++) PyObject_Free(plan->anchors[at]);
    Py_DECREF(plan->hints);
    PyMem_Free(plan);
}

static PyObject *mismatch(void) {
    PyErr_SetString(PyExc_ValueError, "the arguments do not describe the same columns");
    return NULL;
}

/* Appends an index to the list. On failure, releases the list and sets it to NULL. */
static void append_index(PyObject **list, int64_t index) {
    PyObject *number = PyLong_FromLongLong(index);
    if (!number || PyList_Append(*list, number) < 0) Py_CLEAR(*list);
    Py_XDECREF(number);
}

static PyObject *make_plan(PyObject *module, PyObject *args) {
    PyObject *capsule, *hints;
    int is_flat;
    if (!PyArg_ParseTuple(args, "OO!p", &capsule, &PyTuple_Type, &hints, &is_flat)) return NULL;
    const ArrowSchema *schema = PyCapsule_GetPointer(capsule, "arrow_schema");
    if (!schema) return NULL;
    if (schema->n_children != PyTuple_GET_SIZE(hints)) return mismatch();
    Plan *plan = PyMem_Calloc(1, sizeof(Plan) + schema->n_children * sizeof(Column));
    if (!plan) return PyErr_NoMemory();
    if (!(capsule = PyCapsule_New(plan, PLAN, free_plan))) {
        PyMem_Free(plan);
        return NULL;
    }
    plan->hints = Py_NewRef(hints);
    plan->is_flat = is_flat;
    plan->width = schema->n_children;
    for (int64_t at = 0; at < plan->width; at++) {
        const ArrowSchema *field = schema->children[at];
        Column *column = &plan->columns[at];
        column->hint = PyTuple_GET_ITEM(hints, at);
        if (column->hint == Py_Ellipsis) continue;
        if (field->dictionary) column->index_format = field->format[0];
        choose_reader(column, (field->dictionary ? field->dictionary : field)->format);
    }
    return capsule;
}

static PyObject *left_to_python(PyObject *module, PyObject *capsule) {
    Plan *plan = PyCapsule_GetPointer(capsule, PLAN);
    PyObject *indexes = plan ? PyList_New(0) : NULL;
    for (int64_t at = 0; indexes && at < plan->width; at++)
        if (!plan->columns[at].read) append_index(&indexes, at);
    return indexes;
}

/* Valid indices are not negative, so their sign does not matter. */
static int64_t load_index(char format, const void *indices, int64_t at) {
    switch (format) {
    case 'c': case 'C': return load_uint8_t(indices, at);
    case 's': case 'S': return load_uint16_t(indices, at);
    case 'i': case 'I': return load_uint32_t(indices, at);
    default: return load_int64_t(indices, at);
    }
}

static inline PyObject *value_at(Column *column, const ArrowArray *array, int64_t at) {
    if (is_null(array, at)) Py_RETURN_NONE;
    if (column->index_format) {
        at = array->dictionary->offset + load_index(column->index_format, array->buffers[1], at);
        array = array->dictionary;
        if (is_null(array, at)) Py_RETURN_NONE;
    }
    return column->read(column, array, at);
}

/* Allocates an anchor: a small block that keeps the arena of the recent rows from being released.
 *
 * CPython returns an arena to the system once its last object is freed, so each fetch would
 * otherwise take page faults for the memory that the previous one had freed. The anchors are
 * replaced in rotation, and freed with the plan. */
static void place_anchor(Plan *plan) {
    void **anchor = &plan->anchors[plan->rows_built / ROWS_PER_ROUND % ANCHORS];
    void *old = *anchor;
    size_t like_a_row = sizeof(PyTupleObject) + (plan->width + 1) * sizeof(void *);
    *anchor = PyObject_Malloc(Py_MIN(like_a_row, LARGEST_IN_ARENA));
    PyObject_Free(old);
}

/* Returns a row with no values yet. `shape` is tuple, a subclass of it, or a dict to copy. */
static inline PyObject *new_row(const Plan *plan, PyObject *shape) {
    if (PyDict_CheckExact(shape)) return PyDict_Copy(shape);
    PyTypeObject *type = (PyTypeObject *)shape;
    PyObject *row =
        type == &PyTuple_Type ? PyTuple_New(plan->width) : type->tp_alloc(type, plan->width);
    if (!row) return NULL;
#if PY_VERSION_HEX >= 0x030E0000
    if (plan->width) ((PyTupleObject *)row)->ob_hash = -1; /* not computed yet */
#endif
    /* A tuple of plain values is in no cycle, so the collector need never visit it. */
    if (plan->is_flat) PyObject_GC_UnTrack(row);
    return row;
}

/* Row by row is faster than column by column: rows are freed in this order too, reversed, which
 * leaves the allocator's free lists in address order for the next fetch. */
static inline PyObject *build_row(Plan *plan, const ArrowArray *batch, PyObject *converted,
                                  int64_t row, PyObject *shape, PyObject *keys) {
    PyObject *built = new_row(plan, shape);
    for (int64_t at = 0, lists = 0; built && at < plan->width; at++) {
        Column *column = &plan->columns[at];
        const ArrowArray *array = batch->children[at];
        PyObject *value =
            column->read ? value_at(column, array, array->offset + row)
                         : Py_XNewRef(PyList_GetItem(PyTuple_GET_ITEM(converted, lists++), row));
        if (!value) Py_CLEAR(built);
        else if (!keys) PyTuple_SET_ITEM(built, at, value);
        else {
            if (PyDict_SetItem(built, PyList_GET_ITEM(keys, at), value) < 0) Py_CLEAR(built);
            Py_DECREF(value);
        }
    }
    return built;
}

static bool fits(const Plan *plan, PyObject *shape) {
    if (PyDict_CheckExact(shape)) return PyDict_GET_SIZE(shape) == plan->width;
    return PyType_Check(shape) && PyType_IsSubtype((PyTypeObject *)shape, &PyTuple_Type);
}

static PyObject *build(PyObject *module, PyObject *args) {
    PyObject *plan_capsule, *batch_capsule, *converted;
    PyObject *shape = (PyObject *)&PyTuple_Type, *keys = NULL;
    if (!PyArg_ParseTuple(args, "OOO!|O", &plan_capsule, &batch_capsule, &PyTuple_Type, &converted,
                          &shape))
        return NULL;
    Plan *plan = PyCapsule_GetPointer(plan_capsule, PLAN);
    const ArrowArray *batch = plan ? PyCapsule_GetPointer(batch_capsule, "arrow_array") : NULL;
    if (!batch) return NULL;
    int64_t lists = 0;
    for (int64_t at = 0; at < plan->width; at++) lists += !plan->columns[at].read;
    if (batch->n_children != plan->width || lists != PyTuple_GET_SIZE(converted)) return mismatch();
    if (!fits(plan, shape)) return mismatch();
    if (PyDict_CheckExact(shape) && !(keys = PyDict_Keys(shape))) return NULL;
    /* Before Python 3.12, every 700 rows would start a collection, which would find nothing. */
    bool was_collecting = PY_VERSION_HEX < 0x030C0000 && plan->is_flat && PyGC_Disable();
    PyObject *rows = PyList_New(batch->length);
    for (int64_t row = 0; rows && row < batch->length; row++) {
        PyObject *built = build_row(plan, batch, converted, row, shape, keys);
        if (built) PyList_SET_ITEM(rows, row, built);
        else Py_CLEAR(rows);
        if (++plan->rows_built % ROWS_PER_ROUND) continue;
        place_anchor(plan);
        for (int64_t at = 0; at < plan->width; at++) review_memo(&plan->columns[at]);
    }
    if (was_collecting) PyGC_Enable();
    Py_XDECREF(keys);
    return rows;
}

static PyObject *doubtful_columns(PyObject *module, PyObject *args) {
    PyObject *schema_capsule, *batch_capsule;
    if (!PyArg_ParseTuple(args, "OO", &schema_capsule, &batch_capsule)) return NULL;
    const ArrowSchema *schema = PyCapsule_GetPointer(schema_capsule, "arrow_schema");
    const ArrowArray *batch = schema ? PyCapsule_GetPointer(batch_capsule, "arrow_array") : NULL;
    if (!batch) return NULL;
    if (schema->n_children != batch->n_children) return mismatch();
    bool *is_valid = PyMem_Malloc(batch->n_children);
    if (!is_valid) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    for (int64_t at = 0; at < batch->n_children; at++)
        is_valid[at] = is_plainly_valid(schema->children[at], batch->children[at]);
    Py_END_ALLOW_THREADS
    PyObject *indexes = PyList_New(0);
    for (int64_t at = 0; indexes && at < batch->n_children; at++)
        if (!is_valid[at]) append_index(&indexes, at);
    PyMem_Free(is_valid);
    return indexes;
}

static PyMethodDef METHODS[] = {
    {"make_plan", make_plan, METH_VARARGS},
    {"left_to_python", left_to_python, METH_O},
    {"build", build, METH_VARARGS},
    {"doubtful_columns", doubtful_columns, METH_VARARGS},
    {NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, METHODS};

PyMODINIT_FUNC PyInit__native(void) { return values_init() < 0 ? NULL : PyModule_Create(&MODULE); }
