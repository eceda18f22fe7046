"""Convolution of quantised tensors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from anyshape import builder as b
from anyshape import prims
from anyshape.composites.quantized import spread
from anyshape.dtypes import F32, I8, I32, U8, DType
from anyshape.ir import Inference, TensorType, Value

_EXACT_IN_FLOAT = 1 << 24


def _centred(x: Value, zero_point: Value, dtype: DType) -> Value:
    return b.cast(x, dtype) - b.cast(zero_point, dtype)


@dataclass(frozen=True)
class IntegerConv(prims.Composite):
    """The Conv of `x - x_zero` with `weights - weights_zero` in int32, for bytes. The zeros are `[]` and `[M]`."""

    window: prims.Window
    groups: int

    def infer(self, *operands: TensorType) -> Inference:
        return prims.Conv(self.window, self.groups).infer(*(TensorType(I32, x.shape) for x in operands[:2]))

    def decompose(self, *operands: Value) -> tuple[Value, ...]:
        x, weights, x_zero, weights_zero = operands
        dtype = F32 if self._is_exact_in_floats(weights, weights_zero) else I32
        filters = _centred(weights, b.unsqueeze(weights_zero, range(1, weights.rank)), dtype)
        return (b.cast(b.conv(_centred(x, x_zero, dtype), filters, self.window, self.groups), I32),)

    def _is_exact_in_floats(self, weights: Value, weights_zero: Value) -> bool:
        """Only a grouped Conv is sure to be a plain sum of products. Any other may be transformed, which rounds."""
        steps, zeros = b.constant_of(weights), b.constant_of(weights_zero)
        if self.groups == 1 or steps is None or zeros is None or not steps.size:
            return False
        sizes = np.abs(steps.reshape(len(steps), -1).astype(np.int16) - zeros[:, None])
        return 255 * int(sizes.sum(1).max()) <= _EXACT_IN_FLOAT


def integer_conv(
    x: Value, weights: Value, x_zero: Value | None, weights_zero: Value | None, window: prims.Window, groups: int = 1
) -> Value:
    """The convolution of `x - x_zero` with `weights - weights_zero` in int32. Each filter may have a zero point."""
    x_zero = b.tensor(0, x.dtype) if x_zero is None else b.reshape(x_zero, ())
    weights_zero = b.tensor(0, weights.dtype) if weights_zero is None else spread(weights_zero, weights, 0)
    if all(t.dtype in (I8, U8) and zero.dtype is t.dtype for t, zero in ((x, x_zero), (weights, weights_zero))):
        each = b.broadcast_to(b.flatten(weights_zero), weights.shape[:1])
        return b.emit(IntegerConv(window, groups), x, weights, x_zero, each)
    return b.conv(_centred(x, x_zero, I32), _centred(weights, weights_zero, I32), window, groups)
