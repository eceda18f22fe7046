#include "ordering.h"

/* Below this share of a row, keeping a heap of the best beats sorting it all. */
enum { HEAP_SHARE = 8, ELEMENTS_PER_TASK = 512 };

typedef struct {
    u64 key;
    i64 position;
} entry;

/* An unsigned integer that orders as the element does, with NaN last and both zeros equal. */
static u64 key_of(const void *x, i64 i, int kind, int size) {
    const u64 sign = (u64)1 << (8 * size - 1), all = sign | (sign - 1);
    u64 bits = size == 1   ? ((const u8 *)x)[i]
               : size == 2 ? ((const u16 *)x)[i]
               : size == 4 ? ((const u32 *)x)[i]
                           : ((const u64 *)x)[i];
    if (kind != 'f') return kind == 'i' ? bits ^ sign : bits;
    if ((bits & ~sign) > (size == 4 ? 0x7f800000 : 0x7ff0000000000000)) return all;
    return bits > sign ? bits ^ all : bits | sign;
}

static int before(entry a, entry b) { return a.key < b.key || (a.key == b.key && a.position < b.position); }

/* Returns whichever of the two arrays holds the result. */
static entry *merge_sort(entry *from, entry *to, i64 length) {
    for (i64 run = 1; run < length; run *= 2) {
        for (i64 start = 0; start < length; start += 2 * run) {
            i64 middle = as_min(start + run, length), end = as_min(middle + run, length), a = start, b = middle;
            for (i64 i = start; i < end; i++) to[i] = b == end || (a < middle && before(from[a], from[b])) ? from[a++] : from[b++];
        }
        entry *sorted = to;
        to = from, from = sorted;
    }
    return from;
}

static void sift_down(entry *heap, i64 length, i64 i, entry item) {
    for (i64 child; (child = 2 * i + 1) < length; i = child) {
        child += child + 1 < length && before(heap[child], heap[child + 1]);
        if (!before(item, heap[child])) break;
        heap[i] = heap[child];
    }
    heap[i] = item;
}

/* Moves the `count` least entries to the front, in no order. */
static void keep_least(entry *entries, i64 length, i64 count) {
    for (i64 i = count / 2; i-- > 0;) sift_down(entries, count, i, entries[i]);
    for (i64 i = count; i < length; i++)
        if (before(entries[i], entries[0])) sift_down(entries, count, 0, entries[i]);
}

typedef struct {
    const void *x;
    int kind, size, descending;
    i64 rows, length, count, rows_per_task, *out;
    entry *scratch;
} sort_job;

static void sort_rows(const void *job, i64 task, int worker) {
    const sort_job *s = job;
    entry *entries = s->scratch + 2 * s->length * worker;
    for (i64 row = task * s->rows_per_task; row < as_min((task + 1) * s->rows_per_task, s->rows); row++) {
        for (i64 i = 0; i < s->length; i++)
            entries[i] = (entry){key_of(s->x, row * s->length + i, s->kind, s->size) ^ -(u64)s->descending, i};
        int few = s->count < s->length / HEAP_SHARE;
        if (few) keep_least(entries, s->length, s->count);
        const entry *sorted = merge_sort(entries, entries + s->length, few ? s->count : s->length);
        for (i64 i = 0; i < s->count; i++) s->out[row * s->count + i] = sorted[i].position;
    }
}

int as_sort(as_context *context, const void *x, int kind, int size, i64 rows, i64 length, i64 count, int descending,
            i64 *out) {
    sort_job job = {x, kind, size, descending, rows, length, count, as_ceildiv(ELEMENTS_PER_TASK, length), out, 0};
    i64 tasks = as_ceildiv(rows, job.rows_per_task);
    job.scratch = as_scratch(context, 2 * length * (i64)sizeof(entry) * (tasks > 1 ? context->threads : 1));
    if (!job.scratch) return AS_OUT_OF_MEMORY;
    as_parallel(context, sort_rows, &job, tasks);
    return AS_OK;
}

i64 as_nonzero(const u8 *mask, i64 length, i64 *out) {
    i64 count = 0;
    for (i64 i = 0; i < length; i++) {
        out[count] = i;
        count += mask[i] != 0;
    }
    return count;
}

static f32 shared_length(const f32 *a, const f32 *b) {
    f32 length = (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
    return length > 0 ? length : 0;
}

static f32 overlap_of(const f32 *a, const f32 *b) {
    f32 shared = shared_length(a, b) * shared_length(a + 1, b + 1);
    f32 first = (a[2] - a[0]) * (a[3] - a[1]), second = (b[2] - b[0]) * (b[3] - b[1]);
    return shared / (first + second - shared);
}

i64 as_nms(as_context *context, const f32 *boxes, const f32 *scores, const f32 *overlap, const f32 *threshold,
           i64 batches, i64 classes, i64 length, i64 limit, i64 *out) {
    entry *entries = as_scratch(context, 2 * length * (i64)sizeof(entry));
    if (!entries) return -AS_OUT_OF_MEMORY;
    i64 count = 0;
    for (i64 row = 0; row < batches * classes; row++) {
        const f32 *own = boxes + row / classes * length * 4, *score = scores + row * length;
        i64 candidates = 0, first = count;
        for (i64 i = 0; i < length; i++)
            if (score[i] > *threshold) entries[candidates++] = (entry){~key_of(score, i, 'f', 4), i};
        const entry *sorted = merge_sort(entries, entries + length, candidates);
        for (i64 i = 0; i < candidates && count - first < limit; i++) {
            i64 kept = first, box = sorted[i].position;
            while (kept < count && !(overlap_of(own + 4 * box, own + 4 * out[3 * kept + 2]) > *overlap)) kept++;
            if (kept < count) continue;
            out[3 * count] = row / classes, out[3 * count + 1] = row % classes, out[3 * count + 2] = box;
            count++;
        }
    }
    return count;
}
