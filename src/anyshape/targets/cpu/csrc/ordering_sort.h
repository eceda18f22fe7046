/* The body of `AS_SORT`, which shares the sorting between threads: by rows, or else within each row. */
#include "ordering_rows.h"

enum { ELEMENTS_PER_TASK = 2048, LEAST_SIFTED_PART = 16384, LEAST_SHARED_SORT = 4096 };
/* Up to this many of rows this short are picked by insertion, with a row in each lane. */
enum { MOST_INSERTED = 4, SHORT_ROW = 64 };

typedef struct {
    const as_sortable *rows;
    i64 count, *out;
    char *scratch;     /* a workspace for each worker, for `longest` elements */
    i64 worker_bytes, longest;
    i64 rows_per_task; /* when tasks take whole rows; the rest is for when they share `row` */
    i64 row, parts;
    items whole, spare;
    u32 ends[BUCKETS];
} sort_job;

AS_INLINE workspace workspace_of(const sort_job *job, int worker) {
    workspace space;
    lay_out(&space, job->scratch + worker * job->worker_bytes, job->longest, job->count);
    return space;
}

AS_INLINE void write_positions(i64 *restrict out, items sorted, i64 count) {
    for (i64 i = 0; i < count; i++) out[i] = sorted.positions[i];
}

static void sort_rows(const void *argument, i64 task, int worker) {
    const sort_job *job = argument;
    const workspace space = workspace_of(job, worker);
    for (i64 row = task * job->rows_per_task; row < as_min((task + 1) * job->rows_per_task, job->rows->rows); row++)
        write_positions(job->out + row * job->count, best_of(job->rows, row, 0, job->longest, job->count, &space), job->count);
}

AS_INLINE void exchange_where(key_lanes mask, key_lanes *a, key_lanes *b) {
    const key_lanes change = (*a ^ *b) & mask;
    *a ^= change, *b ^= change;
}

/* `keys` holds AS_LANES rows, of which the first `rows` are real. */
AS_INLINE void insert_each(const key *keys, i64 rows, i64 length, const int count, i64 *out) {
    key_lanes best[MOST_INSERTED] = {0}, positions[MOST_INSERTED] = {0};
    for (i64 i = 0; i < length; i++) {
        key_lanes column;
        AS_UNROLLED for (int lane = 0; lane < AS_LANES; lane++) column[lane] = keys[lane * length + i];
        key_lanes moving = column, position = (key_lanes){0} + (key)i;
        AS_UNROLLED for (int place = 0; place < count; place++) {
            const key_lanes displaces = (column < best[place]) | -(key)(place >= i);
            exchange_where(displaces, &best[place], &moving);
            exchange_where(displaces, &positions[place], &position);
        }
    }
    AS_UNROLLED for (int place = 0; place < count; place++) {
        key lanes[AS_LANES];
        store_keys(lanes, positions[place], AS_LANES);
        for (i64 row = 0; row < rows; row++) out[row * count + place] = lanes[row];
    }
}

static void pick_from_short_rows(const void *argument, i64 task, int worker) {
    (void)worker;
    const sort_job *job = argument;
    const i64 length = job->rows->length, end = as_min((task + 1) * job->rows_per_task, job->rows->rows);
    key keys[AS_LANES * (SHORT_ROW + 1)] = {0};
    for (i64 row = task * job->rows_per_task; row < end; row += AS_LANES) {
        const i64 rows = as_min(AS_LANES, end - row);
        i64 *out = job->out + row * job->count;
        make_keys(job->rows, row * length, rows * length, keys);
        switch (job->count) {
        case 1: insert_each(keys, rows, length, 1, out); break;
        case 2: insert_each(keys, rows, length, 2, out); break;
        case 3: insert_each(keys, rows, length, 3, out); break;
        default: insert_each(keys, rows, length, MOST_INSERTED, out);
        }
    }
}

static void sift_part(const void *argument, i64 part, int worker) {
    const sort_job *job = argument;
    const workspace space = workspace_of(job, worker);
    const i64 first = job->rows->length * part / job->parts, end = job->rows->length * (part + 1) / job->parts;
    const items best = best_of(job->rows, job->row, first, end - first, job->count, &space);
    copy_items(items_from(job->whole, part * job->count), best, job->count);
}

static void sort_bucket(const void *argument, i64 bucket, int worker) {
    (void)worker;
    const sort_job *job = argument;
    const i64 start = bucket ? job->ends[bucket - 1] : 0, n = job->ends[bucket] - start;
    if (start >= job->count) return;
    sort(items_from(job->spare, start), items_from(job->whole, start), 0, n, job->count - start);
    write_positions(job->out + job->row * job->count + start, items_from(job->whole, start), as_min(n, job->count - start));
}

/* Room for `workers` workspaces, and for two arrays of `shared` items. */
static int reserve(as_context *context, sort_job *job, i64 workers, i64 shared) {
    workspace unplaced;
    job->worker_bytes = lay_out(&unplaced, 0, job->longest, job->count);
    i64 used = workers * job->worker_bytes, shared_bytes = 0;
    take_items(0, &shared_bytes, shared);
    job->scratch = as_scratch(context, used + 2 * shared_bytes);
    job->whole = take_items(job->scratch, &used, shared);
    job->spare = take_items(job->scratch, &used, shared);
    return job->scratch != 0;
}

static int by_rows(as_context *context, sort_job *job) {
    job->longest = job->rows->length;
    const int inserts = job->longest <= SHORT_ROW && job->count <= MOST_INSERTED;
    job->rows_per_task = as_ceildiv(ELEMENTS_PER_TASK, job->longest) * (inserts ? AS_LANES : 1);
    const i64 tasks = as_ceildiv(job->rows->rows, job->rows_per_task);
    if (!reserve(context, job, tasks > 1 ? context->threads : 1, 0)) return AS_OUT_OF_MEMORY;
    as_parallel(context, inserts ? pick_from_short_rows : sort_rows, job, tasks);
    return AS_OK;
}

/* The best of a row are among the best of its parts. */
static int by_parts(as_context *context, sort_job *job) {
    job->longest = as_ceildiv(job->rows->length, job->parts);
    if (!reserve(context, job, context->threads, job->parts * job->count)) return AS_OUT_OF_MEMORY;
    for (job->row = 0; job->row < job->rows->rows; job->row++) {
        as_parallel(context, sift_part, job, job->parts);
        sort(job->whole, job->spare, 0, job->parts * job->count, job->count);
        write_positions(job->out + job->row * job->count, job->spare, job->count);
    }
    return AS_OK;
}

static int by_buckets(as_context *context, sort_job *job) {
    const i64 length = job->rows->length;
    if (!reserve(context, job, 0, length)) return AS_OUT_OF_MEMORY;
    for (job->row = 0; job->row < job->rows->rows; job->row++) {
        make_items(job->rows, job->row, 0, length, job->whole);
        const int buckets = distribute(job->whole, job->spare, length, job->ends);
        if (!buckets) write_positions(job->out + job->row * job->count, job->whole, job->count);
        as_parallel(context, sort_bucket, job, buckets);
    }
    return AS_OK;
}

int AS_SORT(as_context *context, const as_sortable *rows, i64 count, i64 *out) {
    if (rows->length > __UINT32_MAX__) {
        const char *const text[] = {"this model sorts a row of ", " elements, but a row can have at most ", "."};
        return as_fail(context, AS_SHAPE_ERROR, 2, text, (i64[]){rows->length, __UINT32_MAX__});
    }
    sort_job job = {.rows = rows, .count = count, .out = out};
    if (rows->rows >= context->threads) return by_rows(context, &job);
    job.parts = as_min(context->threads, rows->length / LEAST_SIFTED_PART);
    if (job.parts > 1 && worth_sifting(rows->length / job.parts, count)) return by_parts(context, &job);
    if (rows->length >= LEAST_SHARED_SORT && !worth_sifting(rows->length, 4 * count)) return by_buckets(context, &job);
    return by_rows(context, &job);
}
