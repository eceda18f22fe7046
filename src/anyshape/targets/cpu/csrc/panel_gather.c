#include "panel_gather.h"

#include "matmul_storage.h"

/* Each element is on a cache line of its own, so even a few rows repay another thread. */
enum { TASK_ELEMENTS = 2048 };

typedef struct job {
    const as_product *table;
    const i64 *indices;
    f32 *result;
    i64 task_rows;
} job;

static void gather_row(const as_product *p, i64 index, f32 *to) {
    as_packed_column column = as_find_column(p, as_max(0, as_min(index, p->columns - 1)));
    const as_storage storage = p->storage;
    if (as_element_size(storage) == 4) {
        const f32 *from = (const f32 *)p->right.data + column.offset;
        for (i64 k = 0; k < p->depth; k++) to[k] = from[k * column.stride];
        return;
    }
    const u16 *from = (const u16 *)p->right.data + column.offset;
    for (i64 k = 0; k < p->depth; k += AS_LANES) {
        u16 bits[AS_LANES] = {0};
        for (i64 i = 0; i < as_min(AS_LANES, p->depth - k); i++) bits[i] = from[(k + i) * column.stride];
        as_store_f32(to + k, as_load_weights((const char *)bits, 0, storage), p->depth - k);
    }
}

static void gather_rows(const void *argument, i64 task, int worker) {
    (void)worker;
    const job *j = argument;
    for (i64 row = task * j->task_rows; row < as_min((task + 1) * j->task_rows, j->table->rows); row++) {
        gather_row(j->table, j->indices[row], j->result + row * j->table->depth);
    }
}

int as_panel_gather(as_context *context, const as_product *table, const i64 *indices, f32 *result) {
    job j = {table, indices, result, as_ceildiv(TASK_ELEMENTS, table->depth)};
    as_parallel(context, gather_rows, &j, as_ceildiv(table->rows, j.task_rows));
    return AS_OK;
}
