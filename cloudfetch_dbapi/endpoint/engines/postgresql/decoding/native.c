/* The Python module around the decoder, and the loop that feeds it rows from libpq.
 *
 * The loop holds no GIL, so a batch of rows costs Python one call. It does not link to libpq, but
 * is given the addresses of the functions in the copy that psycopg has loaded.
 */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "decoder.h"

/* In the order of `_FUNCTIONS` in compiled.py. */
typedef struct {
    void *(*get_result)(void *connection);
    int (*status)(const void *result);
    int (*row_count)(const void *result);
    int (*column_count)(const void *result);
    unsigned (*type)(const void *result, int column);
    const uint8_t *(*value)(const void *result, int row, int column);
    int (*length)(const void *result, int row, int column);
    int (*is_null)(const void *result, int row, int column);
    const char *(*message)(const void *result);
    const char *(*error_field)(const void *result, int code);
    void (*clear)(void *result);
} Libpq;

enum { TUPLES_OK = 2, SINGLE_TUPLE = 9, TUPLES_CHUNK = 12 };

typedef struct {
    PyObject_HEAD
    Node columns; /* its children are the columns, and its length is the number of rows */
    Libpq libpq;
    void *result; /* one of libpq's results, of which `next_row` rows have been decoded */
    int next_row;
    int bad_column;
} Decoder;

static PyObject *BadValue;

/* Nodes */

static void free_node(Node *node) {
    for (int index = 0; index < node->child_count; index++)
        free_node(&node->children[index]);
    free(node->children);
    free(node->validity.bytes), free(node->offsets.bytes), free(node->data.bytes);
}

/* Each plan is (format, precision, scale, plans of the children). */
static int add_children(Node *node, PyObject *plans) {
    Py_ssize_t count = PyTuple_GET_SIZE(plans);
    if (!(node->children = calloc((size_t)count + 1, sizeof(Node))))
        return PyErr_NoMemory(), -1;
    for (; node->child_count < count;) {
        PyObject *plan = PyTuple_GET_ITEM(plans, node->child_count), *inner;
        Node *child = &node->children[node->child_count++];
        int format;
        if (!PyArg_ParseTuple(
                plan, "iiiO!", &format, &child->precision, &child->scale, &PyTuple_Type, &inner))
            return -1;
        child->format = (Format)format;
        if (add_children(child, inner) < 0)
            return -1;
        if (!is_well_formed(child))
            return PyErr_SetString(PyExc_ValueError, "the plan is malformed"), -1;
    }
    return 0;
}

/* Return a copy of what a buffer holds, or None if that is nothing, and empty the buffer.
 *
 * The copy costs less than new memory for each batch would, whose every page has to be faulted in.
 */
static PyObject *take_buffer(Buffer *buffer, PyObject *allocate) {
    Py_buffer view;
    if (!buffer->size)
        Py_RETURN_NONE;
    PyObject *copy = PyObject_CallFunction(allocate, "n", (Py_ssize_t)buffer->size);
    if (!copy || PyObject_GetBuffer(copy, &view, PyBUF_WRITABLE) < 0) {
        Py_XDECREF(copy);
        return NULL;
    }
    memcpy(view.buf, buffer->bytes, buffer->size);
    PyBuffer_Release(&view);
    buffer->size = 0;
    return copy;
}

/* Return (length, null count, [three buffers, and then the children]), and empty the node. */
static PyObject *take_node(Node *node, PyObject *allocate) {
    Buffer *buffers[] = {&node->validity, &node->offsets, &node->data};
    PyObject *parts = PyList_New(3 + node->child_count);
    for (int index = 0; parts && index < 3 + node->child_count; index++) {
        PyObject *part = index < 3 ? take_buffer(buffers[index], allocate)
                                   : take_node(&node->children[index - 3], allocate);
        if (part)
            PyList_SET_ITEM(parts, index, part);
        else
            Py_CLEAR(parts);
    }
    Py_ssize_t length = (Py_ssize_t)node->length, null_count = (Py_ssize_t)node->null_count;
    node->length = node->null_count = 0;
    return parts ? Py_BuildValue("nnN", length, null_count, parts) : NULL;
}

static PyObject *raise_problem(Problem problem, int column) {
    if (problem == NO_MEMORY)
        return PyErr_NoMemory();
    PyObject *arguments = Py_BuildValue("ii", column, (int)problem);
    if (arguments)
        PyErr_SetObject(BadValue, arguments);
    Py_XDECREF(arguments);
    return NULL;
}

/* Rows from libpq */

static int has_rows(const Libpq *libpq, const void *result) {
    int status = libpq->status(result);
    return status == TUPLES_CHUNK || status == SINGLE_TUPLE;
}

static int has_types(const Libpq *libpq, const void *result, const unsigned *types, int count) {
    int matches = libpq->column_count(result) == count;
    for (int column = 0; matches && column < count; column++)
        matches = libpq->type(result, column) == types[column];
    return matches;
}

/* Decode the next row of `result`, and add about the size that it takes in Arrow to `size`. */
static Problem decode_row(Decoder *self, size_t *size) {
    const Libpq *libpq = &self->libpq;
    int row = self->next_row++;
    for (int column = 0; column < self->columns.child_count; column++) {
        Node *node = &self->columns.children[column];
        size_t before = node->data.size;
        int length = libpq->length(self->result, row, column);
        Problem problem =
            !length && libpq->is_null(self->result, row, column)
                ? append_null(node)
                : append_value(node, libpq->value(self->result, row, column), (size_t)length);
        if (problem)
            return self->bad_column = column, problem;
        *size += 4 + (node->child_count ? (size_t)length : node->data.size - before);
    }
    self->columns.length++;
    return OK;
}

/* Decode `limit` bytes of rows, or stop with `result` at what follows the last row. */
static Problem read_rows(Decoder *self, void *connection, const unsigned *types, size_t limit) {
    const Libpq *libpq = &self->libpq;
    for (size_t size = 0; size < limit; size++) {
        if (!self->result) {
            self->result = libpq->get_result(connection), self->next_row = 0;
            if (!self->result || !has_rows(libpq, self->result))
                return OK;
            if (!has_types(libpq, self->result, types, self->columns.child_count))
                return self->bad_column = 0, DAMAGED;
        }
        int count = libpq->row_count(self->result);
        Problem problem = self->next_row < count ? decode_row(self, &size) : OK;
        if (problem)
            return problem;
        if (self->next_row == count)
            libpq->clear(self->result), self->result = NULL;
    }
    return OK;
}

static PyObject *Decoder_receive(Decoder *self, PyObject *arguments) {
    const Libpq *libpq = &self->libpq;
    unsigned long long connection;
    const char *functions, *types;
    Py_ssize_t functions_size, types_size, limit;
    Problem problem;
    if (!PyArg_ParseTuple(arguments, "y#Ky#n", &functions, &functions_size, &connection, &types,
                          &types_size, &limit))
        return NULL;
    if (functions_size != sizeof(Libpq) || types_size != 4 * (Py_ssize_t)self->columns.child_count)
        return PyErr_Format(PyExc_ValueError, "the functions or the types have the wrong size");
    memcpy(&self->libpq, functions, sizeof(Libpq));

    Py_BEGIN_ALLOW_THREADS
    problem = read_rows(self, (void *)(uintptr_t)connection, (const unsigned *)types, (size_t)limit);
    Py_END_ALLOW_THREADS

    if (problem)
        return raise_problem(problem, self->bad_column);
    if (!self->result || has_rows(libpq, self->result))
        Py_RETURN_NONE;
    const char *sqlstate = libpq->error_field(self->result, 'C');
    PyObject *end = Py_BuildValue("Nyy", PyBool_FromLong(libpq->status(self->result) == TUPLES_OK),
                                  libpq->message(self->result), sqlstate);
    libpq->clear(self->result), self->result = NULL;
    return end;
}

/* Rows from Python */

static PyObject *Decoder_append(Decoder *self, PyObject *row) {
    if (!PyList_Check(row) || PyList_GET_SIZE(row) != self->columns.child_count)
        return PyErr_Format(PyExc_ValueError, "a row is a list with a value for each column");
    for (int column = 0; column < self->columns.child_count; column++) {
        PyObject *value = PyList_GET_ITEM(row, column);
        Node *node = &self->columns.children[column];
        Problem problem;
        if (value == Py_None) {
            problem = append_null(node);
        } else {
            Py_buffer view;
            if (PyObject_GetBuffer(value, &view, PyBUF_SIMPLE) < 0)
                return NULL;
            problem = append_value(node, view.buf, (size_t)view.len);
            PyBuffer_Release(&view);
        }
        if (problem)
            return raise_problem(problem, column);
    }
    self->columns.length++;
    Py_RETURN_NONE;
}

/* The type and the module */

static PyObject *Decoder_take(Decoder *self, PyObject *allocate) {
    return take_node(&self->columns, allocate);
}

static PyObject *Decoder_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(names)) {
    PyObject *plans;
    if (!PyArg_ParseTuple(arguments, "O!", &PyTuple_Type, &plans))
        return NULL;
    Decoder *self = (Decoder *)type->tp_alloc(type, 0);
    if (self && add_children(&self->columns, plans) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void Decoder_dealloc(Decoder *self) {
    if (self->result)
        self->libpq.clear(self->result);
    free_node(&self->columns);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"append", (PyCFunction)Decoder_append, METH_O, NULL},
    {"receive", (PyCFunction)Decoder_receive, METH_VARARGS, NULL},
    {"take", (PyCFunction)Decoder_take, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyTypeObject DecoderType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "_native.Decoder",
    .tp_basicsize = sizeof(Decoder),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Decoder_new,
    .tp_dealloc = (destructor)Decoder_dealloc,
    .tp_methods = methods,
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
    BadValue = PyErr_NewException("_native.BadValue", NULL, NULL);
    if (PyModule_AddObjectRef(module, "BadValue", BadValue) < 0 ||
        PyModule_AddType(module, &DecoderType) < 0)
        Py_CLEAR(module);
    return module;
}
