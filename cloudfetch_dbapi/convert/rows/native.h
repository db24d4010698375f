/* The types and inline helpers that the C files of the extension share. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* The Arrow C data interface, whose layout the Arrow specification fixes. */

typedef struct ArrowSchema {
    const char *format, *name, *metadata;
    int64_t flags, n_children;
    struct ArrowSchema **children, *dictionary;
    void (*release)(struct ArrowSchema *);
    void *private_data;
} ArrowSchema;

typedef struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
} ArrowArray;

/* Buffers that point into a downloaded chunk need not be aligned, so every read is a memcpy. */
#define DEFINE_LOAD(type)                                                    \
    static inline type load_##type(const void *buffer, int64_t at) {         \
        type value;                                                          \
        memcpy(&value, (const char *)buffer + at * sizeof value, sizeof value); \
        return value;                                                        \
    }
DEFINE_LOAD(int8_t)
DEFINE_LOAD(int16_t)
DEFINE_LOAD(int32_t)
DEFINE_LOAD(int64_t)
DEFINE_LOAD(uint8_t)
DEFINE_LOAD(uint16_t)
DEFINE_LOAD(uint32_t)
DEFINE_LOAD(uint64_t)
DEFINE_LOAD(float)
DEFINE_LOAD(double)

static inline bool bit_at(const void *bitmap, int64_t at) {
    return ((const uint8_t *)bitmap)[at >> 3] >> (at & 7) & 1;
}

static inline bool is_null(const ArrowArray *array, int64_t at) {
    return array->null_count && array->buffers[0] && !bit_at(array->buffers[0], at);
}

static inline bool is_ascii(const char *text, int64_t size) {
    uint64_t seen = 0;
    if (size < 8) {
        while (size--) seen |= (uint8_t)text[size];
    } else {
        for (int64_t word = 0; word < size / 8; word++) seen |= load_uint64_t(text, word);
        seen |= load_uint64_t(text + size - 8, 0);
    }
    return !(seen & 0x8080808080808080u);
}

/* values.c */

/* A memo is a cache of a column's recent values, so that a repeated value is one shared object. */
typedef struct {
    struct { uint64_t key; PyObject *value; } *slots; /* NULL until review_memo starts it */
    int64_t hits, misses;
} Memo;

typedef struct Column Column;

/* Makes the value at a position, which includes the array's offset. */
typedef PyObject *(*Reader)(Column *column, const ArrowArray *array, int64_t at);

/* The reader of one column, and its state. */
struct Column {
    Reader read;     /* NULL: Python converts this column */
    PyObject *hint;  /* borrowed from the plan: see `_hint` in compiled.py */
    char index_format; /* the Arrow format of a dictionary's indices, or 0 */
    int64_t per_second; /* units in a second, for times and timestamps */
    bool may_repeat; /* whether a memo is worth trying */
    Memo memo;
};

int values_init(void);
void choose_reader(Column *column, const char *format);
void review_memo(Column *column);
void drop_memo(Column *column);

/* scan.c */

bool is_plainly_valid(const ArrowSchema *schema, const ArrowArray *array);
