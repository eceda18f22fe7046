"""Finds how far above zero a value is sure to stay, and which choices make no jump, whatever the inputs."""

from __future__ import annotations

import math

import numpy as np

from anyshape import builder as b
from anyshape import prims
from anyshape.builder import patterns as p
from anyshape.composites.pool import Pool
from anyshape.ir import Array, Graph, Value

_ANY_SIGN = -math.inf
_LARGEST_READ = 1 << 12
_DEPTH = 8


class Margins:
    """`margins[x]` is the least size of `x` against which noise in it is measured, or -inf if it may be negative.

    That is a lower bound, but for two cases that count as 1: an exponential, whose error is in proportion to itself,
    and a count, which has none. A count such as `n - 1` can be negative, and only if `signs_are_sure` is that heeded.
    """

    def __init__(self, graph: Graph, *, signs_are_sure: bool = False) -> None:
        self._signs_are_sure = signs_are_sure
        self._margins: dict[Value, float] = {}
        for node in graph.block.walk():
            if len(node.results) == 1 and node.results[0].dtype.is_float:
                self._margins[node.results[0]] = self._of(node.results[0])

    def __getitem__(self, x: Value) -> float:
        return self._margins.get(x, _ANY_SIGN)

    def may_vanish(self, divisor: Value, safe: float) -> bool:
        """A constant divisor only sets a scale."""
        return self[divisor] < safe and b.constant_of(p.unwrap(divisor)) is None

    def may_blow_up(self, x: Value, safe: float, depth: int = _DEPTH) -> bool:
        """Whether `x` is, or is a multiple of, infinity or the reciprocal of something that may vanish."""
        x = p.unwrap(x, p.views, p.float_casts)
        if isinstance(x.prim, prims.Constant):
            return x.prim.data.array.size <= _LARGEST_READ and bool(np.isinf(x.prim.data.array).any())
        if x.prim == prims.Map("div"):
            return self.may_vanish(x.operands[1], safe)
        if x.prim == prims.Map("pow") and (exponent := p.number_of(x.operands[1])) is not None and exponent < 0:
            return self[x.operands[0]] < safe ** (-1 / exponent)
        return (
            x.prim == prims.Map("mul") and depth > 0 and any(self.may_blow_up(y, safe, depth // 2) for y in x.operands)
        )

    def _of(self, x: Value) -> float:
        operands = [self[y] for y in x.operands]
        match x.prim:
            case prims.Constant(data) if 0 < data.array.size <= _LARGEST_READ:
                least = float(data.array.astype(np.float64).min())
                return least if least >= 0 else _ANY_SIGN
            case prims.Cast() if isinstance(counts := x.operands[0].prim, prims.FromDims):
                return _ANY_SIGN if self._signs_are_sure and any(n.lo < 0 for n in counts.dims) else 1.0
            case prims.Reduce("mul"):
                return min(operands[0], 0)
            case prims.Map(function):
                return _of_function(x, function, operands)
            case _ if isinstance(x.prim, (*prims.VIEWS, prims.Cast, prims.Reduce, prims.Concat, Pool)):
                return min(operands)
        return _ANY_SIGN


def _of_function(x: Value, function: str, operands: list[float]) -> float:
    first, last, least = operands[0], operands[-1], min(operands)
    exponent = p.number_of(x.operands[-1]) if function == "pow" else None
    is_square = function == "mul" and x.operands[0] is x.operands[1]
    if function in ("exp", "sigmoid", "cosh"):
        return 1.0
    if function == "max":
        return max(operands)
    if function == "select":
        return min(operands[1:])
    if function == "sqrt":
        return math.sqrt(max(first, 0))
    if least < 0 and (function == "abs" or is_square or (exponent is not None and exponent % 2 == 0)):
        return 0.0
    if function == "pow" and first >= 0:
        return min(first, 1) ** exponent if exponent is not None and exponent > 0 else 0.0
    if least < 0:
        return _ANY_SIGN
    if function == "mul":
        return first * last if least > 0 else 0.0
    return {"add": first + last, "min": least, "abs": first, "div": 0.0, "log1p": 0.0}.get(function, _ANY_SIGN)


_x, _threshold, _then, _otherwise = p.anything(), p.number(), p.anything(), p.anything()
_CHOICE = p.apply(
    "select",
    p.apply("lt", _x, _threshold)
    | p.apply("le", _x, _threshold)
    | p.apply("lt", _threshold, _x)
    | p.apply("le", _threshold, _x),
    _then,
    _otherwise,
)


def is_continuous_choice(choice: Value) -> bool:
    """Whether it chooses by a threshold between two functions of one tensor that meet there, as a leaky ReLU does."""
    m = _CHOICE.match(choice)
    if m is None:
        return False
    arms = [_evaluated(m[arm], m[_x], m.number(_threshold), _DEPTH) for arm in (_then, _otherwise)]
    return arms[0] is not None and arms[1] is not None and bool(np.allclose(arms[0], arms[1], rtol=1e-6, atol=0))


def _evaluated(y: Value, x: Value, at: float, depth: int) -> Array | None:
    """`y` where `x` is `at`, if it is a pointwise function of that and of constants."""
    y = p.unwrap(y, *p.IMPLICIT, p.float_casts)
    if y is p.unwrap(x, *p.IMPLICIT, p.float_casts):
        return np.array(at, np.float64)
    if (known := b.constant_of(y)) is not None:
        return known.astype(np.float64)
    if not (isinstance(y.prim, prims.Map) and depth and all(operand.dtype.is_float for operand in y.operands)):
        return None
    operands = [_evaluated(operand, x, at, depth - 1) for operand in y.operands]
    with np.errstate(all="ignore"):
        return None if any(each is None for each in operands) else prims.FUNCTIONS[y.prim.function].numpy(*operands)
