"""Dropout, which does nothing unless a model asks for training."""

from __future__ import annotations

from anyshape import builder as b
from anyshape.composites import random
from anyshape.dtypes import BOOL, F32
from anyshape.frontends.onnx.registry import operator
from anyshape.ir import Value


@operator("Dropout")
def dropout_with_numeric_mask(x: Value, *, ratio: float = 0.5, is_test: int = 1) -> list[Value]:
    return [x, b.full(x.shape, 1, x.dtype)]


@operator("Dropout", since=10)
def dropout_for_inference(x: Value, *, ratio: float = 0.5) -> list[Value]:
    return dropout(x)


@operator("Dropout", since=12)
def dropout(
    x: Value, ratio: Value | None = None, training: Value | None = None, *, seed: int | None = None
) -> list[Value]:
    def dropped() -> list[Value]:
        chance = b.constant(0.5, F32) if ratio is None else b.cast(b.reshape(ratio, ()), F32)
        kept = random.uniform(x.shape, F32, seed=seed) >= chance
        return [x * b.cast(kept, x.dtype) * b.cast(1 / (1 - chance), x.dtype), kept]

    return b.cond(False if training is None else training, dropped, lambda: [x, b.full(x.shape, True, BOOL)])
