/* Fast validation of the common kinds of column, which saves pyarrow's slower full validation.
 * It runs without the GIL. pyarrow has already checked buffer sizes and first and last offsets. */

#include "native.h"

#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
#define WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDE_VECTORS
#endif

static int count_set_bits(uint64_t word) {
    word -= word >> 1 & 0x5555555555555555u;
    word = (word & 0x3333333333333333u) + (word >> 2 & 0x3333333333333333u);
    return ((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0Fu) * 0x0101010101010101u >> 56;
}

static bool has_correct_null_count(const ArrowArray *array) {
    const void *bitmap = array->buffers[0];
    if (!bitmap) return !array->null_count;
    int64_t valid = 0, at = array->offset, end = at + array->length;
    for (; at < end && at % 64; at++) valid += bit_at(bitmap, at);
    for (; at + 64 <= end; at += 64) valid += count_set_bits(load_uint64_t(bitmap, at / 64));
    for (; at < end; at++) valid += bit_at(bitmap, at);
    return array->null_count == array->length - valid;
}

/* Reading several distant places at once keeps more of memory's bandwidth busy. */
WIDE_VECTORS static bool is_all_ascii(const char *text, int64_t size) {
    int64_t words = size / 64, part = words * 8;
    uint64_t seen = 0;
    for (int64_t word = 0; word < words; word++)
        for (int lane = 0; lane < 8; lane++) seen |= load_uint64_t(text + lane * part, word);
    return !(seen & 0x8080808080808080u) && is_ascii(text + 8 * part, size - 8 * part);
}

#define DEFINE_STRINGS_CHECK(name, type)                                            \
    WIDE_VECTORS static bool name(const ArrowArray *array, bool is_text) {          \
        const void *offsets = array->buffers[1];                                    \
        int64_t first = array->offset, last = first + array->length;                \
        type decreases = 0, start = load_##type(offsets, first);                        \
        for (int64_t at = first; at < last; at++)                                   \
            decreases |= load_##type(offsets, at) > load_##type(offsets, at + 1);       \
        if (decreases || !is_text) return !decreases;                                       \
        const char *text = array->buffers[2];                                       \
        return is_all_ascii(text + start, load_##type(offsets, last) - start);      \
    }
DEFINE_STRINGS_CHECK(has_plain_strings, int32_t)
DEFINE_STRINGS_CHECK(has_plain_large_strings, int64_t)

/* Returns true if the array is certainly valid. False means only that pyarrow must decide. */
bool is_plainly_valid(const ArrowSchema *schema, const ArrowArray *array) {
    char kind = schema->format[0];
    if (kind == '+' || kind == 'v' || kind == 'n' || schema->dictionary) return false;
    if (!array->length) return true;
    if (!has_correct_null_count(array)) return false;
    if (kind == 'u' || kind == 'z') return has_plain_strings(array, kind == 'u');
    if (kind == 'U' || kind == 'Z') return has_plain_large_strings(array, kind == 'U');
    return array->n_buffers == 2; /* values of a fixed width, which any bits may fill */
}
