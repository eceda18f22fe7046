/* Each worker rounds the rows of its blocks for itself. That spares a wait, and keeps them in its cache. */
#include "block_matmul.h"

#include "amx.h"
#include "block_matmul_rows.h"

#define MOST_STEPS 127.0f
#define LEAST_PEAK 0x1p-100f
#define ROUNDER 0x1.8p23f /* adding it rounds to an integer, held in the low bits */
enum { MOST_STRIPS = 8 };

typedef struct job {
    const as_product *product;
    as_epilogue epilogue;
    as_rounded_rows rows; /* without their memory */
    i64 block;
    char *memory;
    i64 worker_bytes, runs_at, spare_at;
} job;

AS_INLINE vi32 greater(vi32 a, vi32 b) { return as_select_vi32(a > b, a, b); }

/* Sizes compare as their bits do, with NaN above all. */
AS_INLINE f32 peak_of(const f32 *x, i64 count, int bounds_pairs) {
    vi32 v = (vi32)as_splat_f32(LEAST_PEAK);
    for (i64 k = 0; k < count; k += AS_LANES) {
        vf32 some = as_load_f32(x + k, count - k);
        v = greater(v, (vi32)as_abs_vf32(some));
        if (bounds_pairs) v = greater(v, (vi32)as_abs_vf32(some + AS_SWAP_LANES(some, 1)));
    }
#define FOLD_GREATER(k) v = greater(v, AS_SWAP_LANES(v, k));
    AS_EACH_FOLD(FOLD_GREATER)
    return ((vf32)v)[0];
}

/* Writes `length` steps from `count` elements, and gives their sum. */
AS_INLINE i32 round_run(const f32 *x, i64 count, i64 length, f32 factor, i8 *to) {
    vi32 v = {0};
    for (i64 k = 0; k < length; k += AS_LANES) {
        vf32 scaled = as_load_f32(x + k, as_max(count - k, 0)) * factor;
        vi32 steps = (vi32)(scaled + ROUNDER) - (vi32)as_splat_f32(ROUNDER);
        as_store_i8(to + k, AS_CONVERT(steps, vi8), AS_LANES);
        v += steps;
    }
    AS_EACH_FOLD(AS_FOLD_SUM)
    return v[0];
}

/* A row's peaks come first, so that their long chains of folds and divisions overlap. */
AS_INLINE void round_row(const job *j, const as_rounded_rows *to, i64 row, const f32 *x, int bounds_pairs) {
    const i64 depth = j->product->depth, length = to->length, end = to->count * length;
    as_run *run = to->runs + row;
    for (i64 first = 0; first < end; first += j->block) {
        f32 peak = peak_of(x + first, as_min(j->block, depth - first), bounds_pairs);
        for (i64 k = first; k < as_min(first + j->block, end); k += length, run += to->capacity) run->scale = peak;
    }
    run = to->runs + row;
    for (i64 k = 0; k < end; k += length, run += to->capacity) {
        f32 peak = run->scale;
        i8 *steps = to->steps + row * to->stride + k;
        run->total = k + length <= depth ? round_run(x + k, length, length, MOST_STEPS / peak, steps)
                                         : round_run(x + k, depth - k, length, MOST_STEPS / peak, steps);
        run->scale = peak < AS_INFINITY ? peak * (1 / MOST_STEPS) : AS_NAN;
    }
}

static void multiply_block(const void *argument, as_rectangle block, int worker) {
    const job *j = argument;
    const as_product *p = j->product;
    char *memory = j->memory + worker * j->worker_bytes;
    i64 *first_row = (i64 *)memory;
    as_rounded_rows x = j->rows;
    x.steps = (i8 *)memory + AS_ALIGNMENT, x.runs = (as_run *)(memory + j->runs_at);
    const char *strip = as_group_at(p, 0, block.column);
    const as_strips b = {p->groups, strip, as_group_at(p, 0, block.column + AS_STRIP) - strip};
    as_lookahead ahead = as_look_ahead(strip, p->rows > 1 ? b.apart : 0, *first_row == block.row ? 1 : block.rows);
    for (i64 r = 0; *first_row != block.row && r < block.rows; r++) {
        const f32 *row = (const f32 *)p->left.data + (block.row + r) * p->left.row_stride;
        as_fetch_more(&ahead);
        p->groups.bits == 8 ? round_row(j, &x, r, row, 1) : round_row(j, &x, r, row, 0);
    }
    as_fetch_more(&ahead);
    *first_row = block.row;
#ifdef __AMX_INT8__
    if (as_suits_tiles(block.rows, p->groups)) {
        as_multiply_rounded_tiles(b, &x, block, j->epilogue, (u32 *)(memory + j->spare_at));
        return;
    }
#endif
    (p->rows == 1 ? as_multiply_rounded_row : as_multiply_rounded_rows)(b, &x, block, j->epilogue);
}

int as_block_matmul(as_context *context, const as_product *p, i64 block, i64 run, as_epilogue epilogue) {
    i64 count = as_ceildiv(p->depth, run), words = count * run / 4, block_rows = as_block_rows(p->rows, words);
    as_blocks blocks = {1, p->rows, p->columns, block_rows, 0, 0, AS_OWN_ROWS};
    blocks.cost = 2 * as_product_cost(p->rows, words, p->columns);
    blocks.block_columns = as_wide_block(context, blocks, p->rows == 1 ? AS_MOST_STRIPS_OF_A_ROW : MOST_STRIPS);
    i64 tile_rows = 1, spare_bytes = 0;
#ifdef __AMX_INT8__
    tile_rows = AS_AMX_SIDE;
    block_rows = as_round_up(block_rows, AS_AMX_SIDE);
    spare_bytes = p->groups.bits == 4 && as_suits_tiles(p->rows, p->groups) ? words * AS_STRIP * sizeof(u32) : 0;
#endif
    as_rounded_rows rows = {0, 0, as_amx_stride(4 * words), p->rows == 1 ? 1 : block_rows, run, count};
    job j = {.product = p, .epilogue = epilogue, .rows = rows, .block = block};
    j.runs_at = AS_ALIGNMENT + rows.capacity * rows.stride;
    j.spare_at = j.runs_at + as_round_up(rows.capacity * count * sizeof(as_run), AS_ALIGNMENT);
    j.worker_bytes = j.spare_at + spare_bytes;
    j.memory = as_scratch(context, context->threads * j.worker_bytes);
    if (!j.memory) return AS_OUT_OF_MEMORY;
    for (int worker = 0; worker < context->threads; worker++) *(i64 *)(j.memory + worker * j.worker_bytes) = -1;
    as_each_block_of_tiles(context, blocks, tile_rows, multiply_block, &j);
    return AS_OK;
}
