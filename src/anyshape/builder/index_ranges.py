"""What shapes alone say about the elements of an integer tensor, so that an index needs no check of its values."""

from __future__ import annotations

from typing import NamedTuple

from anyshape import dims, prims
from anyshape.builder.core import prove
from anyshape.dims import Dim
from anyshape.dtypes import I64
from anyshape.ir import Value

_DEPTH = 12
_MONOTONIC = ("add", "sub", "mul", "min", "max")


class Range(NamedTuple):
    """Bounds on a tensor's elements. If `exact`, a tensor that is not empty reaches both."""

    least: Dim
    most: Dim
    exact: bool


def range_of(x: Value, depth: int = _DEPTH) -> Range | None:
    if not x.dtype.is_integer or not depth:
        return None
    match prim := x.prim:
        case prims.Iota(count):
            return Range(dims.ZERO, count - 1, True)
        case prims.Constant(data) if data.array.size:
            return Range(dims.dim(int(data.array.min())), dims.dim(int(data.array.max())), True)
        case prims.FromDims() if prim.dims:
            return Range(dims.minimum(*prim.dims), dims.maximum(*prim.dims), True)
        case prims.Nonzero() | prims.Sort():
            return Range(dims.ZERO, x.operands[0].shape[-1] - 1, False)
        case prims.Broadcast() | prims.Reshape() | prims.Transpose():
            return range_of(x.operands[0], depth - 1)
        case prims.Cast() if x.dtype.holds(x.operands[0].dtype):
            return range_of(x.operands[0], depth - 1)
        case prims.Slice() | prims.Gather():
            whole = range_of(x.operands[0], depth - 1)
            return None if whole is None else whole._replace(exact=False)
        case prims.Map(function) if x.dtype is I64 and function in (*_MONOTONIC, "floordiv", "mod"):
            right = range_of(x.operands[1], depth - 1)
            return None if right is None else _combined(function, range_of(x.operands[0], depth - 1), right)
    return None


def _combined(function: str, left: Range | None, right: Range) -> Range | None:
    if function == "mod":
        return Range(dims.ZERO, right.most - 1, False) if prove(right.least >= 1) else None
    if left is None:
        return None
    (a, b, _), (c, d, _) = left, right
    if function == "floordiv":
        if c is not d or not prove(c >= 1):
            return None
        whole = dims.exact_quotient(b + 1, c)
        return Range(a // c, b // c if whole is None else whole - 1, left.exact)
    if a is not b and c is not d:
        return Range(a + c, b + d, False) if function == "add" else None
    rule = prims.FUNCTIONS[function].on_dims
    assert rule is not None
    return Range(dims.minimum(rule(a, c), rule(b, d)), dims.maximum(rule(a, c), rule(b, d)), left.exact and right.exact)
