/* Products of a matrix of bytes with constant bytes, in int32. */
#ifndef AS_BYTE_MATMUL_H
#define AS_BYTE_MATMUL_H

#include "abi.h"

/* Each of the `rows` rows of `left` is `words` times four consecutive bytes. `weights` is as `byte_tile.h` says. */
int as_byte_matmul(as_context *, const u8 *left, i64 row_stride, i64 rows, i64 words, const i32 *weights, i64 columns,
                   as_epilogue);

#endif
