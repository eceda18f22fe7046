/* Writes a convolution's input out with its padding, for windows of which many would lie on the border. */
#include "conv_product.h"

#define TASK_ELEMENTS 16384

typedef struct job {
    const as_windows *from, *to;
    i64 planes, pixel, lines, task_lines; /* `pixel` counts the adjacent channels */
} job;

/* Gives the stride of the next axis out. */
static i64 lay_out(as_slide *a, i64 stride) {
    a->extent = (a->positions - 1) * a->step + (a->size - 1) * a->dilation + 1;
    a->before = 0, a->stride = stride;
    return stride * a->extent;
}

as_windows as_padded_layout(as_windows w) {
    int is_planar = w.channel_stride != 1;
    w.batch_stride = lay_out(&w.z, lay_out(&w.y, lay_out(&w.x, is_planar ? 1 : w.channels)));
    if (is_planar) w.channel_stride = w.batch_stride, w.batch_stride *= w.channels;
    return w;
}

/* Each store stays inside its own run, since another thread may be writing the next. */
AS_INLINE void fill(f32 *to, const f32 *from, i64 count) {
    for (i64 i = 0; i < count; i += AS_LANES) {
        as_store_f32(to + i, from ? as_load_f32(from + i, count - i) : as_splat_f32(0), count - i);
    }
}

static void copy_lines(const void *context, i64 task, int worker) {
    (void)worker;
    const job *j = context;
    const as_windows *from = j->from, *to = j->to;
    i64 first = as_min(as_max(from->x.before, 0), to->x.extent), pixel = j->pixel;
    i64 end = as_max(first, as_min(from->x.before + from->x.extent, to->x.extent));
    for (i64 n = task * j->task_lines; n < as_min((task + 1) * j->task_lines, j->lines); n++) {
        i64 sheet = n / to->y.extent, plane = sheet / to->z.extent;
        i64 y = n % to->y.extent - from->y.before, z = sheet % to->z.extent - from->z.before;
        f32 *line = (f32 *)to->data + n * to->y.stride;
        if (!as_on_axis(&from->z, z) || !as_on_axis(&from->y, y)) {
            fill(line, 0, to->y.stride);
            continue;
        }
        i64 at = plane / j->planes * from->batch_stride + plane % j->planes * from->channel_stride +
                 z * from->z.stride + y * from->y.stride + (first - from->x.before) * from->x.stride;
        const f32 *source = (const f32 *)from->data + at;
        fill(line, 0, first * pixel);
        if (from->x.stride == pixel) {
            fill(line + first * pixel, source, (end - first) * pixel);
        } else {
            for (i64 x = first; x < end; x++, source += from->x.stride) fill(line + x * pixel, source, pixel);
        }
        fill(line + end * pixel, 0, (to->x.extent - end) * pixel);
    }
}

void as_copy_padded(as_context *context, const as_windows *from, const as_windows *to) {
    job j = {.from = from, .to = to, .planes = from->channel_stride == 1 ? 1 : from->channels, .pixel = to->x.stride};
    j.lines = to->batch * j.planes * to->z.extent * to->y.extent;
    j.task_lines = as_ceildiv(TASK_ELEMENTS, to->y.stride);
    as_parallel(context, copy_lines, &j, as_ceildiv(j.lines, j.task_lines));
}
