"""Random tensors. ONNX does not fix the generator, so only the distributions match other runtimes'."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape import builder as b
from anyshape.composites import random
from anyshape.dtypes import DType
from anyshape.frontends.onnx.registry import operator
from anyshape.frontends.onnx.tensors import dtype_of
from anyshape.ir import Value


def _like(x: Value, dtype: int | None) -> DType:
    return x.dtype if dtype is None else dtype_of(dtype)


@operator("RandomUniform")
def uniform(
    *, shape: Sequence[int], dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    return random.uniform(shape, dtype_of(dtype), low, high, seed)


@operator("RandomUniformLike")
def uniform_like(
    x: Value, *, dtype: int | None = None, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    return random.uniform(x.shape, _like(x, dtype), low, high, seed)


@operator("RandomNormal")
def normal(
    *, shape: Sequence[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    return random.normal(shape, dtype_of(dtype), mean, scale, seed)


@operator("RandomNormalLike")
def normal_like(
    x: Value, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    return random.normal(x.shape, _like(x, dtype), mean, scale, seed)


@operator("Bernoulli", since=15)
def bernoulli(x: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    return b.cast(random.bernoulli(x, seed), _like(x, dtype))


@operator("Multinomial", since=7)
def multinomial(x: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Value:
    if x.rank != 2:
        raise b.reject(f"draws from {x.type}, which is not a matrix")
    return b.cast(random.categorical(x, sample_size, seed), dtype_of(dtype))
