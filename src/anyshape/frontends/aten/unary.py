"""Pointwise operators of one tensor: elementary functions, rounding, tests and activations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from anyshape import builder as b
from anyshape.composites import activations, floats
from anyshape.dtypes import BOOL
from anyshape.frontends.aten.arithmetic import clamp
from anyshape.frontends.aten.promotion import Scalar, convert, floating, need_float
from anyshape.frontends.aten.registry import rule
from anyshape.frontends.aten.scalars import literal
from anyshape.ir import Value

Formula = Callable[..., Value]


def real_function(*names: str, integers: bool = True) -> Callable[[Formula], Formula]:
    """Register a formula on floats, rounded once. Integers become float32, or without `integers` are refused."""

    def register(formula: Formula) -> Formula:
        @functools.wraps(formula)
        def apply(x: Value, *args: Any, **kwargs: Any) -> Value:
            x = b.cast(x, floating(x.dtype)) if integers else x
            return b.cast(formula(need_float(x), *args, **kwargs), x.dtype)

        rule(*names)(apply)
        return formula

    return register


def _activation(*names: str) -> Callable[[Formula], Formula]:
    return real_function(*names, integers=False)


def _primitive(function: str) -> Formula:
    return lambda x: b.apply(function, x)


_TRIGONOMETRIC = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
_LOGARITHMS = ("log", "log1p", "log2", "log10", "lgamma")
for _name in ("sqrt", "exp", "expm1", "erf", "erfc", "sigmoid", *_LOGARITHMS, *_TRIGONOMETRIC):
    real_function(_name)(_primitive(_name))

real_function("rsqrt")(lambda x: 1 / b.sqrt(x))
real_function("reciprocal")(lambda x: 1 / x)
real_function("exp2")(lambda x: 2**x)


def _rounding(function: str) -> Formula:
    return lambda x: x if x.dtype.is_integer else b.apply(function, x)


for _name in ("floor", "ceil", "trunc"):
    rule(_name)(_rounding(_name))

rule("round.default", "round.out")(_rounding("round"))
rule("neg")(_primitive("neg"))
rule("abs")(_primitive("abs"))
rule("bitwise_not")(_primitive("not"))
rule("logical_not")(lambda x: ~b.cast(x, BOOL))
rule("signbit")(lambda x: floats.sign_bit(b.cast(x, floating(x.dtype))))
rule("isnan")(b.isnan)


@_activation("round.decimals", "round.decimals_out")
def round_decimals(x: Value, decimals: int) -> Value:
    scale = 10.0 ** abs(decimals)
    return b.rint(x * scale) / scale if decimals >= 0 else b.rint(x / scale) * scale


@rule("sign", "sgn")
def sign(x: Value) -> Value:
    return x if x.dtype is BOOL else b.where(b.isnan(x), 0, b.sign(x))


@rule("isinf")
def isinf(x: Value) -> Value:
    return floats.is_infinite(x) if x.dtype.is_float else b.full(x.shape, False, BOOL)


@rule("relu")
def relu(x: Value) -> Value:
    if x.dtype is BOOL:
        raise b.reject("is not defined on bool")
    return activations.relu(x)


@rule("hardtanh")
def hardtanh(x: Value, low: Scalar = -1, high: Scalar = 1) -> Value:
    return clamp(x, convert(low, x.dtype), convert(high, x.dtype))


@_activation("gelu")
def gelu(x: Value, approximate: str = "none") -> Value:
    return activations.gelu(x, approximate == "tanh")


@_activation("leaky_relu")
def leaky_relu(x: Value, slope: Scalar = 0.01) -> Value:
    return activations.leaky_relu(x, convert(slope, x.dtype))


@_activation("elu")
def elu(x: Value, alpha: Scalar = 1, scale: Scalar = 1, input_scale: Scalar = 1) -> Value:
    negative = activations.elu(x * convert(input_scale, x.dtype), literal(alpha, "alpha"))
    return b.where(x < 0, negative, x) * convert(scale, x.dtype)


@_activation("softplus")
def softplus(x: Value, beta: Scalar = 1, threshold: Scalar = 20) -> Value:
    factor = convert(beta, x.dtype)
    return b.where(x * factor > convert(threshold, x.dtype), x, activations.softplus(x * factor) / factor)


_activation("silu")(activations.silu)
_activation("mish")(activations.mish)
_activation("hardsigmoid")(activations.hard_sigmoid)
_activation("hardswish")(activations.hard_swish)


@real_function("logit")
def logit(x: Value, eps: float | None = None) -> Value:
    x = x if eps is None or eps < 0 else b.clamp(x, eps, 1 - eps)
    return b.log(x / (1 - x))


@_activation("glu")
def glu(x: Value, dim: int = -1) -> Value:
    linear, gate = b.split(x, dim, [x.shape[b.normal_axis(dim, x.rank)] // 2] * 2)
    return linear * b.sigmoid(gate)
