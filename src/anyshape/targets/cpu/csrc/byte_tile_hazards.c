/* Products that meet in 16 bits cannot overflow in any column if they would not with the largest weights of each row. */
#include "byte_tile.h"

#ifdef __AVX2__

/* One bit for each lane in which a half has saturated. */
AS_INLINE u32 saturated(vi32 x) {
    typedef i16 halves __attribute__((vector_size(sizeof x)));
    x = (vi32)((halves)x == -32768);
#if AS_LANES == 16
    u16 bits;
    __asm__("vptestmd %1, %1, %0" : "=k"(bits) : "v"(x));
#else
    u32 bits;
    __asm__("vmovmskps %1, %0" : "=r"(bits) : "x"(x != 0));
#endif
    return bits;
}

/* One bit for the first word of each run that may overflow. */
AS_INLINE u32 risky_runs(vi32 activations, vi32 ceilings, int run) {
    vi32 total, other;
    __asm__("vpmaddubsw %2, %1, %0" : "=v"(total) : "v"(activations), "v"(ceilings));
    if (run >= 2) __asm__("vpshufd $0xb1, %0, %1; vpaddsw %1, %0, %0" : "+v"(total), "=&v"(other));
    if (run == 4) __asm__("vpshufd $0x4e, %0, %1; vpaddsw %1, %0, %0" : "+v"(total), "=&v"(other));
    return saturated(total) & 0xffff / ((1 << run) - 1);
}

/* Gives the end of the list, or null once that is past `most`. */
AS_INLINE as_hazard *scan(const as_byte_weights *w, const u8 *const *pointers, i64 rows, int run, as_hazard *found,
                          const as_hazard *most) {
    const i64 words = w->words, end = w->segments * AS_TILE_ROWS;
    const i32 *row = as_after_panels(w);
    for (i64 first = 0; first < end; first += AS_TILE_ROWS, row += words) {
        for (i64 k = 0; k < words; k += AS_LANES) {
            vi32 ceilings = as_load_i32(row + k, words - k);
            for (i64 p = first; p < first + rows; p++) {
                u32 bits = risky_runs(as_load_i32((const i32 *)pointers[p] + k, words - k), ceilings, run);
                for (; bits; bits &= bits - 1) *found++ = (as_hazard){(i32)p, (i32)k + __builtin_ctz(bits)};
            }
            if (run > 1 && found > most) return 0;
        }
    }
    return found;
}

/* Past one hazard in this many words, their corrections cost more than the longer run saves. */
enum { WORDS_PER_HAZARD_OF_TWO = 48, WORDS_PER_HAZARD_OF_FOUR = 160 };

as_hazards as_find_hazards(const as_byte_weights *w, const u8 *const *pointers, i64 rows, as_hazard *room) {
    i64 words = rows * w->segments * w->words;
    const as_hazard *end = 0;
    if (rows == AS_TILE_ROWS && w->words % 4 == 0 && w->columns % AS_PANEL == 0) {
        if ((end = scan(w, pointers, rows, 4, room, room + words / WORDS_PER_HAZARD_OF_FOUR)))
            return (as_hazards){room, end, 4};
    }
    if ((end = scan(w, pointers, rows, 2, room, room + words / WORDS_PER_HAZARD_OF_TWO)))
        return (as_hazards){room, end, 2};
    return (as_hazards){room, scan(w, pointers, rows, 1, room, 0), 1};
}

#endif
