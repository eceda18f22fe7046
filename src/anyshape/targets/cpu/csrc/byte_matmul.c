/* A strip of bytes is small enough to stay in cache at any usual depth, so only rows and columns are blocked. */
#include "byte_matmul.h"

#include "blocks.h"
#include "byte_tile.h"

typedef struct job {
    const u8 *left;
    i64 row_stride;
    as_byte_weights weights;
    as_epilogue epilogue;
} job;

enum { FINISHED_ROWS = 2 * AS_TILE_ROWS };

static void multiply_block(const void *argument, as_rectangle block, int worker) {
    (void)worker;
    const job *j = argument;
    const as_byte_weights *w = &j->weights;
    i64 tiles = as_ceildiv(block.rows, AS_TILE_ROWS), panels = as_ceildiv(block.columns, AS_PANEL);
    as_lookahead ahead[AS_STRIP / AS_PANEL];
    for (i64 i = 0; i < panels; i++) {
        u64 distance = tiles == 1 ? AS_STREAM_BYTES : AS_STRIP * w->words * sizeof(i32);
        u64 panel = (u64)as_byte_panel(w, block.column + i * AS_PANEL);
        ahead[i] = (as_lookahead){panel + distance, as_ceildiv(AS_PANEL * sizeof(i32), tiles)};
    }
    _Alignas(AS_ALIGNMENT) i32 sums[FINISHED_ROWS][AS_STRIP];
    for (i64 first = block.row, end = block.row + block.rows; first < end; first += FINISHED_ROWS) {
        i64 count = as_min(FINISHED_ROWS, end - first);
        for (i64 done = 0; done < count; done += AS_TILE_ROWS) {
            i64 rows = as_min(AS_TILE_ROWS, count - done);
            const u8 *a[AS_TILE_ROWS];
            for (i64 r = 0; r < rows; r++) a[r] = j->left + (first + done + r) * j->row_stride;
            for (i64 i = 0; i < panels; i++) {
                as_byte_tile(w, block.column + i * AS_PANEL, a, rows, &sums[done][i * AS_PANEL], AS_STRIP, &ahead[i]);
            }
        }
        as_finish(j->epilogue, first, count, block.column, block.columns, sums, AS_STRIP);
    }
}

int as_byte_matmul(as_context *context, const u8 *left, i64 row_stride, i64 rows, i64 words, const i32 *weights,
                   i64 columns, as_epilogue epilogue) {
    job j = {left, row_stride, {weights, 1, words, columns}, epilogue};
    as_blocks blocks = {1, rows, columns, as_block_rows(rows, words), AS_STRIP, as_product_cost(rows, words, columns) * 2};
    as_each_block(context, blocks, multiply_block, &j);
    return AS_OK;
}
