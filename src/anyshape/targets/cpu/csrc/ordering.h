/* Sorting and selecting. */
#ifndef AS_ORDERING_H
#define AS_ORDERING_H

#include "abi.h"

/* `kind` is 'f', 'i' or 'u', and `size` is an element's bytes. Writes `count` positions for each row. */
int as_sort(as_context *, const void *x, int kind, int size, i64 rows, i64 length, i64 count, int descending, i64 *out);

/* These give how many results they wrote, or a negated status. */
i64 as_nonzero(const u8 *mask, i64 length, i64 *out);
i64 as_nms(as_context *, const f32 *boxes, const f32 *scores, const f32 *overlap, const f32 *threshold, i64 batches,
           i64 classes, i64 length, i64 limit, i64 *out);

#endif
