"""Elementary functions of complex tensors, with their principal values."""

from __future__ import annotations

import functools
from collections.abc import Callable

from anyshape import builder as b
from anyshape.composites.floats import copy_sign, is_infinite
from anyshape.composites.fourier import Complex
from anyshape.dtypes import F64
from anyshape.ir import Value

_Function = Callable[..., Complex]


def _in_float64(function: _Function) -> _Function:
    """That leaves room for the squares and the cancellations of the textbook formulas."""

    @functools.wraps(function)
    def widened(*operands: Complex) -> Complex:
        result = function(*(Complex(b.cast(z.real, F64), b.cast(z.imag, F64)) for z in operands))
        return Complex(*(b.cast(part, operands[0].real.dtype) for part in result))

    return widened


def _times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _over_i(z: Complex) -> Complex:
    return Complex(z.imag, -z.real)


multiply = Complex.times


def absolute(z: Complex) -> Value:
    x, y = b.absolute(z.real), b.absolute(z.imag)
    large, small = b.maximum(x, y), b.minimum(x, y)
    ratio = b.where(b.equal(large, small), 1, small / large)
    return b.where(is_infinite(x), x, b.where(is_infinite(y), y, large * b.sqrt(1 + ratio * ratio)))


def sign(z: Complex) -> Complex:
    size = absolute(z)
    return Complex(*(b.where(b.equal(size, 0), part, part / size) for part in z))


@_in_float64
def divide(x: Complex, y: Complex) -> Complex:
    size = absolute(y)
    turned = multiply(x, Complex(y.real / size, -y.imag / size))
    return Complex(*(b.where(b.equal(size, 0), own / size, part / size) for own, part in zip(x, turned, strict=True)))


def reciprocal(z: Complex) -> Complex:
    return divide(Complex(b.tensor(1, z.real.dtype), b.tensor(0, z.real.dtype)), z)


@_in_float64
def sqrt(z: Complex) -> Complex:
    larger = b.sqrt(absolute(z) / 2 + b.absolute(z.real) / 2)
    smaller = b.where(b.equal(larger, 0), 0, b.absolute(z.imag) / (2 * larger))
    return Complex(b.where(z.real < 0, smaller, larger), copy_sign(b.where(z.real < 0, larger, smaller), z.imag))


@_in_float64
def exp(z: Complex) -> Complex:
    size = b.exp(z.real)
    return Complex(size * b.cos(z.imag), b.where(b.equal(z.imag, 0), z.imag, size * b.sin(z.imag)))


@_in_float64
def expm1(z: Complex) -> Complex:
    half = b.sin(z.imag / 2)
    return Complex(b.expm1(z.real) * b.cos(z.imag) - 2 * half * half, exp(z).imag)


@_in_float64
def log(z: Complex) -> Complex:
    return Complex(b.log(absolute(z)), b.apply("atan2", z.imag, z.real))


@_in_float64
def log1p(z: Complex) -> Complex:
    far = log(Complex(z.real + 1, z.imag))
    near = b.log1p(z.real * (2 + z.real) + z.imag * z.imag) / 2
    return Complex(b.where(absolute(z) < 0.5, near, far.real), far.imag)


@_in_float64
def power(x: Complex, y: Complex) -> Complex:
    result = exp(multiply(y, log(x)))
    is_one = b.equal(absolute(y), 0)
    is_zero = b.equal(absolute(x), 0) & (y.real > 0)
    return Complex(b.where(is_one, 1, b.where(is_zero, 0, result.real)), b.where(is_one | is_zero, 0, result.imag))


@_in_float64
def sin(z: Complex) -> Complex:
    return Complex(b.sin(z.real) * b.apply("cosh", z.imag), b.cos(z.real) * b.apply("sinh", z.imag))


@_in_float64
def cos(z: Complex) -> Complex:
    return Complex(b.cos(z.real) * b.apply("cosh", z.imag), -b.sin(z.real) * b.apply("sinh", z.imag))


@_in_float64
def tanh(z: Complex) -> Complex:
    real, imag = b.tanh(z.real), b.apply("tan", z.imag)
    return divide(Complex(real, imag), Complex(b.full(real.shape, 1, F64), real * imag))


def tan(z: Complex) -> Complex:
    return _over_i(tanh(_times_i(z)))


@_in_float64
def sigmoid(z: Complex) -> Complex:
    half = tanh(Complex(z.real / 2, z.imag / 2))
    return Complex(0.5 + half.real / 2, half.imag / 2)
