"""Padding with a tensor's own elements."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape import builder as b
from anyshape import dims
from anyshape.dims import Dim, DimLike
from anyshape.ir import Value

MODES = ("reflect", "edge", "wrap")


def pad(x: Value, before: Sequence[DimLike], after: Sequence[DimLike], mode: str) -> Value:
    """Pad every axis as NumPy does in one of `MODES`, by any amount. A negative amount crops first."""
    if mode not in MODES:
        raise b.reject(f"pads in the unknown mode '{mode}'")
    if not x.rank == len(before) == len(after):
        raise b.reject(f"pads {len(before)} axes of {x.type}")
    for axis, (low, high) in enumerate(zip(map(b.simplify, before), map(b.simplify, after), strict=True)):
        start, extent = dims.maximum(-low, 0), x.shape[axis]
        kept = b.simplify(extent - start - dims.maximum(-high, 0))
        low, high = b.simplify(dims.maximum(low, 0)), b.simplify(dims.maximum(high, 0))
        b.require(kept >= 0, "crops an axis of ", extent, " to ", kept)
        b.require((kept >= 1) | dims.eq(low + high), f"pads in {mode} mode an axis of ", kept, " elements")
        with b.trusted():
            x = b.narrow(x, axis, start, kept)
            x = x if low + high == 0 else _extended(x, axis, low, high, mode)
    return x


def _extended(x: Value, axis: int, low: Dim, high: Dim, mode: str) -> Value:
    """Only the margins are gathered, so that the bulk is a plain copy."""
    extent = x.shape[axis]

    def margin(first: Dim, count: Dim) -> Value:
        position = b.iota(count) + first
        if mode == "wrap":
            position = position % dims.maximum(extent, 1)
        elif mode == "reflect":
            position = (extent - 1) - b.absolute(position % dims.maximum(2 * extent - 2, 1) - (extent - 1))
        return b.take(x, position, axis, checked=False)

    return b.concat([margin(-low, low), x, margin(extent, high)], axis)
