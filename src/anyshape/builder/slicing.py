"""Taking tensors apart and putting them together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyshape import dims, prims
from anyshape.builder.arithmetic import tensor
from anyshape.builder.core import emit, normal_axes, normal_axis, prove, reject, require, simplify, trusted
from anyshape.builder.shaping import reshape, unsqueeze
from anyshape.dims import MAX_EXTENT, Dim, DimLike
from anyshape.ir import Operand, Value
from anyshape.ir.value import define_operators

_HUGE = 2**62


def narrow(x: Value, axis: int, start: DimLike, count: DimLike, step: DimLike = 1) -> Value:
    """Exactly `count` elements from `start`, which must all exist."""
    return emit(prims.Slice(normal_axis(axis, x.rank), simplify(start), simplify(count), simplify(step)), x)


def _position(bound: Dim, extent: Dim, lo: int, hi: Dim, *, floored: bool = True, capped: bool = True) -> Dim:
    """A slice's bound as a position, held at or above `lo` if `floored`, and at or below `hi` if `capped`.

    Branching on its sign keeps the formula short.
    """
    if bound.value is not None and abs(bound.value) >= _HUGE:
        return hi if bound.value > 0 else dims.dim(lo)
    from_end = dims.maximum(bound + extent, lo) if floored else bound + extent
    return simplify(dims.select(simplify(bound < 0), from_end, dims.minimum(bound, hi) if capped else bound))


def slice_axis(x: Value, axis: int, start: DimLike | None, stop: DimLike | None, step: DimLike = 1) -> Value:
    """`x[start:stop:step]` along an axis, as in Python: negative bounds count from the end, and both are clamped."""
    axis = normal_axis(axis, x.rank)
    require(dims.ne(step), "slices with a step of ", dims.dim(step))
    extent = x.shape[axis]
    step = simplify(dims.minimum(dims.maximum(step, -MAX_EXTENT), MAX_EXTENT))

    def walk(forward: bool) -> tuple[Dim, Dim]:
        lo, hi, sign = (0, extent, 1) if forward else (-1, extent - 1, -1)
        first = simplify(-sign * _HUGE if start is None else start)
        last = simplify(sign * _HUGE if stop is None else stop)
        low, high = (first, last) if forward else (last, first)
        # A low bound past the end, or a high one before the start, leaves no elements whether it is clamped or not.
        span = dims.distance(
            _position(low, extent, lo, hi, capped=False), _position(high, extent, lo, hi, floored=False)
        )
        counts = (dims.ceildiv(part, step * sign) for part in dims.operands_of("max", simplify(span)))
        return _position(first, extent, lo, hi), dims.maximum(*counts)

    forward = prove(step > 0)
    if forward is None:
        first, count = (dims.select(step > 0, a, b) for a, b in zip(walk(True), walk(False), strict=True))
        count = dims.maximum(count, 0)
    else:
        first, count = walk(forward)
    with trusted():
        return narrow(x, axis, first, count, step)


def pick(x: Value, axis: int, index: DimLike) -> Value:
    """`x[index]` along an axis, which goes. A negative index counts from the end."""
    axis, index = normal_axis(axis, x.rank), simplify(index)
    extent = x.shape[axis]
    require((index >= -extent) & (index < extent), "takes element ", index, " of an axis of ", extent)
    with trusted():
        row = narrow(x, axis, dims.select(simplify(index < 0), index + extent, index), 1)
        return reshape(row, x.shape[:axis] + x.shape[axis + 1 :])


def subscript(x: Value, index: Any) -> Value:
    """NumPy's basic indexing: integers, Dims, slices, None and one Ellipsis."""
    items = index if isinstance(index, tuple) else (index,)
    skipped = x.rank - sum(item is not None and item is not ... for item in items)
    axis = 0
    for item in items:
        if item is ...:
            axis += skipped
        elif item is None:
            x, axis = unsqueeze(x, axis), axis + 1
        elif isinstance(item, slice):
            x, axis = slice_axis(x, axis, item.start, item.stop, 1 if item.step is None else item.step), axis + 1
        else:
            x = pick(x, axis, item)
    return x


def flip(x: Value, axes: int | Sequence[int]) -> Value:
    with trusted():
        for axis in normal_axes(axes, x.rank):
            x = narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def split(x: Value, axis: int, sizes: Sequence[DimLike]) -> list[Value]:
    axis = normal_axis(axis, x.rank)
    total = sum(sizes, dims.ZERO)
    for holds in (*(dims.dim(size) >= 0 for size in sizes), dims.eq(total, x.shape[axis])):
        require(holds, "splits an axis of ", x.shape[axis], " into ", *prims.shape_message(dims.as_shape(sizes)))
    with trusted():
        return [narrow(x, axis, sum(sizes[:i], dims.ZERO), size) for i, size in enumerate(sizes)]


def concat(parts: Sequence[Value], axis: int) -> Value:
    if not parts:
        raise reject("joins no tensors")
    return emit(prims.Concat(normal_axis(axis, parts[0].rank)), *parts)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(x, axis) for x in parts], axis)


def pad(x: Value, before: Sequence[DimLike], after: Sequence[DimLike], fill: Operand = 0) -> Value:
    """Pad every axis with a scalar. A negative amount crops, after the other side has been padded."""
    low, high = [simplify(n) for n in before], [simplify(n) for n in after]
    if not x.rank == len(low) == len(high):
        raise reject(f"pads {len(low)} axes of {x.type}")
    totals = [a + extent + b for a, extent, b in zip(low, x.shape, high, strict=True)]
    for extent, total in zip(x.shape, totals, strict=True):
        require(total >= 0, "pads an axis of ", extent, " to ", total)
    with trusted():
        grown = prims.Pad(tuple(dims.maximum(n, 0) for n in low), tuple(dims.maximum(n, 0) for n in high))
        x = emit(grown, x, reshape(tensor(fill, x.dtype), ()))
        for axis, total in enumerate(totals):
            x = narrow(x, axis, dims.maximum(-low[axis], 0), total)
    return x


define_operators(subscript=subscript)
