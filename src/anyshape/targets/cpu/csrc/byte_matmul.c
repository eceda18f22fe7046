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

static void multiply_block(const void *argument, as_rectangle block, int worker) {
    (void)worker;
    const job *j = argument;
    const u8 *pointers[AS_MOST_BLOCK_ROWS];
    for (i64 r = 0; r < block.rows; r++) pointers[r] = j->left + (block.row + r) * j->row_stride;
    as_byte_block(&j->weights, pointers, 0, block, j->epilogue);
}

int as_byte_matmul(as_context *context, const u8 *left, i64 row_stride, i64 rows, i64 words, const i32 *weights,
                   i64 columns, as_epilogue epilogue) {
    job j = {left, row_stride, {weights, 1, words, columns, 0}, epilogue};
    f64 cost = 2 * as_product_cost(rows, words, columns);
    as_blocks blocks = {1, rows, columns, as_block_rows(rows, words), AS_STRIP, cost, AS_OWN_ROWS};
    as_each_block(context, blocks, multiply_block, &j);
    return AS_OK;
}
