/* Each lane of a vector takes a signal of its own. A few signals, or long ones, are first cut into a matrix whose
 * columns and then rows are the signals. A length with a large prime factor becomes a convolution. */
#include "fft.h"

#include "fft_stages.h"
#include "squares.h"

enum { LONGEST_WHOLE = 32768 / AS_LANES, SHORTEST_CUT = 64, TASK_VECTORS = 1024, CHUNK_ELEMENTS = 1 << 16 };

/* exp(-2 pi i k / n), as the product of two factors from short tables, which needs few sines. */
typedef struct circle {
    f64 (*fine)[2], (*coarse)[2];
    int shift;
} circle;

static void set_root(f64 *root, i64 k, i64 n) {
    /* The angle is taken from the nearest axis, so that roots on an axis are exact. */
    i64 quarters = (8 * k + n) / (2 * n);
    f64 angle = -1.5707963267948966 * (f64)(4 * k - quarters * n) / (f64)n;
    f64 c = __builtin_cos(angle), s = __builtin_sin(angle), turns[] = {c, s, -c, -s};
    root[0] = turns[quarters & 3], root[1] = turns[(quarters + 1) & 3];
}

AS_INLINE int circle_shift(i64 n) { return (64 - __builtin_clzll((u64)n) + 1) / 2; }
AS_INLINE i64 circle_bytes(i64 n) { return (i64)(4 * sizeof(f64)) << circle_shift(n); }

static circle circle_in(void *memory, i64 n) {
    int shift = circle_shift(n);
    circle c = {memory, (f64(*)[2])memory + ((i64)1 << shift), shift};
    for (i64 k = 0; k >> shift == 0 && k < n; k++) set_root(c.fine[k], k, n);
    for (i64 k = 0; k << shift < n; k++) set_root(c.coarse[k], k << shift, n);
    return c;
}

AS_INLINE as_root root_at(circle c, i64 k) {
    const f64 *a = c.coarse[k >> c.shift], *b = c.fine[k & (((i64)1 << c.shift) - 1)];
    return (as_root){(f32)(a[0] * b[0] - a[1] * b[1]), (f32)(a[0] * b[1] + a[1] * b[0])};
}

/* Element i of lane l of matrix m is at data[m * stride + l * lane_stride + i * step]. */
typedef struct part {
    f32 *data;
    i64 stride, lane_stride, step;
} part;

/* Transforms each of the `lanes` signals of each matrix. Stored with unit step, a lane keeps its first `bins`
 * elements. Otherwise the lanes are adjacent, and a matrix keeps its first `limit` elements. */
typedef struct pass {
    part from[2], to[2];
    i64 matrices, lanes, length, bins, limit;
    const as_root *roots;
    i64 spacing;
    int turns; /* element i of lane l is then multiplied by roots[i * l] */
    as_complex *memory;
    i64 groups, task_groups;
} pass;

/* Every other vector of `to` is written. */
static void load_part(vf32 *to, part p, i64 matrix, i64 lane, i64 lanes, i64 length) {
    if (!p.data) {
        for (i64 i = 0; i < length; i++) to[2 * i] = as_splat_f32(0);
        return;
    }
    const f32 *from = p.data + matrix * p.stride + lane * p.lane_stride;
    if (p.lane_stride == 1) {
        for (i64 i = 0; i < length; i++) to[2 * i] = as_load_f32(from + i * p.step, lanes);
    } else if (p.step == 1) {
        for (i64 i = 0; i < length; i += AS_LANES) {
            vf32 square[AS_LANES];
            as_load_transposed(square, from + i, p.lane_stride, lanes, length - i);
            AS_UNROLLED for (int k = 0; k < AS_LANES; k++) to[2 * (i + k)] = square[k];
        }
    } else {
        for (i64 i = 0; i < length; i++, from += p.step) {
            vf32 x;
            AS_UNROLLED for (int l = 0; l < AS_LANES; l++) x[l] = from[as_min(l, lanes - 1) * p.lane_stride];
            to[2 * i] = x;
        }
    }
}

static void store_part(const pass *j, const vf32 *from, part p, i64 matrix, i64 lane, i64 lanes) {
    f32 *to = p.data + matrix * p.stride + lane * p.lane_stride;
    if (p.step > 1) {
        for (i64 i = 0; i < j->length && i * p.step + lane < j->limit; i++) {
            as_store_f32(to + i * p.step, from[2 * i], as_min(lanes, j->limit - (i * p.step + lane)));
        }
        return;
    }
    for (i64 i = 0; i < j->bins; i += AS_LANES) {
        vf32 square[AS_LANES];
        as_load_transposed(square, (const f32 *)(from + 2 * i), 2 * AS_LANES, j->bins - i, AS_LANES);
        AS_UNROLLED for (int l = 0; l < AS_LANES; l++) {
            if (l < lanes) as_store_f32(to + l * p.lane_stride + i, square[l], j->bins - i);
        }
    }
}

static void turn(const pass *j, as_complex *y, i64 lane, i64 lanes) {
    for (i64 i = 1; i < j->length; i++) {
        f32 real[AS_LANES], imag[AS_LANES];
        AS_UNROLLED for (int l = 0; l < AS_LANES; l++) {
            as_root root = j->roots[i * (lane + as_min(l, lanes - 1))];
            real[l] = root.real, imag[l] = root.imag;
        }
        y[i] = as_times(y[i], (as_complex){as_load_f32(real, AS_LANES), as_load_f32(imag, AS_LANES)});
    }
}

AS_INLINE i64 buffer_vectors(i64 length) { return length + AS_LANES; }

static void run_task(const void *context, i64 task, int worker) {
    const pass *j = context;
    as_complex *x = j->memory + 2 * worker * buffer_vectors(j->length);
    for (i64 n = task * j->task_groups; n < as_min((task + 1) * j->task_groups, j->matrices * j->groups); n++) {
        i64 matrix = n / j->groups, lane = n % j->groups * AS_LANES, lanes = as_min(AS_LANES, j->lanes - lane);
        for (int i = 0; i < 2; i++) load_part((vf32 *)x + i, j->from[i], matrix, lane, lanes, j->length);
        as_complex *y = as_fft_stages(x, x + buffer_vectors(j->length), j->length, j->roots, j->spacing);
        if (j->turns) turn(j, y, lane, lanes);
        for (int i = 0; i < 2; i++) store_part(j, (vf32 *)y + i, j->to[i], matrix, lane, lanes);
    }
}

static int run_pass(as_context *context, pass j) {
    j.memory = as_scratch(context, 2 * context->threads * buffer_vectors(j.length) * sizeof(as_complex));
    if (!j.memory) return AS_OUT_OF_MEMORY;
    j.groups = as_ceildiv(j.lanes, AS_LANES), j.task_groups = as_ceildiv(TASK_VECTORS, j.length);
    as_parallel(context, run_task, &j, as_ceildiv(j.matrices * j.groups, j.task_groups));
    return AS_OK;
}

/* The first `bins` frequencies of some signals go to the dense rows of `to`. */
typedef struct request {
    as_signals from[2];
    i64 count, length, bins;
    f32 *to[2];
} request;

static int transform_whole(as_context *context, request r, const as_root *roots) {
    pass j = {.matrices = 1, .lanes = r.count, .length = r.length, .bins = r.bins, .roots = roots, .spacing = 1};
    for (int i = 0; i < 2; i++) {
        j.from[i] = (part){(f32 *)r.from[i].data, 0, r.from[i].stride, r.from[i].step};
        j.to[i] = (part){r.to[i], 0, r.bins, 1};
    }
    return run_pass(context, j);
}

/* One step of Cooley and Tukey: transform a matrix's columns, turn each element, and transform the rows. */
static int transform_cut(as_context *context, request r, const as_root *roots, i64 rows) {
    i64 columns = r.length / rows, chunk = as_min(r.count, as_ceildiv(CHUNK_ELEMENTS, r.length));
    as_block *block = as_allocate(context, 2 * chunk * r.length * sizeof(f32));
    if (!block) return AS_OUT_OF_MEMORY;
    int status = AS_OK;
    for (i64 first = 0; first < r.count && !status; first += chunk) {
        pass down = {.lanes = columns, .length = rows, .limit = r.length, .roots = roots, .spacing = columns};
        pass along = {.lanes = rows, .length = columns, .limit = r.bins, .roots = roots, .spacing = rows};
        down.turns = 1, down.matrices = along.matrices = as_min(chunk, r.count - first);
        for (int i = 0; i < 2; i++) {
            as_signals x = r.from[i];
            f32 *between = (f32 *)block->data + i * chunk * r.length;
            down.from[i] = (part){x.data ? (f32 *)x.data + first * x.stride : 0, x.stride, x.step, columns * x.step};
            down.to[i] = (part){between, r.length, 1, columns};
            along.from[i] = (part){between, r.length, columns, 1};
            along.to[i] = (part){r.to[i] + first * r.bins, r.bins, 1, rows};
        }
        if (!(status = run_pass(context, down))) status = run_pass(context, along);
    }
    as_release(context, block);
    return status;
}

static int transform(as_context *context, request r, const as_root *roots) {
    if (r.length < SHORTEST_CUT || (r.length <= LONGEST_WHOLE && 2 * r.count >= AS_LANES)) {
        return transform_whole(context, r, roots);
    }
    i64 rows = (i64)__builtin_sqrt((f64)r.length);
    while (r.length % rows) rows--;
    return transform_cut(context, r, roots, rows);
}

static int has_factors_up_to(i64 n, i64 most) {
    for (i64 factor = 2; factor <= most && n > 1; factor++) {
        while (n % factor == 0) n /= factor;
    }
    return n == 1;
}

/* The least length, from `n` on, that is a power of two times 4, 5 or 6. */
static i64 quick_length(i64 n) {
    i64 power = 1;
    while (6 * power < n) power *= 2;
    return as_max(as_ceildiv(n, power), 4) * power;
}

/* Each row of `to` is a row of `from` times the factors, and then zeros from `length` up to its `size`. */
typedef struct modulation {
    as_signals from[2];
    const f32 *factors[2];
    f32 *to[2];
    i64 length, size;
} modulation;

AS_INLINE vf32 load_elements(as_signals x, i64 row, i64 first, i64 count) {
    vf32 v = {0};
    if (x.data && x.step == 1) return as_load_f32(x.data + row * x.stride + first, count);
    for (i64 l = 0; x.data && l < as_min(count, AS_LANES); l++) v[l] = x.data[row * x.stride + (first + l) * x.step];
    return v;
}

static void modulate_row(const void *context, i64 row, int worker) {
    (void)worker;
    const modulation *m = context;
    for (i64 i = 0; i < m->size; i += AS_LANES) {
        as_complex y = {0};
        i64 count = m->length - i;
        if (count > 0) {
            as_complex x = {load_elements(m->from[0], row, i, count), load_elements(m->from[1], row, i, count)};
            y = as_times(x, (as_complex){as_load_f32(m->factors[0] + i, count), as_load_f32(m->factors[1] + i, count)});
        }
        as_store_f32(m->to[0] + row * m->size + i, y.real, m->size - i);
        as_store_f32(m->to[1] + row * m->size + i, y.imag, m->size - i);
    }
}

/* Bluestein: with the chirp c[k] = exp(-pi i k^2 / length), the transform of x is c times the convolution of x c with
 * 1 / c, which is circular over `size`. An inverse transform is a forward one with the parts exchanged on both sides. */
static int transform_by_chirp(as_context *context, request r, const as_root *roots, i64 size) {
    i64 n = r.length, chunk = as_min(r.count, as_max(CHUNK_ELEMENTS / size, size <= LONGEST_WHOLE ? 4 * AS_LANES : 1));
    as_block *block = as_allocate(context, circle_bytes(2 * n) + (2 * n + 2 * size + 4 * chunk * size) * sizeof(f32));
    if (!block) return AS_OUT_OF_MEMORY;
    f32 *chirp[2], *kernel[2], *x[2], *y[2], *memory = (f32 *)(block->data + circle_bytes(2 * n));
    for (int i = 0; i < 2; i++, memory += n + size + 2 * chunk * size) {
        x[i] = memory, y[i] = x[i] + chunk * size, kernel[i] = y[i] + chunk * size, chirp[i] = kernel[i] + size;
        for (i64 k = n; k < size; k++) x[i][k] = 0;
    }
    circle halves = circle_in(block->data, 2 * n);
    for (i64 k = 0, square = 0; k < n; square += 2 * k + 1, square -= square >= 2 * n ? 2 * n : 0, k++) {
        as_root root = root_at(halves, square);
        chirp[0][k] = root.real, chirp[1][k] = root.imag;
        x[0][k] = x[0][k ? size - k : 0] = root.real / (f32)size;
        x[1][k] = x[1][k ? size - k : 0] = -root.imag / (f32)size;
    }
    request forward = {{{x[0], size, 1}, {x[1], size, 1}}, 1, size, size, {kernel[0], kernel[1]}};
    request inverse = {{forward.from[1], forward.from[0]}, 0, size, size, {y[1], y[0]}};
    int status = transform(context, forward, roots);
    forward.to[0] = y[0], forward.to[1] = y[1];
    for (i64 first = 0; first < r.count && !status; first += chunk) {
        i64 count = forward.count = inverse.count = as_min(chunk, r.count - first);
        modulation before = {{r.from[0], r.from[1]}, {chirp[0], chirp[1]}, {x[0], x[1]}, n, size};
        modulation within = {{{y[0], size, 1}, {y[1], size, 1}}, {kernel[0], kernel[1]}, {x[0], x[1]}, size, size};
        modulation after = {{within.from[0], within.from[1]}, {chirp[0], chirp[1]}, {0}, r.bins, r.bins};
        for (int i = 0; i < 2; i++) {
            if (before.from[i].data) before.from[i].data += first * r.from[i].stride;
            after.to[i] = r.to[i] + first * r.bins;
        }
        as_parallel(context, modulate_row, &before, count);
        if ((status = transform(context, forward, roots))) break;
        as_parallel(context, modulate_row, &within, count);
        if ((status = transform(context, inverse, roots))) break;
        as_parallel(context, modulate_row, &after, count);
    }
    as_release(context, block);
    return status;
}

int as_fft(as_context *context, as_signals real, as_signals imag, i64 count, i64 length, i64 bins, f32 *result) {
    request r = {{real, imag}, count, length, bins, {result, result + count * bins}};
    i64 size = has_factors_up_to(length, AS_MOST_RADIX) ? length : quick_length(2 * length - 1);
    as_block *block = as_allocate(context, circle_bytes(size) + size * sizeof(as_root));
    if (!block) return AS_OUT_OF_MEMORY;
    as_root *roots = (as_root *)(block->data + circle_bytes(size));
    circle c = circle_in(block->data, size);
    for (i64 k = 0; k < size; k++) roots[k] = root_at(c, k);
    int status = size == length ? transform(context, r, roots) : transform_by_chirp(context, r, roots, size);
    as_release(context, block);
    return status;
}
