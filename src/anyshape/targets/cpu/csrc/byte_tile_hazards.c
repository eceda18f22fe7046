/* Products that meet in 16 bits cannot overflow, whatever the weights, if their activations add up to at most 256. */
#include "byte_tile.h"

#define MOST_TOTAL 256
/* Past one hazard in this many words, their corrections cost more than pairing saves. */
#define WORDS_PER_PAIRED_HAZARD 48

typedef u16 halves __attribute__((vector_size(sizeof(vi32))));
typedef u64 pairs __attribute__((vector_size(sizeof(vi32))));

/* One bit for each lane that is not zero. */
AS_INLINE u32 lanes_set(vi32 x) {
    u32 bits = 0;
#if AS_LANES == 16
    u16 mask;
    __asm__("vptestmd %1, %1, %0" : "=k"(mask) : "v"(x));
    bits = mask;
#elif defined(__AVX2__)
    __asm__("vmovmskps %1, %0" : "=r"(bits) : "x"(x != 0));
#else
    for (int i = 0; i < AS_LANES; i++) bits |= (u32)(x[i] != 0) << i;
#endif
    return bits;
}

/* Gives the end of the list, or null once that is past `most`. */
AS_INLINE as_hazard *scan(const as_byte_weights *w, const u8 *const *pointers, i64 rows, int is_paired,
                          as_hazard *found, const as_hazard *most) {
    for (i64 first = 0; first < w->segments * AS_TILE_ROWS; first += AS_TILE_ROWS) {
        for (i64 p = first; p < first + rows; p++) {
            for (i64 k = 0; k < w->words; k += AS_LANES) {
                halves x = (halves)as_load_i32((const i32 *)pointers[p] + k, w->words - k);
                halves total = (x & 255) + (x >> 8);
                if (is_paired) total = (halves)(((pairs)total + ((pairs)total >> 32)) & 0xffffffff);
                /* Only a total that is too large reaches twice the limit. */
                vi32 excess = (vi32)((total + (MOST_TOTAL - 1)) & (u16)-(2 * MOST_TOTAL));
                for (u32 bits = lanes_set(excess); bits; bits &= bits - 1) {
                    *found++ = (as_hazard){(i32)p, (i32)k + __builtin_ctz(bits)};
                }
            }
            if (is_paired && found > most) return 0;
        }
    }
    return found;
}

as_hazards as_find_hazards(const as_byte_weights *w, const u8 *const *pointers, i64 rows, as_hazard *room) {
    i64 allowed = rows * w->segments * w->words / WORDS_PER_PAIRED_HAZARD;
    const as_hazard *end = scan(w, pointers, rows, 1, room, room + allowed);
    return (as_hazards){room, end ? end : scan(w, pointers, rows, 0, room, 0), end != 0};
}
