"""Pointwise operations, with the one place that inserts broadcasts and gives scalars a dtype."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from anyshape import dims, prims
from anyshape.builder.core import emit, reject
from anyshape.builder.folding import constant, from_dims
from anyshape.builder.shaping import broadcast, broadcast_to, reshape
from anyshape.dims import Dim, DimLike
from anyshape.dtypes import BOOL, F32, I64, DType
from anyshape.ir import Operand, Value
from anyshape.ir.value import define_operators


def tensor(x: Operand, dtype: DType) -> Value:
    """A scalar as a rank-0 tensor of `dtype`. A tensor is returned as it is."""
    if isinstance(x, Value):
        return x
    if isinstance(x, Dim):
        return from_dims(x, dtype)
    if isinstance(x, float | np.floating) and dtype.is_integer and not float(x).is_integer():
        raise reject(f"combines {dtype} with the fraction {x}")
    return constant(x, dtype)


def _tensors(operands: Iterable[Operand]) -> list[Value]:
    operands = list(operands)
    implied = [F32 if isinstance(x, float) else I64 for x in operands if not isinstance(x, Value | bool)]
    dtype = next(
        (x.dtype for x in operands if isinstance(x, Value)), F32 if F32 in implied else I64 if implied else BOOL
    )
    return [tensor(x, dtype) for x in operands]


def apply(function: str, *operands: Operand) -> Value:
    """A function of `prims.FUNCTIONS`, with NumPy broadcasting. The tensors must have one dtype."""
    conditions = [tensor(operands[0], BOOL)] if function == "select" else []
    return emit(prims.Map(function), *broadcast(*conditions, *_tensors(operands[len(conditions) :])))


def cast(x: Value, dtype: DType) -> Value:
    return emit(prims.Cast(dtype), x)


def bitcast(x: Value, dtype: DType) -> Value:
    return emit(prims.Bitcast(dtype), x)


def full(shape: Iterable[DimLike], fill: Operand, dtype: DType) -> Value:
    return broadcast_to(tensor(fill, dtype), shape)


def iota(count: DimLike, axis: int = 0, rank: int = 1) -> Value:
    """0, 1, ..., count - 1 in int64, lying along `axis` of a tensor whose other extents are 1."""
    return reshape(emit(prims.Iota(dims.dim(count))), [count if i == axis % rank else 1 for i in range(rank)])


def _unary(function: str) -> Callable[[Value], Value]:
    return lambda x: apply(function, x)


def _binary(function: str) -> Callable[[Operand, Operand], Value]:
    return lambda a, b: apply(function, a, b)


absolute, sign, floor, ceil, trunc, rint = map(_unary, ("abs", "sign", "floor", "ceil", "trunc", "round"))
sqrt, exp, expm1, log, log1p = map(_unary, ("sqrt", "exp", "expm1", "log", "log1p"))
sin, cos, tanh, erf, sigmoid = map(_unary, ("sin", "cos", "tanh", "erf", "sigmoid"))
minimum, maximum, equal, not_equal, fmod = map(_binary, ("min", "max", "eq", "ne", "rem"))


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    return apply("select", condition, a, b)


def clamp(x: Value, lo: Operand | None, hi: Operand | None) -> Value:
    x = x if lo is None else maximum(x, lo)
    return x if hi is None else minimum(x, hi)


def isnan(x: Value) -> Value:
    return not_equal(x, x)


define_operators(apply=apply)
