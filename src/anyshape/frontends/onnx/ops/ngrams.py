"""Counting n-grams of integers or strings."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anyshape import builder as b
from anyshape.composites.lookup import find
from anyshape.composites.strings import Strings
from anyshape.dtypes import F32, I64
from anyshape.errors import Unsupported
from anyshape.frontends.onnx.registry import operator
from anyshape.ir import Array, Value


def _grams_at(tokens: Value, grams: Array, vocabulary: int, skips: int) -> Value:
    """Which of `[grams, length]` starts at each of `[rows, places]`, or -1, along a new axis of gaps up to `skips`.

    Tokens are positions in the vocabulary. A prefix's number and the next token make the key of a longer prefix.
    """
    extent = tokens.shape[1]
    found, own = b.full((*tokens.shape, skips + 1), 0, I64), np.zeros(len(grams), np.int64)
    for member, column in enumerate(grams.T):
        place = b.iota(extent)[:, None] + (b.iota(skips + 1) + 1) * member
        token = b.take(tokens, place, 1, checked=False)
        keys = own * vocabulary + column
        found = find(b.where((place < extent) & (token >= 0) & (found >= 0), found * vocabulary + token, -1), keys)
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        own = first[inverse]
    return found


def _column_weights(weights: Sequence[float], columns: Sequence[int]) -> Value:
    """The weights are listed in the order of the pool's n-grams, and not of the columns that count them."""
    if len(weights) != len(columns):
        raise b.reject(f"has {len(weights)} weights for {len(columns)} n-grams")
    placed = np.zeros(max(columns) + 1, np.float32)
    placed[list(columns)] = weights
    if not np.array_equal(placed[list(columns)], np.array(weights, np.float32), equal_nan=True):
        raise Unsupported(f"{b.current().origin} counts n-grams of different weights in one column")
    return b.constant(placed)


@operator("TfIdfVectorizer", since=9)
def tf_idf(
    x: Value | Strings,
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
    if (
        x.rank not in (1, 2)
        or mode not in ("TF", "IDF", "TFIDF")
        or (pool_int64s if isinstance(x, Strings) else pool_strings)
    ):
        raise b.reject(f"counts {x.type} in mode {mode!r}, with a pool of {'strings' if pool_strings else 'integers'}")
    items: Sequence[int | str] = pool_strings or pool_int64s
    vocabulary = {item: position for position, item in enumerate(dict.fromkeys(items))}
    pools = np.split(np.array([vocabulary[item] for item in items], np.int64), ngram_counts)[1:]
    counts = [pool.size / length for length, pool in enumerate(pools, 1)]
    if any(count % 1 for count in counts) or sum(counts) != len(ngram_indexes) or min(ngram_indexes, default=0) < 0:
        raise b.reject(f"has {len(ngram_indexes)} places, which do not match the n-grams of its pool")
    tokens = find(x, list(vocabulary))
    tokens = tokens if x.rank == 2 else tokens[None]
    y = b.full((tokens.shape[0], max(ngram_indexes, default=-1) + 1), 0, F32)
    earlier = 0
    for length, pool in enumerate(pools, 1):
        grams = pool.reshape(-1, length)
        if min_gram_length <= length <= max_gram_length and len(grams):
            found = _grams_at(tokens, grams, len(vocabulary), max_skip_count if length > 1 else 0)
            column = b.take(b.constant(ngram_indexes, I64), found + earlier, 0, checked=False)
            y = b.scatter(y, [0, 1], [b.iota(y.shape[0], 0, 3), column], b.cast(found >= 0, F32), "add", checked=False)
        earlier += len(grams)
    y = y if x.rank == 2 else y[0]
    y = b.minimum(y, 1) if mode == "IDF" else y
    return y * _column_weights(weights, ngram_indexes) if weights and mode != "TF" else y
