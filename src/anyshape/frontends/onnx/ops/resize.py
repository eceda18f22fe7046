"""Resize, and the Upsample that it replaced."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from anyshape import builder as b
from anyshape import dims
from anyshape.composites.resize import Sampling, Target, read_size, resize, scaled_extent
from anyshape.dtypes import F32
from anyshape.frontends.onnx.forking import decide
from anyshape.frontends.onnx.registry import operator
from anyshape.ir import Value


def _entries(vector: Value, count: int, what: str) -> list[Value]:
    """A float vector's elements."""
    b.require(dims.eq(vector.size, count), f"needs {count} {what} and is given ", vector.size)
    vector = b.cast(b.reshape(vector, [count]), F32)
    return [vector[i] for i in range(count)]


def _given(operand: Value | None) -> Value | None:
    """Before opset 13, an operand could be left out only by being empty."""
    return None if operand is None or b.prove(dims.eq(operand.size, 0)) else operand


def _by_scales(x: Value, axes: Sequence[int], scales: Value) -> list[Target]:
    pairs = zip(axes, _entries(scales, len(axes), "scales"), strict=True)
    return [Target(axis, scaled_extent(x.shape[axis], scale), scale) for axis, scale in pairs]


def _by_sizes(x: Value, axes: Sequence[int], sizes: Value, policy: str) -> list[Target]:
    pairs = list(zip(axes, b.read_list(sizes, len(axes)), strict=True))
    for _, size in pairs:
        b.require((size >= 0) & (size <= dims.MAX_EXTENT), "resizes an axis to ", size)
    if policy == "stretch":
        return [Target(axis, size) for axis, size in pairs]
    if policy not in ("not_larger", "not_smaller"):
        raise b.reject(f"keeps the aspect ratio by the unknown policy {policy!r}")
    ratios = (b.tensor(size, F32) / x.shape[axis] for axis, size in pairs)
    scale = functools.reduce(b.minimum if policy == "not_larger" else b.maximum, ratios)
    return [Target(axis, read_size(scale * x.shape[axis] + 0.5), scale) for axis in axes]


@operator("Resize", since=11)
def resize_11(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    axes = b.normal_axes(axes or None, x.rank)
    roi, scales, sizes = map(_given, (roi, scales, sizes))
    if scales is not None and sizes is not None:
        b.require(dims.eq(scales.size, 0) | dims.eq(sizes.size, 0), "takes scales or sizes, and is given both")
        sizes = sizes if decide(sizes.size >= 1, "resizes by scales or by sizes, whichever is not empty") else None
    if sizes is not None:
        targets = _by_sizes(x, axes, sizes, keep_aspect_ratio_policy)
    elif scales is not None:
        targets = _by_scales(x, axes, scales)
    else:
        raise b.reject("has neither scales nor sizes")
    if roi is not None and coordinate_transformation_mode == "tf_crop_and_resize":
        ends = _entries(roi, 2 * len(axes), "ends of a region")
        targets = [Target(t.axis, t.size, t.scale, (ends[i], ends[len(axes) + i])) for i, t in enumerate(targets)]
    sampling = Sampling(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
    )
    return resize(x, targets, sampling)


@operator("Upsample", since=9)
@operator("Resize", since=10)
def resize_10(x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    sampling = Sampling("linear" if mode == "bilinear" else mode, "asymmetric", "outward")
    return resize(x, _by_scales(x, range(x.rank), scales), sampling)


@operator("Upsample", since=7)
def upsample_7(x: Value, *, scales: Sequence[float], mode: str = "nearest") -> Value:
    return resize_10(x, b.constant(scales, F32), mode=mode)


@operator("Upsample", since=1)
def upsample_1(x: Value, *, height_scale: float, width_scale: float, mode: str = "nearest") -> Value:
    return upsample_7(x, scales=[1, 1, height_scale, width_scale], mode=mode)
