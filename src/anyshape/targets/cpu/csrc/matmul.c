/* Blocks a product for the caches. A strip of the right matrix stays in cache while the rows of a block pass over it,
 * and meanwhile its tiles fetch the next strip from memory. Each sum takes its terms in order of depth, so neither
 * the blocking, nor the number of threads, nor the type of the panels changes a result. */
#include "matmul_groups.h"
#include "matmul_tiles.h"
#include "squares.h"

enum {
    BLOCK_DEPTH = 512,
    DEPTH_UNIT = 16, /* whole vectors of a copied left matrix, and whole words of quantised weights */
    /* Few rows wait for memory rather than for arithmetic. Short blocks let the two overlap from the start. */
    FEW_ROWS = 30,
    FEW_ROWS_DEPTH = 48,
    /* A strided matrix no deeper than this is small, and is copied whole. */
    SMALL_DEPTH = 128,
    /* A shallow product waits for its stores. Low, wide blocks make those a few sequential streams. */
    SHALLOW = 16,
    SHALLOW_ROWS = 2 * AS_TILE_ROWS,
    SHALLOW_COLUMNS = 16 * AS_STRIP,
    /* How far ahead a strided matrix is fetched. */
    STREAM_ROWS = 16,
    /* The fewest results that repay a call of the epilogue. */
    FINISHED_ELEMENTS = 384,
};

typedef struct job {
    const as_product *product;
    as_epilogue epilogue;
    i64 block_depth;
    /* Each worker's memory holds sums, then a strip of the right matrix, then a block of the left one. */
    f32 *scratch;
    i64 sums_size, strip_size, worker_size;
} job;

/* Copies a matrix with any strides into rows that are padded with zeros to whole vectors. */
static void copy_matrix(f32 *to, i64 to_stride, const f32 *from, i64 row_stride, i64 column_stride, i64 rows,
                        i64 columns) {
    if (column_stride == 1 || columns == 1) {
        for (i64 r = 0; r < rows; r++) {
            for (i64 c = 0; c < columns; c += AS_LANES) {
                as_store_f32(to + r * to_stride + c, as_load_f32(from + r * row_stride + c, columns - c), AS_LANES);
            }
        }
    } else if (row_stride == 1) {
        for (i64 c = 0; c < columns; c += AS_LANES) {
            for (i64 r = 0; r < rows; r += AS_LANES) {
                vf32 square[AS_LANES];
                as_load_transposed(square, from + c * column_stride + r, column_stride, columns - c, rows - r);
                AS_UNROLLED for (int i = 0; i < AS_LANES; i++) {
                    if (r + i < rows) as_store_f32(to + (r + i) * to_stride + c, square[i], AS_LANES);
                }
            }
        }
    } else {
        for (i64 r = 0; r < rows; r++) {
            as_store_f32(to + r * to_stride + (columns - 1) / AS_LANES * AS_LANES, as_splat_f32(0), AS_LANES);
            for (i64 c = 0; c < columns; c++) to[r * to_stride + c] = from[r * row_stride + c * column_stride];
        }
    }
}

static panel copied_panel(const f32 *copy, int vectors) {
    return (panel){(const char *)copy, vectors * sizeof(vf32), AS_PANELS_F32, vectors, 0, (u64)copy, 0};
}

/* Where the panel after this one most likely begins, in its matrix or in the batch, if each is one run of memory. */
static const f32 *following_panel(const as_product *p, const f32 *right, i64 k, i64 depth, i64 column) {
    const as_matrix *m = &p->right;
    i64 columns = as_min(AS_PANEL, p->columns - column);
    int is_run = m->column_stride == 1 ? m->row_stride == columns : m->row_stride == 1 && m->column_stride == depth;
    return is_run ? right + k * m->row_stride + column * m->column_stride + depth * columns : 0;
}

/* Rows [k, k + depth) of the panel at `column` of a strided matrix, for `tiles` tiles. */
static panel strided_panel(const as_product *p, const f32 *right, i64 k, i64 depth, i64 column, i64 tiles, f32 *copy) {
    const as_matrix *m = &p->right;
    const f32 *first = right + k * m->row_stride + column * m->column_stride;
    i64 columns = as_min(AS_PANEL, p->columns - column), stride = m->row_stride * (i64)sizeof(f32);
    int vectors = (int)as_ceildiv(columns, AS_LANES);
    if (m->column_stride == 1 && columns == AS_PANEL) {
        u64 ahead = (u64)first + STREAM_ROWS * stride;
        return (panel){(const char *)first, stride, AS_PANELS_F32, vectors, tiles > 2 ? copy : 0, ahead, stride};
    }
    copy_matrix(copy, vectors * AS_LANES, first, m->row_stride, m->column_stride, depth, columns);
    panel copied = copied_panel(copy, vectors);
    const f32 *following = following_panel(p, right, k, depth, column);
    if (following) {
        copied.ahead = (u64)following;
        copied.ahead_step = as_min(as_ceildiv(columns * (i64)sizeof(f32), tiles), AS_CACHE_LINE / STEPS_PER_FETCH);
    }
    return copied;
}

/* The same for packed weights. The rows that follow are `next` elements further on. */
static panel packed_panel(const as_product *p, const char *right, i64 k, i64 depth, i64 column, i64 tiles, f32 *copy,
                          i64 next) {
    as_packed_column stored = as_find_column(p, column);
    i64 width = as_panel_width(column, p->columns), size = as_element_size(p->storage), stride = stored.stride * size;
    const char *first = right + stored.offset * size + k * stride;
    panel result = {first, stride, p->storage, (int)(width / AS_LANES), 0, (u64)first + AS_STREAM_BYTES, stride};
    if (tiles > 1 || stored.stride != width) {
        /* The panels that lie side by side in a wider one each fetch a run of it. */
        i64 beside = column & (p->right.row_stride - 1);
        result.ahead = (u64)first + (next + beside * (depth - 1)) * size;
        result.ahead_step = as_ceildiv(width * size, tiles);
    }
    if (p->storage == AS_PANELS_F32 && (stored.stride == width || width == AS_PANEL)) return result;
    if (width == AS_PANEL) {
        result.copy = tiles > 2 ? copy : 0;
        return result;
    }
    for (i64 row = 0; row < depth; row++) {
        for (int v = 0; v < result.vectors; v++) {
            vf32 weights = as_load_weights(first + row * stride, v, p->storage);
            as_store_f32(copy + row * width + v * AS_LANES, weights, AS_LANES);
        }
    }
    return copied_panel(copy, result.vectors);
}

AS_INLINE int is_cached(const panel *p, int width) {
    return p->storage == AS_PANELS_F32 && p->stride == width * (i64)sizeof(f32) &&
           p->ahead_step * STEPS_PER_FETCH <= AS_CACHE_LINE;
}

AS_INLINE void run_tile(const band *x, panel *p, f32 *c, i64 rows, int is_strided) {
    const stored_tiles *stored = &tiles_for[p->storage];
    if (p->copy) {
        stored->copying(x, p, c);
        panel copied = copied_panel(p->copy, p->vectors);
        if (!is_strided) copied.ahead = p->ahead, copied.ahead_step = p->ahead_step;
        *p = copied;
    } else if (AS_PANEL < AS_STRIP && p->vectors == AS_TILE_VECTORS && is_cached(p, AS_STRIP)) {
        wide_tiles[rows - 1](x, p, c);
    } else if (p->vectors == AS_TILE_VECTORS && !is_cached(p, AS_PANEL)) {
        stored->streaming[rows - 1](x, p, c);
    } else {
        cached_tiles[p->vectors - 1][rows - 1](x, p, c);
    }
    p->ahead += p->ahead_step * x->depth;
}

/* Asks for the lines that the epilogue of a band will use, so that they arrive while it is multiplied. */
AS_INLINE void fetch_results(const as_stream *s, i64 row, i64 rows, i64 column, i64 columns) {
    for (; s && s->data; s++) {
        if (s->column_bytes > (i64)sizeof(f32)) continue;
        u64 at = (u64)s->data + row * s->row_bytes + column * s->column_bytes;
        AS_ROLLED for (i64 r = 0; r < rows; r++, at += s->row_bytes) {
            AS_ROLLED for (i64 last = columns * s->column_bytes - 1; last >= 0; last -= AS_CACHE_LINE) {
                __builtin_prefetch((void *)(at + last), 0, 2);
            }
        }
    }
}

static void multiply_block(const void *argument, as_rectangle block, int worker) {
    const job *j = argument;
    const as_product *p = j->product;
    i64 left_offset, right_offset;
    as_batch_offsets(p, block.batch, &left_offset, &right_offset);
    const f32 *left = (const f32 *)p->left.data + left_offset + block.row * p->left.row_stride;
    const char *right = (const char *)p->right.data + right_offset * as_element_size(p->storage);
    f32 *sums = j->scratch + worker * j->worker_size, *strip = sums + j->sums_size, *left_copy = strip + j->strip_size;
    i64 tiles = as_ceildiv(block.rows, AS_TILE_ROWS), first_row = block.batch * p->rows + block.row;
    /* A few rows wait for the weights, and a shallow product has no time to spare. */
    const as_stream *streams = p->depth >= SHALLOW && (p->rows > FEW_ROWS || p->batch_rank) ? j->epilogue.streams : 0;
    int is_strided = p->storage == AS_STRIDED, is_split = p->depth > j->block_depth;

    for (i64 k = 0; k == 0 || k < p->depth; k += j->block_depth) {
        i64 depth = as_min(j->block_depth, p->depth - k), a_stride = p->left.row_stride;
        int is_last = k + depth == p->depth;
        const f32 *a = left + k * p->left.column_stride;
        if (p->left.column_stride != 1) {
            copy_matrix(left_copy, j->block_depth, a, a_stride, p->left.column_stride, block.rows, depth);
            a = left_copy, a_stride = j->block_depth;
        }
        for (i64 done = 0; done < block.columns; done += AS_STRIP) {
            i64 column = block.column + done, columns = as_min(AS_STRIP, block.columns - done);
            i64 count = as_ceildiv(columns, AS_PANEL), width = count * AS_PANEL;
            i64 next = done + AS_STRIP < block.columns ? AS_STRIP * p->depth
                       : is_last                       ? AS_STRIP * p->depth - k * p->right.row_stride
                                                       : depth * p->right.row_stride - done * p->depth;
            panel panels[AS_STRIP / AS_PANEL];
            if (p->storage == AS_GROUPS) as_dequantize_strip(p, k, depth, column, strip, AS_PANEL * j->block_depth);
            for (i64 i = 0; i < count; i++) {
                f32 *copy = strip + i * AS_PANEL * j->block_depth;
                i64 at = column + i * AS_PANEL;
                panels[i] = p->storage == AS_GROUPS ? copied_panel(copy, AS_TILE_VECTORS)
                            : is_strided ? strided_panel(p, (const f32 *)right, k, depth, at, tiles, copy)
                                         : packed_panel(p, right, k, depth, at, tiles, copy, next);
            }
            /* Sums that are not resumed reuse the same few lines of memory. */
            f32 *pending = is_split ? sums + done * block.rows : sums, *c = pending;
            for (i64 row = 0, finished = 0; row < block.rows;) {
                i64 rows = as_next_tile_rows(block.rows - row);
                band x = {a + row * a_stride, a_stride, depth, width, k > 0};
                if (is_last) fetch_results(streams, first_row + row, rows, column, columns);
                for (i64 i = 0; i < count; i++) run_tile(&x, &panels[i], c + i * AS_PANEL, rows, is_strided);
                row += rows, c += rows * width;
                if (is_last && (row == block.rows || (row - finished) * columns >= FINISHED_ELEMENTS)) {
                    as_finish(j->epilogue, first_row + finished, row - finished, column, columns, pending, width);
                    finished = row;
                    pending = c = is_split ? c : sums;
                }
            }
        }
    }
}

static int prefers_inner_products(const as_product *p) {
    if (p->storage != AS_STRIDED || p->left.column_stride != 1 || p->right.row_stride != 1) return 0;
    /* Summing the lanes of a result costs about as much as ten more vectors of depth. */
    return p->rows <= 4 ? p->depth >= 2 * AS_LANES : p->columns * (p->depth / AS_LANES + 10) < p->depth;
}

int as_matmul(as_context *context, const as_product *p, as_epilogue epilogue) {
    if (as_is_deep(p)) return as_multiply_deep(context, p, epilogue);
    if (prefers_inner_products(p)) {
        as_inner_products(context, p, epilogue);
        return AS_OK;
    }
    if (p->storage == AS_GROUPS && p->rows <= 2) return as_multiply_groups(context, p, epilogue);
    if (p->rows == 1 && p->columns >= AS_PANEL && (p->storage != AS_STRIDED || p->right.column_stride == 1)) {
        as_multiply_row(context, p, epilogue);
        return AS_OK;
    }
    int copies_left = p->left.column_stride != 1;
    int is_lone_tile = p->rows <= AS_TILE_ROWS && p->storage != AS_GROUPS && !as_has_wide_panels(p);
    int is_small = p->storage == AS_STRIDED && p->depth <= SMALL_DEPTH;
    i64 most_depth = p->rows <= FEW_ROWS && !is_lone_tile && !is_small ? FEW_ROWS_DEPTH : BLOCK_DEPTH;
    i64 depth = as_max(p->depth, 1), even_depth = as_ceildiv(depth, as_ceildiv(depth, most_depth));
    i64 block_depth = as_round_up(even_depth, DEPTH_UNIT);
    i64 block_columns = copies_left ? 4 * AS_STRIP : AS_STRIP;
    /* Every band of rows has to rebuild a right matrix that is not in panels. Tall bands do so less often. */
    int is_rebuilt = p->storage == AS_STRIDED || p->storage == AS_GROUPS;
    i64 block_rows = as_block_rows(p->rows, is_rebuilt ? 0 : copies_left ? block_depth : depth);
    if (depth <= SHALLOW && p->columns > AS_STRIP) {
        block_rows = as_min(p->rows, SHALLOW_ROWS), block_columns = SHALLOW_COLUMNS;
    }

    job j = {p, epilogue, block_depth, 0, block_rows * block_columns, block_depth * AS_STRIP, 0};
    j.worker_size = j.sums_size + j.strip_size + (copies_left ? block_rows * block_depth : 0);
    j.scratch = as_scratch(context, context->threads * j.worker_size * (i64)sizeof(f32));
    if (!j.scratch) return AS_OUT_OF_MEMORY;

    i64 batches = as_batch_count(p);
    f64 cost = (f64)batches * as_product_cost(p->rows, p->depth, p->columns);
    i64 own_rows = is_rebuilt ? AS_MOST_BLOCK_ROWS / 2 : AS_OWN_ROWS;
    as_blocks blocks = {batches, p->rows, p->columns, block_rows, block_columns, cost, own_rows};
    as_each_block(context, blocks, multiply_block, &j);
    return AS_OK;
}
