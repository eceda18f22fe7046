"""Resampling a tensor along some of its axes.

Coordinates are computed in float32, as the frameworks do: which pixel is nearest can depend on that rounding.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from anyshape import builder as b
from anyshape import dims
from anyshape.dims import Dim
from anyshape.dtypes import BOOL, F32, I64, DType
from anyshape.ir import Value

_SUPPORT = {"linear": 1, "cubic": 2}
_LARGEST_DENOMINATOR = 1024
# A coordinate this near to half way is a tie that float32 has blurred. ONNX Runtime allows the same.
_TIE = 1e-6
# These move an axis whose scale is 1, by design or by rounding. Such an axis is kept, even if only a run knows it.
_DRIFTING = ("tf_half_pixel_for_nn", "align_corners")


@dataclass(frozen=True)
class Target:
    """What one axis becomes. `scale` is by default `size` over the extent. `region` is for "tf_crop_and_resize"."""

    axis: int
    size: Dim
    scale: Value | float | None = None
    region: tuple[Value, Value] | None = None


@dataclass(frozen=True)
class Sampling:
    """How to resample, in the terms of ONNX's Resize.

    The rounding "outward" is that of opset 10: up along an axis that shrinks, and otherwise down.
    `by_step` multiplies coordinates by the float32 reciprocal of the scale instead of dividing, as PyTorch does.
    """

    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    extrapolation: float = 0.0
    by_step: bool = False


def scaled_extent(extent: Dim, scale: Value | float) -> Dim:
    """`floor(extent * scale)` in float32 arithmetic: a formula where one is exact, and otherwise read at run time."""
    scale = b.tensor(scale, F32)
    known = b.splat_of(scale)
    if known is not None and not 0 < known < math.inf:
        raise b.reject(f"resizes by a scale of {known}")
    if known is not None and extent.value is None:
        ratio = Fraction(known).limit_denominator(_LARGEST_DENOMINATOR)
        # A scale that falls short of the ratio by a quarter of an ulp at most still rounds up to every whole product.
        if np.float32(float(ratio)) == known and Fraction(known) >= ratio * (1 - Fraction(1, 2**25)):
            return extent * ratio.numerator // ratio.denominator
    b.require(b.read_scalar(scale > 0), "needs scales above 0", kind="value")
    return read_size(scale * extent)


def read_size(size: Value) -> Dim:
    """A float scalar, truncated, as an extent."""
    extent = b.read_scalar(b.cast(size, I64))
    b.require((extent >= 0) & (extent <= dims.MAX_EXTENT), "resizes an axis to ", extent, kind="value")
    return extent


def resize(x: Value, targets: Sequence[Target], sampling: Sampling) -> Value:
    if sampling.mode != "nearest" and sampling.mode not in _SUPPORT:
        raise b.reject(f"resizes in the unknown mode {sampling.mode!r}")
    positions, steps = {}, {}
    for target in targets:
        axis = b.normal_axis(target.axis, x.rank)
        extent = x.shape[axis]
        if not _keeps(target, extent):
            b.require((extent >= 1) | dims.eq(target.size, 0), "resizes an axis of ", extent, " to ", target.size)
            positions[axis], steps[axis] = _positions(target, extent, sampling), _step(target, extent, sampling)
            if sampling.mode == "nearest" and sampling.coordinates in _DRIFTING:
                kept = b.equal(steps[axis], 1) & b.tensor(dims.eq(target.size, extent), BOOL)
                positions[axis] = b.where(kept, b.cast(b.iota(target.size), F32), positions[axis])
    if not positions:
        return x
    if sampling.mode == "nearest":
        if sampling.rounding == "outward":
            positions = {axis: b.where(steps[axis] > 1, b.ceil(at), b.floor(at)) for axis, at in positions.items()}
        y = take_nearest(x, positions, "floor" if sampling.rounding == "outward" else sampling.rounding)
    else:
        y = b.cast(x, x.dtype.arithmetic if x.dtype.is_float else F32)
        for axis in sorted(positions, reverse=True):
            y = interpolate(y, axis, positions[axis], sampling, steps[axis] if sampling.antialias else None)
        y = _converted(y, x.dtype)
    if sampling.coordinates == "tf_crop_and_resize":
        for axis, at in positions.items():
            outside = _along((at < 0) | (at > x.shape[axis] - 1), axis, x.rank)
            y = b.where(outside, b.constant(sampling.extrapolation, x.dtype), y)
    return y


def _keeps(target: Target, extent: Dim) -> bool:
    scale = b.splat_of(target.scale) if isinstance(target.scale, Value) else target.scale
    whole = target.region is None or tuple(map(b.splat_of, target.region)) == (0, 1)
    return whole and (target.scale is None or scale == 1) and bool(b.prove(dims.eq(target.size, extent)))


def _converted(y: Value, dtype: DType) -> Value:
    return b.cast(y if dtype.is_float else b.clamp(b.rint(y), *map(float, dtype.limits)), dtype)


def _along(vector: Value, axis: int, rank: int) -> Value:
    return b.reshape(vector, (*vector.shape, *[1] * (rank - axis - 1)))


def _step(target: Target, extent: Dim, sampling: Sampling) -> Value:
    """How far apart two neighbouring results lie in the source."""
    if sampling.by_step and sampling.coordinates == "align_corners":
        return b.tensor(extent - 1, F32) / dims.maximum(target.size - 1, 1)
    if target.scale is None:
        return b.tensor(extent, F32) / target.size
    return b.cast(b.tensor(1 / target.scale, F32), F32)


def _positions(target: Target, extent: Dim, sampling: Sampling) -> Value:
    """The source coordinate of each result."""
    size = target.size
    index = b.cast(b.iota(size), F32)
    scale = b.tensor(size, F32) / extent if target.scale is None else b.tensor(target.scale, F32)
    last, gaps = extent - 1, dims.maximum(size - 1, 1)

    def unscaled(at: Value) -> Value:
        return at * _step(target, extent, sampling) if sampling.by_step else at / scale

    match sampling.coordinates:
        case "asymmetric":
            return unscaled(index)
        case "tf_half_pixel_for_nn":
            return unscaled(index + 0.5)
        case "half_pixel":
            return unscaled(index + 0.5) - 0.5
        case "pytorch_half_pixel":
            return b.where(size > 1, unscaled(index + 0.5) - 0.5, 0)
        case "half_pixel_symmetric":
            return (1 - size / (scale * extent)) * extent * 0.5 + unscaled(index + 0.5) - 0.5
        case "align_corners":
            return unscaled(index) if sampling.by_step else index * last / gaps
        case "tf_crop_and_resize":
            start, end = target.region or (b.tensor(0, F32), b.tensor(1, F32))
            return b.where(size > 1, start * last + index * (end - start) * last / gaps, (start + end) * 0.5 * last)
    raise b.reject(f"maps coordinates by the unknown mode {sampling.coordinates!r}")


def _rounded(at: Value, rounding: str) -> Value:
    below = b.floor(at)
    match rounding:
        case "floor":
            return below
        case "ceil":
            return b.ceil(at)
        case "round_prefer_floor":
            return b.where(at - below > 0.5 + _TIE, below + 1, below)
        case "round_prefer_ceil":
            return b.where(at - below < 0.5 - _TIE, below, below + 1)
    raise b.reject(f"picks the nearest element by the unknown mode {rounding!r}")


def take_nearest(x: Value, positions: dict[int, Value], rounding: str) -> Value:
    """The elements nearest to a vector of float coordinates for each of some axes, in one gather."""
    axes = sorted(positions)
    indices = [_along(b.cast(_rounded(positions[axis], rounding), I64), i, len(axes)) for i, axis in enumerate(axes)]
    with b.trusted():
        return b.moveaxis(b.gather(x, axes, indices, checked=False), range(len(axes)), axes)


def cubic_weight(distance: Value, a: float) -> Value:
    """Keys' cubic convolution kernel, at a distance that is not negative."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (distance - 1) * (distance - 2) * (distance - 2) * a
    return b.where(distance < 1, near, b.where(distance < 2, far, 0))


def interpolate(x: Value, axis: int, at: Value, sampling: Sampling, step: Value | None = None) -> Value:
    """Filter a float tensor at a vector of coordinates along one axis. A `step` above 1 widens the filter."""
    extent, support = x.shape[axis], _SUPPORT[sampling.mode]
    at = b.cast(at, x.dtype)

    def weight(tap: Value, distance: Value) -> Value:
        w = b.maximum(1 - distance, 0) if sampling.mode == "linear" else cubic_weight(distance, sampling.cubic_a)
        return b.where((tap >= 0) & (tap < extent), w, 0) if sampling.exclude_outside else w

    def weighted(tap: Value, w: Value) -> Value:
        # A tap of no weight must not spread an infinity or a NaN, least of all along an axis that keeps its size.
        w = _along(w, axis, x.rank)
        with b.trusted():
            return b.where(b.equal(w, 0), 0, b.take(x, b.cast(tap, I64), axis, checked=False)) * w

    def normalized(w: Value, total: Value) -> Value:
        return w / b.where(b.equal(total, 0), 1, total)

    if step is None:
        taps = [b.floor(at) + offset for offset in range(1 - support, 1 + support)]
        weights = [weight(tap, b.absolute(tap - at)) for tap in taps]
        if sampling.exclude_outside:
            total = functools.reduce(operator.add, weights)
            weights = [normalized(w, total) for w in weights]
        return functools.reduce(operator.add, map(weighted, taps, weights))
    stretch = b.maximum(b.cast(step, x.dtype), 1)
    known = b.splat_of(stretch)
    # A step is greatest where the corners are aligned, which leaves one gap fewer than there are results.
    most = dims.maximum(dims.ceildiv(support * extent, dims.maximum(at.shape[0] - 1, 1)), support)
    reach = most if known is None or not math.isfinite(known) else dims.dim(math.ceil(support * known))
    window = b.floor(at)[:, None] + b.cast(b.iota(2 * reach) + (1 - reach), x.dtype)
    w = weight(window, b.absolute(window - at[:, None]) / stretch)
    return b.reduce("add", weighted(window, normalized(w, b.reduce("add", w, 1, keepdims=True))), axis + 1)
