/* Non-maximum suppression. Threads take whole classes, and sort only about as many candidates as they look at. */
#define AS_KEY_BITS 32
#include "nms.h"
#include "ordering_rows.h"

enum { SCORES_PER_TASK = 4096, LEAST_SORTED = 256 };

typedef struct {
    const f32 *boxes, *scores;
    f32 overlap, threshold;
    i64 rows, classes, length, limit, rows_per_task;
    u32 *kept; /* for each row, a count and then room for `limit` boxes */
    char *scratch;
    i64 worker_bytes;
} nms_job;

/* AS_LANES of the boxes that a class has kept. */
typedef struct {
    vf32 low[2], high[2], area;
} box_lanes;

/* Lists the boxes whose score is above the threshold, and gives their number. */
static i64 find_candidates(const f32 *scores, i64 length, f32 threshold, u32 *boxes, f32 *their_scores) {
    i64 size = 0;
    for (i64 start = 0; start < length; start += AS_WORD_BITS) {
        u64 bits = 0;
        if (start + AS_WORD_BITS <= length) {
            AS_UNROLLED for (int i = 0; i < AS_WORD_BITS; i += AS_LANES)
                bits |= as_lane_bits(as_load_f32(scores + start + i, AS_LANES) > threshold) << i;
        } else {
            for (int i = 0; start + i < length; i++) bits |= (u64)(scores[start + i] > threshold) << i;
        }
        for (; bits; bits &= bits - 1, size++) {
            boxes[size] = start + __builtin_ctzll(bits);
            their_scores[size] = scores[boxes[size]];
        }
    }
    return size;
}

AS_INLINE vf32 shared_length(const f32 *box, const box_lanes *kept, int axis) {
    const vf32 low = as_splat_f32(box[axis]), high = as_splat_f32(box[axis + 2]);
    const vf32 length = as_select_vf32(high < kept->high[axis], high, kept->high[axis]) -
                        as_select_vf32(low > kept->low[axis], low, kept->low[axis]);
    return (vf32)((vi32)length & (length > 0));
}

/* Adds a box to the `count` that are kept, unless one of them overlaps it by too much. Returns whether it did. */
static int keep(const f32 *box, box_lanes *kept, i64 count, f32 overlap) {
    const f32 area = (box[2] - box[0]) * (box[3] - box[1]);
    for (i64 first = 0; first < count; first += AS_LANES) {
        const box_lanes *some = kept + first / AS_LANES;
        const vf32 shared = shared_length(box, some, 0) * shared_length(box, some, 1);
        if (as_lane_bits(shared / (area + some->area - shared) > overlap)) return 0;
    }
    box_lanes *last = kept + count / AS_LANES;
    const int lane = count % AS_LANES;
    /* A lane whose area is NaN suppresses nothing. */
    if (!lane) *last = (box_lanes){.area = as_splat_f32(__builtin_nanf(""))};
    for (int axis = 0; axis < 2; axis++) last->low[axis][lane] = box[axis], last->high[axis][lane] = box[axis + 2];
    last->area[lane] = area;
    return 1;
}

AS_INLINE i64 box_bytes(i64 limit) { return array_bytes(as_round_up(limit, AS_LANES), 5 * sizeof(f32)); }

/* Room for any `best_of` among `length` elements, whatever its count. */
static i64 sorting_bytes(i64 length) {
    i64 used = 0;
    take_items(0, &used, 2 * length + MOST_RANKED);
    return 4 * used;
}

static void suppress_rows(const void *argument, i64 task, int worker) {
    const nms_job *job = argument;
    char *memory = job->scratch + worker * job->worker_bytes;
    i64 used = box_bytes(job->limit);
    const items candidates = take_items(memory, &used, job->length);
    for (i64 row = task * job->rows_per_task; row < as_min((task + 1) * job->rows_per_task, job->rows); row++) {
        const f32 *boxes = job->boxes + row / job->classes * job->length * 4, *scores = job->scores + row * job->length;
        const i64 size = find_candidates(scores, job->length, job->threshold, candidates.positions, (f32 *)candidates.keys);
        const as_sortable sortable = {candidates.keys, 'f', sizeof(f32), 1, 1, size};
        u32 *kept = job->kept + row * (job->limit + 1);
        i64 count = 0, seen = 0;
        while (seen < size && count < job->limit) {
            const i64 wanted = as_min(size, as_max(8 * seen, as_max(LEAST_SORTED, 2 * job->limit)));
            workspace space;
            lay_out(&space, memory + used, size, wanted);
            for (const items best = best_of(&sortable, 0, 0, size, wanted, &space); seen < wanted && count < job->limit; seen++) {
                const i64 box = candidates.positions[best.positions[seen]];
                if (keep(boxes + 4 * box, (box_lanes *)memory, count, job->overlap)) kept[++count] = box;
            }
        }
        kept[0] = count;
    }
}

i64 as_nms(as_context *context, const f32 *boxes, const f32 *scores, const f32 *overlap, const f32 *threshold,
           i64 batches, i64 classes, i64 length, i64 limit, i64 *out) {
    limit = as_min(limit, length);
    if (limit <= 0) return 0;
    nms_job job = {boxes, scores, *overlap, *threshold, batches * classes, classes, length, limit,
                   .rows_per_task = as_ceildiv(SCORES_PER_TASK, length)};
    job.worker_bytes = box_bytes(limit) + sorting_bytes(length);
    take_items(0, &job.worker_bytes, length);
    const i64 tasks = as_ceildiv(job.rows, job.rows_per_task), workers = tasks > 1 ? context->threads : 1;
    job.scratch = as_scratch(context, workers * job.worker_bytes + job.rows * (limit + 1) * sizeof(u32));
    if (!job.scratch) return -AS_OUT_OF_MEMORY;
    job.kept = (u32 *)(job.scratch + workers * job.worker_bytes);
    as_parallel(context, suppress_rows, &job, tasks);
    i64 total = 0;
    for (i64 row = 0; row < job.rows; row++) {
        const u32 *kept = job.kept + row * (limit + 1);
        for (u32 i = 1; i <= kept[0]; i++, total++, out += 3) out[0] = row / classes, out[1] = row % classes, out[2] = kept[i];
    }
    return total;
}
