"""Operators that combine or order elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import normalization
from anyshape.composites.unique import unique
from anyshape.dims import DimLike
from anyshape.dtypes import BOOL, F32, F64, I64, U8, DType
from anyshape.frontends.aten.promotion import ON_BOOL, Scalar, convert, floating, need_float, widen
from anyshape.frontends.aten.registry import call, rule
from anyshape.frontends.aten.scalars import literal
from anyshape.frontends.aten.views import with_axis
from anyshape.ir import Value

Axes = int | Sequence[int] | None


def _axes(x: Value, dim: Axes) -> tuple[int, ...]:
    """An empty list means every axis, as None does."""
    return b.normal_axes(dim if isinstance(dim, int) or dim else None, x.rank) if x.rank else ()


def _accumulator(x: Value, dtype: DType | None) -> Value:
    return b.cast(x, dtype or (x.dtype if x.dtype.is_float else I64))


def _total(combine: str) -> Callable[..., Value]:
    def reduce(x: Value, dim: Axes = None, keepdim: bool = False, dtype: DType | None = None) -> Value:
        x = _accumulator(x, dtype)
        return b.reduce(ON_BOOL[combine] if x.dtype is BOOL else combine, x, _axes(x, dim), keepdim)

    return reduce


def _running(combine: str) -> Callable[..., Value]:
    def scan(x: Value, dim: int, dtype: DType | None = None) -> Value:
        """PyTorch accumulates float32 in float64 here. A long sum in float32 would drift by whole percents."""
        x = _accumulator(x, dtype)
        wide = b.cast(x, F64) if x.dtype is F32 else widen(x)
        return b.cast(b.scan(combine, wide, dim), x.dtype) if x.rank else x

    return scan


rule("sum")(_total("add"))
rule("prod")(_total("mul"))
rule("cumsum")(_running("add"))
rule("cumprod")(_running("mul"))


@rule("mean")
def mean(x: Value, dim: Axes = None, keepdim: bool = False, dtype: DType | None = None) -> Value:
    x = b.cast(x, dtype or x.dtype)
    return b.cast(b.mean(need_float(x), _axes(x, dim), keepdim), x.dtype)


def _truth(combine: str) -> Callable[..., Value]:
    def reduce(x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
        found = b.reduce(combine, b.cast(x, BOOL), dim if x.rank else (), keepdim)
        return b.cast(found, U8) if x.dtype is U8 else found

    return reduce


rule("any")(_truth("max"))
rule("all")(_truth("min"))


def _extremes(combine: str) -> None:
    """The family of `amax`, `argmax`, `max` and `cummax`, or that of their opposites."""

    @rule(f"a{combine}", f"{combine}.default", f"{combine}.unary_out")
    def value(x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
        for axis in _axes(x, dim):
            b.require(x.shape[axis] >= 1, f"looks for the {combine} of ", x.shape[axis], " elements")
        return b.reduce(combine, x, _axes(x, dim), keepdim)

    @rule(f"arg{combine}")
    def position(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is None or x.rank == 0:
            return b.reshape(b.arg_reduce(combine, b.flatten(x), 0), [1] * (x.rank * keepdim))
        return b.arg_reduce(combine, x, dim, keepdim)

    @rule(f"{combine}.dim", f"{combine}.dim_{combine}")
    def both(x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
        return value(x, dim, keepdim), position(x, dim, keepdim)

    @rule(f"cum{combine}")
    def running(x: Value, dim: int) -> tuple[Value, Value]:
        rows = with_axis(x)
        best = b.scan(combine, rows, dim)
        records = b.where(b.equal(best, rows) | b.isnan(rows), b.iota(rows.shape[dim], dim, rows.rank), 0)
        return b.reshape(best, x.shape), b.reshape(b.scan("max", records, dim), x.shape)


_extremes("max")
_extremes("min")


@rule("var_mean.correction")
def var_mean(
    x: Value, dim: Axes = None, correction: Scalar | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    wide, axes = need_float(x), _axes(x, dim)
    deviation = wide - b.mean(wide, axes, keepdims=True)
    count = convert(dims.product(x.shape[axis] for axis in axes), wide.dtype)
    freedom = b.maximum(count - convert(1 if correction is None else correction, wide.dtype), 0)
    variance = b.reduce("add", deviation * deviation, axes, keepdim) / freedom
    return b.cast(variance, x.dtype), mean(x, dim, keepdim)


@rule("var.correction", "var.correction_out")
def var(x: Value, dim: Axes = None, correction: Scalar | None = None, keepdim: bool = False) -> Value:
    return var_mean(x, dim, correction, keepdim)[0]


@rule("var.dim", "var.out")
def var_unbiased(x: Value, dim: Axes, unbiased: bool = True, keepdim: bool = False) -> Value:
    return var(x, dim, int(unbiased), keepdim)


@rule("logsumexp")
def logsumexp(x: Value, dim: Axes, keepdim: bool = False) -> Value:
    dtype, axes = floating(x.dtype), _axes(x, dim)
    result = normalization.log_sum_exp(b.cast(x, dtype), axes)
    return result if keepdim else b.squeeze(result, axes)


@rule("logcumsumexp")
def logcumsumexp(x: Value, dim: int) -> Value:
    """By doubling the span of each partial sum, since no one shift keeps every prefix in range."""
    rows = b.moveaxis(with_axis(need_float(x)), dim, -1)
    positions = b.iota(rows.shape[-1])

    def double(sums: Value, span: dims.Dim) -> list[Value | dims.Dim]:
        earlier = b.take(sums, positions - span, -1, checked=False)
        return [b.where(positions >= span, call("logaddexp", "", sums, earlier), sums), span * 2]

    sums, _ = b.while_loop([rows, 1], lambda _, span: span < rows.shape[-1], double)
    return b.cast(b.reshape(b.moveaxis(sums, -1, dim), x.shape), x.dtype)


@rule("linalg_vector_norm")
def vector_norm(
    x: Value, ord: Scalar = 2, dim: Axes = None, keepdim: bool = False, dtype: DType | None = None
) -> Value:
    x, p, axes = b.cast(x, dtype or x.dtype), literal(ord, "order"), _axes(x, dim)
    size = b.absolute(need_float(x))
    if math.isinf(p):
        return b.cast(b.reduce("max" if p > 0 else "min", size, axes, keepdim), x.dtype)
    total = b.reduce("add", size**p if p else b.cast(b.not_equal(size, 0), size.dtype), axes, keepdim)
    return b.cast(b.sqrt(total) if p == 2 else total ** (1 / p) if p else total, x.dtype)


@rule("_cdist_forward")
def cdist(x: Value, y: Value, p: float = 2.0, compute_mode: int | None = None) -> Value:
    return vector_norm(b.unsqueeze(x, -2) - b.unsqueeze(y, -3), p, -1)


@rule("_pdist_forward")
def pdist(x: Value, p: float = 2.0) -> Value:
    n = x.shape[0]
    pairs = b.flatnonzero(b.iota(n, 0, 2) < b.iota(n))
    with b.trusted():
        pairs = b.narrow(pairs, 0, 0, dims.maximum(n * (n - 1) // 2, 0))
    return vector_norm(b.take(x, pairs // n, 0, checked=False) - b.take(x, pairs % n, 0, checked=False), p, -1)


def _sorted(x: Value, dim: int, descending: bool, count: DimLike | None = None) -> tuple[Value, Value]:
    if x.rank == 0:
        return x, b.constant(0, I64)
    order = b.argsort(x, dim, descending, count)
    return b.take_along(x, order, dim, checked=False), order


@rule("sort.default", "sort.values")
def sort(x: Value, dim: int = -1, descending: bool = False) -> tuple[Value, Value]:
    return _sorted(x, dim, descending)


@rule("sort.stable", "sort.values_stable")
def sort_stable(x: Value, stable: bool = True, dim: int = -1, descending: bool = False) -> tuple[Value, Value]:
    return _sorted(x, dim, descending)


@rule("topk")
def topk(x: Value, k: DimLike, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Value, Value]:
    return _sorted(x, dim, largest, k)


def _distinct(x: Value, dim: int | None, order: str) -> tuple[Value, Value, Value]:
    found = unique(x, dim, order=order, equal_nan=False)
    return found.values, b.reshape(found.inverse, x.shape) if dim is None else found.inverse, found.counts


rule("_unique2")(lambda x, *options: _distinct(x, None, "sorted"))
rule("_unique")(lambda x, *options: _distinct(x, None, "sorted")[:2])
rule("unique_dim")(lambda x, dim, *options: _distinct(x, dim, "sorted"))
rule("unique_consecutive")(lambda x, inverse=False, counts=False, dim=None: _distinct(x, dim, "consecutive"))


def _order_statistic(x: Value, dim: int, keepdim: bool, rank: Callable[[Value], Value]) -> tuple[Value, Value]:
    """The element at a position of each sorted row, and where it was. `rank` gives the positions from the rows."""
    rows = b.moveaxis(with_axis(x), dim, -1)
    b.require(rows.shape[-1] >= 1, "picks one of ", rows.shape[-1], " elements")
    wanted = b.broadcast_to(rank(rows), (*rows.shape[:-1], 1))
    found = [b.take_along(part, wanted, -1, checked=False) for part in _sorted(rows, -1, False)]
    values, positions = (b.moveaxis(part, -1, dim) if keepdim and x.rank else b.squeeze(part, -1) for part in found)
    return values, positions


def _count_numbers(rows: Value) -> Value:
    return b.reduce("add", b.cast(~b.isnan(rows), I64), -1, keepdims=True)


@rule("kthvalue")
def kthvalue(x: Value, k: DimLike, dim: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    extent = with_axis(x).shape[dim]
    b.require((dims.dim(k) >= 1) & (extent >= k), "takes element ", dims.dim(k), " of ", extent)
    return _order_statistic(x, dim, keepdim, lambda rows: b.from_dims(k - 1))


@rule("median.dim")
def median(x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    def middle_or_first_nan(rows: Value) -> Value:
        numbers = _count_numbers(rows)
        return b.where(numbers < rows.shape[-1], numbers, (rows.shape[-1] - 1) // 2)

    return _order_statistic(x, dim, keepdim, middle_or_first_nan)


@rule("nanmedian.dim")
def nanmedian(x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    return _order_statistic(x, dim, keepdim, lambda rows: (_count_numbers(rows) - 1) // 2)


@rule("mode.default", "mode.values")
def mode(x: Value, dim: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    def end_of_longest_run(rows: Value) -> Value:
        ordered, positions = _sorted(rows, -1, False)[0], b.iota(rows.shape[-1])
        starts = b.where(b.equal(ordered, b.take(ordered, positions - 1, -1, checked=False)), 0, positions)
        return b.arg_reduce("max", positions - b.scan("max", starts, -1), -1, keepdims=True)

    return _order_statistic(x, dim, keepdim, end_of_longest_run)


rule("median.default")(lambda x: median(b.flatten(x), 0)[0])
rule("nanmedian.default")(lambda x: nanmedian(b.flatten(x), 0)[0])
