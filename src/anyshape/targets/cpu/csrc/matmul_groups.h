/* Weights that are quantised in groups along the depth, as `groups.py` packs them.
 *
 * The columns are padded to whole strips. A strip is a run of groups, each of which holds a row of float32 scales, a
 * row of uint8 zero points if there are any, and rows of 32-bit words. A word holds consecutive weights of one column,
 * lowest first. */
#ifndef AS_MATMUL_GROUPS_H
#define AS_MATMUL_GROUPS_H

#include "blocks.h"
#include "matmul.h"

AS_INLINE i64 as_group_header_bytes(as_groups g) { return AS_STRIP * (sizeof(f32) + g.has_zero_points); }
AS_INLINE i64 as_group_bytes(as_groups g) { return as_group_header_bytes(g) + AS_STRIP * g.size * g.bits / 8; }

/* The group that holds row `k` of the strip at `column`. */
AS_INLINE const char *as_group_at(const as_product *p, i64 k, i64 column) {
    i64 index = column / AS_STRIP * as_ceildiv(p->depth, p->groups.size) + k / p->groups.size;
    return (const char *)p->right.data + index * as_group_bytes(p->groups);
}

/* Writes rows [k, k + depth) of a strip as whole float32 panels, `apart` elements from one to the next. `k` is a
 * multiple of 8, and `depth` is rounded up to one. */
void as_dequantize_strip(const as_product *, i64 k, i64 depth, i64 column, f32 *panels, i64 apart);

/* The product row by row, which never forms the weights. */
int as_multiply_groups(as_context *, const as_product *, as_epilogue);

#endif
