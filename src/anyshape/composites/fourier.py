"""Discrete Fourier transforms along the last axis, on pairs of real tensors.

Where no routine takes an `Fft`, a length that is known splits into short transforms, which are products with constant
matrices. Any other takes radix-2 steps in a loop, through Bluestein's convolution unless it is a power of two.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyshape import builder as b
from anyshape import dims, prims
from anyshape.dims import Dim, DimLike
from anyshape.dtypes import F64, DType
from anyshape.ir import Array, Inference, TensorType, Value, gives, invalid, needs

_LONGEST_MATRIX = 512
_QUICKER_AS_MATRIX = 32


class Complex(NamedTuple):
    real: Value
    imag: Value

    def times(self, other: Complex, product: Callable[[Value, Value], Value] = operator.mul) -> Complex:
        """`product` is any function that is linear in each operand."""
        (p, q), (r, s) = (self.real, self.imag), (other.real, other.imag)
        return Complex(product(p, r) - product(q, s), product(p, s) + product(q, r))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)


def fitted(x: Value, length: DimLike) -> Value:
    """The last axis cut, or padded with zeros, to this length."""
    return b.pad(x, [0] * x.rank, [*[0] * (x.rank - 1), length - x.shape[-1]])


@dataclass(frozen=True)
class Fft(prims.Composite):
    """The first `bins` frequencies of a real part `[..., n]`, and perhaps an imaginary one, as `[2, ..., bins]`."""

    bins: Dim

    def infer(self, *operands: TensorType) -> Inference:
        x = operands[0]
        if x.rank < 1 or not x.dtype.is_float or any((y.dtype, y.rank) != (x.dtype, x.rank) for y in operands):
            return invalid(f"transforms {' and '.join(map(str, operands))}")
        n, pairs = x.shape[-1], zip(x.shape, operands[-1].shape, strict=True)
        requirements = [
            needs(n >= 1, "transforms a signal of length ", n),
            needs((self.bins >= 0) & (self.bins <= n), "takes ", self.bins, " frequencies from a signal of length ", n),
            *(needs(dims.eq(p, q), "has ", p, " real parts for ", q, " imaginary ones") for p, q in pairs),
        ]
        return gives(TensorType(x.dtype, dims.as_shape((2, *x.shape[:-1], self.bins))), requirements)

    def decompose(self, *operands: Value) -> tuple[Value, ...]:
        dtype, n = operands[0].dtype, operands[0].shape[-1]
        # Bluestein's three long transforms would lose too much as sums in float32.
        wide = dtype if n.value is not None and _splits(n.value) else F64
        real, *imag = (b.cast(part, wide) for part in operands)
        with b.trusted():
            y = _forward(real, imag[0] if imag else None, self.bins)
        return (b.stack([b.cast(part, dtype) for part in y], 0),)


def dft(real: Value, imag: Value | None = None, *, inverse: bool = False, bins: DimLike | None = None) -> Complex:
    """The transform, or only its first `bins` frequencies. Neither direction is normalised."""
    dtype, n = real.dtype, real.shape[-1]
    b.require(n >= 1, "transforms a signal of length ", n)
    bins = b.simplify(n if bins is None else bins)
    real = b.cast(real, dtype.arithmetic)
    imag = None if imag is None else b.cast(-imag if inverse else imag, dtype.arithmetic)
    if n.value is not None and n.value <= _QUICKER_AS_MATRIX:
        with b.trusted():
            y = _forward(real, imag, bins)
    else:
        parts = b.emit(Fft(bins), real, *([] if imag is None else [imag]))
        y = Complex(parts[0], parts[1])
    return Complex(*(b.cast(part, dtype) for part in (y.conjugate() if inverse else y)))


def inverse_real_dft(real: Value, imag: Value, length: DimLike) -> Value:
    """The real signal of `length` whose spectrum starts with these frequencies. It is not normalised."""
    n = b.simplify(length)
    b.require(n >= 1, "transforms a signal of length ", n)
    k = b.iota(n // 2 + 1)
    # Each frequency also stands for its mirror image, unless it is its own.
    copies = b.cast(b.where(b.equal(k, 0) | b.equal(2 * k, n), 1, 2), real.dtype)
    return dft(*(fitted(fitted(part, n // 2 + 1) * copies, n) for part in (real, imag)), inverse=True).real


def frames(x: Value, length: DimLike, step: DimLike) -> Value:
    """Every whole window of the last axis: `[..., frames, length]`."""
    length, step, extent = b.simplify(length), b.simplify(step), x.shape[-1]
    b.require(step >= 1, "steps between frames by ", step)
    b.require((length >= 1) & (length <= extent), "cuts frames of ", length, " from a signal of ", extent)
    return b.take(x, b.iota((extent - length) // step + 1, 0, 2) * step + b.iota(length), -1, checked=False)


def _factor(n: int) -> int:
    return max(d for d in range(1, min(math.isqrt(n), _LONGEST_MATRIX) + 1) if n % d == 0)


def _splits(n: int) -> bool:
    return n <= _LONGEST_MATRIX or (_factor(n) > 1 and _splits(n // _factor(n)))


def _forward(real: Value, imag: Value | None, bins: Dim) -> Complex:
    n = real.shape[-1]
    if n.value is not None and n.value <= _LONGEST_MATRIX:
        cos, sin = map(b.constant, _roots(n.value, bins.value or n.value, n.value, real.dtype))
        y = Complex(b.matmul(real, cos), b.matmul(real, sin))
        if imag is not None:
            y = Complex(y.real - b.matmul(imag, sin), y.imag + b.matmul(imag, cos))
    elif n.value is not None and _splits(n.value):
        y = _in_two_factors(real, imag, n.value)
    else:
        y = _any_length(Complex(real, b.full(real.shape, 0, real.dtype) if imag is None else imag))
    return Complex(*(b.narrow(part, -1, 0, bins) for part in y))


@functools.lru_cache(maxsize=8)
def _roots(rows: int, columns: int, n: int, dtype: DType) -> tuple[Array, Array]:
    """The parts of `exp(-2 pi i row column / n)`. They are cached so that equal transforms share one constant."""
    roots = np.exp(-2j * np.pi * (np.outer(np.arange(rows), np.arange(columns)) % n) / n)
    real, imag = (np.where(np.abs(part) < 1e-15, 0, part).astype(dtype.numpy) for part in (roots.real, roots.imag))
    return real, imag


def _in_two_factors(real: Value, imag: Value | None, n: int) -> Complex:
    """One step of Cooley and Tukey: transform a matrix's columns, turn each element, and transform the rows."""
    rows, leading = _factor(n), real.shape[:-1]
    columns = n // rows

    def by_columns(x: Value) -> Value:
        return b.swapaxes(b.reshape(x, (*leading, rows, columns)), -1, -2)

    y = _forward(by_columns(real), None if imag is None else by_columns(imag), dims.dim(rows))
    y = y.times(Complex(*map(b.constant, _roots(columns, rows, n, real.dtype))))
    y = _forward(b.swapaxes(y.real, -1, -2), b.swapaxes(y.imag, -1, -2), dims.dim(columns))
    return Complex(*(b.flatten(b.swapaxes(part, -1, -2), len(leading)) for part in y))


def _half_turns(numerator: Value, denominator: Dim) -> Complex:
    angle = b.cast(numerator, F64) * -math.pi / denominator
    return Complex(b.cos(angle), b.sin(angle))


def _any_length(x: Complex) -> Complex:
    n = x.real.shape[-1]
    if n.value is None:
        (power,) = b.while_loop([1], lambda power: power < n, lambda power: [2 * power])
        power = dims.minimum(dims.maximum(power, n), 2 * n)
    else:
        power = dims.dim(1 << (n.value - 1).bit_length())
    y = b.cond(dims.eq(power, n), lambda: _radix_two(x), lambda: _bluestein(x, 2 * power))
    return Complex(*(b.reshape(part, x.real.shape) for part in y))


def _radix_two(x: Complex) -> Complex:
    """Stockham's ordering: each step merges `2 * count` transforms of `length` into `count`, and none reverses bits."""
    shape = x.real.shape
    batch, n = dims.product(shape[:-1]), shape[-1]
    table = _half_turns(b.iota(n // 2), n // 2)

    def merge(count: Dim, length: Dim, *parts: Value) -> list[Value | Dim]:
        halves = [b.reshape(part, (batch, 2, count, length)) for part in parts]
        turn = Complex(*(b.narrow(part, 0, 0, length, count) for part in table))
        even, odd = Complex(*(h[:, 0] for h in halves)), Complex(*(h[:, 1] for h in halves)).times(turn)
        merged = [b.reshape(b.stack([e + o, e - o], 2), shape) for e, o in zip(even, odd, strict=True)]
        return [count // 2, dims.minimum(2 * length, n), *merged]

    return Complex(*b.while_loop([n // 2, 1, *x], lambda count, *_: count >= 1, merge)[2:])


def _bluestein(x: Complex, size: Dim) -> Complex:
    """A transform as a circular convolution with a chirp, of a power-of-two `size` at least twice as long."""
    n = x.real.shape[-1]

    def chirp(k: Value) -> Complex:
        return _half_turns(k * k % (2 * n), n)

    def transformed(z: Complex) -> Complex:
        return _radix_two(z) if size.value is None else _forward(*z, size)

    def padded(part: Value) -> Value:
        return b.reshape(fitted(part, size), (*part.shape[:-1], size))

    near = chirp(b.iota(n))
    kernel = transformed(chirp(b.minimum(b.iota(size), size - b.iota(size))).conjugate())
    product = transformed(Complex(*map(padded, x.times(near)))).times(kernel)
    convolved = transformed(product.conjugate()).conjugate()
    return Complex(*(b.narrow(part, -1, 0, n) / size for part in convolved)).times(near)
