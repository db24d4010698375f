/* The decoder from PostgreSQL's binary values to Arrow's buffers. It does not use Python. */

#ifndef CLOUDFETCH_DECODER_H
#define CLOUDFETCH_DECODER_H

#include <stddef.h>
#include <stdint.h>

/* The numbers are those of `Format` in plan.py. */
typedef enum {
    BOOLEAN,
    FIXED2,
    FIXED4,
    FIXED8,
    DATE,
    TIMESTAMP,
    INTERVAL,
    DECIMAL,
    NUMERIC_TEXT,
    BYTES,
    JSONB,
    UUID,
    ARRAY,
    RANGE,
    MULTIRANGE,
    LIST,
} Format;

/* The numbers are those of `Problem` in plan.py. */
typedef enum { OK, DAMAGED, INFINITE, NOT_FINITE, OUT_OF_RANGE, TOO_LARGE, NO_MEMORY } Problem;

typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
} Buffer;

/* One Arrow array while it is being built. */
typedef struct Node {
    Format format;
    int precision, scale;
    int child_count;
    struct Node *children;
    size_t length, null_count;
    Buffer validity; /* empty until the first NULL */
    Buffer offsets;  /* of a string or a list */
    Buffer data;
} Node;

/* Whether a node, though not yet its children's children, is one that `append_value` can fill. */
int is_well_formed(const Node *node);

/* After a problem, the node's buffers are only fit to be freed. */
Problem append_value(Node *node, const uint8_t *value, size_t size);
Problem append_null(Node *node);

#endif
