"""Operators that resample an image."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import grid_sample as shared
from anyshape.composites.resize import Sampling, Target, resize
from anyshape.dims import DimLike
from anyshape.dtypes import F32, F64
from anyshape.frontends.aten.registry import rule
from anyshape.frontends.aten.scalars import SCALAR_FUNCTIONS, as_dim, literal
from anyshape.ir import Value

Size = Sequence[DimLike] | None
Scales = float | Sequence[float] | None

_SMALL_IMAGE = 128
"""Up to this height plus width of the result, PyTorch resizes by another kernel."""


def _targets(x: Value, size: Size, given: Sequence[Scales]) -> list[Target]:
    """The `vec` overloads give the scales as one list, and the others one by one."""
    listed = given[0] if given and isinstance(given[0], Sequence) else given
    scales = [*literal(listed, "scale factor"), None, None, None][: x.rank - 2]
    if size is None:
        multiply, floor = SCALAR_FUNCTIONS["mul"], SCALAR_FUNCTIONS["floor"]
        size = [as_dim(floor(multiply(extent, scale))) for extent, scale in zip(x.shape[2:], scales, strict=True)]
    return [Target(2 + i, dims.dim(n), scale or None) for i, (n, scale) in enumerate(zip(size, scales, strict=True))]


def _snapped(x: Value, target: Target, factors: Sequence[int], applies: DimLike = 1) -> Target:
    """Some kernels drop a scale's fraction wherever it is too small to add to the size, for certain whole factors."""
    if not isinstance(target.scale, float) or target.scale.is_integer() or int(target.scale) not in factors:
        return target
    factor = int(target.scale)
    snaps = dims.eq(target.size, x.shape[target.axis] * factor) & applies
    return dataclasses.replace(target, scale=b.where(snaps, b.tensor(factor, F64), target.scale))


def _nearest(coordinates: str, x: Value, size: Size, *scales: Scales) -> Value:
    targets = _targets(x, size, scales)
    if coordinates == "asymmetric" and len(targets) == 2:
        small = targets[0].size + targets[1].size <= _SMALL_IMAGE
        targets = [_snapped(x, target, (1, 2), small) for target in targets]
    return resize(x, targets, Sampling("nearest", coordinates, "floor", by_step=True))


def _filtered(mode: str, antialias: bool, x: Value, size: Size, align_corners: bool, *scales: Scales) -> Value:
    sampling = Sampling(
        mode,
        "align_corners" if align_corners else "half_pixel",
        cubic_a=-0.5 if antialias else -0.75,
        antialias=antialias,
        exclude_outside=antialias,
        by_step=True,
    )
    targets = _targets(x, size, scales)
    if mode == "linear" and not (antialias or align_corners):
        targets = [_snapped(x, target, (1,)) for target in targets]
    if antialias and align_corners:
        # PyTorch then takes the step that aligns the corners, but still samples at half-pixel centres.
        sampling = dataclasses.replace(sampling, coordinates="half_pixel")
        steps = [b.tensor(x.shape[t.axis] - 1, F32) / dims.maximum(t.size - 1, 1) * (t.size > 1) for t in targets]
        targets = [Target(t.axis, t.size, 1 / step) for t, step in zip(targets, steps, strict=True)]
    return resize(x, targets, sampling)


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    rule(f"upsample_nearest{_rank}d")(functools.partial(_nearest, "asymmetric"))
    rule(f"_upsample_nearest_exact{_rank}d")(functools.partial(_nearest, "tf_half_pixel_for_nn"))
    rule(f"upsample_{_linear}{_rank}d")(functools.partial(_filtered, "linear", False))
rule("upsample_bicubic2d")(functools.partial(_filtered, "cubic", False))
rule("_upsample_bilinear2d_aa")(functools.partial(_filtered, "linear", True))
rule("_upsample_bicubic2d_aa")(functools.partial(_filtered, "cubic", True))


@rule("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return shared.grid_sample(x, grid, modes[mode], paddings[padding], align_corners)


@rule("affine_grid_generator")
def affine_grid(theta: Value, size: Sequence[DimLike], align_corners: bool) -> Value:
    return shared.affine_grid(theta, size[2:], align_corners)
