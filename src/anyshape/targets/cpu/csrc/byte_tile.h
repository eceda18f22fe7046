/* The register tile of products of bytes, with exact int32 sums.
 *
 * Activations are uint8 on x86 and int8 elsewhere, as the multiply instructions want them, and weights are int8. The
 * depth is counted in words of four bytes. `int8_weights.py` packs weights as the panels of `tile.h`, with a word in
 * place of each float32.
 *
 * Without VNNI, x86 adds neighbouring products in 16 bits, and saturates. So where a vector of weights could overflow,
 * its panel holds half of it, and the other half follows the panels in a list of remainders. Weights that are small
 * enough are also marked as paired: the sums of two words then meet in 16 bits, which saves a sixth of the work.
 *
 * Activations that are mostly small, as after a ReLU, allow the converse. The weights stay whole, and the few words of
 * the activations that could overflow are found at run time and corrected. The fewer they are, the longer the runs of
 * words that meet in 16 bits: one, two or four. The panels are then followed by the ceilings: for each byte of the
 * depth, the largest size of a weight, negated. */
#ifndef AS_BYTE_TILE_H
#define AS_BYTE_TILE_H

#include "blocks.h"

/* The depth is `segments` runs of `words`, such as the taps of a filter. Each has its own row pointers. */
typedef struct as_byte_weights {
    const i32 *data;
    i64 segments, words, columns;
    const u8 *zeros; /* if not null, a segment at this address adds nothing */
} as_byte_weights;

AS_INLINE const i32 *as_byte_panel(const as_byte_weights *w, i64 column) {
    return w->data + column * w->segments * w->words;
}

AS_INLINE const i32 *as_after_panels(const as_byte_weights *w) {
    return as_byte_panel(w, as_round_up(w->columns, AS_LANES));
}

/* A run of the activations, from `word` on. `pointer` is its row's and segment's place among those of its tile. */
typedef struct as_hazard {
    i32 pointer, word;
} as_hazard;

typedef struct as_hazards {
    const as_hazard *first, *end;
    int run; /* 4 only for whole tiles, and segments of whole runs */
} as_hazards;

/* Lists the hazards of `rows` <= AS_TILE_ROWS rows in `room`, which could hold one for each of their words.
 * It needs AVX2. */
as_hazards as_find_hazards(const as_byte_weights *, const u8 *const *pointers, i64 rows, as_hazard *room);

/* Multiplies a block of at most AS_STRIP columns, and finishes it. `pointers` has those of each AS_TILE_ROWS rows in
 * turn: among them, segment s of row r is at s * AS_TILE_ROWS + r. Whole weights need `hazards` for each such
 * tile, and for the others it is null. The results of a batch lie side by side. */
void as_byte_block(const as_byte_weights *, const u8 *const *pointers, const as_hazards *hazards, as_rectangle block,
                   as_epilogue);

#endif
