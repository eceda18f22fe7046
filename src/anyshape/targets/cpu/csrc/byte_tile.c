#include "byte_tile.h"

enum { FINISHED_ROWS = 2 * AS_TILE_ROWS };

/* `sums` plus the four products of bytes in each lane. */
AS_INLINE vi32 add_products(vi32 sums, vi32 activations, vi32 weights) {
#if defined(__AVX512VNNI__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(activations), "v"(weights));
#elif defined(__AVXVNNI__) && AS_LANES == 8
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(activations), "x"(weights));
#elif defined(__AVX2__)
    vi32 pairs;
    __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(pairs)
            : "v"(activations), "v"(weights), "v"(as_splat_i32(0x10001)));
#elif defined(__SSSE3__)
    __asm__("pmaddubsw %2, %1; pmaddwd %3, %1; paddd %1, %0"
            : "+x"(sums), "+&x"(activations)
            : "x"(weights), "x"(as_splat_i32(0x10001)));
#elif defined(__ARM_FEATURE_DOTPROD)
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(activations), "w"(weights));
#else
    typedef i16 pairs __attribute__((vector_size(sizeof sums)));
    pairs a = (pairs)activations, b = (pairs)weights, even = b << 8 >> 8, odd = b >> 8;
#ifdef __aarch64__
    even *= a << 8 >> 8, odd *= a >> 8;
    __asm__("sadalp %0.4s, %1.8h\n sadalp %0.4s, %2.8h" : "+&w"(sums) : "w"(even), "w"(odd));
#else
    __asm__("pmaddwd %1, %0" : "+x"(even) : "x"(a & 255));
    __asm__("pmaddwd %1, %0" : "+x"(odd) : "x"(a >> 8 & 255));
    sums += (vi32)even + (vi32)odd;
#endif
#endif
    return sums;
}

#if defined(__AVX2__) && !defined(__AVX512VNNI__) && !(defined(__AVXVNNI__) && AS_LANES == 8)
#define CAN_PAIR 1
/* A tile of 16 lanes has no registers left for weights. */
#if AS_LANES == 16
#define WEIGHTS "m"
#else
#define WEIGHTS "v"
#endif
#else
#define CAN_PAIR 0
#endif

/* `add_products` for two words of paired weights. */
AS_INLINE vi32 add_paired_products(vi32 sums, vi32 x, vi32 y, const vi32 *first, const vi32 *second) {
#if CAN_PAIR
    vi32 p, q;
    __asm__("vpmaddubsw %5, %3, %1; vpmaddubsw %6, %4, %2; vpaddw %2, %1, %1; vpmaddwd %7, %1, %1; vpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(p), "=&v"(q)
            : "v"(x), "v"(y), WEIGHTS(*first), WEIGHTS(*second), "v"(as_splat_i32(0x10001)));
    return sums;
#else
    return add_products(add_products(sums, x, *first), y, *second);
#endif
}

/* Where a product takes several instructions, a tile has fewer rows, to leave them registers. */
#if defined(__AVX512F__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD)
#define PASS_ROWS AS_TILE_ROWS
#else
#define PASS_ROWS 3
#endif

typedef struct remainder {
    i32 segment, word, column; /* the column is within the panel */
    i32 weights[AS_LANES];
} remainder;

AS_INLINE vi32 splat_word(const u8 *row, i64 word) {
    i32 bytes;
    __builtin_memcpy(&bytes, row + 4 * word, 4);
    return as_splat_i32(bytes);
}

AS_INLINE void multiply(const as_byte_weights *w, const i32 *b, const u8 *const *a, i32 *c, i64 c_stride, u64 ahead,
                        i64 ahead_step, int is_paired, int rows, int vectors) {
    /* A low tile is usually alone on its panel, and has to fetch all of the next one. */
    const int fetched = rows < PASS_ROWS ? vectors * (int)sizeof(vi32) : (int)sizeof(vi32);
    const i64 words = w->words;
    vi32 sums[AS_TILE_SUMS];
    AS_UNROLLED for (int i = 0; i < rows * vectors; i++) sums[i] = as_splat_i32(0);
    AS_ROLLED for (i64 left = w->segments; left > 0; left--, a += AS_TILE_ROWS) {
        const u8 *ends[AS_TILE_ROWS];
        AS_UNROLLED for (int r = 0; r < rows; r++) {
            ends[r] = a[r] + 4 * words;
            AS_OPAQUE(ends[r]);
        }
        i64 k = -words;
        AS_ROLLED for (; CAN_PAIR && is_paired && k < -1; k += 2, b += 2 * vectors * AS_LANES) {
            const vi32 *row = (const vi32 *)b;
            vi32 held[2 * AS_TILE_VECTORS];
            if (AS_LANES < 16) row = __builtin_memcpy(held, b, 2 * vectors * sizeof(vi32));
            as_fetch_bytes(ahead, 2 * fetched);
            ahead += 2 * ahead_step;
            AS_UNROLLED for (int r = 0; r < rows; r++) {
                vi32 x = splat_word(ends[r], k), y = splat_word(ends[r], k + 1);
                AS_UNROLLED for (int v = 0; v < vectors; v++) {
                    vi32 *sum = &sums[r * vectors + v];
                    *sum = add_paired_products(*sum, x, y, row + v, row + vectors + v);
                }
                AS_KEEP_ORDER;
            }
        }
        AS_ROLLED for (; k < 0; k++, b += vectors * AS_LANES, ahead += ahead_step) {
            vi32 row[AS_TILE_VECTORS];
            as_fetch_bytes(ahead, fetched);
            AS_UNROLLED for (int v = 0; v < vectors; v++) row[v] = as_load_i32(b + v * AS_LANES, AS_LANES);
            AS_UNROLLED for (int r = 0; r < rows; r++) {
                vi32 x = splat_word(ends[r], k);
                AS_UNROLLED for (int v = 0; v < vectors; v++) {
                    sums[r * vectors + v] = add_products(sums[r * vectors + v], x, row[v]);
                }
                AS_KEEP_ORDER;
            }
        }
    }
    AS_UNROLLED for (int r = 0; r < rows; r++) {
        AS_UNROLLED for (int v = 0; v < vectors; v++) {
            as_store_i32(c + r * c_stride + v * AS_LANES, sums[r * vectors + v], AS_LANES);
        }
    }
}

AS_INLINE void add_remainders(const remainder *e, const remainder *end, const u8 *const *a, i32 *c, i64 c_stride,
                              int rows) {
    for (; e < end; e++) {
        const u8 *const *segment = a + e->segment * AS_TILE_ROWS;
        vi32 weights = as_load_i32(e->weights, AS_LANES);
        i32 *sums = c + e->column;
        i64 word = e->word;
        AS_UNROLLED for (int r = 0; r < rows; r++, sums += c_stride) {
            vi32 total = add_products(as_load_i32(sums, AS_LANES), splat_word(segment[r], word), weights);
            as_store_i32(sums, total, AS_LANES);
        }
    }
}

/* Neither the low seven bits of the activations nor the top one can overflow by themselves. */
AS_INLINE vi32 add_exact_products(vi32 sums, vi32 activations, vi32 weights) {
    return add_products(add_products(sums, activations & 0x7f7f7f7f, weights), activations & ~0x7f7f7f7f, weights);
}

/* Replaces what `multiply` added for a word, or for a pair of them, by the true products. */
AS_INLINE void correct(const u8 *row, i64 word, int is_paired, const vi32 *b, i64 vectors, i32 *c) {
    vi32 x = splat_word(row, word), y = splat_word(row, word + is_paired), zero = as_splat_i32(0);
    AS_ROLLED for (i64 v = 0; v < vectors; v++, b++, c += AS_LANES) {
        vi32 sums = add_exact_products(as_load_i32(c, AS_LANES), x, *b);
        if (is_paired) {
            sums = add_exact_products(sums, y, b[vectors]) - add_paired_products(zero, x, y, b, b + vectors);
        } else {
            sums -= add_products(zero, x, *b);
        }
        as_store_i32(c, sums, AS_LANES);
    }
}

/* Where a tile should fetch weights that are needed later: from `address`, at `step` bytes for each word of depth. */
typedef struct lookahead {
    u64 address;
    i64 step;
} lookahead;

AS_INLINE const i32 *panel_at(const as_byte_weights *w, i64 column) {
    return w->data + column * w->segments * w->words;
}

/* Stores to `c` the product of `rows` <= AS_TILE_ROWS rows with the panel that starts at `column`, in whole vectors.
 * Segment s of row r is at a[s * AS_TILE_ROWS + r]. `ahead` is moved on past what was fetched. */
static void multiply_tile(const as_byte_weights *w, i64 column, const u8 *const *a, i64 rows, i32 *c, i64 c_stride,
                          lookahead *ahead, const as_hazards *hazards) {
    /* After the panels: whether they are paired, where each one's remainders start and the last one's end, and the
     * remainders. */
    const i32 *panel = panel_at(w, column), *after = panel_at(w, as_ceildiv(w->columns, AS_LANES) * AS_LANES);
    const i32 is_paired = hazards ? hazards->is_paired : after[0], *starts = after + 1;
    i64 vectors = as_panel_width(column, w->columns) / AS_LANES;
    for (i64 r = 0; r < rows; r += PASS_ROWS) {
#define MULTIPLY(ROWS, VECTORS) \
    if (ROWS <= PASS_ROWS)      \
    multiply(w, panel, a + r, c + r * c_stride, c_stride, ahead->address, ahead->step, is_paired, ROWS, VECTORS)
        AS_WITH_TILE_SHAPE(as_min(PASS_ROWS, rows - r), vectors, MULTIPLY)
    }
    ahead->address += ahead->step * w->segments * w->words;

    if (hazards) {
        for (const as_hazard *h = hazards->first; h < hazards->end; h++) {
            const i32 *b = panel + (h->pointer / AS_TILE_ROWS * w->words + h->word) * vectors * AS_LANES;
            i32 *sums = c + h->pointer % AS_TILE_ROWS * c_stride;
            correct(a[h->pointer], h->word, is_paired && h->word + 1 < w->words, (const vi32 *)b, vectors, sums);
        }
        return;
    }
    const remainder *all = (const remainder *)(starts + as_ceildiv(w->columns, AS_PANEL) + 1);
    const remainder *first = all + starts[column / AS_PANEL], *end = all + starts[column / AS_PANEL + 1];
#define ADD_REMAINDERS(ROWS, UNUSED) add_remainders(first, end, a, c, c_stride, ROWS)
    if (first < end) AS_WITH_TILE_ROWS(rows, 0, ADD_REMAINDERS)
}

void as_byte_block(const as_byte_weights *w, const u8 *const *pointers, const as_hazards *hazards, as_rectangle block,
                   as_epilogue epilogue) {
    i64 tiles = as_ceildiv(block.rows, AS_TILE_ROWS), panels = as_ceildiv(block.columns, AS_PANEL);
    lookahead ahead[AS_STRIP / AS_PANEL];
    for (i64 i = 0; i < panels; i++) {
        u64 distance = tiles == 1 ? AS_STREAM_BYTES : AS_STRIP * w->segments * w->words * sizeof(i32);
        u64 panel = (u64)panel_at(w, block.column + i * AS_PANEL);
        ahead[i] = (lookahead){panel + distance, as_ceildiv(AS_PANEL * sizeof(i32), tiles)};
    }
    _Alignas(AS_ALIGNMENT) i32 sums[FINISHED_ROWS][AS_STRIP];
    for (i64 first = block.row, end = block.row + block.rows; first < end; first += FINISHED_ROWS) {
        i64 count = as_min(FINISHED_ROWS, end - first);
        for (i64 done = 0; done < count; done += AS_TILE_ROWS) {
            i64 rows = as_min(AS_TILE_ROWS, count - done);
            const u8 *const *a = pointers + (first + done - block.row) * w->segments;
            for (i64 i = 0; i < panels; i++) {
                i32 *c = &sums[done][i * AS_PANEL];
                multiply_tile(w, block.column + i * AS_PANEL, a, rows, c, AS_STRIP, &ahead[i], hazards);
            }
            if (hazards) hazards++;
        }
        as_finish(epilogue, first, count, block.column, block.columns, sums, AS_STRIP);
    }
}
