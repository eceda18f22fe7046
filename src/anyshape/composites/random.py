"""Random tensors. Each element is a hash of its position and one key, so any thread can compute any part."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence

from anyshape import builder as b
from anyshape import dims, prims
from anyshape.dims import DimLike
from anyshape.dtypes import BF16, F16, F32, F64, I32, I64, U64, DType
from anyshape.ir import Operand, Value

_PRECISION = {BF16: 8, F16: 11, F32: 24, F64: 53}
_GOLDEN_RATIO = 0x9E3779B97F4A7C15

Seed = float | None


def _mixed(z: Value) -> Value:
    """The output function of SplitMix64."""
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def bits(shape: Sequence[DimLike], seed: Seed = None) -> Value:
    """Uniform uint64. With a seed every call of the model draws the same; without, none does."""
    # Keys advance by 1 with each draw, so seeds are spread out, or seed 1 would repeat the second draw of seed 0.
    spread = None if seed is None else int.from_bytes(hashlib.sha256(float(seed).hex().encode()).digest()[:7])
    key = _mixed(b.emit(prims.Random(spread)))
    position = b.full(shape, 0, I64)
    for axis, extent in enumerate(shape):
        position = position + b.iota(extent, axis, len(shape)) * dims.product(shape[axis + 1 :])
    return _mixed(b.cast(position, U64) * _GOLDEN_RATIO + key)


def _fraction(word: Value, dtype: DType) -> Value:
    """A word's top bits as a number in [0, 1) that `dtype` holds exactly."""
    if dtype not in _PRECISION:
        raise b.reject(f"draws random numbers of {dtype}")
    precision = _PRECISION[dtype]
    return b.cast(b.cast(word >> (64 - precision), I64 if dtype is F64 else I32), dtype.arithmetic) * 2.0**-precision


def uniform(
    shape: Sequence[DimLike], dtype: DType, low: Value | float = 0, high: Value | float = 1, seed: Seed = None
) -> Value:
    return b.cast(_fraction(bits(shape, seed), dtype) * (high - low) + low, dtype)


def normal(shape: Sequence[DimLike], dtype: DType, mean: Operand = 0, scale: Operand = 1, seed: Seed = None) -> Value:
    """By the Box-Muller transform."""
    word, wide = bits(shape, seed), dtype.arithmetic
    radius = b.sqrt(b.log(1 - _fraction(word, wide)) * -2)
    turn = _fraction(_mixed(word) if wide is F64 else word << 32, wide)
    return b.cast(radius * b.cos(turn * math.tau) * scale + mean, dtype)


def bernoulli(probability: Value, seed: Seed = None) -> Value:
    """Bool, true with each element's probability."""
    wide = probability.dtype.arithmetic
    return uniform(probability.shape, wide, seed=seed) < b.cast(probability, wide)


def categorical(logits: Value, count: DimLike, seed: Seed = None) -> Value:
    """`count` draws, with replacement, from each row of unnormalised log-probabilities `[..., classes]`."""
    logits = b.cast(logits, logits.dtype.arithmetic)
    b.require(logits.shape[-1] >= 1, "draws from ", logits.shape[-1], " classes")
    cumulative = b.scan("add", b.exp(logits - b.reduce("max", logits, -1, keepdims=True)), -1)
    draws = uniform((*logits.shape[:-1], count), logits.dtype, seed=seed) * cumulative[..., -1:]
    return b.reduce("add", b.cast(cumulative[..., None, :-1] <= draws[..., None], I64), -1)
