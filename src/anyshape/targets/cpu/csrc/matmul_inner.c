/* Products with very few rows or columns, whose vectors run along the depth. */
#include "blocks.h"
#include "matmul.h"
#include "vmath.h"

enum { TOGETHER = 4, BLOCK_ROWS = 32 };

typedef struct job {
    const as_product *product;
    as_epilogue epilogue;
} job;

/* The inner products of `one` with `count` <= TOGETHER rows of `many`. */
static void with_rows(const f32 *one, const f32 *many, i64 stride, i64 count, i64 depth, f32 *to, i64 to_stride) {
    const f32 *rows[TOGETHER];
    vf32 sums[TOGETHER] = {0};
    AS_UNROLLED for (int i = 0; i < TOGETHER; i++) rows[i] = many + as_min(i, count - 1) * stride;
    i64 k = 0;
    for (; k + AS_LANES <= depth; k += AS_LANES) {
        vf32 x = as_load_f32(one + k, AS_LANES);
        AS_UNROLLED for (int i = 0; i < TOGETHER; i++) sums[i] += x * as_load_f32(rows[i] + k, AS_LANES);
    }
    if (k < depth) {
        vf32 x = as_load_f32(one + k, depth - k);
        AS_UNROLLED for (int i = 0; i < TOGETHER; i++) sums[i] += x * as_load_f32(rows[i] + k, depth - k);
    }
    AS_UNROLLED for (int i = 0; i < TOGETHER; i++) {
        if (i < count) to[i * to_stride] = as_sum_lanes_f32(sums[i]);
    }
}

static void multiply_block(const void *argument, as_rectangle block, int worker) {
    (void)worker;
    const job *j = argument;
    const as_product *p = j->product;
    i64 left_offset, right_offset, a_stride = p->left.row_stride, b_stride = p->right.column_stride;
    as_batch_offsets(p, block.batch, &left_offset, &right_offset);
    const f32 *a = (const f32 *)p->left.data + left_offset + block.row * a_stride;
    const f32 *b = (const f32 *)p->right.data + right_offset + block.column * b_stride;
    f32 c[BLOCK_ROWS][AS_STRIP];
    if (block.rows > block.columns) {
        for (i64 r = 0; r < block.rows; r += TOGETHER) {
            for (i64 n = 0; n < block.columns; n++) {
                with_rows(b + n * b_stride, a + r * a_stride, a_stride, block.rows - r, p->depth, &c[r][n], AS_STRIP);
            }
        }
    } else {
        for (i64 n = 0; n < block.columns; n += TOGETHER) {
            for (i64 r = 0; r < block.rows; r++) {
                with_rows(a + r * a_stride, b + n * b_stride, b_stride, block.columns - n, p->depth, &c[r][n], 1);
            }
        }
    }
    as_finish(j->epilogue, block.batch * p->rows + block.row, block.rows, block.column, block.columns, c, AS_STRIP);
}

void as_inner_products(as_context *context, const as_product *p, as_epilogue epilogue) {
    i64 batches = as_batch_count(p);
    f64 cost = (f64)batches * (f64)p->rows * (f64)p->columns * (f64)(p->depth / AS_LANES + 4);
    as_blocks blocks = {batches, p->rows, p->columns, BLOCK_ROWS, AS_STRIP, cost, AS_OWN_ROWS};
    as_each_block(context, blocks, multiply_block, &(job){p, epilogue});
}
