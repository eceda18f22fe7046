/* Puts one row in order on one thread, by signed integer keys of AS_KEY_BITS bits.
 *
 * The sort is a stable radix sort from the most significant digit, which leaves alone the buckets that lie beyond the
 * elements wanted. When few of many are wanted, a threshold first keeps all but a few more than that out of it. */
#include "ordering.h"
#include "ordering_lanes.h"

#if AS_KEY_BITS == 32
typedef i32 key;
typedef u32 unsigned_key;
typedef vi32 key_lanes;
#define KEY_MAX __INT32_MAX__
#define INFINITY_BITS 0x7f800000
#define load_keys as_load_i32
#define store_keys as_store_i32
#else
typedef i64 key;
typedef u64 unsigned_key;
typedef vi64 key_lanes;
#define KEY_MAX __INT64_MAX__
#define INFINITY_BITS 0x7ff0000000000000
#define load_keys as_load_i64
#define store_keys as_store_i64
#endif

enum {
    MOST_RANKED = 48,   /* up to this many, comparing every pair beats another digit */
    DIGIT_BITS = 8,
    BUCKETS = 1 << DIGIT_BITS,
    SHORT_CHUNK = 4096, /* keys that are made, and then sifted while they are in the first-level cache */
    SLACK = AS_WORD_BITS, /* every array has room to read whole vectors and words past its end */
};

typedef struct {
    key *keys;
    u32 *positions;
} items;

typedef struct {
    items found, spare, minima;
    key *chunk;
} workspace;

AS_INLINE items items_from(items all, i64 first) { return (items){all.keys + first, all.positions + first}; }

AS_INLINE void copy_items(items to, items from, i64 n) {
    __builtin_memcpy(to.keys, from.keys, n * sizeof(key));
    __builtin_memcpy(to.positions, from.positions, n * sizeof(u32));
}

/* Keys for elements `first` to `first + n`. Both zeros have one key, and so have all NaNs. */
static void make_keys(const as_sortable *rows, i64 first, i64 n, key *restrict keys) {
    const key flip = -(key)rows->descending;
#define CONVERT_EACH(T, bias) \
    for (i64 i = 0; i < n; i++) keys[i] = (key)((const T *)rows->x)[first + i] ^ (bias) ^ flip
    if (rows->kind == 'f') {
        const key *x = (const key *)rows->x + first;
#define CONVERT_FLOATS(lanes)                                                            \
    {                                                                                    \
        key_lanes bits = load_keys(x + i, lanes), magnitude = bits & KEY_MAX;            \
        key_lanes negative = bits < 0, nan = magnitude > INFINITY_BITS;                  \
        key_lanes number = (magnitude ^ negative) - negative;                            \
        store_keys(keys + i, ((number & ~nan) | (nan & KEY_MAX)) ^ flip, AS_LANES);      \
    }
        i64 i = 0;
        for (; i + AS_LANES <= n; i += AS_LANES) CONVERT_FLOATS(AS_LANES)
        if (i < n) CONVERT_FLOATS(n - i)
    } else if (rows->size == sizeof(key)) {
        const key bias = rows->kind == 'i' ? 0 : ~(key)KEY_MAX;
        CONVERT_EACH(key, bias);
#if AS_KEY_BITS == 32
    } else if (rows->size == 2) {
        const key bias = rows->kind == 'i' ? 0x8000 : 0;
        CONVERT_EACH(u16, bias);
    } else {
        const key bias = rows->kind == 'i' ? 0x80 : 0;
        CONVERT_EACH(u8, bias);
#endif
    }
}

/* Sorts a few items into another array, with no branch on their keys: an item's place is how many precede it. */
static void rank(items from, items to, i64 n) {
    for (i64 first = 0; first < n; first += AS_LANES) {
        const i64 end = as_min(first + AS_LANES, n);
        const key_lanes own = load_keys(from.keys + first, AS_LANES);
        key_lanes places = (key_lanes){0} + (key)first, later = (key_lanes)AS_LANE_NUMBERS;
        for (i64 j = 0; j < first; j++) places += from.keys[j] > own;
        for (i64 j = first; j < end; j++, later -= 1) places -= (from.keys[j] < own) | ((from.keys[j] == own) & (later > 0));
        for (i64 j = end; j < n; j++) places -= from.keys[j] < own;
        key place[AS_LANES];
        store_keys(place, places, AS_LANES);
        for (i64 j = first; j < end; j++) to.keys[place[j - first]] = from.keys[j], to.positions[place[j - first]] = from.positions[j];
    }
}

/* Deals items into buckets by the leading digit of the range that their keys span, and gives where each bucket ends.
 * Returns the number of buckets, or 0, having moved nothing, if all the keys are equal. */
static int distribute(items from, items to, i64 n, u32 ends[BUCKETS]) {
    key least = KEY_MAX, greatest = ~(key)KEY_MAX;
    for (i64 i = 0; i < n; i++) {
        least = from.keys[i] < least ? from.keys[i] : least;
        greatest = from.keys[i] > greatest ? from.keys[i] : greatest;
    }
    if (least == greatest) return 0;
    const unsigned_key range = (unsigned_key)greatest - (unsigned_key)least;
    const int digit_bits = as_min(DIGIT_BITS, 61 - __builtin_clzll(n));
    const int shift = as_max(0, 64 - __builtin_clzll(range) - digit_bits), buckets = (range >> shift) + 1;
#define BUCKET_OF(k) (((unsigned_key)(k) - (unsigned_key)least) >> shift)
    __builtin_memset(ends, 0, buckets * sizeof(u32));
    for (i64 i = 0; i < n; i++) ends[BUCKET_OF(from.keys[i])]++;
    for (u32 bucket = 0, start = 0; bucket < (u32)buckets; bucket++) {
        const u32 size = ends[bucket];
        ends[bucket] = start, start += size;
    }
    for (i64 i = 0; i < n; i++) {
        const key k = from.keys[i];
        const u32 place = ends[BUCKET_OF(k)]++;
        to.keys[place] = k, to.positions[place] = from.positions[i];
    }
    return buckets;
}

/* Leaves the least `count` of `n` items, in order, at the front of `from` if `stay`, and otherwise of `other`. */
static void sort(items from, items other, int stay, i64 n, i64 count) {
    if (n <= MOST_RANKED) {
        rank(from, other, n);
        if (stay) copy_items(from, other, n);
        return;
    }
    u32 ends[BUCKETS];
    if (!distribute(from, other, n, ends)) {
        if (!stay) copy_items(other, from, n);
        return;
    }
    for (i64 bucket = 0, start = 0; start < as_min(count, n); start = ends[bucket++])
        if (ends[bucket] > start)
            sort(items_from(other, start), items_from(from, start), !stay, ends[bucket] - start, count - start);
}

AS_INLINE i64 groups_for(i64 count) { return as_round_up(2 * count, AS_LANES); }
AS_INLINE i64 chunk_for(i64 count) { return as_max(SHORT_CHUNK, 8 * groups_for(count)); }
AS_INLINE int worth_sifting(i64 n, i64 count) { return n >= 3 * groups_for(count); }
/* Candidates are cut back to the best `count` once there are more than this. */
AS_INLINE i64 most_candidates(i64 count) { return 2 * count + MOST_RANKED / 2; }

/* A key that at least `count` keys of the chunk do not exceed: that of rank `count` among the least of each group. */
static key threshold_of(const workspace *space, i64 n, i64 count) {
    const i64 groups = groups_for(count);
    for (i64 group = 0; group < groups; group += AS_LANES) {
        key_lanes least = load_keys(space->chunk + group, AS_LANES);
        for (i64 i = group + groups; i + AS_LANES <= n; i += groups) {
            const key_lanes next = load_keys(space->chunk + i, AS_LANES), less = next < least;
            least = (next & less) | (least & ~less);
        }
        store_keys(space->minima.keys + group, least, AS_LANES);
    }
    sort(space->minima, space->spare, 0, groups, count);
    return space->spare.keys[count - 1];
}

/* Appends the keys that are at most `bar` to the `size` candidates, and gives their new number. Once `count` have been
 * appended, a key that only equals the bar comes too late. */
static i64 sift(const workspace *space, i64 first, i64 n, key bar, i64 count, i64 size) {
    const items found = space->found;
    const key *chunk = space->chunk;
    const i64 enough = size + count;
    for (i64 start = 0; start < n; start += AS_WORD_BITS) {
        const key limit = bar - (size >= enough && bar > ~(key)KEY_MAX);
        u64 above = 0;
        AS_UNROLLED for (int i = 0; i < AS_WORD_BITS; i += AS_LANES)
            above |= as_lane_bits(AS_CONVERT(load_keys(chunk + start + i, AS_LANES) > limit, vi32)) << i;
        for (u64 bits = ~above & as_low_bits(n - start); bits; bits &= bits - 1, size++) {
            const i64 i = start + __builtin_ctzll(bits);
            found.keys[size] = chunk[i], found.positions[size] = first + i;
        }
    }
    return size;
}

static void make_items(const as_sortable *rows, i64 row, i64 first, i64 n, items to) {
    make_keys(rows, row * rows->length + first, n, to.keys);
    for (i64 i = 0; i < n; i++) to.positions[i] = first + i;
}

/* The first `count` in order of the `n` elements of a row that begin at `first`, somewhere in the workspace. */
static items best_of(const as_sortable *rows, i64 row, i64 first, i64 n, i64 count, const workspace *space) {
    i64 size = 0;
    if (worth_sifting(n, count)) {
        key bar = KEY_MAX;
        /* While the bar lets many through, as it does on a row that is in the opposite order, each chunk sets its own. */
        int loose = 1;
        for (i64 start = first, end = first + n, chunk = chunk_for(count); start < end; start += chunk) {
            const i64 length = as_min(chunk, end - start), before = size;
            make_keys(rows, row * rows->length + start, length, space->chunk);
            if (loose && worth_sifting(length, count)) bar = as_min(bar, threshold_of(space, length, count));
            size = sift(space, start, length, bar, count, size);
            loose = size - before >= count;
            if (size <= most_candidates(count) || start + length == end) continue;
            sort(space->found, space->spare, 1, size, count);
            size = count;
            if (space->found.keys[count - 1] == ~(key)KEY_MAX) break;
            bar = space->found.keys[count - 1] - 1;
        }
    } else {
        make_items(rows, row, first, size = n, space->found);
    }
    sort(space->found, space->spare, 0, size, count);
    return space->spare;
}

AS_INLINE i64 array_bytes(i64 n, i64 size) { return as_round_up((n + SLACK) * size, AS_ALIGNMENT); }

/* Takes room for `n` items from the `*used` bytes onwards. With no memory, it only counts. */
AS_INLINE items take_items(char *memory, i64 *used, i64 n) {
    const i64 keys = *used, positions = keys + array_bytes(n, sizeof(key));
    *used = positions + array_bytes(n, sizeof(u32));
    return memory ? (items){(key *)(memory + keys), (u32 *)(memory + positions)} : (items){0, 0};
}

/* Lays out what `best_of` needs for up to `n` elements, and gives its bytes. */
static i64 lay_out(workspace *space, char *memory, i64 n, i64 count) {
    const int sifts = worth_sifting(n, count);
    const i64 chunk = sifts ? as_min(n, chunk_for(count)) : 0, room = sifts ? chunk + most_candidates(count) : n;
    i64 used = 0;
    space->found = take_items(memory, &used, room);
    space->spare = take_items(memory, &used, room);
    space->minima = take_items(memory, &used, sifts ? groups_for(count) : 0);
    space->chunk = take_items(memory, &used, chunk).keys;
    return used;
}
