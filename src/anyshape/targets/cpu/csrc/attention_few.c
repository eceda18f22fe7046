/* Attention for a few queries, as in a decoder's step, where reading the keys and values is all of the cost.
 * They are read once and in place. The keys are cut into spans by their number alone; each span is a task with a
 * softmax of its own, and these are merged in order, so that the result does not depend on the threads. */
#include "attention_rows.h"
#include "transpose.h"

#define SHORTEST_SPAN 64
#define MOST_SPANS 64
#define LINE_FLOATS 16

typedef struct job {
    const as_attention *a;
    as_epilogue epilogue;
    i64 rows, span, spans;
    f32 *scores; /* [worker][AS_TILE_ROWS][span] */
    f32 *parts;  /* [batch][group][span], each the sums [rows][width], the peaks [rows] and the totals [rows] */
    i64 part_floats;
} job;

AS_INLINE f32 *part_of(const job *j, const as_group *g, i64 span) {
    return j->parts + ((g->batch * j->a->groups + g->index) * j->spans + span) * j->part_floats;
}

/* Adds to each key's sum its products with `n` elements of a query. The last of `count` keys stands in for the rest. */
AS_INLINE void multiply(vf32 *sums, const f32 *q, const f32 *k, i64 stride, i64 count, i64 n) {
    vf32 x = as_load_f32(q, n);
    AS_UNROLLED for (int i = 0; i < AS_LANES; i++) {
        sums[i] += x * as_load_f32(k, n);
        if (i + 1 < count) k += stride;
    }
}

AS_INLINE vf32 products(const f32 *q, const f32 *k, i64 stride, i64 count, i64 depth) {
    vf32 sums[AS_LANES] = {0};
    AS_ROLLED for (; depth >= AS_LANES; depth -= AS_LANES, q += AS_LANES, k += AS_LANES) {
        multiply(sums, q, k, stride, count, AS_LANES);
    }
    if (depth) multiply(sums, q, k, stride, count, depth);
    return as_sum_rows(sums);
}

AS_INLINE void prefetch_rows(const f32 *x, i64 stride, i64 first, i64 end, i64 columns) {
    for (i64 row = first; row < end; row++) {
        for (i64 i = 0; i < columns; i += LINE_FLOATS) __builtin_prefetch(x + row * stride + i, 0, 2);
    }
}

static void score(const job *j, const as_group *g, const as_query *queries, int rows, i64 key, i64 count, f32 *scores) {
    const as_attention a = *j->a; /* so that the stores below cannot alias it */
    for (i64 end = key + count; key < end; key += AS_LANES, scores += AS_LANES) {
        i64 n = as_min(AS_LANES, end - key);
        const f32 *k = g->k + key * a.k.row;
        for (int r = 0; r < rows; r++) {
            prefetch_rows(g->v + key * a.v.row, a.v.row, n * r / rows, n * (r + 1) / rows, a.width);
            const as_query *query = &queries[r];
            vf32 s = n == AS_LANES ? products(query->q, k, a.k.row, AS_LANES, a.depth)
                                   : products(query->q, k, a.k.row, n, a.depth);
            s *= a.scale;
            if (a.softcap) s = as_capped(&a, s);
            vi32 kept = as_first_lanes(query->visible - key);
            if (query->mask) kept &= as_mask_along_keys(&a, query, key, n);
            s = as_masked(&a, s, query->bias ? as_bias_along_keys(&a, query, key, n) : as_splat_f32(0), kept);
            *(vf32 *)(scores + r * j->span) = as_select_vf32(as_first_lanes(n), s, as_splat_f32(AS_NO_SCORE));
        }
    }
}

/* Turns a row's scores into weights relative to their peak. */
static void weigh(vf32 *scores, i64 vectors, f32 *peak, f32 *total) {
    vf32 peaks = as_splat_f32(AS_NO_SCORE), totals = {0};
    for (i64 i = 0; i < vectors; i++) peaks = as_peak(peaks, scores[i]);
    *peak = as_max_lanes_f32(peaks);
    vf32 origin = as_origin(as_splat_f32(*peak));
    for (i64 i = 0; i < vectors; i++) totals += scores[i] = as_weight(scores[i] - origin);
    *total = as_sum_lanes_f32(totals);
}

static void gather(const f32 *const *weights, int rows, const f32 *v, i64 stride, i64 count, i64 width, f32 *sums) {
#define GATHER(ROWS, VECTORS)                                                         \
    {                                                                                 \
        as_tile t;                                                                    \
        as_tile_clear(&t, ROWS, VECTORS);                                             \
        as_tile_accumulate(&t, ROWS, VECTORS, weights, 1, v + column, stride, count); \
        as_tile_store(&t, ROWS, VECTORS, sums + column, width);                       \
    }
    i64 column = 0;
    for (int vectors; (vectors = as_min(AS_TILE_VECTORS, (width - column) / AS_LANES)); column += vectors * AS_LANES) {
        AS_WITH_TILE_SHAPE(rows, vectors, GATHER)
    }
    for (int r = 0; r < rows && column < width; r++) {
        vf32 sum = {0};
        for (i64 key = 0; key < count; key++) sum += weights[r][key] * as_load_f32(v + key * stride + column, width - column);
        as_store_f32(sums + r * width + column, sum, width - column);
    }
}

/* Merges a group's parts into the first, and hands that over. */
static void finish(const job *j, const as_group *g) {
    const as_attention *a = j->a;
    f32 *result = part_of(j, g, 0);
    for (i64 r = 0; r < j->rows; r++) {
        const f32 *peak = result + j->rows * a->width + r, *total = peak + j->rows;
        union {
            f32 lanes[MOST_SPANS];
            vf32 vectors[MOST_SPANS / AS_LANES];
        } weights;
        i64 vectors = as_ceildiv(j->spans, AS_LANES);
        weights.vectors[vectors - 1] = as_splat_f32(AS_NO_SCORE);
        for (i64 span = 0; span < j->spans; span++) weights.lanes[span] = peak[span * j->part_floats];
        f32 greatest, sum;
        weigh(weights.vectors, vectors, &greatest, &sum);
        sum = 0;
        for (i64 span = 0; span < j->spans; span++) sum += weights.lanes[span] * total[span * j->part_floats];
        for (i64 i = 0; i < vectors; i++) weights.vectors[i] *= as_normalizer(a, as_splat_f32(sum));

        f32 *row = result + r * a->width;
        gather(&(const f32 *){weights.lanes}, 1, row, j->part_floats, j->spans, a->width, row);
        if (a->zeroed == AS_ZERO_NAN && sum != sum) as_weigh_by_zero(a, g, row);
    }
    as_finish_rows(a, j->epilogue, g, 0, j->rows, result);
}

static void finish_group(const void *argument, i64 task, int worker) {
    (void)worker;
    const job *j = argument;
    as_group g = as_group_at(j->a, task / j->a->groups, task % j->a->groups);
    finish(j, &g);
}

static void attend_span(const void *argument, i64 task, int worker) {
    const job *j = argument;
    const as_attention *a = j->a;
    i64 span = task / a->groups % j->spans, key = span * j->span, count = as_min(j->span, a->keys - key);
    as_group g = as_group_at(a, task / a->groups / j->spans, task % a->groups);
    f32 *scores = j->scores + worker * AS_TILE_ROWS * j->span;
    f32 *sums = part_of(j, &g, span), *peaks = sums + j->rows * a->width, *totals = peaks + j->rows;
    for (i64 row = 0; row < j->rows; row += AS_TILE_ROWS) {
        int rows = as_min(AS_TILE_ROWS, j->rows - row);
        as_query queries[AS_TILE_ROWS];
        const f32 *weights[AS_TILE_ROWS];
        as_list_queries(a, &g, row, rows, queries);
        score(j, &g, queries, rows, key, count, scores);
        for (int r = 0; r < rows; r++) {
            weigh((vf32 *)(scores + r * j->span), as_ceildiv(count, AS_LANES), peaks + row + r, totals + row + r);
            weights[r] = scores + r * j->span;
        }
        gather(weights, rows, g.v + key * a->v.row, a->v.row, count, a->width, sums + row * a->width);
    }
    if (j->spans == 1) finish(j, &g);
}

int as_attend_few(as_context *context, const as_attention *a, as_epilogue epilogue) {
    job j = {.a = a, .epilogue = epilogue, .rows = a->heads / a->groups * a->queries};
    j.span = as_max(1, as_ceildiv(a->keys, SHORTEST_SPAN * MOST_SPANS)) * SHORTEST_SPAN;
    j.spans = as_max(1, as_ceildiv(a->keys, j.span));
    j.part_floats = as_ceildiv(j.rows * (a->width + 2), LINE_FLOATS) * LINE_FLOATS;
    i64 problems = a->batch * a->groups, score_floats = context->threads * AS_TILE_ROWS * j.span;
    j.scores = as_scratch(context, as_scratch_bytes(score_floats + (f64)problems * j.spans * j.part_floats));
    if (!j.scores) return AS_OUT_OF_MEMORY;
    j.parts = j.scores + score_floats;

    f64 rows = (f64)problems * j.rows;
    as_run_tasks(context, attend_span, &j, problems * j.spans, rows * a->keys * (a->depth + a->width));
    if (j.spans > 1) as_run_tasks(context, finish_group, &j, problems, rows * j.spans * a->width);
    return AS_OK;
}
