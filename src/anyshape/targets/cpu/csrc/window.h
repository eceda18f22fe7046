/* A tensor [batch, channels, depth, height, width], and a window that slides over its last three axes.
 * A pixel is one position of the window. Pixels are numbered row-major, and are the rows of a routine's result. */
#ifndef AS_WINDOW_H
#define AS_WINDOW_H

#include "abi.h"

/* Tap k of position i is at coordinate i * step + k * dilation - before, and is padding outside [0, extent). */
typedef struct as_slide {
    i64 extent, stride, positions, before, size, step, dilation;
} as_slide;

/* Strides count elements. */
typedef struct as_windows {
    const void *data;
    i64 batch, batch_stride, channels, channel_stride;
    as_slide z, y, x;
} as_windows;

typedef struct as_pixel {
    i64 image, z, y, x;
} as_pixel;

typedef struct as_span {
    i64 first, end;
} as_span;

AS_INLINE i64 as_taps(const as_windows *w) { return w->z.size * w->y.size * w->x.size; }
AS_INLINE i64 as_lines(const as_windows *w) { return w->batch * w->z.positions * w->y.positions; }
AS_INLINE i64 as_pixels(const as_windows *w) { return as_lines(w) * w->x.positions; }
AS_INLINE i64 as_coordinate(const as_slide *a, i64 position) { return position * a->step - a->before; }
AS_INLINE i64 as_tap_stride(const as_slide *a) { return a->dilation * a->stride; }
AS_INLINE int as_on_axis(const as_slide *a, i64 coordinate) { return (u64)coordinate < (u64)a->extent; }
AS_INLINE int as_in_span(as_span s, i64 i) { return i >= s.first && i < s.end; }

AS_INLINE as_pixel as_pixel_at(const as_windows *w, i64 number) {
    if (number < w->x.positions) return (as_pixel){0, 0, 0, number};
    i64 line = number / w->x.positions, plane = line / w->y.positions;
    return (as_pixel){plane / w->z.positions, plane % w->z.positions, line % w->y.positions, number % w->x.positions};
}

AS_INLINE void as_next_line(const as_windows *w, as_pixel *p) {
    p->x = 0;
    if (++p->y < w->y.positions) return;
    p->y = 0;
    if (++p->z < w->z.positions) return;
    p->z = 0;
    p->image++;
}

/* Where a pixel's first tap would be, even if it is padding. */
AS_INLINE i64 as_corner(const as_windows *w, as_pixel p) {
    return p.image * w->batch_stride + as_coordinate(&w->z, p.z) * w->z.stride +
           as_coordinate(&w->y, p.y) * w->y.stride + as_coordinate(&w->x, p.x) * w->x.stride;
}

/* The positions that have no tap on the padding. */
AS_INLINE as_span as_interior(const as_slide *a) {
    i64 room = a->extent + a->before - (a->size - 1) * a->dilation;
    if (a->step == 1) return (as_span){a->before, room};
    return (as_span){as_ceildiv(as_max(a->before, 0), a->step), as_ceildiv(as_max(room, 0), a->step)};
}

/* The taps of a position that are not on the padding. */
AS_INLINE as_span as_live_taps(const as_slide *a, i64 position) {
    i64 start = as_coordinate(a, position), first = as_max(-start, 0), end = as_max(a->extent - start, 0);
    if (a->dilation > 1) first = as_ceildiv(first, a->dilation), end = as_ceildiv(end, a->dilation);
    return (as_span){as_min(first, a->size), as_min(end, a->size)};
}

/* The size of the parts when `count` is cut as evenly as multiples of `unit` allow, into parts of about `most`. */
AS_INLINE i64 as_even_part(i64 count, i64 most, i64 unit) {
    return as_round_up(count <= most ? count : as_ceildiv(count, as_ceildiv(count, most)), unit);
}

#endif
