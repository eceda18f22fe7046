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

/* What the region of the scores does to a tile: it leaves the keys before `unchanged` as they are, and makes those from
 * `visible` on so low that they may not matter. Were their scores 0, none would become more than `greatest`. */
typedef union survey {
    struct {
        f32 greatest;
        u8 unchanged, visible, is_known;
    };
    u64 bits;
} survey;

/* Up to AS_PANEL rows. `q` is [depth][AS_PANEL], scaled, and `sums` is [width][AS_PANEL]. */
typedef struct panel {
    vf32 peak[AS_TILE_VECTORS], total[AS_TILE_VECTORS];
    f32 *q, *sums;
    i64 first;       /* its first row, as the regions number them */
    survey *surveys; /* for each span; null unless other groups have the same */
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
    i64 sharers, spans; /* each run of `sharers` problems has the same surveys */
    survey *surveys;    /* [run][block][panel][span] */
} job;

AS_INLINE i64 whole_lines(i64 floats) { return as_round_up(floats, AS_ALIGNMENT / 4); }

AS_INLINE vf32 *vector_at(f32 *matrix, i64 row, int vector) { return (vf32 *)(matrix + row * AS_PANEL) + vector; }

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

void as_weigh_evenly(const as_attention *a, const as_group *g, i64 row, f32 weight, f32 *result) {
    for (i64 column = 0; column < a->width; column++) result[column] = 0;
    for (i64 key = 0; key < a->keys; key += SPAN) {
        f32 weights[SPAN];
        const i64 count = as_min(SPAN, a->keys - key);
        for (int i = 0; i < SPAN; i++) weights[i] = weight;
        as_run_region(a->weights, as_region_row(a, g, row), 1, key, count, weights, SPAN);
        for (i64 column = 0, n = a->width; n > 0; column += AS_LANES, n -= AS_LANES) {
            vf32 sum = as_load_f32(result + column, n);
            for (i64 i = 0; i < count; i++) {
                sum += weights[i] * as_load_stored(&a->v, as_row_at(&a->v, g->batch, g->index, key + i), column, n);
            }
            as_store_f32(result + column, sum, n);
        }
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

static void open_panel(const as_attention *a, const as_group *g, i64 row, panel *p) {
    const f32 *queries[AS_PANEL]; /* the last is repeated to fill its vector */
    as_list_rows(a, &a->q, g, row, p->rows, queries);
    for (int r = p->rows; r % AS_LANES; r++) queries[r] = queries[r - 1];
    p->first = as_region_row(a, g, row), p->magnitude = -1;
    for (int v = 0; v < p->vectors; v++) {
        p->peak[v] = as_splat_f32(AS_NO_SCORE), p->total[v] = as_splat_f32(0);
        for (i64 i = 0; i < a->width; i++) *vector_at(p->sums, i, v) = as_splat_f32(0);
        for (i64 i = 0; i < a->depth; i += AS_LANES) {
            vf32 square[AS_LANES];
            const f32 *const *rows = queries + v * AS_LANES;
            AS_UNROLLED for (int r = 0; r < AS_LANES; r++) square[r] = as_load_f32(rows[r] + i, a->depth - i);
            as_transpose(square);
            AS_UNROLLED for (int r = 0; r < AS_LANES; r++) *vector_at(p->q, i + r, v) = square[r] * a->scale;
        }
    }
}

/* A sink is the first score of its row, and has no value. */
static void add_sinks(const as_attention *a, const as_group *g, i64 row, panel *p) {
    const f32 *places[AS_PANEL];
    f32 sinks[AS_PANEL] = {0};
    as_list_rows(a, &a->sinks, g, row, p->rows, places);
    for (int r = 0; r < p->rows; r++) sinks[r] = *places[r];
    for (int v = 0; v < p->vectors; v++) {
        vf32 sink = as_load_f32(sinks + v * AS_LANES, AS_LANES);
        p->peak[v] = as_peak(p->peak[v], sink), p->total[v] = as_weight(sink - as_origin(p->peak[v]));
    }
}

/* A survey gives the region this score everywhere. It is so near 0 that adding anything which could matter changes it,
 * and so odd that no model fills a mask with it. */
#define PROBE 0x1.5a3c7ep-60f

AS_INLINE int is_surveyed(const as_attention *a) {
    return a->scores.kernel && (a->affine || a->slope < __builtin_inff());
}

/* It counts keys by whole vectors. */
static survey probe(const as_attention *a, i64 row, i64 rows, i64 key, i64 count, f32 *room) {
    for (i64 i = 0; i < rows * SPAN / AS_LANES; i++) ((vf32 *)room)[i] = as_splat_f32(PROBE);
    as_run_region(a->scores, row, rows, key, count, room, SPAN);
    i64 unchanged = 0, visible = count;
    for (; a->affine && unchanged < count; unchanged += AS_LANES) {
        vi32 changed = {0};
        for (i64 r = 0; r < rows; r++) changed |= *(vf32 *)(room + r * SPAN + unchanged) != PROBE;
        if (as_any_lane(changed)) break;
    }
    vf32 greatest = as_splat_f32(AS_NO_SCORE);
    for (i64 i = (count - 1) / AS_LANES * AS_LANES; i >= unchanged; visible = i, i -= AS_LANES) {
        const vi32 used = as_first_lanes(count - i);
        vi32 matters = {0};
        vf32 most = greatest;
        for (i64 r = 0; r < rows; r++) {
            vf32 x = *(vf32 *)(room + r * SPAN + i);
            matters |= ~(x < AS_NEGLIGIBLE), most = as_peak(most, x);
        }
        if (as_any_lane(matters & used)) break;
        greatest = as_select_vf32(used, most, greatest);
    }
    return (survey){{as_max_lanes_f32(greatest), as_min(unchanged, count), visible, .is_known = 1}};
}

/* Workers may survey one tile at the same time, and then store the same. */
static survey survey_of(const as_attention *a, const panel *p, i64 key, i64 count, f32 *room) {
    if (!is_surveyed(a)) return (survey){{.unchanged = a->scores.kernel ? 0 : count, .visible = count}};
    survey found = {.bits = p->surveys ? __atomic_load_n(&p->surveys[key / SPAN].bits, __ATOMIC_RELAXED) : 0};
    if (found.is_known) return found;
    /* One row is enough to rule out most tiles of a bias. */
    found = probe(a, p->first, 1, key, count, room);
    if (found.unchanged || found.visible < count) found = probe(a, p->first, p->rows, key, count, room);
    if (p->surveys) __atomic_store_n(&p->surveys[key / SPAN].bits, found.bits, __ATOMIC_RELAXED);
    return found;
}

/* Whether the keys that a survey found hidden are certain to weigh 0 in a product with finite values, so that they
 * change nothing. */
static int negligible(const as_attention *a, head *h, panel *p, f32 greatest) {
    if (h->magnitude < 0) {
        h->magnitude = magnitude(h->k, h->k_stride, a->keys, a->depth);
        h->magnitude += 0 * magnitude(h->v, h->v_stride, a->keys, a->width);
    }
    if (p->magnitude < 0) p->magnitude = magnitude(p->q, AS_PANEL, a->depth, p->vectors * AS_LANES);
    f32 reach = 2 * a->depth * h->magnitude * p->magnitude * a->slope; /* of any score, with room for its rounding */
    if (!(reach < 0x1p100f)) return 0;
    if (greatest == AS_NO_SCORE) return 1;
    vi32 matters = {0};
    for (int v = 0; v < p->vectors; v++) matters |= ~(greatest + reach - p->peak[v] < AS_NEGLIGIBLE);
    return !as_any_lane(matters);
}

/* The tail is shared between two tiles, since one of a few rows would wait on its own sums. */
AS_INLINE int tile_rows(i64 left) {
    return left >= 3 * AS_TILE_ROWS / 2 + 1 ? AS_TILE_ROWS : left > AS_TILE_ROWS ? (left + 1) / 2 : left;
}

/* The keys, or the transposed values: element (r, i) is at `first[r * row + i * step]`. */
typedef struct matrix {
    const f32 *first;
    i64 rows, row, depth, step;
} matrix;

/* With fewer `rows` than the tile's `height`, the last stands in for the rest. */
AS_INLINE void multiply_tile(int height, int vectors, int rows, const matrix *m, const f32 *first, const f32 *right,
                             f32 *result, const vf32 *decay) {
    as_tile t;
    const f32 *left[AS_TILE_ROWS];
    AS_UNROLLED for (int r = 0; r < height; r++) left[r] = first + as_min(r, rows - 1) * m->row;
    as_tile_clear(&t, height, vectors);
    as_tile_accumulate(&t, height, vectors, left, m->step, right, AS_PANEL, m->depth);
    if (decay) {
        AS_UNROLLED for (int i = 0; i < height * vectors; i++) {
            t.sums[i] += *vector_at(result, as_min(i / vectors, rows - 1), i % vectors) * decay[i % vectors];
        }
    }
    AS_UNROLLED for (int i = 0; i < height * vectors; i++) {
        if (i / vectors < rows) *vector_at(result, i / vectors, i % vectors) = t.sums[i];
    }
}

/* Both products: `m` times a panel, plus, if there is a `decay`, the result so far times that. */
static __attribute__((noinline)) void multiply(const matrix *m, const f32 *right, int vectors, f32 *result,
                                               const vf32 *decay) {
#define MULTIPLY(VECTORS)                                                               \
    case VECTORS:                                                                       \
        if (rows == 6) multiply_tile(6, VECTORS, 6, m, first, right, result, decay);    \
        if (rows == 5) multiply_tile(5, VECTORS, 5, m, first, right, result, decay);    \
        if (rows <= 4) multiply_tile(4, VECTORS, rows, m, first, right, result, decay); \
        break;
    _Static_assert(AS_TILE_ROWS == 6, "a tile of each height is listed above");
    const f32 *first = m->first;
    for (i64 left = m->rows, rows; left; left -= rows, first += rows * m->row, result += rows * AS_PANEL) {
        rows = tile_rows(left);
        switch (vectors) {
            MULTIPLY(1)
            MULTIPLY(2)
#if AS_TILE_VECTORS == 4
            MULTIPLY(3)
            MULTIPLY(4)
#endif
        }
    }
}

AS_INLINE void transpose_square(const f32 *from, i64 from_stride, f32 *to, i64 to_stride) {
    vf32 square[AS_LANES];
    AS_UNROLLED for (int i = 0; i < AS_LANES; i++) square[i] = *(const vf32 *)(from + i * from_stride);
    as_transpose(square);
    AS_UNROLLED for (int i = 0; i < AS_LANES; i++) *(vf32 *)(to + i * to_stride) = square[i];
}

/* A region has the keys along its lanes, which is how masks and biases lie in memory. */
static void modify(as_epilogue region, const panel *p, i64 key, i64 count, f32 *tile, f32 *room) {
    const i64 rows = p->vectors * AS_LANES;
    for (i64 r = 0; r < rows; r += AS_LANES) {
        for (i64 i = 0; i < count; i += AS_LANES) {
            transpose_square(tile + i * AS_PANEL + r, AS_PANEL, room + r * SPAN + i, SPAN);
        }
    }
    as_run_region(region, p->first, p->rows, key, count, room, SPAN);
    for (i64 r = 0; r < rows; r += AS_LANES) {
        for (i64 i = 0; i < count; i += AS_LANES) {
            transpose_square(room + r * SPAN + i, SPAN, tile + i * AS_PANEL + r, AS_PANEL);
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

/* Takes `count` keys into the running softmax. The region of the scores leaves the first `unchanged` as they are. */
static void take_keys(const as_attention *a, const head *h, panel *p, i64 key, i64 count, i64 unchanged, f32 *scores) {
    f32 *room = scores + SPAN * AS_PANEL;
    const matrix keys = {h->k + key * h->k_stride, count, h->k_stride, a->depth, 1};
    const matrix values = {h->v + key * h->v_stride, a->width, 1, count, h->v_stride};
    vf32 decay[AS_TILE_VECTORS];
    multiply(&keys, p->q, p->vectors, scores, 0);
    if (unchanged < count) {
        modify(a->scores, p, key + unchanged, count - unchanged, scores + unchanged * AS_PANEL, room);
    }
    weigh(p, count, scores, decay);
    if (a->weights.kernel) modify(a->weights, p, key, count, scores, room);
    multiply(&values, scores, p->vectors, p->sums, decay);
}

static void advance(const as_attention *a, head *h, panel *p, i64 key, i64 count, f32 *scores) {
    const survey s = survey_of(a, p, key, count, scores);
    if (s.visible) take_keys(a, h, p, key, s.visible, s.unchanged, scores);
    if (s.visible < count && !negligible(a, h, p, s.greatest)) {
        take_keys(a, h, p, key + s.visible, count - s.visible, 0, scores);
    }
}

/* Writes the panel's rows to `result`, and anything to the rows that fill its last vector. */
static void close_panel(const as_attention *a, const as_group *g, i64 row, const panel *p, f32 *result) {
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
        if (!as_any_lane(~(p->total[v] > 0))) continue;
        for (int r = 0; r < as_min(AS_LANES, p->rows - v * AS_LANES); r++) {
            as_mend_row(a, g, row + v * AS_LANES + r, p->total[v][r], result + r * width);
        }
    }
}

/* A worker's scratch: its head, the scores and their transpose, a block's queries, sums and result, and last any copied
 * keys and values. */
#define HEAD_FLOATS whole_lines(sizeof(head) / sizeof(f32))

static void attend_block(const void *argument, i64 task, int worker) {
    const job *j = argument;
    const as_attention *a = j->a;
    i64 problem = task / j->blocks, row = task % j->blocks * BLOCK, rows = as_min(BLOCK, j->rows - row);
    as_group g = as_group_at(a, problem / a->groups, problem % a->groups);

    head *h = (head *)(j->scratch + worker * j->worker_floats);
    f32 *scores = (f32 *)h + HEAD_FLOATS, *q = scores + 2 * SPAN * AS_PANEL;
    f32 *sums = q + BLOCK * whole_lines(a->depth), *result = sums + BLOCK * a->width;
    if (h->problem != problem) open_head(j, &g, problem, h, result + BLOCK * a->width);

    panel panels[PANELS];
    int count = as_ceildiv(rows, AS_PANEL);
    for (int i = 0; i < count; i++) {
        panel *p = &panels[i];
        p->q = q + i * AS_PANEL * whole_lines(a->depth), p->sums = sums + i * AS_PANEL * a->width;
        i64 number = (problem / j->sharers * j->blocks + task % j->blocks) * PANELS + i;
        p->surveys = j->sharers > 1 ? j->surveys + number * j->spans : 0;
        p->rows = as_min(AS_PANEL, rows - i * AS_PANEL), p->vectors = as_ceildiv(p->rows, AS_LANES);
        open_panel(a, &g, row + i * AS_PANEL, p);
        if (a->sinks.data) add_sinks(a, &g, row + i * AS_PANEL, p);
    }
    for (i64 key = 0; key < a->keys; key += SPAN) {
        for (int i = 0; i < count; i++) advance(a, h, &panels[i], key, as_min(SPAN, a->keys - key), scores);
    }
    for (int i = 0; i < count; i++) close_panel(a, &g, row + i * AS_PANEL, &panels[i], result + i * AS_PANEL * a->width);
    as_finish_rows(a, j->epilogue, &g, row, rows, result);
}

int as_attend(as_context *context, const as_attention *a, as_epilogue epilogue) {
    i64 rows = a->heads / a->groups * a->queries, problems = a->batch * a->groups;
    if (a->queries == 1 || rows <= 8) return as_attend_few(context, a, epilogue);

    job j = {.a = a, .epilogue = epilogue, .rows = rows, .blocks = as_ceildiv(rows, BLOCK)};
    const int dense = a->k.row == a->depth && a->v.row == a->width;
    j.copies = (rows > 2 * BLOCK && !dense) || a->k.type != AS_HEADS_FLOAT32 || a->v.type != AS_HEADS_FLOAT32;
    j.worker_floats = HEAD_FLOATS + 2 * SPAN * AS_PANEL + BLOCK * (whole_lines(a->depth) + 2 * a->width);
    if (j.copies) j.worker_floats += whole_lines(a->keys * a->depth) + whole_lines(a->keys * a->width);
    const i64 share = a->heads / a->groups;
    j.sharers = is_surveyed(a) && a->heads_alike % share == 0 ? a->heads_alike / share : 1;
    j.spans = as_ceildiv(a->keys, SPAN);
    f64 surveys = j.sharers > 1 ? (f64)(problems / j.sharers) * j.blocks * PANELS * j.spans : 0;
    j.scratch = as_scratch(context, as_scratch_bytes((f64)context->threads * j.worker_floats + 2 * surveys));
    if (!j.scratch) return AS_OUT_OF_MEMORY;
    j.surveys = (survey *)(j.scratch + context->threads * j.worker_floats);
    for (i64 i = 0; i < (i64)surveys; i++) j.surveys[i].bits = 0;
    for (int worker = 0; worker < context->threads; worker++) {
        ((head *)(j.scratch + worker * j.worker_floats))->problem = -1;
    }
    f64 multiplications = (f64)problems * rows * a->keys * (a->depth + a->width);
    as_run_tasks(context, attend_block, &j, problems * j.blocks, multiplications);
    return AS_OK;
}
