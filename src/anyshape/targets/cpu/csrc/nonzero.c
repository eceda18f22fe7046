/* Each task packs its part of the mask into bits and counts them. Then it knows where to write their positions. */
#include "nonzero.h"
#include "ordering_lanes.h"

enum { WORDS_PER_TASK = 1024 };

typedef struct {
    const u8 *mask;
    i64 length, *out;
    u64 *words;
    i64 *starts; /* for each task: its count at first, and then the sum of the counts before it */
} nonzero_job;

AS_INLINE u64 word_of(const u8 *bytes) {
    typedef char sixteen __attribute__((vector_size(16), aligned(1)));
    u64 zeros = 0;
    for (int i = 0; i < AS_WORD_BITS; i += 16) {
        const sixteen zero = (sixteen)(*(const sixteen *)(bytes + i) == 0);
#ifdef __SSE2__
        zeros |= (u64)__builtin_ia32_pmovmskb128(zero) << i;
#else
        /* The product brings the lowest bit of every byte to the top byte. */
        u64 halves[2];
        __builtin_memcpy(halves, &zero, sizeof halves);
        for (int h = 0; h < 2; h++) zeros |= (halves[h] & 0x0101010101010101) * 0x0102040810204080 >> 56 << (i + 8 * h);
#endif
    }
    return ~zeros;
}

AS_INLINE i64 end_of(const nonzero_job *job, i64 task) {
    return as_min((task + 1) * WORDS_PER_TASK, as_ceildiv(job->length, AS_WORD_BITS));
}

static void pack_bits(const void *argument, i64 task, int worker) {
    (void)worker;
    const nonzero_job job = *(const nonzero_job *)argument;
    i64 count = 0;
    for (i64 w = task * WORDS_PER_TASK, end = end_of(&job, task); w < end; w++) {
        const u8 *bytes = job.mask + w * AS_WORD_BITS;
        const i64 left = job.length - w * AS_WORD_BITS;
        u64 word = 0;
        if (left >= AS_WORD_BITS)
            word = word_of(bytes);
        else
            for (int i = 0; i < left; i++) word |= (u64)(bytes[i] != 0) << i;
        job.words[w] = word;
        count += __builtin_popcountll(word);
    }
    job.starts[task] = count;
}

static void write_positions(const void *argument, i64 task, int worker) {
    (void)worker;
    const nonzero_job job = *(const nonzero_job *)argument;
    i64 *out = job.out + job.starts[task];
    for (i64 w = task * WORDS_PER_TASK, end = end_of(&job, task); w < end; w++)
        for (u64 bits = job.words[w]; bits; bits &= bits - 1) *out++ = w * AS_WORD_BITS + __builtin_ctzll(bits);
}

i64 as_nonzero(as_context *context, const u8 *mask, i64 length, i64 *out) {
    const i64 words = as_ceildiv(length, AS_WORD_BITS), tasks = as_ceildiv(words, WORDS_PER_TASK);
    u64 *scratch = as_scratch(context, (words + tasks) * sizeof(u64));
    if (!scratch) return -AS_OUT_OF_MEMORY;
    const nonzero_job job = {mask, length, out, scratch, (i64 *)scratch + words};
    as_parallel(context, pack_bits, &job, tasks);
    i64 total = 0;
    for (i64 task = 0; task < tasks; task++) {
        const i64 count = job.starts[task];
        job.starts[task] = total, total += count;
    }
    as_parallel(context, write_positions, &job, tasks);
    return total;
}
