/* Counted blocks, their undo log, and the cache of free ones that spares a steady stream of calls any page fault.
 *
 * A request takes the smallest free block that fits. If none does, the largest is outgrown and makes way for the new
 * one, so the cache converges on what the largest call needs, however shapes vary. */
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "os.h"

#ifdef __SANITIZE_ADDRESS__
enum { EXACT = 1 }; /* Each block is the sanitizer's own, with no room to spare. */
#else
enum { EXACT = 0 };
#endif

#ifdef __wasm__
enum { PLAIN_MALLOC = 1 }; /* No page is ever given back, so a cache would only stand in the way of larger blocks. */
#else
enum { PLAIN_MALLOC = EXACT };
#endif

/* malloc serves blocks below CACHED_FROM as well as a cache would. */
enum { CACHED_FROM = 16 << 10, MAX_CACHED = 512, PAGE = 4096, COPIED_BY_TASK = 256 << 10 };
#define MAX_BYTES ((i64)1 << 46)

/* Only the one call or owner that can reach a block changes its counts. */
typedef struct as_allocation {
    as_block block;
    i64 capacity, used;
    i64 references; /* the current call's; the block is in its list while there are any */
    int owners;
    int appended; /* its spare room is wanted */
    i64 logged;   /* the size of its entries in the undo log; -1 once one of them holds all of it */
    struct as_allocation *next, **link;
} allocation;

_Static_assert(sizeof(allocation) <= AS_ALIGNMENT, "the header of a mapped block takes one unit of alignment");

static struct {
    int locked, watching_forks, count;
    i64 cached_bytes;
    i64 working_bytes, peak_bytes; /* held by running calls: now, and at most since the last trim */
    struct {
        i64 capacity;
        allocation *block;
    } free[MAX_CACHED];
} cache;

/* A thread that no longer exists may have been changing the cache; if so its blocks are abandoned. */
static void after_fork(void) {
    if (cache.locked) cache.count = 0, cache.cached_bytes = 0;
    cache.locked = 0;
    cache.working_bytes = 0;
}

static void lock(void) {
    if (!__atomic_load_n(&cache.watching_forks, __ATOMIC_RELAXED) &&
        !__atomic_exchange_n(&cache.watching_forks, 1, __ATOMIC_RELAXED))
        as_os_after_fork(after_fork);
    for (int tries = 0; __atomic_exchange_n(&cache.locked, 1, __ATOMIC_ACQUIRE); tries++)
        tries < 100 ? as_cpu_relax() : as_os_yield();
}

static void unlock(void) { __atomic_store_n(&cache.locked, 0, __ATOMIC_RELEASE); }

AS_INLINE int is_cached(i64 capacity) { return !PLAIN_MALLOC && capacity >= CACHED_FROM; }
AS_INLINE int is_mapped(i64 capacity) { return !PLAIN_MALLOC && capacity >= AS_HUGE_PAGE - AS_ALIGNMENT; }

static allocation *create(i64 bytes) {
    i64 capacity = bytes;
    if (is_cached(bytes)) {
        /* Sizes step by an eighth, so that a slowly growing shape seldom needs a new block. */
        i64 step = (i64)1 << (60 - __builtin_clzll(bytes));
        capacity = as_round_up(bytes, step);
    }
    allocation *a;
    if (is_mapped(capacity)) {
        capacity = as_ceildiv(capacity + AS_ALIGNMENT, 16 * PAGE) * 16 * PAGE - AS_ALIGNMENT;
        a = as_os_map(AS_ALIGNMENT + capacity);
    } else {
        a = capacity <= __PTRDIFF_MAX__ ? malloc(sizeof *a + AS_ALIGNMENT + capacity) : NULL;
    }
    if (!a) return NULL;
    char *after = (char *)(a + 1);
    *a = (allocation){.block = {after + -(u64)after % AS_ALIGNMENT}, .capacity = capacity};
    return a;
}

static void destroy(allocation *a) {
    if (is_mapped(a->capacity))
        as_os_unmap(a, AS_ALIGNMENT + a->capacity);
    else
        free(a);
}

static allocation *take_locked(int i) {
    allocation *a = cache.free[i].block;
    cache.cached_bytes -= a->capacity;
    cache.free[i] = cache.free[--cache.count];
    return a;
}

/* A free block of `bytes` to `most`, or null. */
static allocation *reuse(i64 bytes, i64 most) {
    int fit = -1, outgrown = -1;
    lock();
    for (int i = cache.count - 1; i >= 0; i--) {
        i64 capacity = cache.free[i].capacity;
        if (capacity >= bytes && capacity <= most && (fit < 0 || capacity < cache.free[fit].capacity)) fit = i;
        if (capacity < bytes && (outgrown < 0 || capacity > cache.free[outgrown].capacity)) outgrown = i;
    }
    allocation *a = fit >= 0 ? take_locked(fit) : outgrown >= 0 && most == MAX_BYTES ? take_locked(outgrown) : NULL;
    unlock();
    if (!a || fit >= 0) return a;
    destroy(a);
    return NULL;
}

/* The cache holds at most twice what calls have needed at once, however many results callers kept and then dropped. */
static void recycle(allocation *a) {
    int kept = 0;
    if (is_cached(a->capacity)) {
        lock();
        kept = cache.count < MAX_CACHED && cache.cached_bytes + a->capacity <= 2 * cache.peak_bytes;
        if (kept) {
            cache.free[cache.count].capacity = a->capacity;
            cache.free[cache.count++].block = a;
            cache.cached_bytes += a->capacity;
        }
        unlock();
    }
    if (!kept) destroy(a);
}

static void count_working(allocation *a, int sign) {
    if (!is_cached(a->capacity)) return;
    lock();
    cache.working_bytes += sign * a->capacity;
    cache.peak_bytes = as_max(cache.peak_bytes, cache.working_bytes);
    unlock();
}

i64 as_memory_trim(void) {
    for (i64 bytes = 0;;) {
        lock();
        cache.peak_bytes = cache.working_bytes;
        allocation *a = cache.count ? take_locked(0) : NULL;
        unlock();
        if (!a) return bytes;
        bytes += a->capacity;
        destroy(a);
    }
}

void as_retain(as_context *context, as_block *block) {
    as_call *call = (as_call *)context;
    allocation *a = (allocation *)block;
    if (!a || a->references++) return;
    a->link = &call->held;
    if ((a->next = call->held)) a->next->link = &a->next;
    call->held = a;
    count_working(a, 1);
}

void as_release(as_context *context, as_block *block) {
    (void)context;
    allocation *a = (allocation *)block;
    if (!a || --a->references) return;
    if ((*a->link = a->next)) a->next->link = a->link;
    count_working(a, -1);
    if (!a->owners) recycle(a);
}

static as_block *obtain(as_context *context, i64 bytes, i64 most) {
    as_call *call = (as_call *)context;
    if (bytes < 0 || bytes > MAX_BYTES) {
        as_call_fail(call, AS_OUT_OF_MEMORY, "at these shapes the model needs a tensor too large for any memory");
        return NULL;
    }
    allocation *a = is_cached(bytes) ? reuse(bytes, most) : NULL;
    if (!a) a = create(bytes);
    if (!a && as_memory_trim()) a = create(bytes);
    if (!a) {
        as_call_fail(call, AS_OUT_OF_MEMORY,
                     "at these shapes the model needs a block of %lld bytes, and the system has none",
                     (long long)bytes);
        return NULL;
    }
    a->used = bytes;
    a->appended = 0;
    as_retain(context, &a->block);
    return &a->block;
}

as_block *as_allocate(as_context *context, i64 bytes) { return obtain(context, bytes, MAX_BYTES); }

as_block *as_append(as_context *context, as_block *owner, const void *data, i64 kept, i64 total) {
    allocation *a = (allocation *)owner;
    i64 start = a ? (const char *)data - owner->data : 0;
    if (a && start >= 0 && start + kept == a->used && total >= kept && total <= a->capacity - start) {
        as_retain(context, owner);
        a->used = start + total;
    } else {
        /* A caller who passes the cache in afresh each time has no use for spare room. */
        i64 spare = owner && total > 0 && total < MAX_BYTES / 4 ? total : 0;
        while (!(a = (allocation *)obtain(context, total + spare, 2 * as_min(total + spare, MAX_BYTES / 4)))) {
            if (!spare) return NULL;
            spare /= 4;
        }
        if (kept) memcpy(a->block.data, data, kept);
        a->used = total;
    }
    a->appended = 1;
    return &a->block;
}

int as_tensor_snug(as_context *context, as_tensor *tensor, i64 bytes) {
    allocation *a = (allocation *)tensor->block;
    i64 most = 2 * bytes + CACHED_FROM;
    int grows = a && a->appended && (char *)tensor->data + bytes == a->block.data + a->used;
    if (a && a->capacity <= (grows ? 4 * most : most)) return AS_OK;
    as_block *copy = obtain(context, bytes, most);
    if (!copy) return AS_OUT_OF_MEMORY;
    if (bytes) memcpy(copy->data, tensor->data, bytes);
    tensor->block = copy;
    tensor->data = copy->data;
    return AS_OK;
}

typedef struct {
    char *to;
    const char *from;
    i64 bytes;
} copy_job;

static void copy_part(const void *job, i64 task, int worker) {
    (void)worker;
    const copy_job *copy = job;
    i64 start = task * COPIED_BY_TASK;
    memcpy(copy->to + start, copy->from + start, as_min(COPIED_BY_TASK, copy->bytes - start));
}

int as_unshare(as_context *context, as_view *view, i64 bytes) {
    if (view->block && ((allocation *)view->block)->references == 1) return AS_OK;
    as_block *copy = obtain(context, bytes, 2 * bytes + CACHED_FROM);
    if (!copy) return AS_OUT_OF_MEMORY;
    as_parallel(context, copy_part, &(copy_job){copy->data, view->data, bytes}, as_ceildiv(bytes, COPIED_BY_TASK));
    as_release(context, view->block);
    *view = (as_view){copy, copy->data};
    return AS_OK;
}

/* An entry of the undo log, in a block that the call holds. After it come the bytes that were at each of `places`. */
typedef struct as_undo {
    struct as_undo *earlier;
    allocation *target;
    i64 count, bytes;
    char *places[];
} undo;

int as_log_undo(as_context *context, const as_view *view, const i64 *starts, i64 count, i64 length, i64 itemsize) {
    as_call *call = (as_call *)context;
    allocation *a = (allocation *)view->block;
    if (!a->owners || a->logged < 0 || count <= 0 || length <= 0) return AS_OK;
    i64 bytes = length * itemsize, size = sizeof(undo) + count * (sizeof(char *) + bytes);
    /* However often a loop writes, the log stays within twice the size of the state. */
    int whole = a->logged + size > a->used;
    if (whole) count = 1, bytes = a->used, size = sizeof(undo) + sizeof(char *) + bytes;
    as_block *block = as_allocate(context, size);
    if (!block) return AS_OUT_OF_MEMORY;
    undo *entry = (undo *)block->data;
    *entry = (undo){call->undo, a, count, bytes};
    char *saved = (char *)(entry->places + count);
    for (i64 i = 0; i < count; i++) {
        entry->places[i] = whole ? a->block.data : view->data + starts[i] * itemsize;
        memcpy(saved + i * bytes, entry->places[i], bytes);
    }
    a->logged = whole ? -1 : a->logged + size;
    call->undo = entry;
    return AS_OK;
}

void as_undo_end(as_call *call, int restore) {
    for (undo *entry; (entry = call->undo); call->undo = entry->earlier) {
        const char *saved = (const char *)(entry->places + entry->count);
        for (i64 i = 0; restore && i < entry->count; i++)
            memcpy(entry->places[i], saved + i * entry->bytes, entry->bytes);
        entry->target->logged = 0;
    }
}

void *as_scratch(as_context *context, i64 bytes) {
    as_call *call = (as_call *)context;
    if (!call->scratch || EXACT || bytes < 0 || ((allocation *)call->scratch)->capacity < bytes) {
        as_release(context, call->scratch);
        call->scratch = as_allocate(context, bytes);
    }
    return call->scratch ? call->scratch->data : NULL;
}

void as_block_own(as_block *block) { ((allocation *)block)->owners++; }

void as_block_disown(as_block *block) {
    allocation *a = (allocation *)block;
    if (a && !--a->owners && !a->references) recycle(a);
}

int as_block_owners(const as_block *block) { return ((const allocation *)block)->owners; }

void as_block_truncate(as_block *block, const char *end) { ((allocation *)block)->used = end - block->data; }

void as_memory_leave(as_call *call) {
    while (call->held) {
        call->held->references = 1;
        as_release(&call->link.context, &call->held->block);
    }
    call->scratch = NULL;
}
