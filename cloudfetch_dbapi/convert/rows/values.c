/* The readers, each of which makes one Python value from a flat Arrow array.
 *
 * A value that Python cannot hold raises a bare OverflowError. The Python builder then goes over
 * the same rows and says what is wrong, so that each message is written in one place. */

#include "native.h"

#include <datetime.h>

#define FIRST_DAY (-719162) /* 0001-01-01, in days from 1970 */
#define LAST_DAY 2932896    /* 9999-12-31 */
#define MILLION 1000000
#define MEMO_BITS 12
#define MEMO_SLOTS (1 << MEMO_BITS)
#define LONGEST_MEMO_TEXT 128

#define READER(name) static PyObject *name(Column *column, const ArrowArray *array, int64_t at)
#define DATA (array->buffers[1])

static PyObject *fromutc_name, *sixty_four;

int values_init(void) {
    PyDateTime_IMPORT;
    if (!PyDateTimeAPI) return -1;
    fromutc_name = PyUnicode_InternFromString("fromutc");
    sixty_four = PyLong_FromLong(64);
    return fromutc_name && sixty_four ? 0 : -1;
}

static PyObject *unrepresentable(void) {
    PyErr_SetNone(PyExc_OverflowError);
    return NULL;
}

/* Memos */

static inline size_t slot_of(uint64_t key) { return key * 0x9E3779B97F4A7C15u >> (64 - MEMO_BITS); }

/* Returns a borrowed reference, or NULL. */
static inline PyObject *recall(const Memo *memo, uint64_t key) {
    if (!memo->slots || memo->slots[slot_of(key)].key != key) return NULL;
    return memo->slots[slot_of(key)].value;
}

static inline PyObject *reuse(Memo *memo, PyObject *value) {
    memo->hits++;
    return Py_NewRef(value);
}

static inline PyObject *remember(Memo *memo, uint64_t key, PyObject *value) {
    if (memo->slots && value) {
        memo->misses++;
        memo->slots[slot_of(key)].key = key;
        Py_XSETREF(memo->slots[slot_of(key)].value, Py_NewRef(value));
    }
    return value;
}

void drop_memo(Column *column) {
    for (int slot = 0; column->memo.slots && slot < MEMO_SLOTS; slot++)
        Py_XDECREF(column->memo.slots[slot].value);
    PyMem_Free(column->memo.slots);
    column->memo.slots = NULL;
    column->may_repeat = false;
}

/* Starts a memo, or drops one that mostly misses. A short result ends before the first call. */
void review_memo(Column *column) {
    Memo *memo = &column->memo;
    if (column->may_repeat && !memo->slots)
        memo->slots = PyMem_Calloc(MEMO_SLOTS, sizeof *memo->slots);
    else if (memo->slots && memo->misses > MEMO_SLOTS + 2 * memo->hits)
        drop_memo(column);
}

/* Numbers */

READER(read_bool) { return Py_NewRef(bit_at(DATA, at) ? Py_True : Py_False); }
READER(read_int8) { return PyLong_FromLong(load_int8_t(DATA, at)); }
READER(read_int16) { return PyLong_FromLong(load_int16_t(DATA, at)); }
READER(read_int32) { return PyLong_FromLong(load_int32_t(DATA, at)); }
READER(read_int64) { return PyLong_FromLongLong(load_int64_t(DATA, at)); }
READER(read_uint8) { return PyLong_FromLong(load_uint8_t(DATA, at)); }
READER(read_uint16) { return PyLong_FromLong(load_uint16_t(DATA, at)); }
READER(read_uint32) { return PyLong_FromUnsignedLong(load_uint32_t(DATA, at)); }
READER(read_uint64) { return PyLong_FromUnsignedLongLong(load_uint64_t(DATA, at)); }
READER(read_float) { return PyFloat_FromDouble(load_float(DATA, at)); }
READER(read_double) { return PyFloat_FromDouble(load_double(DATA, at)); }

static PyObject *int128(int64_t high, int64_t low, bool is_signed) {
    if (high == low >> 63 && (is_signed || !high)) return PyLong_FromLongLong(low);
    PyObject *top = is_signed ? PyLong_FromLongLong(high) : PyLong_FromUnsignedLongLong(high);
    PyObject *shifted = top ? PyNumber_Lshift(top, sixty_four) : NULL;
    PyObject *bottom = shifted ? PyLong_FromUnsignedLongLong(low) : NULL;
    PyObject *whole = bottom ? PyNumber_Add(shifted, bottom) : NULL;
    Py_XDECREF(top);
    Py_XDECREF(shifted);
    Py_XDECREF(bottom);
    return whole;
}

READER(read_hugeint) {
    int64_t low = load_int64_t(DATA, 2 * at), high = load_int64_t(DATA, 2 * at + 1);
    return int128(high, low, column->hint == Py_True);
}

static PyObject *decimal(Column *column, int64_t high, int64_t low) {
    bool is_short = high == low >> 63;
    PyObject *known = is_short ? recall(&column->memo, low) : NULL;
    if (known) return reuse(&column->memo, known);
    PyObject *factors[] = {int128(high, low, true), PyTuple_GET_ITEM(column->hint, 1)};
    if (!factors[0]) return NULL;
    PyObject *value = PyObject_Vectorcall(PyTuple_GET_ITEM(column->hint, 0), factors, 2, NULL);
    Py_DECREF(factors[0]);
    return is_short ? remember(&column->memo, low, value) : value;
}

static PyObject *short_decimal(Column *column, int64_t count) {
    return decimal(column, count >> 63, count);
}

READER(read_decimal32) { return short_decimal(column, load_int32_t(DATA, at)); }
READER(read_decimal64) { return short_decimal(column, load_int64_t(DATA, at)); }
READER(read_decimal128) {
    return decimal(column, load_int64_t(DATA, 2 * at + 1), load_int64_t(DATA, 2 * at));
}

/* Text and bytes */

typedef struct { const char *start; int64_t size; } Slice;

static inline Slice slice32(const ArrowArray *array, int64_t at) {
    int64_t start = load_int32_t(DATA, at);
    return (Slice){(const char *)array->buffers[2] + start, load_int32_t(DATA, at + 1) - start};
}

static inline Slice slice64(const ArrowArray *array, int64_t at) {
    int64_t start = load_int64_t(DATA, at);
    return (Slice){(const char *)array->buffers[2] + start, load_int64_t(DATA, at + 1) - start};
}

static inline Slice slice_of_view(const ArrowArray *array, int64_t at) {
    const char *view = (const char *)DATA + 16 * at;
    int32_t size = load_int32_t(view, 0);
    if (size <= 12) return (Slice){view + 4, size};
    const char *buffer = array->buffers[2 + load_int32_t(view, 2)];
    return (Slice){buffer + load_int32_t(view, 3), size};
}

static inline PyObject *new_text(Slice text) {
    if (text.size < 2 || !is_ascii(text.start, text.size))
        return PyUnicode_DecodeUTF8(text.start, text.size, NULL);
    PyObject *value = PyUnicode_New(text.size, 127);
    if (value) memcpy((PyASCIIObject *)value + 1, text.start, text.size);
    return value;
}

/* Returns the memo key of a text. It is unique under 8 bytes; longer texts can collide. */
static inline uint64_t text_key(Slice text) {
    uint64_t key = text.size;
    const char *end = text.start + text.size;
    if (text.size >= 8) return key + load_uint64_t(text.start, 0) * 31 + load_uint64_t(end - 8, 0);
    for (int64_t at = 0; at < text.size; at++) key = key << 8 | (uint8_t)text.start[at];
    return key;
}

static inline PyObject *str(Column *column, Slice text) {
#ifdef __GNUC__
    /* A wide row reads from more buffers than the CPU's own prefetcher can track. */
    __builtin_prefetch(text.start + 256);
    __builtin_prefetch(text.start + 320);
#endif
    Memo *memo = &column->memo;
    if (!memo->slots || text.size > LONGEST_MEMO_TEXT) return new_text(text);
    uint64_t key = text_key(text);
    PyObject *known = recall(memo, key);
    if (known && PyUnicode_IS_ASCII(known) && PyUnicode_GET_LENGTH(known) == text.size &&
        (text.size < 8 || !memcmp(PyUnicode_DATA(known), text.start, text.size)))
        return reuse(memo, known);
    return remember(memo, key, new_text(text));
}

static inline PyObject *bytes(Slice data) {
    return PyBytes_FromStringAndSize(data.start, data.size);
}

READER(read_string) { return str(column, slice32(array, at)); }
READER(read_large_string) { return str(column, slice64(array, at)); }
READER(read_string_view) { return str(column, slice_of_view(array, at)); }
READER(read_binary) { return bytes(slice32(array, at)); }
READER(read_large_binary) { return bytes(slice64(array, at)); }
READER(read_binary_view) { return bytes(slice_of_view(array, at)); }

/* Dates and times */

typedef struct { int year, month, day; } Date;

/* Converts days from 1970 to a date. Years start on 1 March here, so a leap day comes last. */
static inline Date date_of(int64_t days) {
    uint32_t quarters = 4 * (uint32_t)(days + 719468) + 3;
    uint32_t century = quarters / 146097, in_century = quarters % 146097 | 3;
    uint32_t year = 100 * century + in_century / 1461, in_year = in_century % 1461 / 4;
    uint32_t month = (5 * in_year + 2) / 153, day = in_year - (153 * month + 2) / 5 + 1;
    return month < 10 ? (Date){year, month + 3, day} : (Date){year + 1, month - 9, day};
}

READER(read_date) {
    int64_t days = load_int32_t(DATA, at);
    PyObject *known = recall(&column->memo, days);
    if (known) return reuse(&column->memo, known);
    if (days < FIRST_DAY || days > LAST_DAY) return unrepresentable();
    Date date = date_of(days);
    return remember(&column->memo, days, PyDate_FromDate(date.year, date.month, date.day));
}

/* Returns false unless the count is whole microseconds that fit in 64 bits. */
static inline bool to_microseconds(int64_t *count, int64_t per_second) {
    if (per_second == MILLION) return true;
    if (per_second > MILLION) {
        if (*count % 1000) return false;
        *count /= 1000;
        return true;
    }
    int64_t factor = MILLION / per_second;
    if (*count > INT64_MAX / factor || *count < INT64_MIN / factor) return false;
    *count *= factor;
    return true;
}

#define DAY (86400LL * MILLION)

READER(read_time) {
    int64_t micros = load_int64_t(DATA, at);
    if (!to_microseconds(&micros, column->per_second) || micros < 0 || micros >= DAY)
        return unrepresentable();
    return PyTime_FromTime((int)(micros / MILLION / 3600), micros / MILLION / 60 % 60,
                           micros / MILLION % 60, micros % MILLION);
}

READER(read_timestamp) {
    int64_t count = load_int64_t(DATA, at);
    if (!to_microseconds(&count, column->per_second)) return unrepresentable();
    if (count < FIRST_DAY * DAY || count >= (LAST_DAY + 1) * DAY) return unrepresentable();
    uint64_t since_first = count - FIRST_DAY * DAY;
    uint32_t second = since_first % DAY / MILLION;
    Date date = date_of((int64_t)(since_first / DAY) + FIRST_DAY);
    PyObject *zone = column->hint;
    PyObject *value = PyDateTimeAPI->DateTime_FromDateAndTime(
        date.year, date.month, date.day, second / 3600, second / 60 % 60, second % 60,
        since_first % MILLION, zone, PyDateTimeAPI->DateTimeType);
    if (value && zone != Py_None && zone != PyDateTime_TimeZone_UTC)
        Py_SETREF(value, PyObject_CallMethodOneArg(zone, fromutc_name, value));
    return value;
}

/* Choosing a reader by the Arrow format string */

static const struct { const char *prefix; Reader read; bool may_repeat; } READERS[] = {
    {"b", read_bool},
    {"c", read_int8}, {"s", read_int16}, {"i", read_int32}, {"l", read_int64},
    {"C", read_uint8}, {"S", read_uint16}, {"I", read_uint32}, {"L", read_uint64},
    {"f", read_float}, {"g", read_double},
    {"u", read_string, true}, {"U", read_large_string, true}, {"vu", read_string_view, true},
    {"z", read_binary}, {"Z", read_large_binary}, {"vz", read_binary_view},
    {"tdD", read_date, true}, {"ttu", read_time}, {"ttn", read_time}, {"ts", read_timestamp},
};

static void choose_decimal(Column *column, const char *format) {
    int bits = 128;
    sscanf(format, "d:%*d,%*d,%d", &bits);
    column->may_repeat = PyTuple_Check(column->hint);
    if (column->may_repeat)
        column->read = bits == 128  ? read_decimal128
                       : bits == 64 ? read_decimal64
                       : bits == 32 ? read_decimal32
                                    : NULL;
    else if (bits == 128)
        column->read = read_hugeint;
}

/* Leaves `read` NULL for a type that has no reader. */
void choose_reader(Column *column, const char *format) {
    if (format[0] == 'd') choose_decimal(column, format);
    for (size_t at = 0; at < Py_ARRAY_LENGTH(READERS); at++) {
        if (strncmp(format, READERS[at].prefix, strlen(READERS[at].prefix))) continue;
        column->read = READERS[at].read;
        column->may_repeat = READERS[at].may_repeat;
    }
    char unit = format[0] == 't' ? format[2] : 0;
    column->per_second =
        unit == 's' ? 1 : unit == 'm' ? 1000 : unit == 'u' ? MILLION : 1000 * MILLION;
}
