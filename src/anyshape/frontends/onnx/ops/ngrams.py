"""Counting n-grams of integer tokens."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anyshape import builder as b
from anyshape import dims
from anyshape.dtypes import F32, I64
from anyshape.errors import Unsupported
from anyshape.frontends.onnx.registry import operator
from anyshape.ir import Value


def _occurrences(tokens: Value, grams: Value, skips: int) -> Value:
    """How often each of `[grams, length]` occurs in each row, with up to `skips` tokens between its members."""
    extent, length = tokens.shape[-1], grams.shape[1]
    places = b.iota(extent, 0, 3) + (b.iota(skips + 1, 1, 3) + 1) * b.iota(length)
    found = b.equal(b.take(tokens, places, -1, checked=False), b.unsqueeze(grams, range(1, tokens.rank + 2)))
    whole = b.reduce("min", found & (places < extent), -1)
    return b.moveaxis(b.reduce("add", b.cast(whole, F32), (-2, -1)), 0, -1)


@operator("TfIdfVectorizer", since=9)
def tf_idf(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Value:
    if pool_strings:
        raise Unsupported(f"{b.current().origin} counts strings, which are not supported")
    if x.rank not in (1, 2) or mode not in ("TF", "IDF", "TFIDF"):
        raise b.reject(f"counts {x.type} in mode {mode!r}")
    counts = []
    for length, pool in enumerate(np.split(np.array(pool_int64s, np.int64), ngram_counts)[1:], 1):
        grams = b.reshape(b.constant(pool), (pool.size // length, length))
        if min_gram_length <= length <= max_gram_length:
            counts.append(_occurrences(b.cast(x, I64), grams, max_skip_count if length > 1 else 0))
        else:
            counts.append(b.full((*x.shape[:-1], grams.shape[0]), 0, F32))
    found = b.moveaxis(b.concat(counts, -1), -1, 0)
    b.require(dims.eq(found.shape[0], len(ngram_indexes)), f"has {len(ngram_indexes)} places for ", found.shape[0])
    zeros = b.full((*x.shape[:-1], max(ngram_indexes, default=-1) + 1), 0, F32)
    y = b.scatter(zeros, [-1], [b.constant(ngram_indexes, I64)], found, "add")
    y = b.minimum(y, 1) if mode == "IDF" else y
    return y * b.constant(weights, F32) if weights and mode != "TF" else y
