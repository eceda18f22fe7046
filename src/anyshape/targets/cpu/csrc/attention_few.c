/* Attention for a few queries, as in a decoder's step, where reading the keys and values is all of the cost.
 * They are read once and in place. The keys are cut into spans by their number alone; each span has a softmax of
 * its own, and these are merged in order, so that the result does not depend on the threads. */
#include "attention_rows.h"
#include "transpose.h"

#define SHORTEST_SPAN 64
#define STEP 16
#define MASKED -0x1p100f
#define MOST_SPANS 64
#define LINE_FLOATS 16
#define ROWS (AS_REGISTERS == 32 ? AS_TILE_ROWS : 3) /* that share each load of a key */
#define FOURS (AS_LANES / 4)

typedef struct job {
    const as_attention *a;
    as_epilogue epilogue;
    i64 rows, span, spans;
    i64 bundle, bundles; /* a task takes this many groups together */
    f32 *scores;         /* [worker][bundle][rows][span] */
    f32 *widened;        /* [worker][STEP][depth + width] */
    const f32 **queries; /* [worker][bundle][rows] */
    f32 *parts; /* [batch][group][span], each the sums [rows][width], the peaks [rows] and the totals [rows] */
    i64 part_floats;
} job;

AS_INLINE f32 *part_of(const job *j, const as_group *g, i64 span) {
    return j->parts + ((g->batch * j->a->groups + g->index) * j->spans + span) * j->part_floats;
}

/* Rows of keys or values in float32, and how far from each element lies the one to ask for when it is read. */
typedef struct run {
    const f32 *first;
    i64 stride, ahead;
} run;

AS_INLINE run open_run(const as_heads *x, const char *first, const char *later, i64 rows, i64 columns, f32 *room) {
    if (x->type == AS_HEADS_FLOAT32) return (run){(const f32 *)first, x->row, (i64)((u64)later - (u64)first) / 4};
    as_copy_rows(x, first, later, rows, columns, room);
    return (run){room, columns, 0};
}

/* Each load from the cache asks for the line that takes its place in the next step. Spread so evenly, the requests keep
 * memory busy and never hold up the arithmetic. `later` is not read, and may lie past the end. */
AS_INLINE vf32 load_and_ask(const f32 *x, i64 n, const f32 *later) {
    __builtin_prefetch(later, 0, 2);
    return as_load_f32(x, n);
}

AS_INLINE void multiply(vf32 (*sums)[4], int rows, const f32 *const *q, const f32 *const *k, i64 ahead, i64 at,
                        i64 n) {
    vf32 x[ROWS];
    AS_UNROLLED for (int r = 0; r < rows; r++) x[r] = as_load_f32(q[r] + at, n);
    AS_UNROLLED for (int i = 0; i < 4; i++) {
        vf32 y = load_and_ask(k[i] + at, n, k[i] + at + ahead);
        AS_UNROLLED for (int r = 0; r < rows; r++) sums[r][i] += x[r] * y;
    }
}

/* For each row and each four keys, a vector whose every run of four lanes holds a part of their four products.
 * The last key stands in for any that are missing. */
AS_INLINE void multiply_fours(const as_attention *a, int rows, const f32 *const *queries, run from, i64 count,
                              vf32 (*fours)[FOURS]) {
    const i64 depth = a->depth, stride = from.stride, ahead = from.ahead;
    const f32 *q[ROWS], *k = from.first;
    AS_UNROLLED for (int r = 0; r < rows; r++) q[r] = queries[r];
    AS_ROLLED for (int four = 0; four < FOURS; four++) {
        const f32 *keys[4];
        AS_UNROLLED for (int i = 0; i < 4; i++) {
            keys[i] = k;
            if (--count > 0) k += stride;
        }
        vf32 sums[ROWS][4] = {0};
        i64 at = 0;
        AS_ROLLED for (; at + AS_LANES <= depth; at += AS_LANES) multiply(sums, rows, q, keys, ahead, at, AS_LANES);
        if (at < depth) multiply(sums, rows, q, keys, ahead, at, depth - at);
        AS_UNROLLED for (int r = 0; r < rows; r++) {
            vf32 low = AS_ADD_RUNS(sums[r][0], sums[r][1], 1), high = AS_ADD_RUNS(sums[r][2], sums[r][3], 1);
            fours[r][four] = AS_ADD_RUNS(low, high, 2);
        }
    }
}

AS_INLINE vf32 join_fours(const vf32 *fours) {
#if FOURS == 4
    vf32 low = AS_ADD_RUNS(fours[0], fours[1], 4), high = AS_ADD_RUNS(fours[2], fours[3], 4);
    return AS_ADD_RUNS(low, high, 8);
#elif FOURS == 2
    return AS_ADD_RUNS(fours[0], fours[1], 4);
#else
    return fours[0];
#endif
}

/* The scores of some rows for `n` keys, at most a vector's worth. */
static void score(const job *j, const f32 *const *queries, int rows, i64 n, const run *keys, f32 *scores) {
    const as_attention *a = j->a;
    vf32 fours[ROWS][FOURS];
#define MULTIPLY(COUNT, _) \
    if (COUNT <= ROWS) multiply_fours(a, COUNT, queries, *keys, n, fours)
    AS_WITH_TILE_ROWS(rows, 0, MULTIPLY)
    for (int r = 0; r < rows; r++) {
        vf32 s = join_fours(fours[r]) * a->scale;
        *(vf32 *)(scores + r * j->span) = as_select_vf32(as_first_lanes(n), s, as_splat_f32(AS_NO_SCORE));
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

/* Weights [rows][`span`] times `count` values. They are added to the sums unless those are `fresh`. */
typedef struct product {
    const f32 *weights;
    run values;
    i64 span, count;
    int fresh;
} product;

AS_INLINE void gather_tile(const product *p, int rows, int vectors, i64 column, f32 *sums, i64 width) {
    as_tile t;
    const f32 *weights[AS_TILE_ROWS], *v = p->values.first + column;
    AS_UNROLLED for (int r = 0; r < rows; r++) weights[r] = p->weights + r * p->span;
    as_tile_clear(&t, rows, vectors);
    if (!p->fresh) as_tile_load(&t, rows, vectors, sums + column, width);
    AS_ROLLED for (i64 key = 0; key < p->count; key++, v += p->values.stride) {
        vf32 row[AS_TILE_SUMS];
        AS_UNROLLED for (int i = 0; i < vectors; i++) {
            row[i] = load_and_ask(v + i * AS_LANES, AS_LANES, v + p->values.ahead + i * AS_LANES);
        }
        as_tile_step(&t, rows, vectors, weights, key, row);
    }
    as_tile_store(&t, rows, vectors, sums + column, width);
}

static void gather(const product *p, int rows, f32 *sums, i64 width) {
#define GATHER(COUNT, VECTORS) \
    if (COUNT <= ROWS) gather_tile(p, COUNT, VECTORS, column, sums, width)
    i64 column = 0;
    for (int vectors; (vectors = as_min(AS_TILE_VECTORS, (width - column) / AS_LANES)); column += vectors * AS_LANES) {
        AS_WITH_TILE_SHAPE(rows, vectors, GATHER)
    }
    for (i64 r = 0, n = width - column; r < rows && n; r++) {
        vf32 sum = p->fresh ? as_splat_f32(0) : as_load_f32(sums + r * width + column, n);
        for (i64 key = 0; key < p->count; key++) {
            sum += p->weights[r * p->span + key] * as_load_f32(p->values.first + key * p->values.stride + column, n);
        }
        as_store_f32(sums + r * width + column, sum, n);
    }
}

/* Merges a group's parts into the first, and hands that over. */
static void finish_group(const void *argument, i64 task, int worker) {
    (void)worker;
    const job *j = argument;
    const as_attention *a = j->a;
    const as_group group = as_group_at(a, task / a->groups, task % a->groups), *g = &group;
    f32 *result = part_of(j, g, 0);
    for (i64 r = 0; r < j->rows; r++) {
        const f32 *peak = result + j->rows * a->width + r, *total = peak + j->rows;
        union {
            f32 lanes[MOST_SPANS + 1]; /* a sink follows the spans */
            vf32 vectors[MOST_SPANS / AS_LANES + 1];
        } weights;
        i64 vectors = as_ceildiv(j->spans + 1, AS_LANES);
        weights.vectors[vectors - 1] = as_splat_f32(AS_NO_SCORE);
        for (i64 span = 0; span < j->spans; span++) weights.lanes[span] = peak[span * j->part_floats];
        if (a->sinks.data) {
            const f32 *sink;
            as_list_rows(a, &a->sinks, g, r, 1, &sink);
            weights.lanes[j->spans] = *sink;
        }
        f32 greatest, sum;
        weigh(weights.vectors, vectors, &greatest, &sum);
        sum = weights.lanes[j->spans];
        for (i64 span = 0; span < j->spans; span++) sum += weights.lanes[span] * total[span * j->part_floats];
        for (i64 i = 0; i < vectors; i++) weights.vectors[i] *= as_normalizer(a, as_splat_f32(sum));

        f32 *row = result + r * a->width;
        product terms = {weights.lanes, {row, j->part_floats, 0}, .count = j->spans, .fresh = 1};
        gather(&terms, 1, row, a->width);
        as_mend_row(a, g, r, sum, row);
    }
    as_finish_rows(a, j->epilogue, g, 0, j->rows, result);
}

/* A span of the keys of several groups. Both phases take STEP keys through all the groups before the next: where the
 * heads of a key lie side by side, as in a session's cache, that reads memory in order. */
typedef struct piece {
    i64 batch, group, groups, start, count;
    const f32 *const *queries;
    f32 *scores, *widened, *parts;
} piece;

AS_INLINE const char *row_in(const piece *p, const as_heads *x, i64 group, i64 row) {
    return as_row_at(x, p->batch, p->group + group, p->start + row);
}

static void score_piece(const job *j, const piece *p) {
    const as_attention *a = j->a;
    for (i64 step = 0; step < p->count; step += STEP) {
        i64 end = as_min(step + STEP, p->count);
        for (i64 g = 0; g < p->groups; g++) {
            const char *later = end < p->count ? row_in(p, &a->k, g, end) : row_in(p, &a->v, g, 0);
            run keys = open_run(&a->k, row_in(p, &a->k, g, step), later, end - step, a->depth, p->widened);
            for (i64 i = step; i < end; i += AS_LANES, keys.first += AS_LANES * keys.stride) {
                for (i64 r = g * j->rows, last = r + j->rows; r < last; r += ROWS) {
                    score(j, p->queries + r, as_min(ROWS, last - r), as_min(AS_LANES, end - i), &keys,
                          p->scores + r * j->span + i);
                }
            }
        }
    }
}

static void gather_piece(const job *j, const piece *p) {
    const as_attention *a = j->a;
    for (i64 step = 0; step < as_max(p->count, 1); step += STEP) {
        i64 end = as_min(step + STEP, p->count);
        for (i64 g = 0; g < p->groups; g++) {
            const char *later = row_in(p, end < p->count ? &a->v : &a->k, g, end);
            run values = open_run(&a->v, row_in(p, &a->v, g, step), later, end - step, a->width, p->widened);
            f32 *sums = p->parts + g * j->spans * j->part_floats;
            for (i64 r = 0; r < j->rows; r += ROWS) {
                product terms = {p->scores + (g * j->rows + r) * j->span + step, values, j->span, end - step, !step};
                gather(&terms, as_min(ROWS, j->rows - r), sums + r * a->width, a->width);
            }
        }
    }
}

/* Whether the region sends every score of a piece so low that no key of ordinary size could change it. The scores are
 * then those of keys that are 0. One row is enough to rule out most pieces. */
static int is_masked(const job *j, const piece *p, i64 first_row) {
    const i64 rows = p->groups * j->rows;
    for (i64 row = 0, count = 1; row < rows; row += count, count = rows - 1) {
        f32 *scores = p->scores + row * j->span;
        for (i64 r = 0; r < count; r++) {
            for (i64 i = 0; i < p->count; i += AS_LANES) {
                vi32 used = as_first_lanes(p->count - i);
                *(vf32 *)(scores + r * j->span + i) = as_select_vf32(used, as_splat_f32(0), as_splat_f32(AS_NO_SCORE));
            }
        }
        as_run_region(j->a->scores, first_row + row, count, p->start, p->count, scores, j->span);
        vi32 matters = {0};
        for (i64 r = 0; r < count; r++) {
            for (i64 i = 0; i < p->count; i += AS_LANES) matters |= ~(*(vf32 *)(scores + r * j->span + i) < MASKED);
        }
        if (as_any_lane(matters)) return 0;
    }
    return 1;
}

static void attend_piece(const void *argument, i64 task, int worker) {
    const job *j = argument;
    const as_attention *a = j->a;
    const i64 rows = j->rows, span = task / j->bundles % j->spans, start = span * j->span;
    const as_group first = as_group_at(a, task / j->bundles / j->spans, task % j->bundles * j->bundle);
    const f32 **queries = j->queries + worker * j->bundle * rows;
    const piece p = {
        .batch = first.batch,
        .group = first.index,
        .groups = as_min(j->bundle, a->groups - first.index),
        .start = start,
        .count = as_min(j->span, a->keys - start),
        .queries = queries,
        .scores = j->scores + worker * j->bundle * rows * j->span,
        .widened = j->widened + worker * STEP * (a->depth + a->width),
        .parts = part_of(j, &first, span),
    };
    for (as_group g = first; g.index < first.index + p.groups; g.index++, queries += rows) {
        as_list_rows(a, &a->q, &g, 0, rows, queries);
    }
    const i64 first_row = as_region_row(a, &first, 0);
    const int skips = a->skips_masked && a->slope < __builtin_inff() && j->spans > 1 && is_masked(j, &p, first_row);
    if (!skips) {
        score_piece(j, &p);
        as_run_region(a->scores, first_row, p.groups * rows, start, p.count, p.scores, j->span);
    }
    for (i64 g = 0; g < p.groups; g++) {
        f32 *peaks = p.parts + g * j->spans * j->part_floats + rows * a->width, *totals = peaks + rows;
        for (i64 r = 0; r < rows; r++) {
            weigh((vf32 *)(p.scores + (g * rows + r) * j->span), as_ceildiv(p.count, AS_LANES), peaks + r, totals + r);
        }
    }
    as_run_region(a->weights, first_row, p.groups * rows, start, p.count, p.scores, j->span);
    piece taken = p;
    if (skips) taken.count = 0;
    gather_piece(j, &taken);
    for (i64 g = 0; j->spans == 1 && g < p.groups; g++) finish_group(j, first.batch * a->groups + first.index + g, 0);
}

/* Merging costs more with more spans, so there are only 16 until each has 256 keys. */
AS_INLINE i64 span_for(i64 keys) {
    i64 spans = as_min(as_max(keys / 256, 16), MOST_SPANS);
    return as_max(SHORTEST_SPAN, as_ceildiv(keys, spans * STEP) * STEP);
}

int as_attend_few(as_context *context, const as_attention *a, as_epilogue epilogue) {
    job j = {.a = a, .epilogue = epilogue, .rows = a->heads / a->groups * a->queries};
    j.span = span_for(a->keys);
    j.spans = as_max(1, as_ceildiv(a->keys, j.span));
    i64 whole_spans = a->batch * as_max(1, a->keys / j.span), problems = a->batch * a->groups;
    j.bundle = a->k.head < a->k.row ? as_ceildiv(a->groups, as_ceildiv(context->threads, whole_spans)) : 1;
    j.bundles = as_ceildiv(a->groups, j.bundle);
    j.part_floats = as_round_up(j.rows * (a->width + 2), LINE_FLOATS);

    i64 open_rows = context->threads * j.bundle * j.rows;
    i64 widened_floats = context->threads * STEP * (a->depth + a->width);
    f64 part_floats = (f64)problems * j.spans * j.part_floats;
    f64 row_floats = (f64)open_rows * (j.span + sizeof(void *) / sizeof(f32));
    j.scores = as_scratch(context, as_scratch_bytes(row_floats + widened_floats + part_floats));
    if (!j.scores) return AS_OUT_OF_MEMORY;
    j.widened = j.scores + open_rows * j.span;
    j.parts = j.widened + widened_floats;
    j.queries = (const f32 **)(j.parts + (i64)part_floats);

    f64 rows = (f64)problems * j.rows;
    as_run_tasks(context, attend_piece, &j, a->batch * j.spans * j.bundles, rows * a->keys * (a->depth + a->width));
    if (j.spans > 1) as_run_tasks(context, finish_group, &j, problems, rows * j.spans * a->width);
    return AS_OK;
}
