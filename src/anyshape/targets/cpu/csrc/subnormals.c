#include "subnormals.h"

#ifdef __x86_64__
enum { DENORMALS_ARE_ZERO = 0x40, FLUSH_TO_ZERO = 0x8000 };

typedef struct wrapped {
    as_task *task;
    const void *job;
} wrapped;

/* The mode belongs to a thread, which may be the caller's own. */
static void run_flushing(const void *job, i64 task, int worker) {
    const wrapped *inner = job;
    u32 before, during;
    __asm__ volatile("stmxcsr %0" : "=m"(before));
    during = before | DENORMALS_ARE_ZERO | FLUSH_TO_ZERO;
    __asm__ volatile("ldmxcsr %0" : : "m"(during) : "memory");
    inner->task(inner->job, task, worker);
    __asm__ volatile("ldmxcsr %0" : : "m"(before) : "memory");
}

void as_parallel_flushing(as_context *context, as_task *task, const void *job, i64 count) {
    as_parallel(context, run_flushing, &(wrapped){task, job}, count);
}
#else
void as_parallel_flushing(as_context *context, as_task *task, const void *job, i64 count) {
    as_parallel(context, task, job, count);
}
#endif
