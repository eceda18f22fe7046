"""Functions of the signs and special values of floats."""

from __future__ import annotations

import math
from collections.abc import Callable

from anyshape import builder as b
from anyshape.dtypes import F64, I32, I64
from anyshape.ir import Value

Binary = Callable[[Value, Value], Value]


def sign_bit(x: Value) -> Value:
    """Unlike `x < 0`, this is true for -0.0 and for a negative NaN."""
    return b.bitcast(b.cast(x, x.dtype.arithmetic), I64 if x.dtype is F64 else I32) < 0


def copy_sign(x: Value, y: Value) -> Value:
    return b.where(sign_bit(y), -b.absolute(x), b.absolute(x))


def is_infinite(x: Value) -> Value:
    return b.equal(b.absolute(b.cast(x, x.dtype.arithmetic)), math.inf)


def ignoring_nan(function: Binary) -> Binary:
    """Where one operand is NaN, the result is the other."""
    return lambda x, y: b.where(b.isnan(x), y, b.where(b.isnan(y), x, function(x, y)))
