"""Reductions, scans, sorting, selections and products."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from anyshape import dims, prims
from anyshape.builder.arithmetic import cast, equal, iota, isnan, where
from anyshape.builder.core import current, emit, normal_axes, normal_axis, reject, require, simplify
from anyshape.builder.shaping import broadcast_shapes, broadcast_to, flatten, moveaxis, reshape, squeeze, unsqueeze
from anyshape.dims import DimLike, Symbol
from anyshape.dtypes import BOOL, I32, I64
from anyshape.ir import Value

Axes = int | Sequence[int] | None


def reduce(combine: str, x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """`combine` is add, mul, min or max; on bool, min is "all" and max is "any". No axes reduces nothing; None, all."""
    normal = tuple(sorted(normal_axes(axes, x.rank)))
    result = emit(prims.Reduce(combine, normal), x)
    return result if keepdims else squeeze(result, normal)


def mean(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    count = dims.product(x.shape[axis] for axis in normal_axes(axes, x.rank))
    wide = x.dtype.arithmetic if x.dtype.is_float else x.dtype if x.dtype.bits == 64 else I64
    return cast(reduce("add", cast(x, wide), axes, keepdims) / count, x.dtype)


def arg_reduce(combine: str, x: Value, axis: int, keepdims: bool = False, last: bool = False) -> Value:
    """The position of the first (or last) min or max along an axis. NaN beats any number, as in NumPy."""
    axis = normal_axis(axis, x.rank)
    extent = x.shape[axis]
    require(extent >= 1, f"looks for the {combine} of ", extent, " elements")
    hit = equal(x, reduce(combine, x, axis, keepdims=True))
    hit = hit | isnan(x) if x.dtype.is_float else hit
    dtype = I32 if extent.hi <= dims.MAX_EXTENT else I64  # a flattened tensor can be longer than any input's axis
    positions = where(hit, cast(iota(extent, axis, x.rank), dtype), 0 if last else dtype.limits[1])
    return cast(reduce("max" if last else "min", positions, axis, keepdims), I64)


def scan(combine: str, x: Value, axis: int) -> Value:
    return emit(prims.Scan(combine, normal_axis(axis, x.rank)), x)


def argsort(x: Value, axis: int, descending: bool = False, count: DimLike | None = None) -> Value:
    """Stable. With `count`, only that many leading positions."""
    rows = moveaxis(x, axis, -1)
    return moveaxis(emit(prims.Sort(simplify(rows.shape[-1] if count is None else count), descending), rows), -1, axis)


def _select(prim: prims.Selection, *operands: Value) -> Value:
    builder = current()
    if (prim, operands) not in builder.scope.seen:
        most = simplify(prim.capacity(*(x.type for x in operands)))
        name, meaning = builder.fresh_name("count"), f"how many elements {builder.origin or prim.name} finds"
        count = Symbol(name, 0, min(most.hi, dims.MAX_EXTENT), meaning=meaning, from_data=True, at_most=most)
        prim = dataclasses.replace(prim, count=count)
    return emit(prim, *operands)


def flatnonzero(x: Value) -> Value:
    """The row-major positions of the elements that are not zero."""
    return _select(prims.Nonzero(Symbol("")), flatten(cast(x, BOOL)))


def nonzero(x: Value) -> list[Value]:
    """The coordinates of the elements that are not zero, a vector for each axis. A scalar counts as a vector."""
    flat, found = flatnonzero(x), []
    for extent in x.shape[:0:-1]:
        found.append(flat % extent)
        flat = flat // extent
    return [flat, *found[::-1]]


def nms(boxes: Value, scores: Value, limit: DimLike, overlap: Value, threshold: Value) -> Value:
    if (boxes.rank, scores.rank) != (3, 3):
        raise reject(f"suppresses boxes {boxes.type} by scores {scores.type}")
    return _select(prims.Nms(Symbol(""), simplify(limit)), boxes, scores, reshape(overlap, ()), reshape(threshold, ()))


def matmul(a: Value, b: Value) -> Value:
    """NumPy's matmul: vectors are promoted, and leading axes broadcast."""
    if a.rank == 0 or b.rank == 0:
        raise reject(f"multiplies {a.type} by {b.type}")
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, 1)), -1)
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, 0), b), -2)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shared = all(extent == 1 for extent in b.shape[:-2])
    right = reshape(b, b.shape[-2:]) if shared else broadcast_to(b, batch + b.shape[-2:])
    return emit(prims.Matmul(), broadcast_to(a, batch + a.shape[-2:]), right)


def window(
    rank: int,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    before: Sequence[DimLike] | None = None,
    after: Sequence[DimLike] | None = None,
) -> prims.Window:
    """A window over `rank` spatial axes, with the usual defaults."""
    steps = [tuple(map(int, given or [1] * rank)) for given in (strides, dilations)]
    pads = [tuple(map(simplify, given or [0] * rank)) for given in (before, after)]
    result = prims.Window(steps[0], steps[1], pads[0], pads[1])
    if not result.fits(rank):
        raise reject(f"slides over {rank} axes by {result}")
    return result


def conv(x: Value, weights: Value, sliding: prims.Window, groups: int = 1, bias: Value | None = None) -> Value:
    y = emit(prims.Conv(sliding, groups), x, weights)
    return y if bias is None else y + reshape(bias, (y.shape[1], *[1] * (y.rank - 2)))
