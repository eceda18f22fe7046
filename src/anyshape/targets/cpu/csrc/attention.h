/* Attention in float32 that never stores a whole score matrix. `composites/attention.py` defines what it computes. */
#ifndef AS_ATTENTION_H
#define AS_ATTENTION_H

#include "abi.h"

/* How keys and values are stored. */
enum { AS_HEADS_FLOAT32, AS_HEADS_FLOAT16, AS_HEADS_BFLOAT16 };

/* A tensor [batch, head, row, column]: its first element, and its strides in elements. */
typedef struct as_heads {
    const void *data;
    i64 batch, head, row, column;
    int type;
} as_heads;

/* A hidden score becomes the fill, the fill plus the bias, or the fill plus what it would have been. */
enum { AS_HIDE_REPLACE, AS_HIDE_REPLACE_FIRST, AS_HIDE_ADD };
/* Which rows of weights become 0 instead of NaN. */
enum { AS_ZERO_NONE, AS_ZERO_MASKED, AS_ZERO_NAN };

typedef struct as_attention {
    i64 batch, heads, groups; /* each group of heads shares one head of keys and values */
    i64 queries, keys;
    i64 depth, width;    /* of a key, and of a value */
    as_heads q, k, v;    /* their columns are consecutive */
    as_heads bias, mask; /* f32 and bool; without data if there is none */
    i64 causal;          /* how far after its query a key may lie; `keys` hides none */
    f32 scale, softcap, fill;
    int hiding, zeroed;
} as_attention;

/* The epilogue gets the result as the matrix [batch * queries, heads * width], which must not be empty. */
int as_attend(as_context *, const as_attention *, as_epilogue);

#endif
