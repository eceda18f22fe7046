"""Primitives whose result has a length that the data decides."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from anyshape import dims
from anyshape.dims import Dim, Symbol
from anyshape.dtypes import BOOL, F32, I64
from anyshape.ir import Array, Inference, Primitive, TensorType, gives, invalid, needs


@dataclass(frozen=True)
class Selection(Primitive):
    """A primitive whose result's first extent is the new symbol `count`. Two that differ only in that symbol merge."""

    count: Symbol = field(compare=False)

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return (self.count,)

    def capacity(self, *operands: TensorType) -> Dim:
        """The most that `count` can be."""
        raise NotImplementedError


@dataclass(frozen=True)
class Nonzero(Selection):
    """The positions at which a bool vector is true."""

    def infer(self, *operands: TensorType) -> Inference:
        (mask,) = operands
        if mask.dtype is not BOOL or mask.rank != 1:
            return invalid(f"looks for true elements in {mask}")
        return gives(TensorType(I64, (self.count.dim,)))

    def capacity(self, *operands: TensorType) -> Dim:
        return operands[0].shape[0]

    def evaluate(self, *operands: Array) -> Array:
        return np.flatnonzero(operands[0]).astype(np.int64)


@dataclass(frozen=True)
class Nms(Selection):
    """Greedy non-maximum suppression, giving rows of (batch, class, box), at most `limit` for each class.

    Operands, all float32: boxes `[B, N, 4]` as (low, low, high, high) corners, scores `[B, C, N]`, and two scalars:
    the overlap above which a box is suppressed, and the score that a box must exceed.
    """

    limit: Dim

    def infer(self, *operands: TensorType) -> Inference:
        boxes, scores, *_ = operands
        if [t.rank for t in operands] != [3, 3, 0, 0] or any(t.dtype is not F32 for t in operands):
            return invalid(f"suppresses boxes {boxes} by scores {scores}")
        pairs = [(boxes.shape[0], scores.shape[0]), (boxes.shape[1], scores.shape[2]), (boxes.shape[2], dims.dim(4))]
        requirements = (
            needs(dims.eq(a, b), "matches boxes to scores, with extents of ", a, " and ", b) for a, b in pairs
        )
        return gives(TensorType(I64, (self.count.dim, dims.dim(3))), requirements)

    def capacity(self, *operands: TensorType) -> Dim:
        batches, classes, boxes = operands[1].shape
        return batches * classes * dims.minimum(boxes, dims.maximum(self.limit, 0))

    def evaluate(self, *operands: Array) -> Array:
        boxes, scores, overlap, threshold = operands
        rows = []
        for batch, label in np.ndindex(scores.shape[:2]):
            low, high, score = boxes[batch, :, :2], boxes[batch, :, 2:], scores[batch, label]
            area = np.prod(high - low, axis=1)
            kept: list[int] = []
            for i in np.argsort(-score, kind="stable"):
                shared = np.prod(np.maximum(np.minimum(high[i], high[kept]) - np.maximum(low[i], low[kept]), 0), axis=1)
                suppressed = np.any(shared / (area[i] + area[kept] - shared) > overlap)
                if score[i] > threshold and len(kept) < int(self.limit) and not suppressed:
                    kept.append(int(i))
            rows += [(batch, label, i) for i in kept]
        return np.array(rows, np.int64).reshape(-1, 3)
