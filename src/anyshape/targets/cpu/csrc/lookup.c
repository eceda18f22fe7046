#include "lookup.h"

enum { ELEMENTS_PER_TASK = 2048 };

typedef struct {
    as_hash_table table;
    const i64 *x, *lengths; /* for strings, `x` holds their starts */
    const u8 *text;
    i64 text_bytes, count, *out;
} lookup_job;

/* One to one, and every bit of `x` reaches the high bits of the result. */
AS_INLINE u64 mixed(u64 x) { return (x ^ x >> 32) * 0x9E3779B97F4A7C15; }

static void find_integers(const void *argument, i64 task, int worker) {
    (void)worker;
    const lookup_job job = *(const lookup_job *)argument;
    for (i64 i = task * ELEMENTS_PER_TASK; i < as_min((task + 1) * ELEMENTS_PER_TASK, job.count); i++) {
        const u64 hash = mixed(job.x[i]);
        const as_hash_slot *slot = job.table.slots + (hash >> job.table.shift);
        while ((slot->hash != hash) & (slot->position >= 0)) slot++;
        job.out[i] = slot->position;
    }
}

/* Up to 8 of the bytes from `at` to `end`, followed by zeros. */
AS_INLINE u64 word_at(const lookup_job *job, i64 at, i64 end) {
    u64 word = 0;
    if (at + 8 > job->text_bytes) {
        for (i64 i = at; i < end; i++) word |= (u64)job->text[i] << 8 * (i - at);
        return word;
    }
    __builtin_memcpy(&word, job->text + at, sizeof word);
    return word & ~(u64)0 >> 8 * as_max(0, at + 8 - end);
}

AS_INLINE int is_recorded(const lookup_job *job, const u64 *record, i64 start, i64 end) {
    if (*record++ != (u64)(end - start)) return 0;
    for (i64 at = start; at < end; at += 8)
        if (*record++ != word_at(job, at, end)) return 0;
    return 1;
}

static void find_strings(const void *argument, i64 task, int worker) {
    (void)worker;
    const lookup_job job = *(const lookup_job *)argument;
    for (i64 i = task * ELEMENTS_PER_TASK; i < as_min((task + 1) * ELEMENTS_PER_TASK, job.count); i++) {
        /* A caller in C gives spans that nothing has checked. */
        const i64 start = as_max(0, as_min(job.x[i], job.text_bytes));
        const i64 end = start + as_max(0, as_min(job.lengths[i], job.text_bytes - start));
        u64 hash = mixed(end - start);
        for (i64 at = start; at < end; at += 8) hash = mixed(hash ^ word_at(&job, at, end));
        const as_hash_slot *slot = job.table.slots + (hash >> job.table.shift);
        while (slot->position >= 0 && !(slot->hash == hash && is_recorded(&job, job.table.records + slot->record, start, end)))
            slot++;
        job.out[i] = slot->position;
    }
}

int as_find_integers(as_context *context, const as_hash_table *table, const i64 *x, i64 count, i64 *out) {
    const lookup_job job = {*table, x, 0, 0, 0, count, out};
    as_parallel(context, find_integers, &job, as_ceildiv(count, ELEMENTS_PER_TASK));
    return AS_OK;
}

int as_find_strings(as_context *context, const as_hash_table *table, const i64 *starts, const i64 *lengths,
                    const u8 *text, i64 text_bytes, i64 count, i64 *out) {
    const lookup_job job = {*table, starts, lengths, text, text_bytes, count, out};
    as_parallel(context, find_strings, &job, as_ceildiv(count, ELEMENTS_PER_TASK));
    return AS_OK;
}
