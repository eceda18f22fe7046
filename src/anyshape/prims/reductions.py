"""Primitives that combine or order the elements along axes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from anyshape.dims import ONE, Dim
from anyshape.dtypes import I64, DType
from anyshape.ir import Array, Inference, Primitive, TensorType, gives, invalid, needs
from anyshape.prims.pointwise import FUNCTIONS, widened


def identity_of(combine: str, dtype: DType) -> float:
    """What combining no elements gives. `combine` is add, mul, min or max."""
    lo, hi = (-np.inf, np.inf) if dtype.is_float else dtype.limits
    return {"add": 0, "mul": 1, "min": hi, "max": lo}[combine]


def _ufunc(combine: str) -> Any:
    return FUNCTIONS[combine].numpy


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines along `axes`, which stay with extent 1. A narrow float is rounded once, at the end."""

    combine: str
    axes: tuple[int, ...]

    def infer(self, *operands: TensorType) -> Inference:
        (x,) = operands
        if x.dtype.kind not in FUNCTIONS[self.combine].kinds:
            return invalid(f"reduces {x.dtype} by {self.combine}")
        return gives(TensorType(x.dtype, tuple(ONE if axis in self.axes else n for axis, n in enumerate(x.shape))))

    def evaluate(self, *operands: Array) -> Array:
        x = widened(operands[0])
        initial = identity_of(self.combine, DType.of(operands[0].dtype))
        result = _ufunc(self.combine).reduce(x, self.axes, x.dtype, keepdims=True, initial=initial)
        return np.asarray(result).astype(operands[0].dtype)


@dataclass(frozen=True)
class Scan(Primitive):
    """The running combination along one axis, each element included."""

    combine: str
    axis: int

    def infer(self, *operands: TensorType) -> Inference:
        (x,) = operands
        return (
            gives(x) if x.dtype.kind in FUNCTIONS[self.combine].kinds else invalid(f"scans {x.dtype} by {self.combine}")
        )

    def evaluate(self, *operands: Array) -> Array:
        x = widened(operands[0])
        return np.asarray(_ufunc(self.combine).accumulate(x, self.axis, x.dtype)).astype(operands[0].dtype)


@dataclass(frozen=True)
class Sort(Primitive):
    """The positions of the first `count` elements in sorted order along the last axis.

    Equal elements keep their order, in either direction. NaN is greater than any number.
    """

    count: Dim
    descending: bool

    def infer(self, *operands: TensorType) -> Inference:
        (x,) = operands
        reason = ("takes the top ", self.count, " of ", x.shape[-1], " elements")
        requirements = [needs(self.count >= 0, *reason), needs(self.count <= x.shape[-1], *reason)]
        return gives(TensorType(I64, (*x.shape[:-1], self.count)), requirements)

    def evaluate(self, *operands: Array) -> Array:
        x = widened(operands[0])
        if self.descending:
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(x, kind="stable")
        return order[..., : int(self.count)].astype(np.int64)
