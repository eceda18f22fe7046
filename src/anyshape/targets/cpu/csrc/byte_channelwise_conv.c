/* Each line of the input is first spread into words: at every position, a lane holds that byte of its channel and those
 * of the taps before it. One dot product then takes a whole word of taps, and the lines of pixels that follow find
 * most of their lines spread already. */
#include "byte_channelwise.h"
#include "dot_products.h"
#include "tile.h"

/* The packing must not depend on SSSE3, which a compiler of exported sources may or may not assume. */
#if defined(__x86_64__) && !AS_HAS_VNNI
#define WORD_TAPS 2
#else
#define WORD_TAPS 4
#endif

enum {
    TOGETHER = 4, /* vectors of channels that are spread side by side */
    RUN = 7, /* pixels whose sums are in registers together */
    TILE_ELEMENTS = 4096,
    MOST_COLUMNS = 64,
    SPREAD_ELEMENTS = 6144, /* the lines under a window should stay in the first-level cache */
    TASK_VECTORS = 1500,
};

typedef struct job {
    const as_windows *w;
    const i32 *weights;
    as_epilogue epilogue;
    u8 fill;
    i64 slots, line_words; /* the lines of a window, and the words of each */
    i64 columns, width, lines, span; /* the most that a task has; `span` counts positions of the input */
    i64 column_parts, width_parts;
    char *memory;
    i64 worker_bytes;
} job;

/* A worker's memory holds the spread lines, then the number of the line in each slot, then a pointer for each term. */
typedef struct room {
    vi32 *spread;
    i64 *held;
    const vi32 **terms;
} room;

AS_INLINE vi32 shifted_in(vi32 word, vi32 bytes) { return (vi32)((vu32)word << 32 / WORD_TAPS) | bytes; }

AS_INLINE vi32 add_taps(vi32 sums, vi32 x, vi32 weights) {
#if WORD_TAPS == 2
    return sums + as_pair_products(x, weights);
#else
    return as_add_products(sums, x, weights);
#endif
}

/* Spreads `span` positions from coordinate `start`, of which those in `live` are not padding. */
AS_INLINE void spread_vectors(const job *j, const u8 *line, i64 start, as_span live, i64 span, int vectors, i64 lanes,
                              vi32 *to) {
    const i64 dilation = j->w->x.dilation, stride = j->w->x.stride, apart = j->span;
    const vi32 fill = as_splat_i32(j->fill);
#define SHIFT_IN(bytes) \
    AS_UNROLLED for (int v = 0; v < vectors; v++) to[v * apart + t] = words[v] = shifted_in(words[v], bytes)
    for (i64 phase = 0; phase < dilation; phase++) {
        vi32 words[TOGETHER] = {{0}};
        i64 t = phase;
        AS_ROLLED for (; t < live.first; t += dilation) SHIFT_IN(fill);
        const u8 *from = line + (start + t) * stride;
        AS_ROLLED for (; t < live.end; t += dilation, from += dilation * stride) {
            SHIFT_IN(AS_CONVERT(as_load_u8(from + v * AS_LANES, lanes), vi32));
        }
        AS_ROLLED for (; t < span; t += dilation) SHIFT_IN(fill);
    }
}

/* A null `line` is all padding. */
static void spread_line(const job *j, const u8 *line, i64 start, i64 span, i64 channels, vi32 *to) {
    const as_span live = {as_min(as_max(-start, 0), span), line ? as_min(j->w->x.extent - start, span) : 0};
    const u8 *data = line ? line : j->w->data;
    for (i64 vectors; channels > 0; channels -= vectors * AS_LANES, data += vectors * AS_LANES) {
        vectors = as_min(as_max(channels / AS_LANES, 1), TOGETHER);
#define SPREAD(VECTORS, LANES) if (VECTORS <= TOGETHER) spread_vectors(j, data, start, live, span, VECTORS, LANES, to)
        if (channels < AS_LANES) {
            SPREAD(1, channels);
        } else {
            AS_WITH_TILE_ROWS(vectors, AS_LANES, SPREAD)
        }
        to += vectors * j->span;
    }
}

/* Points the terms at the words of the first pixel of a line. Successive lines of a window take the slots in turn. */
AS_INLINE void prepare_terms(const job *j, const room *own, as_pixel p, i64 span, i64 channel, i64 channels) {
    const as_windows *w = j->w;
    const vi32 **term = own->terms;
    const i64 turn = (u32)(p.y * w->y.step) / (u32)w->y.dilation % (u32)w->y.size;
    for (i64 i = 0, z = as_coordinate(&w->z, p.z); i < w->z.size; i++, z += w->z.dilation) {
        for (i64 k = 0, y = as_coordinate(&w->y, p.y); k < w->y.size; k++, y += w->y.dilation) {
            i64 slot = i * w->y.size + (turn + k < w->y.size ? turn + k : turn + k - w->y.size);
            i64 at = p.image * w->batch_stride + z * w->z.stride + y * w->y.stride + channel;
            int is_live = as_on_axis(&w->z, z) && as_on_axis(&w->y, y);
            i64 number = is_live ? 1 + (p.image * w->z.extent + z) * w->y.extent + y : 0;
            vi32 *words = own->spread + slot * j->span * (j->columns / AS_LANES);
            const u8 *line = is_live ? (const u8 *)w->data + at : 0;
            if (own->held[slot] != number) spread_line(j, line, as_coordinate(&w->x, p.x), span, channels, words);
            own->held[slot] = number;
            for (i64 n = 1; n <= j->line_words; n++) {
                *term++ = words + (as_min(n * WORD_TAPS, w->x.size) - 1) * w->x.dilation;
            }
        }
    }
}

/* Whole runs are computed, so both the spread lines and the tile have room past the last pixel. */
AS_INLINE void convolve_line(const job *j, const vi32 *const *terms, const vi32 *weights, i64 pixels, i64 vectors,
                             vi32 *tile, i64 count, i64 step) {
    const i64 span = j->span;
    for (i64 v = 0; v < vectors; v++, weights += count) {
        vi32 *to = tile + v;
        AS_ROLLED for (i64 x = 0; x < pixels; x += RUN) {
            vi32 sums[RUN] = {{0}};
            for (i64 n = 0; n < count; n++) {
                const vi32 *words = terms[n] + v * span + x * step;
                AS_UNROLLED for (int i = 0; i < RUN; i++) sums[i] = add_taps(sums[i], words[i * step], weights[n]);
            }
            AS_UNROLLED for (int i = 0; i < RUN; i++, to += vectors) *to = sums[i];
        }
    }
}

static void run_task(const void *argument, i64 task, int worker) {
    const job *j = argument;
    const as_windows *w = j->w;
    const i64 count = j->slots * j->line_words, width = w->x.positions, step = w->x.step;
    room own = {(vi32 *)(j->memory + worker * j->worker_bytes), 0, 0};
    own.held = (i64 *)(own.spread + j->slots * j->span * (j->columns / AS_LANES));
    own.terms = (const vi32 **)(own.held + j->slots);
    for (i64 slot = 0; slot < j->slots; slot++) own.held[slot] = -1;

    const i64 channel = task % j->column_parts * j->columns, channels = as_min(j->columns, w->channels - channel);
    const i64 left = task / j->column_parts % j->width_parts * j->width, pixels = as_min(j->width, width - left);
    const i64 top = task / j->column_parts / j->width_parts * j->lines, bottom = as_min(top + j->lines, as_lines(w));
    const i64 vectors = as_ceildiv(channels, AS_LANES);
    const i64 span = (pixels - 1) * step + (w->x.size - 1) * w->x.dilation + 1;
    const vi32 *weights = (const vi32 *)j->weights + channel / AS_LANES * count;
    vi32 tile[TILE_ELEMENTS / AS_LANES];
    as_pixel p = as_pixel_at(w, top * width);
    for (i64 line = top, made = 0; line < bottom; line++, as_next_line(w, &p)) {
        p.x = left;
        prepare_terms(j, &own, p, span, channel, channels);
        vi32 *to = tile + made * vectors;
        count == 3 && step == 1 ? convolve_line(j, own.terms, weights, pixels, vectors, to, 3, 1)
                                : convolve_line(j, own.terms, weights, pixels, vectors, to, count, step);
        made += pixels;
        if (j->width_parts > 1 || line + 1 == bottom || (made + j->width) * j->columns > TILE_ELEMENTS / 2) {
            i64 first = line * width + left + pixels - made;
            as_finish(j->epilogue, first, made, channel, channels, tile, vectors * AS_LANES);
            made = 0;
        }
    }
}

int as_byte_depthwise_conv(as_context *context, const as_windows *w, const u8 *fill, const i32 *weights,
                           as_epilogue epilogue) {
    job j = {.w = w, .weights = weights, .epilogue = epilogue, .fill = *fill};
    j.slots = w->z.size * w->y.size, j.line_words = as_ceildiv(w->x.size, WORD_TAPS);
    j.columns = as_even_part(w->channels, MOST_COLUMNS, AS_LANES);
    i64 most_width = as_min(TILE_ELEMENTS / 2, SPREAD_ELEMENTS / (j.slots * w->x.step)) / j.columns;
    j.width = as_even_part(w->x.positions, as_max(most_width, 2 * RUN), RUN);
    j.span = (j.width - 1) * w->x.step + (w->x.size - 1) * w->x.dilation + 1;
    j.column_parts = as_ceildiv(w->channels, j.columns), j.width_parts = as_ceildiv(w->x.positions, j.width);
    /* A task spreads some of its first lines again. */
    i64 lines = as_max(as_ceildiv(TASK_VECTORS * AS_LANES, j.width * j.columns), 8 * (w->y.size - 1));
    j.lines = as_even_part(as_lines(w), lines, 1);
    i64 spread_bytes = j.slots * j.span * j.columns * sizeof(i32);
    j.worker_bytes = as_round_up(spread_bytes + j.slots * (1 + j.line_words) * sizeof(i64), AS_ALIGNMENT);
    j.memory = as_scratch(context, context->threads * j.worker_bytes);
    if (!j.memory) return AS_OUT_OF_MEMORY;
    as_parallel(context, run_task, &j, as_ceildiv(as_lines(w), j.lines) * j.width_parts * j.column_parts);
    return AS_OK;
}
