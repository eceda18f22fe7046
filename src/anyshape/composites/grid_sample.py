"""Sampling images at coordinates that are data."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

from anyshape import builder as b
from anyshape import dims
from anyshape.composites.resize import cubic_weight
from anyshape.dims import Dim, DimLike
from anyshape.dtypes import F32, I64
from anyshape.ir import Value

_CUBIC_A = -0.75


def _reflected(at: Value, extent: Dim, align_corners: bool) -> Value:
    low, span = (0.0, extent - 1) if align_corners else (-0.5, extent)
    folded = b.fmod(b.absolute(at - low), dims.maximum(2 * span, 1))
    return b.minimum(folded, 2 * span - folded) + low


def _taps(at: Value, mode: str) -> list[tuple[Value, Value | None]]:
    """The whole coordinates that contribute along one axis, with their weights."""
    below = b.floor(at)
    match mode:
        case "nearest":
            return [(b.rint(at), None)]
        case "linear":
            return [(below, 1 - (at - below)), (below + 1, at - below)]
        case "cubic":
            return [(below + i, cubic_weight(b.absolute(at - below - i), _CUBIC_A)) for i in range(-1, 3)]
    raise b.reject(f"samples in the unknown mode {mode!r}")


def sample(
    x: Value,
    leading: Sequence[Value],
    coordinates: Sequence[Value],
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
    combine: str = "add",
) -> Value:
    """Interpolate `x`, whose axes are those that `leading` indexes, one of channels, and one for each coordinate.

    Coordinates are in pixels. The result has the broadcast shape of all indices, and then the channels.
    `combine` is the function that joins the weighted neighbours.
    """
    if padding not in ("zeros", "border", "reflection"):
        raise b.reject(f"pads in the unknown mode {padding!r}")
    axes = [axis for axis in range(x.rank) if axis != len(leading)]
    extents = x.shape[len(leading) + 1 :]
    terms = []
    for corner in itertools.product(*(_taps(at, mode) for at in coordinates)):
        taps = [tap for tap, _ in corner]
        if padding == "reflection":
            taps = [_reflected(tap, n, align_corners) for tap, n in zip(taps, extents, strict=True)]
        term = b.gather(x, axes, [*leading, *(b.cast(tap, I64) for tap in taps)], checked=False)
        if padding == "zeros":
            inside = [(tap >= 0) & (tap < n) for tap, n in zip(taps, extents, strict=True)]
            term = b.where(functools.reduce(operator.and_, inside)[..., None], term, b.constant(0, x.dtype))
        if weights := [weight for _, weight in corner if weight is not None]:
            term = b.cast(term, weights[0].dtype) * functools.reduce(operator.mul, weights)[..., None]
        terms.append(term)
    return b.cast(functools.reduce(functools.partial(b.apply, combine), terms), x.dtype)


def grid_sample(x: Value, grid: Value, mode: str, padding: str, align_corners: bool) -> Value:
    """Sample `[N, C, ...]` at `[N, ..., axes]`, whose coordinates run from -1 to 1, innermost axis first."""
    if x.rank != grid.rank or x.rank < 3:
        raise b.reject(f"samples {x.type} by a grid of {grid.type}")
    b.require(dims.eq(grid.shape[-1], x.rank - 2), "has ", grid.shape[-1], f" coordinates for {x.rank - 2} axes")
    b.require(dims.eq(x.shape[0], grid.shape[0]), "has ", grid.shape[0], " grids for ", x.shape[0], " images")
    grid = b.cast(grid, x.dtype if x.dtype.is_float and x.dtype.bits == 64 else grid.dtype.arithmetic)
    coordinates = []
    for i, extent in enumerate(x.shape[2:]):
        at = grid[..., -1 - i] + 1
        at = at * 0.5 * (extent - 1) if align_corners else (at * extent - 1) * 0.5
        # A cubic filter pads each of its taps instead.
        if mode != "cubic" and padding != "zeros":
            at = b.clamp(_reflected(at, extent, align_corners) if padding == "reflection" else at, 0, extent - 1)
        coordinates.append(at)
    batch = b.iota(x.shape[0], 0, x.rank - 1)
    return b.moveaxis(sample(x, [batch], coordinates, mode, padding, align_corners), -1, 1)


def affine_grid(theta: Value, extents: Sequence[DimLike], align_corners: bool) -> Value:
    """The grid `[N, *extents, axes]` that the matrices `[N, axes, axes + 1]` make of a regular one."""
    rank = len(extents)
    if theta.rank != 3:
        raise b.reject(f"takes {theta.type} as a batch of matrices")
    b.require(dims.eq(theta.shape[1], rank) & dims.eq(theta.shape[2], rank + 1), f"needs {rank} by {rank + 1} matrices")
    wide = theta.dtype if theta.dtype.bits == 64 else F32
    columns = b.unsqueeze(b.cast(theta, wide), range(1, rank + 1))
    grid = columns[..., rank]
    for axis, extent in enumerate(map(dims.dim, extents)):
        twice = b.cast(b.iota(extent, axis + 1, rank + 2), wide) * 2
        # An axis of one element lies at 0, as in PyTorch.
        at = (twice - (extent - 1)) / (dims.maximum(extent - 1, 1) if align_corners else extent)
        grid = grid + columns[..., rank - 1 - axis] * at
    return b.cast(grid, theta.dtype)
