/* The register tile that matrix products, convolutions and attention share: `rows` rows of a left matrix, read where
 * they are, times `vectors` vectors of columns of a right matrix.
 *
 * `rows` and `vectors` must be compile-time constants, so that the sums stay in registers; AS_WITH_TILE_SHAPE turns
 * run-time values into such. Every sum takes its terms in order of depth, so the tile's shape never changes a result.
 *
 * A packed right matrix (`float_weights.py`) is a run of panels of AS_PANEL columns, each row-major. The last is only
 * as wide as the whole vectors that it needs, and is padded with zeros. */
#ifndef AS_TILE_H
#define AS_TILE_H

#include "vector.h"

#define AS_TILE_ROWS 6
#if AS_REGISTERS == 32
#define AS_TILE_VECTORS 4
#else
#define AS_TILE_VECTORS 2
#endif
#define AS_PANEL (AS_TILE_VECTORS * AS_LANES)
/* A narrower tile may have more rows, up to this many sums. */
#define AS_TILE_SUMS (AS_TILE_ROWS * AS_TILE_VECTORS)

/* Hides where a pointer came from. Otherwise the compiler saves registers by deriving each row of a tile from the one
 * before, inside the loop. */
#define AS_OPAQUE(pointer) __asm__("" : "+r"(pointer))
/* Ends one step of an unrolled loop. Loads that the compiler moved ahead of it would push sums out of registers. */
#define AS_KEEP_ORDER __asm__ volatile("" ::: "memory")

/* In WebAssembly, makes a value be computed at this point. clang would otherwise put off a sum until its next use, and
 * an engine keeps that order, with every operand spilt. A pointer that is pinned gets constant offsets for nothing. */
#ifdef __wasm__
#define AS_PIN(value) __asm__ volatile("" : "+r"(value))
#else
#define AS_PIN(value) (void)(value)
#endif

/* Vector v of row r is sums[r * vectors + v]. */
typedef struct as_tile {
    vf32 sums[AS_TILE_SUMS];
} as_tile;

/* The width of the panel that starts at `column` of `columns`. It begins `column * depth` elements into the matrix. */
AS_INLINE i64 as_panel_width(i64 column, i64 columns) {
    return as_min(AS_PANEL, as_round_up(columns - column, AS_LANES));
}

AS_INLINE void as_tile_clear(as_tile *t, int rows, int vectors) {
    AS_UNROLLED for (int i = 0; i < rows * vectors; i++) t->sums[i] = as_splat_f32(0);
}

AS_INLINE void as_tile_load(as_tile *t, int rows, int vectors, const f32 *c, i64 stride) {
    AS_UNROLLED for (int r = 0; r < rows; r++) {
        AS_UNROLLED for (int v = 0; v < vectors; v++) {
            t->sums[r * vectors + v] = as_load_f32(c + r * stride + v * AS_LANES, AS_LANES);
        }
    }
}

AS_INLINE void as_tile_store(const as_tile *t, int rows, int vectors, f32 *c, i64 stride) {
    AS_UNROLLED for (int r = 0; r < rows; r++) {
        AS_UNROLLED for (int v = 0; v < vectors; v++) {
            as_store_f32(c + r * stride + v * AS_LANES, t->sums[r * vectors + v], AS_LANES);
        }
    }
}

/* Adds `x` times the vectors `b` to row `r`. */
AS_INLINE void as_tile_add_row(as_tile *t, int r, int vectors, vf32 x, const vf32 *b) {
    AS_UNROLLED for (int v = 0; v < vectors; v++) {
        t->sums[r * vectors + v] += x * b[v];
        AS_PIN(t->sums[r * vectors + v]);
    }
}

/* The rows `a`, moved on by `at`, for an unrolled run of steps. */
AS_INLINE void as_rows_at(const f32 **moved, const f32 *const *a, int rows, i64 at) {
    AS_UNROLLED for (int r = 0; r < rows; r++) {
        moved[r] = a[r] + at;
        AS_PIN(moved[r]);
    }
}

/* Adds the outer product of the elements a[r][at] with the vectors `b`. */
AS_INLINE void as_tile_step(as_tile *t, int rows, int vectors, const f32 *const *a, i64 at, const vf32 *b) {
    AS_UNROLLED for (int r = 0; r < rows; r++) as_tile_add_row(t, r, vectors, as_splat_f32(a[r][at]), b);
}

/* Adds a[r][k * a_step] * b[k * b_stride + column] for each k below `depth`. In a panel, `b_stride` is its width. */
AS_INLINE void as_tile_accumulate(as_tile *t, int rows, int vectors, const f32 *const *a, i64 a_step, const f32 *b,
                                  i64 b_stride, i64 depth) {
    const f32 *starts[AS_TILE_SUMS];
    AS_UNROLLED for (int r = 0; r < rows; r++) {
        starts[r] = a[r];
        AS_OPAQUE(starts[r]);
    }
    AS_ROLLED for (i64 k = 0; k < depth; k++, b += b_stride) {
        vf32 row[AS_TILE_SUMS];
        AS_UNROLLED for (int v = 0; v < vectors; v++) row[v] = as_load_f32(b + v * AS_LANES, AS_LANES);
        as_tile_step(t, rows, vectors, starts, k * a_step, row);
    }
}

/* Runs the statement F(ROWS, VECTORS), with constants equal to 1 <= rows <= AS_TILE_ROWS and
 * 1 <= vectors <= AS_TILE_VECTORS. */
#define AS_WITH_TILE_SHAPE(rows, vectors, F)          \
    switch (vectors) {                                \
    case 1: AS_WITH_TILE_ROWS(rows, 1, F) break;      \
    AS_MIDDLE_WIDTHS(rows, F)                         \
    default: AS_WITH_TILE_ROWS(rows, AS_TILE_VECTORS, F) \
    }
#define AS_WITH_TILE_ROWS(rows, VECTORS, F) \
    switch (rows) {                         \
    case 1: F(1, VECTORS); break;           \
    case 2: F(2, VECTORS); break;           \
    case 3: F(3, VECTORS); break;           \
    case 4: F(4, VECTORS); break;           \
    case 5: F(5, VECTORS); break;           \
    default: F(6, VECTORS);                 \
    }
#if AS_TILE_VECTORS == 4
#define AS_MIDDLE_WIDTHS(rows, F)                \
    case 2: AS_WITH_TILE_ROWS(rows, 2, F) break; \
    case 3: AS_WITH_TILE_ROWS(rows, 3, F) break;
#else
#define AS_MIDDLE_WIDTHS(rows, F)
#endif

#endif
