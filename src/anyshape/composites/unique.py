"""The distinct elements, or distinct slices, of a tensor."""

from __future__ import annotations

from typing import NamedTuple

from anyshape import builder as b
from anyshape.dims import Dim
from anyshape.dtypes import I64
from anyshape.ir import Value


class Unique(NamedTuple):
    """The distinct items, where each first occurs, which of them each original item is, and how often each occurs."""

    values: Value
    first: Value
    inverse: Value
    counts: Value


def _take(x: Value, index: Value, axis: int = 0) -> Value:
    with b.trusted():
        return b.take(x, index, axis, checked=False)


def _placed(values: Value, order: Value) -> Value:
    """The vector that `order` would permute into `values`."""
    with b.trusted():
        return b.scatter(b.full(order.shape, 0, values.dtype), [0], [order], values, checked=False)


def _sorted_rows(rows: Value) -> Value:
    """The lexicographic order, by one stable sort for each column, from the last."""
    count, width = rows.shape
    if width == 1:
        return b.argsort(rows[:, 0], 0)

    def refine(i: Dim, order: Value) -> list[Value]:
        return [_take(order, b.argsort(_take(rows[:, width - 1 - i], order), 0))]

    return b.for_loop(width, [b.iota(count)], refine)[0]


def unique(x: Value, axis: int | None = None, *, order: str = "sorted", equal_nan: bool = True) -> Unique:
    """The distinct slices along `axis`, or the distinct elements of the flattened tensor.

    `order` is "sorted", "first" for the order of first occurrence, or "consecutive" to merge only neighbours.
    """
    x, axis = (b.flatten(x), 0) if axis is None else (x, b.normal_axis(axis, x.rank))
    rows = b.flatten(b.moveaxis(x, axis, 0), 1)
    count = rows.shape[0]
    position = b.iota(count)
    ranking = position if order == "consecutive" else _sorted_rows(rows)
    this, previous = _take(rows, ranking), _take(rows, _take(ranking, position - 1))
    differs = b.not_equal(this, previous)
    if equal_nan and x.dtype.is_float:
        differs = differs & ~(b.isnan(this) & b.isnan(previous))
    fresh = b.reduce("max", differs, 1) | b.equal(position, 0)
    starts = b.flatnonzero(fresh)
    (distinct,) = starts.shape
    following = b.iota(distinct) + 1
    counts = b.where(following < distinct, _take(starts, following), count) - starts
    first, inverse = _take(ranking, starts), _placed(b.scan("add", b.cast(fresh, I64), 0) - 1, ranking)
    if order == "first":
        arrival = b.argsort(first, 0)
        first, counts = _take(first, arrival), _take(counts, arrival)
        inverse = _take(_placed(b.iota(distinct), arrival), inverse)
    return Unique(_take(x, first, axis), first, inverse, counts)
