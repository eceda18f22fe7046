"""Primitives that address a tensor by the values of others.

An index is int64 and is clamped to its axis, so these never touch memory outside it. The Builder adds the guards that
turn a bad index into an error.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anyshape import dims
from anyshape.dtypes import I64
from anyshape.ir import Array, Inference, Primitive, TensorType, gives, invalid, needs
from anyshape.prims.pointwise import FUNCTIONS, same_shapes, widened


def _selection(x: TensorType, axes: tuple[int, ...], indices: Sequence[TensorType]) -> Inference:
    if len(indices) != len(set(axes)) or any(index.dtype is not I64 for index in indices):
        return invalid(f"indexes axes {list(axes)} of {x} by {list(indices)}")
    shape = indices[0].shape + tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)
    none = dims.any_of(dims.eq(extent, 0) for extent in indices[0].shape)
    occupied = [needs((x.shape[axis] >= 1) | none, "indexes an axis of ", x.shape[axis], " elements") for axis in axes]
    return gives(TensorType(x.dtype, shape), [*same_shapes(indices), *occupied])


def _addressed(x: Array, axes: tuple[int, ...], indices: Sequence[Array]) -> tuple[Array, tuple[Array, ...]]:
    clamped = tuple(
        np.asarray(np.clip(index, 0, max(x.shape[axis] - 1, 0))) for axis, index in zip(axes, indices, strict=True)
    )
    return np.moveaxis(x, axes, range(len(axes))), clamped


@dataclass(frozen=True)
class Gather(Primitive):
    """`x` indexed along `axes` by one tensor each, all of one shape. The result has that shape, then x's other axes."""

    axes: tuple[int, ...]

    def infer(self, *operands: TensorType) -> Inference:
        return _selection(operands[0], self.axes, operands[1:])

    def evaluate(self, *operands: Array) -> Array:
        x, indices = _addressed(operands[0], self.axes, operands[1:])
        return np.asarray(x[indices], x.dtype)


@dataclass(frozen=True)
class Scatter(Primitive):
    """`x` with `updates` put where a Gather by the same indices would read. Operands: x, updates, indices.

    Updates apply in row-major order: each replaces the element, or joins it by the function `combine`.
    """

    axes: tuple[int, ...]
    combine: str | None

    def infer(self, *operands: TensorType) -> Inference:
        x, updates, *indices = operands
        selected = _selection(x, self.axes, indices)
        if not selected.types:
            return selected
        if updates.dtype is not x.dtype or (self.combine and x.dtype.kind not in FUNCTIONS[self.combine].kinds):
            return invalid(f"scatters {updates} into {x}")
        return gives(x, [*selected.requirements, *same_shapes([*selected.types, updates])])

    def evaluate(self, *operands: Array) -> Array:
        result = np.array(widened(operands[0]))
        view, indices = _addressed(result, self.axes, operands[2:])
        if self.combine is None:
            view[indices] = widened(operands[1])
        else:
            FUNCTIONS[self.combine].numpy.at(view, indices, widened(operands[1]))  # type: ignore[attr-defined]
        return result.astype(operands[0].dtype)
