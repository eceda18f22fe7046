"""Activation functions. Narrow floats are computed in float32 and rounded once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from anyshape import builder as b
from anyshape.ir import Operand, Value

_P = ParamSpec("_P")


def rounded_once(formula: Callable[Concatenate[Value, _P], Value]) -> Callable[Concatenate[Value, _P], Value]:
    """Evaluate a formula of one tensor in the type that carries its arithmetic."""

    @functools.wraps(formula)
    def widened(x: Value, /, *args: _P.args, **kwargs: _P.kwargs) -> Value:
        return b.cast(formula(b.cast(x, x.dtype.arithmetic), *args, **kwargs), x.dtype)

    return widened


def relu(x: Value) -> Value:
    return b.maximum(x, 0)


def leaky_relu(x: Value, slope: Operand = 0.01) -> Value:
    return b.where(x < 0, x * slope, x)


@rounded_once
def elu(x: Value, alpha: float = 1.0) -> Value:
    return b.where(x < 0, b.expm1(x) * alpha, x)


@rounded_once
def selu(x: Value, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return elu(x, alpha) * gamma


@rounded_once
def celu(x: Value, alpha: float = 1.0) -> Value:
    return b.where(x < 0, b.expm1(x / alpha) * alpha, x)


@rounded_once
def gelu(x: Value, approximate: bool = False) -> Value:
    """With `approximate`, the tanh form."""
    if approximate:
        return x * 0.5 * (b.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (b.erf(x * math.sqrt(0.5)) + 1)


@rounded_once
def silu(x: Value, alpha: float = 1.0) -> Value:
    return x * b.sigmoid(x * alpha)


@rounded_once
def softplus(x: Value) -> Value:
    """`log(1 + exp(x))`, without overflow."""
    return b.maximum(x, 0) + b.log1p(b.exp(-b.absolute(x)))


@rounded_once
def softsign(x: Value) -> Value:
    return x / (b.absolute(x) + 1)


@rounded_once
def mish(x: Value) -> Value:
    return x * b.tanh(softplus(x))


@rounded_once
def hard_sigmoid(x: Value, alpha: float = 1 / 6, beta: float = 0.5) -> Value:
    return b.clamp(x * alpha + beta, 0, 1)


@rounded_once
def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x)
