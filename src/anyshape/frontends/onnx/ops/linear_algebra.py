"""Einsum, determinants, and products with one of several matrices."""

from __future__ import annotations

from anyshape import builder as b
from anyshape import dims
from anyshape.composites.einsum import einsum
from anyshape.composites.linear_algebra import determinant_factors
from anyshape.dims import Dim
from anyshape.dtypes import I64
from anyshape.frontends.onnx.registry import operator
from anyshape.ir import Value


@operator("Einsum", since=12)
def einstein_sum(*operands: Value, equation: str) -> Value:
    return einsum(equation, operands)


@operator("Det", since=11)
def determinant(x: Value) -> Value:
    if x.rank < 2:
        raise b.reject(f"takes {x.type} as a matrix")
    return b.cast(b.reduce("mul", determinant_factors(b.cast(x, x.dtype.arithmetic)), -1), x.dtype)


@operator("GroupedMatMul", since=29)
def grouped_matmul(x: Value, weights: Value, groups: Value, bias: Value | None = None, *, transB: int = 0) -> Value:
    """One matmul for each group, on the rows that chose it. The schema's body would copy a matrix for every row."""
    if (x.rank, weights.rank, groups.rank) != (2, 3, 2):
        raise b.reject(f"multiplies {x.type} by {weights.type}, chosen by {groups.type}")
    weights = b.swapaxes(weights, 1, 2) if transB else weights
    count, depth, width = weights.shape
    b.require(dims.eq(x.shape[1], depth), "multiplies rows of ", x.shape[1], " by columns of ", depth)
    b.require(dims.eq(x.shape[0], groups.shape[0]), "has choices for ", groups.shape[0], " of ", x.shape[0], " rows")
    chosen = b.checked_index(groups, count, negative=False)
    flat = b.flatten(chosen)

    def multiply(group: Dim, done: Value) -> list[Value]:
        rows = b.take(x, b.flatnonzero(b.equal(flat, group)) // groups.shape[1], 0, checked=False)
        return [b.concat([done, b.matmul(rows, weights[group])], 0)]

    with b.trusted():
        (by_group,) = b.for_loop(count, [b.full((0, width), 0, x.dtype)], multiply)
        places = b.scatter(b.full(flat.shape, 0, I64), [0], [b.argsort(flat, 0)], b.iota(flat.size), checked=False)
    y = b.take(by_group, b.reshape(places, groups.shape), 0, checked=False)
    return y if bias is None else y + b.take(b.reshape(bias, (count, width)), chosen, 0, checked=False)
