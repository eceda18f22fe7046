"""Primitives that work on each element by itself, and the table of scalar functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anyshape import dims
from anyshape.dims import Dim, Requirement
from anyshape.dtypes import BOOL, DType
from anyshape.ir import Array, Inference, Primitive, TensorType, gives, invalid, needs


@dataclass(frozen=True)
class Function:
    """A scalar function: the dtype kinds that it takes, its NumPy meaning, and its meaning on extents, if any.

    One that `jumps` is discontinuous on floats.
    """

    arity: int
    kinds: str
    numpy: Callable[..., Any]
    on_dims: Callable[..., Dim] | None = None
    compares: bool = False
    costly: bool = False
    jumps: bool = False


def _from_math(f: Callable[[float], float], at_poles: float = math.nan) -> Callable[[Array], Array]:
    def safely(x: float) -> float:
        try:
            return f(x)
        except (ValueError, OverflowError):
            return at_poles

    return lambda x: np.asarray(np.frompyfunc(safely, 1, 1)(x.astype(np.float64)), np.float64)


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _remainder_of_dims(a: Dim, b: Dim) -> Dim:
    return (a - dims.truncdiv(a, b) * b) * dims.ne(b)


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind != "i":
        return np.power(a, b)
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), np.where(np.abs(a) == 1, np.power(a, b & 1), 0))


def _transcendental(f: Callable[..., Any]) -> Function:
    return Function(1, "f", f, costly=True)


_NUMBER, _ANY = "iuf", "biuf"

# Integer division by 0 gives 0. A shift by a negative amount, or by the width or more, shifts every bit out.
FUNCTIONS: dict[str, Function] = {
    "neg": Function(1, _NUMBER, np.negative, lambda a: -a),
    "abs": Function(1, _NUMBER, np.abs, lambda a: dims.maximum(a, -a)),
    "sign": Function(1, _NUMBER, np.sign, lambda a: (a > 0) - (a < 0), jumps=True),
    "floor": Function(1, "f", np.floor, jumps=True),
    "ceil": Function(1, "f", np.ceil, jumps=True),
    "trunc": Function(1, "f", np.trunc, jumps=True),
    "round": Function(1, "f", np.rint, jumps=True),
    "sqrt": _transcendental(np.sqrt),
    "exp": _transcendental(np.exp),
    "expm1": _transcendental(np.expm1),
    "log": _transcendental(np.log),
    "log1p": _transcendental(np.log1p),
    "log2": _transcendental(lambda x: np.log2(x, dtype=np.float64)),
    "log10": _transcendental(lambda x: np.log10(x, dtype=np.float64)),
    "sin": _transcendental(np.sin),
    "cos": _transcendental(np.cos),
    "tan": _transcendental(np.tan),
    "asin": _transcendental(np.arcsin),
    "acos": _transcendental(np.arccos),
    "atan": _transcendental(np.arctan),
    "sinh": _transcendental(np.sinh),
    "cosh": _transcendental(np.cosh),
    "tanh": _transcendental(np.tanh),
    "asinh": _transcendental(np.arcsinh),
    "acosh": _transcendental(np.arccosh),
    "atanh": _transcendental(np.arctanh),
    "erf": _transcendental(_from_math(math.erf)),
    "erfc": _transcendental(_from_math(math.erfc)),
    "lgamma": _transcendental(_from_math(math.lgamma, math.inf)),
    "sigmoid": _transcendental(lambda x: 1 / (1 + np.exp(-x))),
    "atan2": Function(2, "f", np.arctan2, costly=True, jumps=True),
    "add": Function(2, _NUMBER, np.add, lambda a, b: a + b),
    "sub": Function(2, _NUMBER, np.subtract, lambda a, b: a - b),
    "mul": Function(2, _NUMBER, np.multiply, lambda a, b: a * b),
    "div": Function(2, _NUMBER, _divide, dims.truncdiv),
    "rem": Function(2, _NUMBER, np.fmod, _remainder_of_dims, costly=True, jumps=True),
    "floordiv": Function(2, _NUMBER, np.floor_divide, dims.floordiv, costly=True, jumps=True),
    "mod": Function(2, _NUMBER, np.mod, dims.mod, costly=True, jumps=True),
    "pow": Function(2, _NUMBER, _power, costly=True),
    "min": Function(2, _ANY, np.minimum, dims.minimum),
    "max": Function(2, _ANY, np.maximum, dims.maximum),
    "not": Function(1, "biu", np.invert),
    "and": Function(2, "biu", np.bitwise_and),
    "or": Function(2, "biu", np.bitwise_or),
    "xor": Function(2, "biu", np.bitwise_xor),
    "shl": Function(2, "iu", np.left_shift),
    "shr": Function(2, "iu", np.right_shift),
    "eq": Function(2, _ANY, np.equal, dims.eq, compares=True),
    "ne": Function(2, _ANY, np.not_equal, dims.ne, compares=True),
    "lt": Function(2, _ANY, np.less, lambda a, b: a < b, compares=True),
    "le": Function(2, _ANY, np.less_equal, lambda a, b: a <= b, compares=True),
    "select": Function(3, _ANY, np.where, dims.select),
}

LOGIC_ON_DIMS: dict[str, Callable[..., Dim]] = {
    "not": dims.negate,
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": dims.ne,
}


def widened(x: Array) -> Array:
    """`x` in the type that carries it through arithmetic."""
    return x.astype(DType.of(x.dtype).arithmetic.numpy, copy=False)


def same_shapes(types: Sequence[TensorType]) -> Iterator[Requirement]:
    for other in types[1:]:
        if other.rank != types[0].rank:
            yield needs(dims.FALSE, f"combines {types[0]} with {other}, of another rank")
        for a, b in zip(types[0].shape, other.shape, strict=False):
            if a is not b:
                yield needs(dims.eq(a, b), "combines extents of ", a, " and ", b)


@dataclass(frozen=True)
class Map(Primitive):
    """A function of `FUNCTIONS` on operands of one shape and dtype. `select` takes a bool condition first."""

    function: str

    def infer(self, *operands: TensorType) -> Inference:
        function = FUNCTIONS[self.function]
        values = operands[self.function == "select" :]
        dtype = values[0].dtype
        if len(operands) != function.arity or any(t.dtype is not dtype for t in values):
            return invalid(f"applies {self.function} to {' and '.join(str(t.dtype) for t in operands)}")
        if dtype.kind not in function.kinds:
            return invalid(f"applies {self.function} to {dtype}")
        if self.function == "select" and operands[0].dtype is not BOOL:
            return invalid(f"selects by a condition of {operands[0].dtype}, not bool")
        return gives(TensorType(BOOL if function.compares else dtype, operands[0].shape), same_shapes(operands))

    def evaluate(self, *operands: Array) -> Array:
        function = FUNCTIONS[self.function]
        result = np.asarray(function.numpy(*map(widened, operands)))
        return result if function.compares else result.astype(operands[-1].dtype, copy=False)


@dataclass(frozen=True)
class Cast(Primitive):
    """Conversion. Integers wrap, and floats round to nearest even, overflowing as `ml_dtypes` does.

    A float becomes an integer by truncating, saturating at 32 bits or more, and then wrapping. NaN gives 0.
    """

    dtype: DType

    def infer(self, *operands: TensorType) -> Inference:
        return gives(TensorType(self.dtype, operands[0].shape))

    def evaluate(self, *operands: Array) -> Array:
        x = widened(operands[0])
        if x.dtype.kind == "f" and self.dtype.is_integer:
            via = self.dtype if self.dtype.bits >= 32 else DType.I32
            lo, hi = via.limits
            inside = np.where((x > lo) & (x < float(hi + 1)), x, 0).astype(via.numpy)
            x = np.where(x >= float(hi + 1), via.numpy.type(hi), np.where(x <= lo, via.numpy.type(lo), inside))
        return x.astype(self.dtype.arithmetic.numpy, copy=False).astype(self.dtype.numpy, copy=False)


@dataclass(frozen=True)
class Bitcast(Primitive):
    """The same bits as another type of the same size."""

    dtype: DType

    def infer(self, *operands: TensorType) -> Inference:
        (x,) = operands
        if x.dtype.itemsize != self.dtype.itemsize or BOOL in (x.dtype, self.dtype):
            return invalid(f"reads the bits of {x.dtype} as {self.dtype}")
        return gives(TensorType(self.dtype, x.shape))

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].view(self.dtype.numpy)
