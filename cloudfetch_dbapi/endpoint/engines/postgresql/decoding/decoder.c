/* Decoding of PostgreSQL's binary values. python.py is the same in Python, and must agree with it.
 *
 * The formats are those of the `send` functions in PostgreSQL's src/backend/utils/adt. Nothing in
 * a value is trusted: each length is checked against the bytes that are left.
 */

#include "decoder.h"

#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "this decoder is for little-endian machines; others use the one in Python"
#endif

#define TRY(call)                 \
    do {                          \
        Problem problem = (call); \
        if (problem)              \
            return problem;       \
    } while (0)

/* PostgreSQL counts from the year 2000, and Arrow from 1970. */
#define EPOCH_DAYS 10957
#define EPOCH_MICROSECONDS (EPOCH_DAYS * INT64_C(86400000000))
#define MAX_DIMENSIONS 6

enum { POSITIVE = 0, NEGATIVE = 0x4000, NOT_A_NUMBER = 0xC000, PLUS_INF = 0xD000, MINUS_INF = 0xF000 };
enum { EMPTY = 1, LOWER_INCLUDED = 2, UPPER_INCLUDED = 4, NO_LOWER = 8, NO_UPPER = 16 };

/* Reading */

static inline uint16_t read16(const uint8_t *at) {
    return (uint16_t)(at[0] << 8 | at[1]);
}

static inline int32_t read32(const uint8_t *at) {
    uint32_t value;
    memcpy(&value, at, 4);
    return (int32_t)__builtin_bswap32(value);
}

static inline int64_t read64(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, 8);
    return (int64_t)__builtin_bswap64(value);
}

/* The part of a nested value that has not been read yet. */
typedef struct {
    const uint8_t *at;
    size_t left;
} Input;

static Problem take32(Input *input, int32_t *value) {
    if (input->left < 4)
        return DAMAGED;
    *value = read32(input->at);
    input->at += 4, input->left -= 4;
    return OK;
}

/* Read a member that its length precedes, and append it to `node`. */
static Problem take_member(Input *input, Node *node, int may_be_null) {
    int32_t size;
    TRY(take32(input, &size));
    if (size == -1 && may_be_null)
        return append_null(node);
    if (size < 0 || (size_t)size > input->left)
        return DAMAGED;
    input->at += size, input->left -= (size_t)size;
    return append_value(node, input->at - size, (size_t)size);
}

/* Writing */

static Problem grow(Buffer *buffer, size_t more) {
    size_t capacity = 2 * buffer->capacity + more + 64;
    uint8_t *bytes = realloc(buffer->bytes, capacity);
    if (!bytes)
        return NO_MEMORY;
    buffer->bytes = bytes, buffer->capacity = capacity;
    return OK;
}

static inline Problem reserve(Buffer *buffer, size_t more) {
    return more < buffer->capacity - buffer->size ? OK : grow(buffer, more);
}

static inline Problem put(Buffer *buffer, const void *bytes, size_t size) {
    TRY(reserve(buffer, size));
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
    return OK;
}

static inline Problem put_bit(Buffer *buffer, size_t index, int bit) {
    if (index % 8 == 0)
        TRY(put(buffer, "", 1));
    buffer->bytes[index / 8] |= (uint8_t)(bit << index % 8);
    return OK;
}

/* End a string or a list, whose bytes or items now reach up to `end`. */
static inline Problem put_offset(Node *node, size_t end) {
    int32_t start = 0, offset = (int32_t)end;
    if (end > INT32_MAX)
        return TOO_LARGE;
    if (!node->length)
        TRY(put(&node->offsets, &start, 4));
    return put(&node->offsets, &offset, 4);
}

static inline Problem count_valid(Node *node) {
    if (node->null_count)
        TRY(put_bit(&node->validity, node->length, 1));
    node->length++;
    return OK;
}

static Problem end_list(Node *list) {
    TRY(put_offset(list, list->children->length));
    return count_valid(list);
}

/* NUMERIC */

/* Digits of base 10,000. The first is worth 10,000 to the power of `weight`. */
typedef struct {
    const uint8_t *digits;
    int count, weight, sign, scale;
} Numeric;

static inline int digit_at(const Numeric *number, int index) {
    return index >= 0 && index < number->count ? read16(number->digits + 2 * index) : 0;
}

static inline int decimal_digits(int digit) {
    return 1 + (digit > 9) + (digit > 99) + (digit > 999);
}

static inline Problem read_numeric(const uint8_t *value, size_t size, Numeric *number) {
    if (size < 8 || size != 8 + 2 * (size_t)read16(value))
        return DAMAGED;
    *number = (Numeric){
        value + 8, read16(value), (int16_t)read16(value + 2), read16(value + 4), read16(value + 6)};
    int sign = number->sign;
    if (sign == NOT_A_NUMBER || sign == PLUS_INF || sign == MINUS_INF)
        return NOT_FINITE;
    if (sign != POSITIVE && sign != NEGATIVE)
        return DAMAGED;
    for (int index = 0; index < number->count; index++)
        if (digit_at(number, index) > 9999)
            return DAMAGED;
    /* The server sends no zero at either end. */
    int is_padded = number->count && !(digit_at(number, 0) && digit_at(number, number->count - 1));
    return is_padded ? DAMAGED : OK;
}

static Problem put_decimal(Node *node, const uint8_t *value, size_t size) {
    static const int powers[] = {1, 10, 100, 1000, 10000};
    Numeric number;
    __int128 result = 0;
    TRY(read_numeric(value, size, &number));
    if (number.count) {
        int last = digit_at(&number, number.count - 1);
        int shift = 4 * (number.weight - number.count + 1) + node->scale; /* of the last digit */
        int whole_digits = 4 * number.weight + decimal_digits(digit_at(&number, 0));
        /* Past these checks the result has at most 38 digits, so nothing can overflow. */
        if (whole_digits > node->precision - node->scale || shift < -3)
            return OUT_OF_RANGE;
        for (int index = 0; index < number.count - 1; index++)
            result = result * 10000 + digit_at(&number, index);
        if (shift < 0) {
            if (last % powers[-shift])
                return OUT_OF_RANGE;
            result = result * powers[4 + shift] + last / powers[-shift];
        } else {
            for (result = result * 10000 + last; shift > 0; shift -= 4)
                result *= powers[shift < 4 ? shift : 4];
        }
    }
    if (number.sign == NEGATIVE)
        result = -result;
    return put(&node->data, &result, 16);
}

/* Write the last `count` of a digit's four decimal digits. */
static uint8_t *write_digit(uint8_t *out, int digit, int count) {
    for (int index = count; index--; digit /= 10)
        out[index] = (uint8_t)('0' + digit % 10);
    return out + count;
}

static Problem put_numeric_text(Buffer *data, const uint8_t *value, size_t size) {
    Numeric number;
    Problem found = read_numeric(value, size, &number);
    if (found == NOT_FINITE) {
        const char *word = number.sign == NOT_A_NUMBER ? "NaN"
                           : number.sign == PLUS_INF   ? "Infinity"
                                                       : "-Infinity";
        return put(data, word, strlen(word));
    }
    TRY(found);
    int whole = number.count && number.weight >= 0 ? number.weight + 1 : 0;
    TRY(reserve(data, (size_t)(4 * whole + number.scale + 8)));
    uint8_t *out = data->bytes + data->size;
    if (number.sign == NEGATIVE)
        *out++ = '-';
    int first = whole ? digit_at(&number, 0) : 0;
    out = write_digit(out, first, decimal_digits(first));
    for (int index = 1; index < whole; index++)
        out = write_digit(out, digit_at(&number, index), 4);
    if (number.scale) {
        *out++ = '.';
        for (int place = 0; place < number.scale; place += 4)
            write_digit(out + place, digit_at(&number, number.weight + 1 + place / 4), 4);
        out += number.scale;
    }
    data->size = (size_t)(out - data->bytes);
    return OK;
}

/* Times and UUIDs */

static Problem put_date(Buffer *data, int32_t days) {
    if (days == INT32_MAX || days == INT32_MIN)
        return INFINITE;
    return __builtin_add_overflow(days, EPOCH_DAYS, &days) ? OUT_OF_RANGE : put(data, &days, 4);
}

static Problem put_timestamp(Buffer *data, int64_t time) {
    if (time == INT64_MAX || time == INT64_MIN)
        return INFINITE;
    int overflows = __builtin_add_overflow(time, EPOCH_MICROSECONDS, &time);
    return overflows ? OUT_OF_RANGE : put(data, &time, 8);
}

static Problem put_interval(Buffer *data, const uint8_t *value) {
    struct {
        int32_t months, days;
        int64_t nanoseconds;
    } interval = {read32(value + 12), read32(value + 8), 0};
    int64_t time = read64(value);
    if (time == INT64_MAX || time == INT64_MIN)
        return INFINITE;
    int overflows = __builtin_mul_overflow(time, 1000, &interval.nanoseconds);
    return overflows ? OUT_OF_RANGE : put(data, &interval, 16);
}

static Problem put_uuid(Buffer *data, const uint8_t *value) {
    char text[36], *out = text;
    for (int index = 0; index < 16; index++) {
        if (index == 4 || index == 6 || index == 8 || index == 10)
            *out++ = '-';
        *out++ = "0123456789abcdef"[value[index] >> 4];
        *out++ = "0123456789abcdef"[value[index] & 15];
    }
    return put(data, text, 36);
}

/* Nested values */

/* An array becomes a struct of two lists: the size of each dimension, and all the items. */
static Problem put_array(Node *node, Input input) {
    Node *dimensions = &node->children[0], *items = &node->children[1];
    int32_t count, size, unused;
    TRY(take32(&input, &count));
    TRY(take32(&input, &unused)); /* whether it has a NULL */
    TRY(take32(&input, &unused)); /* the items' type */
    if (count < 0 || count > MAX_DIMENSIONS)
        return DAMAGED;
    uint64_t total = count > 0;
    for (; count; count--) {
        TRY(take32(&input, &size));
        TRY(take32(&input, &unused)); /* the first index */
        if (size < 1 || (total *= (uint64_t)size) > input.left / 4)
            return DAMAGED;
        TRY(put(&dimensions->children->data, &size, 4));
        TRY(count_valid(dimensions->children));
    }
    for (; total; total--)
        TRY(take_member(&input, items->children, 1));
    TRY(end_list(dimensions));
    return input.left ? DAMAGED : end_list(items);
}

static Problem put_range(Node *node, Input input) {
    static const int absent[] = {EMPTY | NO_LOWER, EMPTY | NO_UPPER};
    static const int shown[] = {LOWER_INCLUDED, UPPER_INCLUDED, EMPTY};
    if (!input.left)
        return DAMAGED;
    int flags = *input.at;
    input.at++, input.left--;
    for (int side = 0; side < 2; side++) {
        Node *bound = &node->children[side];
        TRY(flags & absent[side] ? append_null(bound) : take_member(&input, bound, 0));
    }
    for (int index = 0; index < 3; index++) {
        uint8_t is_set = (flags & shown[index]) != 0;
        TRY(append_value(&node->children[2 + index], &is_set, 1));
    }
    return input.left ? DAMAGED : OK;
}

static Problem put_multirange(Node *node, Input input) {
    int32_t count;
    TRY(take32(&input, &count));
    if (count < 0)
        return DAMAGED;
    for (; count; count--)
        TRY(take_member(&input, node->children, 0));
    return input.left ? DAMAGED : put_offset(node, node->children->length);
}

/* Any value */

static inline Problem put_value(Node *node, const uint8_t *value, size_t size) {
    Buffer *data = &node->data;
    switch (node->format) {
    case BOOLEAN:
        return size == 1 ? put_bit(data, node->length, *value != 0) : DAMAGED;
    case FIXED2:
        return size == 2 ? put(data, &(uint16_t){read16(value)}, 2) : DAMAGED;
    case FIXED4:
        return size == 4 ? put(data, &(int32_t){read32(value)}, 4) : DAMAGED;
    case FIXED8:
        return size == 8 ? put(data, &(int64_t){read64(value)}, 8) : DAMAGED;
    case DATE:
        return size == 4 ? put_date(data, read32(value)) : DAMAGED;
    case TIMESTAMP:
        return size == 8 ? put_timestamp(data, read64(value)) : DAMAGED;
    case INTERVAL:
        return size == 16 ? put_interval(data, value) : DAMAGED;
    case DECIMAL:
        return put_decimal(node, value, size);
    case NUMERIC_TEXT:
        TRY(put_numeric_text(data, value, size));
        return put_offset(node, data->size);
    case BYTES:
        TRY(put(data, value, size));
        return put_offset(node, data->size);
    case JSONB: /* the number of a version, and then text */
        TRY(size && *value == 1 ? put(data, value + 1, size - 1) : DAMAGED);
        return put_offset(node, data->size);
    case UUID:
        TRY(size == 16 ? put_uuid(data, value) : DAMAGED);
        return put_offset(node, data->size);
    case ARRAY:
        return put_array(node, (Input){value, size});
    case RANGE:
        return put_range(node, (Input){value, size});
    case MULTIRANGE:
        return put_multirange(node, (Input){value, size});
    default:
        return DAMAGED;
    }
}

Problem append_value(Node *node, const uint8_t *value, size_t size) {
    TRY(put_value(node, value, size));
    return count_valid(node);
}

/* Fill the place of a NULL, which Arrow keeps in every buffer. */
static Problem put_placeholder(Node *node) {
    static const uint8_t zeros[16];
    static const uint8_t widths[] = {[FIXED2] = 2,    [FIXED4] = 4,    [FIXED8] = 8,  [DATE] = 4,
                                     [TIMESTAMP] = 8, [INTERVAL] = 16, [DECIMAL] = 16};
    switch (node->format) {
    case BOOLEAN:
        return put_bit(&node->data, node->length, 0);
    case NUMERIC_TEXT:
    case BYTES:
    case JSONB:
    case UUID:
        return put_offset(node, node->data.size);
    case MULTIRANGE:
    case LIST:
        return put_offset(node, node->children->length);
    case ARRAY:
    case RANGE:
        for (int index = 0; index < node->child_count; index++)
            TRY(append_null(&node->children[index]));
        return OK;
    default:
        return put(&node->data, zeros, widths[node->format]);
    }
}

Problem append_null(Node *node) {
    TRY(put_placeholder(node));
    if (!node->null_count)
        for (size_t index = 0; index < node->length; index++)
            TRY(put_bit(&node->validity, index, 1));
    TRY(put_bit(&node->validity, node->length, 0));
    node->length++, node->null_count++;
    return OK;
}

int is_well_formed(const Node *node) {
    const Node *children = node->children;
    switch (node->format) {
    case DECIMAL:
        return 0 <= node->scale && node->scale <= node->precision && node->precision <= 38;
    case ARRAY:
        return node->child_count == 2 && children[0].format == LIST && children[1].format == LIST;
    case RANGE:
        return node->child_count == 5;
    case MULTIRANGE:
    case LIST:
        return node->child_count == 1;
    default:
        return (unsigned)node->format < LIST;
    }
}
