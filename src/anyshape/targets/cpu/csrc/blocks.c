#include "blocks.h"

typedef struct grid {
    as_blocks whole;
    i64 down, across, count, grain;
    as_block_task *task;
    const void *job;
} grid;

static void run_blocks(const void *job, i64 task, int worker) {
    const grid *g = job;
    const as_blocks *w = &g->whole;
    i64 first = task * g->grain, band = first / g->across;
    i64 batch = band / g->down, row = band % g->down * w->block_rows, column = first % g->across * w->block_columns;
    for (i64 left = as_min(g->grain, g->count - first); left > 0; left--) {
        i64 rows = as_min(w->block_rows, w->rows - row), columns = as_min(w->block_columns, w->columns - column);
        g->task(g->job, (as_rectangle){batch, row, rows, column, columns}, worker);
        if ((column += columns) < w->columns) continue;
        column = 0;
        if ((row += rows) < w->rows) continue;
        row = 0;
        batch++;
    }
}

/* How many bands of rows give every thread the same amount of work. */
static i64 balanced_bands(const as_blocks *w, i64 down, i64 across, i64 threads) {
    if (w->batches * down % threads == 0 || w->batches >= 4 * threads) return down;
    i64 even = as_round_up(down, threads), blocks = w->batches * down * across;
    int columns_suffice = blocks % threads == 0 || blocks >= 4 * threads;
    return w->rows >= even * (columns_suffice ? w->own_rows : 2 * AS_TILE_ROWS) ? even : down;
}

void as_each_block(as_context *context, as_blocks w, as_block_task *task, const void *job) {
    as_each_block_of_tiles(context, w, 1, task, job);
}

void as_each_block_of_tiles(as_context *context, as_blocks w, i64 tile_rows, as_block_task *task, const void *job) {
    int shared = context->threads > 1 && w.cost >= AS_PARALLEL_COST;
    i64 down = as_ceildiv(w.rows, w.block_rows), across = as_ceildiv(w.columns, w.block_columns);
    if (shared) down = balanced_bands(&w, down, across, context->threads);
    w.block_rows = as_ceildiv(w.rows, down * tile_rows) * tile_rows;
    down = as_ceildiv(w.rows, w.block_rows);
    i64 count = w.batches * down * across;
    grid g = {w, down, across, count, shared ? 1 + (i64)(AS_TASK_COST / w.cost * (f64)count) : count, task, job};
    if (shared) {
        as_parallel(context, run_blocks, &g, as_ceildiv(count, g.grain));
    } else {
        run_blocks(&g, 0, 0);
    }
}
