/* What generated code and the routines ask of the runtime. It needs no libc header, so that it is quick to compile. */
#ifndef AS_ABI_H
#define AS_ABI_H

typedef __INT8_TYPE__ i8;
typedef __INT16_TYPE__ i16;
typedef __INT32_TYPE__ i32;
typedef __INT64_TYPE__ i64;
typedef __UINT8_TYPE__ u8;
typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef float f32;
typedef double f64;

#define AS_INLINE static inline __attribute__((always_inline, unused))
#define AS_ALIGNMENT 64

/* A function that returns a status has recorded a message in the context whenever that is not AS_OK. */
enum { AS_OK, AS_SHAPE_ERROR, AS_INVALID_INPUT, AS_OUT_OF_MEMORY, AS_INTERRUPTED };

/* Everything that one call changes. The runtime's own context begins with this. */
typedef struct as_context {
    int threads;  /* the most workers that as_parallel uses during this call */
    int profiling;
} as_context;

/* Counted heap memory. When a call returns, the runtime drops every reference that the call still holds, apart from
 * one for each output of a successful call; so no error path releases anything. */
typedef struct as_block {
    char *data; /* aligned to AS_ALIGNMENT */
} as_block;

/* Where a buffer is: at `data`, anywhere in `block`, to which it holds one reference. Borrowed memory has no block. */
typedef struct as_view {
    as_block *block;
    char *data;
} as_view;

/* Dense, with its axes in the order that the signature gives. `block` holds `data`, or is null for borrowed memory. */
typedef struct as_tensor {
    void *data;
    as_block *block;
    i64 *shape;
} as_tensor;

/* The entry point of generated code. The runtime has checked dtypes and ranks, and the entry point checks extents.
 * The call holds a reference to the block of each input that has one. No two outputs share a block, but state that
 * was appended to or updated in place is still in its input's. */
typedef int as_entry(as_context *, const char *weights, const as_tensor *inputs, as_tensor *outputs);

/* An entry point's `weights` is a directory: for each array, its distance in bytes from the directory. */
#define AS_WEIGHT(weights, number) ((weights) + ((const i64 *)(weights))[number])

/* These three return null if memory runs out. A size that overflowed arrives as INT64_MAX. */
as_block *as_allocate(as_context *, i64 bytes);
/* A new reference to a block with `total` bytes that begin with the `kept` bytes at `data`. It is `owner` itself if
 * those are the last bytes in use there, and it has room. Otherwise it starts with a copy, and has room that grows
 * geometrically. `owner` may be null. */
as_block *as_append(as_context *, as_block *owner, const void *data, i64 kept, i64 total);
/* Aligned working memory for a routine, valid until the next request. Call it outside as_parallel. */
void *as_scratch(as_context *, i64 bytes);

/* Makes a view safe to write: unless it holds the call's only reference to a block, it moves to a copy. */
int as_unshare(as_context *, as_view *, i64 bytes);
/* Called before writing `length` elements from each of `starts`. If the view is in a session's state, they are kept,
 * to be put back if the call fails. */
int as_log_undo(as_context *, const as_view *, const i64 *starts, i64 count, i64 length, i64 itemsize);

/* Both accept null. */
void as_retain(as_context *, as_block *);
void as_release(as_context *, as_block *);

/* Records text[0], values[0], text[1], ..., values[count - 1], text[count] as the message, and returns `status`. */
int as_fail(as_context *, int status, int count, const char *const *text, const i64 *values);
/* Asked on each trip of a loop: AS_OK, or AS_INTERRUPTED. */
int as_poll(as_context *);
/* The value of the `random` primitive. */
u64 as_draw(as_context *, int seeded, u64 seed);
/* While profiling: adds the time since the last tick to a launch, with the work that it did. */
void as_tick(as_context *, int launch, i64 flops, i64 bytes);

/* Runs task 0 to count - 1, each once, and returns when all are done. `worker` is below the context's `threads`.
 * Each worker starts on its own contiguous share, so that successive launches find their rows in the same core's
 * cache, and then helps the others. Concurrent calls share the workers. It cannot be nested. */
typedef void as_task(const void *job, i64 task, int worker);
void as_parallel(as_context *, as_task *, const void *job, i64 count);

/* A generated kernel computes and stores the rectangle [row, row_end) x [column, column_end) of its result. */
typedef union as_argument {
    i64 number;
    const void *pointer;
} as_argument;
typedef void as_kernel(const as_argument *, i64 row, i64 row_end, i64 column, i64 column_end, const void *tile,
                       i64 tile_stride);

/* Memory that an epilogue reads or writes, of which element (r, c) is at data + r * row_bytes + c * column_bytes. */
typedef struct as_stream {
    const char *data;
    i64 row_bytes, column_bytes;
} as_stream;

/* A routine never stores its result. It hands each finished rectangle, exactly once, to its epilogue, which applies
 * whatever was fused and stores that. Element (r, c) is tile[(r - row) * tile_stride + (c - column)]. */
typedef struct as_epilogue {
    as_kernel *kernel;
    const as_argument *arguments;
    const as_stream *streams; /* what a routine may fetch ahead of it: null, or a list that ends in null data */
} as_epilogue;

AS_INLINE void as_finish(as_epilogue e, i64 row, i64 rows, i64 column, i64 columns, const void *tile, i64 stride) {
    e.kernel(e.arguments, row, row + rows, column, column + columns, tile, stride);
}

AS_INLINE i64 as_min(i64 a, i64 b) { return a < b ? a : b; }
AS_INLINE i64 as_max(i64 a, i64 b) { return a > b ? a : b; }
AS_INLINE i64 as_ceildiv(i64 a, i64 b) { return (a + b - 1) / b; }
AS_INLINE i64 as_round_up(i64 n, i64 unit) { return as_ceildiv(n, unit) * unit; }

#endif
