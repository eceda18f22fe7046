#include "matmul_groups.h"

#include "vmath.h"

AS_INLINE vf32 scales_of(const char *group, i64 column) { return as_load_f32((const f32 *)group + column, AS_LANES); }

AS_INLINE vf32 zero_points_of(as_groups g, const char *group, i64 column) {
    if (!g.has_zero_points) return as_splat_f32((f32)(1 << (g.bits - 1)));
    const u8 *bytes = (const u8 *)group + AS_STRIP * sizeof(f32);
    return AS_CONVERT(AS_CONVERT(as_load_u8(bytes + column, AS_LANES), vi32), vf32);
}

AS_INLINE const u32 *words_of(as_groups g, const char *group) {
    return (const u32 *)(group + as_group_header_bytes(g));
}

AS_INLINE void dequantize(const as_product *p, i64 k, i64 depth, i64 column, f32 *panels, i64 apart, int bits) {
    const as_groups g = p->groups;
    const int fields = 32 / bits;
    const char *group = as_group_at(p, k, column);
    for (i64 done = 0, inside = k % g.size; done < depth; inside = 0, group += as_group_bytes(g)) {
        i64 count = as_min(g.size - inside, depth - done);
        for (i64 c = 0; c < AS_STRIP; c += AS_LANES) {
            vf32 scales = scales_of(group, c), zero_points = zero_points_of(g, group, c);
            const u32 *words = words_of(g, group) + inside / fields * AS_STRIP + c;
            f32 *to = panels + c / AS_PANEL * apart + done * AS_PANEL + c % AS_PANEL;
            for (i64 i = 0; i < count; i += fields, words += AS_STRIP) {
                vu32 word = as_load_u32(words, AS_LANES);
                as_fetch((u64)words + AS_STREAM_BYTES);
                AS_UNROLLED for (int f = 0; f < fields; f++, to += AS_PANEL) {
                    vf32 steps = AS_CONVERT((vi32)(word >> f * bits & ((1u << bits) - 1)), vf32);
                    as_store_f32(to, (steps - zero_points) * scales, AS_LANES);
                }
            }
        }
        done += count;
    }
}

void as_dequantize_strip(const as_product *p, i64 k, i64 depth, i64 column, f32 *panels, i64 apart) {
    if (p->groups.bits == 4) {
        dequantize(p, k, depth, column, panels, apart, 4);
    } else {
        dequantize(p, k, depth, column, panels, apart, 8);
    }
}

/* A field is masked where it lies in its half of the word, without a shift, so it comes out too large by a power of
 * two. `factors` holds the left matrix divided by those powers, and `totals` its sum over each group. */
typedef struct job {
    const as_product *product;
    as_epilogue epilogue;
    i64 groups;
    const f32 *factors, *totals;
} job;

enum { TOGETHER = 4 };

AS_INLINE void multiply_row(const job *j, i64 row, i64 column, f32 *result, int bits) {
    const as_groups g = j->product->groups;
    const int fields = 32 / bits, half = fields / 2;
    const char *group = as_group_at(j->product, 0, column);
    const f32 *factors = j->factors + row * j->groups * g.size, *totals = j->totals + row * j->groups;
    for (i64 i = 0; i < j->groups; i++, group += as_group_bytes(g), factors += g.size) {
        as_fetch_bytes((u64)group + AS_STREAM_BYTES, AS_STRIP * (sizeof(f32) + sizeof(u8)));
        AS_ROLLED for (i64 c = 0; c < AS_STRIP; c += TOGETHER * AS_LANES) {
            vf32 sums[TOGETHER];
            AS_UNROLLED for (int v = 0; v < TOGETHER; v++) {
                sums[v] = zero_points_of(g, group, c + v * AS_LANES) * -totals[i];
            }
            const u32 *words = words_of(g, group) + c;
            AS_ROLLED for (i64 k = 0; k < g.size; k += fields, words += AS_STRIP) {
                vu32 word[TOGETHER];
                AS_UNROLLED for (int v = 0; v < TOGETHER; v++) {
                    word[v] = as_load_u32(words + v * AS_LANES, AS_LANES);
                    if (v * sizeof(vu32) % AS_CACHE_LINE == 0) as_fetch((u64)(words + v * AS_LANES) + AS_STREAM_BYTES);
                }
                AS_UNROLLED for (int f = 0; f < fields; f++) {
                    vf32 factor = as_splat_f32(factors[k + f]);
                    AS_UNROLLED for (int v = 0; v < TOGETHER; v++) {
                        if (f == half) word[v] >>= 16;
                        sums[v] += factor * AS_CONVERT((vi32)(word[v] & ((1u << bits) - 1) << f % half * bits), vf32);
                    }
                    AS_KEEP_ORDER;
                }
            }
            AS_UNROLLED for (int v = 0; v < TOGETHER; v++) {
                f32 *to = result + c + v * AS_LANES;
                as_store_f32(to, as_load_f32(to, AS_LANES) + sums[v] * scales_of(group, c + v * AS_LANES), AS_LANES);
            }
        }
    }
}

static void multiply_block(const void *argument, as_rectangle block, int worker) {
    (void)worker;
    const job *j = argument;
    for (i64 row = block.row; row < block.row + block.rows; row++) {
        _Alignas(AS_ALIGNMENT) f32 result[AS_STRIP] = {0};
        if (j->product->groups.bits == 4) {
            multiply_row(j, row, block.column, result, 4);
        } else {
            multiply_row(j, row, block.column, result, 8);
        }
        as_finish(j->epilogue, row, 1, block.column, block.columns, result, AS_STRIP);
    }
}

int as_multiply_groups(as_context *context, const as_product *p, as_epilogue epilogue) {
    const as_groups g = p->groups;
    i64 groups = as_ceildiv(p->depth, g.size);
    f32 *factors = as_scratch(context, p->rows * groups * (g.size + 1) * (i64)sizeof(f32));
    if (!factors) return AS_OUT_OF_MEMORY;
    f32 *totals = factors + p->rows * groups * g.size;
    job j = {p, epilogue, groups, factors, totals};

    vf32 shrink;
    for (int lane = 0; lane < AS_LANES; lane++) shrink[lane] = 1.0f / (f32)(1 << lane * g.bits % 16);
    for (i64 row = 0; row < p->rows; row++) {
        const f32 *a = (const f32 *)p->left.data + row * p->left.row_stride;
        for (i64 k = 0; k < groups * g.size;) {
            vf32 total = as_splat_f32(0);
            for (i64 end = k + g.size; k < end; k += AS_LANES, factors += AS_LANES) {
                vf32 x = as_load_f32(a + k, as_max(p->depth - k, 0));
                total += x;
                as_store_f32(factors, x * shrink, AS_LANES);
            }
            *totals++ = as_sum_lanes_f32(total);
        }
    }
    f64 cost = (f64)p->rows * as_product_cost(1, p->depth, p->columns);
    as_blocks blocks = {1, p->rows, p->columns, p->rows, AS_STRIP, cost, AS_OWN_ROWS};
    as_each_block(context, blocks, multiply_block, &j);
    return AS_OK;
}
