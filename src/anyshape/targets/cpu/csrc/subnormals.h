/* Trained filters often decay into subnormal numbers, over which x86 takes a hundred times as long. */
#ifndef AS_SUBNORMALS_H
#define AS_SUBNORMALS_H

#include "abi.h"

/* as_parallel, except that on x86 the tasks read and write subnormal numbers as zeros. */
void as_parallel_flushing(as_context *, as_task *, const void *job, i64 count);

#endif
