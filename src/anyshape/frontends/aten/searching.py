"""Operators that find which interval a number lies in, or count the numbers in each."""

from __future__ import annotations

from anyshape import builder as b
from anyshape import dims
from anyshape.dims import Dim, DimLike
from anyshape.dtypes import F32, F64, I32, I64
from anyshape.frontends.aten.indexing import gather
from anyshape.frontends.aten.promotion import Operand, Scalar, convert, promote
from anyshape.frontends.aten.registry import rule
from anyshape.frontends.aten.scalars import require_all
from anyshape.ir import Value


def _count_before(rows: Value, values: Value, right: bool) -> Value:
    """For each of `values`, `[..., m]`, how many elements of its sorted row, `[..., n]`, precede it: by bisection."""

    def halve(count: Value, candidates: Dim) -> list[Value | Dim]:
        half = candidates // 2
        probe = b.take_along(rows, count + (half - 1), -1, checked=False)
        precedes = ~(probe > values) if right else ~(probe >= values)
        return [b.where(precedes, count + half, count), candidates - half]

    start: list[Value | Dim] = [b.full(values.shape, 0, I64), rows.shape[-1] + 1]
    return b.while_loop(start, lambda _, candidates: candidates > 1, halve)[0]


@rule("searchsorted")
def searchsorted(
    sequence: Value,
    values: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    rows, values = promote(sequence if sorter is None else gather(sequence, -1, sorter), values)
    counts = _count_before(rows, b.flatten(values) if rows.rank == 1 else values, right or side == "right")
    return b.cast(b.reshape(counts, values.shape), I32 if out_int32 else I64)


@rule("bucketize")
def bucketize(values: Operand, boundaries: Value, out_int32: bool = False, right: bool = False) -> Value:
    return searchsorted(boundaries, values, out_int32, right)


@rule("repeat_interleave.Tensor", "repeat_interleave.Tensor_out")
def repeat_interleave(repeats: Value, output_size: DimLike | None = None) -> Value:
    require_all(repeats >= 0, "needs counts that are not negative")
    counts = b.cast(repeats, I64)
    total = b.read_scalar(b.reduce("add", counts))
    if output_size is not None:
        b.require(dims.eq(total, output_size), "is told that its counts add up to ", dims.dim(output_size))
    positions = b.iota(total if output_size is None else output_size)
    return b.cast(_count_before(b.scan("add", counts, 0), positions, right=True), repeats.dtype)


@rule("bincount")
def bincount(x: Value, weights: Value | None = None, minlength: DimLike = 0) -> Value:
    require_all(x >= 0, "counts only integers that are not negative")
    bins = dims.maximum(b.read_scalar(b.maximum(b.reduce("max", b.cast(x, I64)), -1)) + 1, minlength)
    amounts = b.constant(1, I64) if weights is None else b.cast(weights, F32 if weights.dtype is F32 else F64)
    return b.scatter(b.full([bins], 0, amounts.dtype), [0], [x], amounts, "add", checked=False)


@rule("histc")
def histc(x: Value, bins: int = 100, min: Scalar = 0, max: Scalar = 0) -> Value:
    """Equal limits stand for the data's own."""
    values = b.flatten(x)
    lo, hi = convert(min, x.dtype), convert(max, x.dtype)
    lo, hi = (b.where(b.equal(lo, hi), b.reduce(end, values), given) for end, given in (("min", lo), ("max", hi)))
    lo, hi = b.where(b.equal(lo, hi), lo - 1, lo), b.where(b.equal(lo, hi), hi + 1, hi)
    positions, counted = b.cast((values - lo) * bins / (hi - lo), I64), (values >= lo) & (values <= hi)
    return b.scatter(b.full([bins], 0, x.dtype), [0], [positions], b.cast(counted, x.dtype), "add", checked=False)
