/* Attention for many queries. A task takes a block of rows through all the keys, a span at a time, keeping a running
 * softmax. Rows lie along the vector lanes: so the softmax needs no sum across lanes, and keys and values are only
 * ever broadcast, which suits any head size. */
#include "attention_rows.h"
#include "transpose.h"

#define SPAN 96  /* keys */
#define BLOCK 64 /* rows */
#define PANELS (BLOCK / AS_PANEL)

/* The keys and values that a worker used last. Its next task usually has the same. */
typedef struct head {
    i64 problem;
    const f32 *k, *v;
    i64 k_stride, v_stride;
    f32 magnitude; /* the greatest in `k`, and not finite if any in `k` or `v` is not; negative until it is needed */
} head;

/* Up to AS_PANEL rows. `q` is [depth][AS_PANEL], scaled, and `sums` is [width][AS_PANEL]. */
typedef struct panel {
    vf32 peak[AS_TILE_VECTORS], total[AS_TILE_VECTORS];
    f32 *q, *sums;
    const as_query *queries; /* the last is repeated to fill its vector */
    int rows, vectors;
    f32 magnitude; /* the greatest in `q`; negative until it is needed */
} panel;

typedef struct job {
    const as_attention *a;
    as_epilogue epilogue;
    i64 rows, blocks;
    int copies; /* whether the keys and values are narrow, or are read often enough to be worth making dense */
    f32 *scratch;
    i64 worker_floats;
} job;

/* What the masks do to a panel's scores for a span of keys. */
typedef struct effect {
    int biases, masks, cuts; /* whether the bias, the mask and causality change any */
    int keeps;               /* whether any may be kept */
    f32 greatest_bias;       /* NaN if any is */
} effect;

AS_INLINE i64 whole_lines(i64 floats) { return as_ceildiv(floats, AS_ALIGNMENT / 4) * (AS_ALIGNMENT / 4); }

AS_INLINE vf32 *vector_at(f32 *matrix, i64 row, int vector) { return (vf32 *)(matrix + row * AS_PANEL) + vector; }

AS_INLINE int any_lane(vi32 mask) { return as_sum_lanes_f32(AS_CONVERT(mask, vf32)) != 0; }

void as_copy_rows(const as_heads *given, const char *from, const char *later, i64 rows, i64 columns, f32 *to) {
    const as_heads x = *given;
    const i64 size = x.type == AS_HEADS_FLOAT32 ? 4 : 2;
    for (i64 row = 0; row < rows; row++, to += columns, from += x.row * size, later += x.row * size) {
        i64 i = 0;
        for (; i + AS_LANES <= columns; i += AS_LANES) {
            __builtin_prefetch(later + i * size, 0, 2);
            as_store_f32(to + i, as_load_stored(&x, from, i, AS_LANES), AS_LANES);
        }
        if (i < columns) as_store_f32(to + i, as_load_stored(&x, from, i, columns - i), columns - i);
    }
}

/* The greatest absolute value, with NaN above infinity: which is the order of their bits. */
static f32 magnitude(const f32 *x, i64 stride, i64 rows, i64 columns) {
    vi32 most = {0};
    for (i64 row = 0; row < rows; row++, x += stride) {
        for (i64 i = 0; i < columns; i += AS_LANES) {
            vi32 bits = (vi32)as_load_f32(x + i, columns - i) & 0x7fffffff;
            most = as_select_vi32(bits > most, bits, most);
        }
    }
    return as_max_lanes_f32((vf32)most);
}

static void open_head(const job *j, const as_group *g, i64 problem, head *h, f32 *room) {
    const as_attention *a = j->a;
    const char *k = as_row_at(&a->k, g->batch, g->index, 0), *v = as_row_at(&a->v, g->batch, g->index, 0);
    *h = (head){problem, (const f32 *)k, (const f32 *)v, a->k.row, a->v.row, -1};
    if (!j->copies) return;
    f32 *values = room + whole_lines(a->keys * a->depth);
    as_copy_rows(&a->k, k, v, a->keys, a->depth, room);
    as_copy_rows(&a->v, v, v, a->keys, a->width, values);
    *h = (head){problem, room, values, a->depth, a->width, -1};
}

static void open_panel(const as_attention *a, panel *p) {
    p->magnitude = -1;
    for (int v = 0; v < p->vectors; v++) {
        p->peak[v] = as_splat_f32(AS_NO_SCORE), p->total[v] = as_splat_f32(0);
        for (i64 i = 0; i < a->width; i++) *vector_at(p->sums, i, v) = as_splat_f32(0);
        for (i64 i = 0; i < a->depth; i += AS_LANES) {
            vf32 square[AS_LANES];
            const as_query *queries = p->queries + v * AS_LANES;
            AS_UNROLLED for (int r = 0; r < AS_LANES; r++) square[r] = as_load_f32(queries[r].q + i, a->depth - i);
            as_transpose(square);
            AS_UNROLLED for (int r = 0; r < AS_LANES; r++) *vector_at(p->q, i + r, v) = square[r] * a->scale;
        }
    }
}

static effect survey(const as_attention *a, const panel *p, i64 key, i64 count) {
    const as_query *queries = p->queries;
    effect e = {.cuts = queries[0].visible < key + count, .keeps = queries[p->rows - 1].visible > key};
    if (a->bias.data) {
        vf32 greatest = as_splat_f32(AS_NO_SCORE), sum = {0};
        vi32 bits = {0};
        for (int r = 0; r < p->rows; r++) {
            if (r && queries[r].bias == queries[r - 1].bias) continue;
            for (i64 i = 0; i < count; i += AS_LANES) {
                vf32 bias = as_bias_along_keys(a, &queries[r], key + i, count - i);
                bits |= (vi32)bias, sum += bias;
                if (count - i < AS_LANES) bias = as_select_vf32(as_first_lanes(count - i), bias, greatest);
                greatest = as_peak(greatest, bias);
            }
        }
        e.biases = any_lane(bits << 1 != 0);
        e.greatest_bias = any_lane(sum != sum) ? __builtin_nanf("") : as_max_lanes_f32(greatest);
    }
    if (a->mask.data && e.keeps) {
        vi32 kept = {0}, hidden = {0};
        for (int r = 0; r < p->rows; r++) {
            if (r && queries[r].mask == queries[r - 1].mask) continue;
            for (i64 i = 0; i < count; i += AS_LANES) {
                vi32 mask = as_mask_along_keys(a, &queries[r], key + i, count - i);
                kept |= mask, hidden |= ~mask & as_first_lanes(count - i);
            }
        }
        e.masks = any_lane(hidden), e.keeps = any_lane(kept);
    }
    return e;
}

/* Whether every score of the span is certain to weigh 0 in a product with finite values, so that it changes nothing. */
static int negligible(const as_attention *a, head *h, panel *p, effect e) {
    f32 kept = e.keeps ? e.greatest_bias : AS_NO_SCORE;
    f32 hidden = e.masks || e.cuts ? a->fill + (a->hiding == AS_HIDE_REPLACE ? 0 : e.greatest_bias) : AS_NO_SCORE;
    if (!(kept < AS_NEGLIGIBLE && hidden < AS_NEGLIGIBLE)) return 0;
    if (h->magnitude < 0) {
        h->magnitude = magnitude(h->k, h->k_stride, a->keys, a->depth);
        h->magnitude += 0 * magnitude(h->v, h->v_stride, a->keys, a->width);
    }
    if (p->magnitude < 0) p->magnitude = magnitude(p->q, AS_PANEL, a->depth, p->vectors * AS_LANES);
    f32 reach = 2 * a->depth * h->magnitude * p->magnitude; /* of any product, with room for its rounding */
    vi32 matters = {0};
    for (int v = 0; v < p->vectors; v++) {
        vf32 origin = as_origin(p->peak[v]);
        vi32 below = (kept + reach - origin < AS_NEGLIGIBLE) & (hidden + reach - origin < AS_NEGLIGIBLE);
        vi32 empty = p->peak[v] == AS_NO_SCORE;
        matters |= kept == AS_NO_SCORE && hidden == AS_NO_SCORE ? ~below : ~below | empty;
    }
    return !any_lane(matters);
}

/* The tail is shared between two tiles, since one of a few rows would wait on its own sums. */
AS_INLINE int tile_rows(i64 left) {
    return left >= 3 * AS_TILE_ROWS / 2 + 1 ? AS_TILE_ROWS : left > AS_TILE_ROWS ? (left + 1) / 2 : left;
}

static void score(const f32 *k, i64 stride, i64 count, i64 depth, const panel *p, f32 *scores) {
#define SCORE(ROWS, VECTORS)                                                     \
    {                                                                            \
        as_tile t;                                                               \
        const f32 *keys[ROWS];                                                   \
        AS_UNROLLED for (int r = 0; r < ROWS; r++) keys[r] = k + r * stride;     \
        as_tile_clear(&t, ROWS, VECTORS);                                        \
        as_tile_accumulate(&t, ROWS, VECTORS, keys, 1, p->q, AS_PANEL, depth);   \
        as_tile_store(&t, ROWS, VECTORS, scores, AS_PANEL);                      \
    }
    for (int rows; count; count -= rows, k += rows * stride, scores += rows * AS_PANEL) {
        rows = tile_rows(count);
        AS_WITH_TILE_SHAPE(rows, p->vectors, SCORE)
    }
}

/* One vector for each of `n` keys, from a mask's bits or the bias along a vector of rows. */
AS_INLINE void turn(const as_attention *a, const as_query *queries, int mask, i64 key, i64 n, vf32 *turned) {
#define ALONG_KEYS(r) \
    (mask ? (vf32)as_mask_along_keys(a, queries + r, key, n) : as_bias_along_keys(a, queries + r, key, n))
    const as_heads *x = mask ? &a->mask : &a->bias;
    if (x->row == 0 && (x->head == 0 || a->heads == a->groups)) {
        vf32 shared = ALONG_KEYS(0);
        AS_UNROLLED for (int i = 0; i < AS_LANES; i++) turned[i] = as_splat_f32(shared[i]);
    } else {
        AS_ROLLED for (int r = 0; r < AS_LANES; r++) turned[r] = ALONG_KEYS(r);
        as_transpose(turned);
    }
}

static void apply_masks(const as_attention *given, const panel *p, effect e, i64 key, i64 count, f32 *scores) {
    const as_attention a = *given; /* so that the stores below cannot alias it */
    for (int v = 0; v < p->vectors; v++) {
        const as_query *queries = p->queries + v * AS_LANES;
        i32 ends[AS_LANES];
        for (int r = 0; r < AS_LANES; r++) ends[r] = as_min(queries[r].visible - key, count);
        vi32 visible = as_load_i32(ends, AS_LANES);
        for (i64 first = 0; first < count; first += AS_LANES) {
            vf32 bias[AS_LANES], mask[AS_LANES];
            if (e.biases) turn(&a, queries, 0, key + first, count - first, bias);
            if (e.masks) turn(&a, queries, 1, key + first, count - first, mask);
            for (int i = 0; i < as_min(AS_LANES, count - first); i++) {
                vi32 kept = e.keeps ? visible > (i32)(first + i) : as_splat_i32(0);
                vf32 *s = vector_at(scores, first + i, v);
                *s = as_masked(&a, *s, e.biases ? bias[i] : as_splat_f32(0), e.masks ? kept & (vi32)mask[i] : kept);
            }
        }
    }
}

/* Turns scores into weights relative to the new peak. `decay` is what that does to the earlier weights. */
static void weigh(panel *p, i64 count, f32 *scores, vf32 *decay) {
    for (int v = 0; v < p->vectors; v++) {
        vf32 peaks[4] = {p->peak[v], p->peak[v], p->peak[v], p->peak[v]}, total = {0};
        i64 key = 0;
        for (; key + 4 <= count; key += 4) {
            AS_UNROLLED for (int i = 0; i < 4; i++) peaks[i] = as_peak(peaks[i], *vector_at(scores, key + i, v));
        }
        vf32 peak = as_peak(as_peak(peaks[0], peaks[1]), as_peak(peaks[2], peaks[3]));
        for (; key < count; key++) peak = as_peak(peak, *vector_at(scores, key, v));
        vf32 origin = as_origin(peak);
        for (key = 0; key < count; key++) {
            vf32 *s = vector_at(scores, key, v);
            total += *s = as_weight(*s - origin);
        }
        decay[v] = as_weight(p->peak[v] - origin);
        p->peak[v] = peak, p->total[v] = p->total[v] * decay[v] + total;
    }
}

static void gather(const f32 *v, i64 stride, i64 count, i64 width, const panel *p, const f32 *weights,
                   const vf32 *decay) {
    f32 *sums = p->sums;
#define GATHER(ROWS, VECTORS)                                                                 \
    {                                                                                         \
        as_tile t;                                                                            \
        const f32 *columns[ROWS];                                                             \
        AS_UNROLLED for (int r = 0; r < ROWS; r++) columns[r] = v + r;                        \
        as_tile_clear(&t, ROWS, VECTORS);                                                     \
        as_tile_accumulate(&t, ROWS, VECTORS, columns, stride, weights, AS_PANEL, count);     \
        AS_UNROLLED for (int i = 0; i < ROWS * VECTORS; i++) {                                \
            t.sums[i] += *vector_at(sums, i / VECTORS, i % VECTORS) * decay[i % VECTORS];     \
        }                                                                                     \
        as_tile_store(&t, ROWS, VECTORS, sums, AS_PANEL);                                     \
    }
    for (int rows; width; width -= rows, v += rows, sums += rows * AS_PANEL) {
        rows = tile_rows(width);
        AS_WITH_TILE_SHAPE(rows, p->vectors, GATHER)
    }
}

static void advance(const as_attention *a, head *h, panel *p, i64 key, i64 count, f32 *scores) {
    effect e = survey(a, p, key, count);
    int changes = e.biases || e.masks || e.cuts;
    if (changes && negligible(a, h, p, e)) return;
    score(h->k + key * h->k_stride, h->k_stride, count, a->depth, p, scores);
    for (int v = 0; a->softcap && v < p->vectors; v++) {
        for (i64 i = 0; i < count; i++) *vector_at(scores, i, v) = as_capped(a, *vector_at(scores, i, v));
    }
    if (changes) apply_masks(a, p, e, key, count, scores);
    vf32 decay[AS_TILE_VECTORS];
    weigh(p, count, scores, decay);
    gather(h->v + key * h->v_stride, h->v_stride, count, a->width, p, scores, decay);
}

/* Writes the panel's rows to `result`, and anything to the rows that fill its last vector. */
static void close_panel(const as_attention *a, const as_group *g, const panel *p, f32 *result) {
    const i64 width = a->width;
    for (int v = 0; v < p->vectors; v++, result += AS_LANES * width) {
        vf32 normalizer = as_normalizer(a, p->total[v]);
        for (i64 i = 0; i < width; i += AS_LANES) {
            vf32 square[AS_LANES];
            AS_UNROLLED for (int r = 0; r < AS_LANES; r++) {
                square[r] = *vector_at(p->sums, as_min(i + r, width - 1), v) * normalizer;
            }
            as_transpose(square);
            AS_UNROLLED for (int r = 0; r < AS_LANES; r++) as_store_f32(result + r * width + i, square[r], width - i);
        }
        for (int r = 0; a->zeroed == AS_ZERO_NAN && r < AS_LANES; r++) {
            if (p->total[v][r] != p->total[v][r]) as_weigh_by_zero(a, g, result + r * width);
        }
    }
}

/* A worker's scratch: its head, the scores, a block's queries, sums and result, and last any copied keys and values. */
#define HEAD_FLOATS whole_lines(sizeof(head) / sizeof(f32))

static void attend_block(const void *argument, i64 task, int worker) {
    const job *j = argument;
    const as_attention *a = j->a;
    i64 problem = task / j->blocks, row = task % j->blocks * BLOCK, rows = as_min(BLOCK, j->rows - row);
    as_group g = as_group_at(a, problem / a->groups, problem % a->groups);

    head *h = (head *)(j->scratch + worker * j->worker_floats);
    f32 *scores = (f32 *)h + HEAD_FLOATS, *q = scores + SPAN * AS_PANEL;
    f32 *sums = q + BLOCK * whole_lines(a->depth), *result = sums + BLOCK * a->width;
    if (h->problem != problem) open_head(j, &g, problem, h, result + BLOCK * a->width);

    as_query queries[BLOCK];
    as_list_queries(a, &g, row, rows, queries);
    for (i64 r = rows; r % AS_LANES; r++) queries[r] = queries[r - 1];

    panel panels[PANELS];
    int count = as_ceildiv(rows, AS_PANEL);
    for (int i = 0; i < count; i++) {
        panel *p = &panels[i];
        p->q = q + i * AS_PANEL * whole_lines(a->depth), p->sums = sums + i * AS_PANEL * a->width;
        p->queries = queries + i * AS_PANEL;
        p->rows = as_min(AS_PANEL, rows - i * AS_PANEL), p->vectors = as_ceildiv(p->rows, AS_LANES);
        open_panel(a, p);
    }
    for (i64 key = 0; key < a->keys; key += SPAN) {
        for (int i = 0; i < count; i++) advance(a, h, &panels[i], key, as_min(SPAN, a->keys - key), scores);
    }
    for (int i = 0; i < count; i++) close_panel(a, &g, &panels[i], result + i * AS_PANEL * a->width);
    as_finish_rows(a, j->epilogue, &g, row, rows, result);
}

int as_attend(as_context *context, const as_attention *a, as_epilogue epilogue) {
    i64 rows = a->heads / a->groups * a->queries, problems = a->batch * a->groups;
    if (a->queries == 1 || rows <= 8) return as_attend_few(context, a, epilogue);

    job j = {.a = a, .epilogue = epilogue, .rows = rows, .blocks = as_ceildiv(rows, BLOCK)};
    j.copies = rows > 2 * BLOCK || a->k.type != AS_HEADS_FLOAT32 || a->v.type != AS_HEADS_FLOAT32;
    j.worker_floats = HEAD_FLOATS + SPAN * AS_PANEL + BLOCK * (whole_lines(a->depth) + 2 * a->width);
    if (j.copies) j.worker_floats += whole_lines(a->keys * a->depth) + whole_lines(a->keys * a->width);
    j.scratch = as_scratch(context, as_scratch_bytes((f64)context->threads * j.worker_floats));
    if (!j.scratch) return AS_OUT_OF_MEMORY;
    for (int worker = 0; worker < context->threads; worker++) {
        ((head *)(j.scratch + worker * j.worker_floats))->problem = -1;
    }
    f64 multiplications = (f64)problems * rows * a->keys * (a->depth + a->width);
    as_run_tasks(context, attend_block, &j, problems * j.blocks, multiplications);
    return AS_OK;
}
