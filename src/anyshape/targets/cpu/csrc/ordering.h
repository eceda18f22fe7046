/* What the sorts share. No result depends on the number of threads. */
#ifndef AS_ORDERING_H
#define AS_ORDERING_H

#include "abi.h"

/* Dense rows to be put in order. `kind` is 'f', 'i' or 'u', and `size` is an element's bytes. */
typedef struct {
    const void *x;
    int kind, size, descending;
    i64 rows, length;
} as_sortable;

/* Writes the positions of each row's first `count` elements. Equal elements keep their order, and NaN is greatest.
 * Positions are sorted in 32 bits, so a longer row is refused. */
typedef int as_sort(as_context *, const as_sortable *, i64 count, i64 *out);

#endif
