/* The register tile of products of bytes, with exact int32 sums.
 *
 * Activations are uint8 on x86 and int8 elsewhere, as the multiply instructions want them, and weights are int8. The
 * depth is counted in words of four bytes. `byte_panels.py` packs weights as the panels of `tile.h`, with a word in
 * place of each float32.
 *
 * Without VNNI, x86 adds neighbouring products in 16 bits, and saturates. So where a vector of weights could overflow,
 * its panel holds half of it, and the other half follows the panels in a list of remainders. Weights that are small
 * enough are also marked as paired: the sums of two words then meet in 16 bits, which saves a sixth of the work. */
#ifndef AS_BYTE_TILE_H
#define AS_BYTE_TILE_H

#include "tile.h"

/* The depth is `segments` runs of `words`, such as the taps of a filter. Each has its own row pointers. */
typedef struct as_byte_weights {
    const i32 *data;
    i64 segments, words, columns;
} as_byte_weights;

/* Where a tile should fetch weights that are needed later: from `address`, at `step` bytes for each word of depth. */
typedef struct as_lookahead {
    u64 address;
    i64 step;
} as_lookahead;

/* Stores to `c` the product of `rows` <= AS_TILE_ROWS rows with the panel that starts at `column`, in whole vectors.
 * Segment s of row r is at a[s * AS_TILE_ROWS + r]. `ahead` is moved on past what was fetched. */
void as_byte_tile(const as_byte_weights *, i64 column, const u8 *const *a, i64 rows, i32 *c, i64 c_stride,
                  as_lookahead *ahead);

AS_INLINE const i32 *as_byte_panel(const as_byte_weights *w, i64 column) {
    return w->data + column * w->segments * w->words;
}

#endif
