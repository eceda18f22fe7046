"""Special functions of float64, from their series and integrals. They are rare, so they are short rather than fast."""

from __future__ import annotations

import math

import numpy as np

from anyshape import builder as b
from anyshape.ir import Value

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
"""B2, B4, and so on."""
_SHIFT = 10
"""From here on, the asymptotic series in those numbers are as exact as float64."""


def digamma(x: Value) -> Value:
    z = b.where(x < 0, 1 - x, x)
    far = z + _SHIFT
    # The first term stands apart, as adding 0 to -0 would flip the sign of the pole.
    result = b.log(far) - 0.5 / far - 1 / z - sum(1 / (z + k) for k in range(1, _SHIFT))
    result -= sum(number / (2 * k) / far ** (2 * k) for k, number in enumerate(_BERNOULLI, 1))
    fraction = x - b.rint(x)
    reflected = b.where(b.equal(fraction, 0), math.nan, result - math.pi / b.apply("tan", fraction * math.pi))
    return b.where(x < 0, reflected, result)


def hurwitz_zeta(s: Value, q: Value) -> Value:
    """The sum of `(q + k) ** -s`, by the Euler-Maclaurin formula. For a whole `s`, `q` may be negative."""
    whole = b.equal(s, b.floor(s))

    def from_positive(q: Value) -> Value:
        far = q + _SHIFT
        total = far ** (1 - s) / (s - 1) + far**-s / 2 + sum((q + k) ** -s for k in range(_SHIFT))
        term = s * far ** (-s - 1) / 2
        for k, number in enumerate(_BERNOULLI, 1):
            total += term * number
            term = term * (s + (2 * k - 1)) * (s + 2 * k) / (far * far * ((2 * k + 1) * (2 * k + 2)))
        return total

    # The terms left of zero are a difference of two such sums, mirrored.
    fraction, to_next = q - b.floor(q), b.ceil(q) - q  # Just below 0, the first rounds to 1.
    left = (from_positive(to_next) - from_positive(1 - q)) * (-1.0) ** s
    result = b.where(q > 0, from_positive(q), b.where(whole, from_positive(fraction) + left, math.nan))
    pole = b.equal(s, 1) | ((q <= 0) & b.equal(fraction, 0))
    return b.where(s < 1, math.nan, b.where(pole, math.inf, result))


def polygamma(n: Value, x: Value) -> Value:
    factor = (1 - 2 * ((n + 1) % 2)) * b.exp(b.apply("lgamma", n + 1))
    is_order = (n >= 0) & b.equal(n, b.floor(n))
    return b.where(b.equal(n, 0), digamma(x), b.where(is_order, factor * hurwitz_zeta(n + 1, x), math.nan))


def inverse_erfc(c: Value, erf: Value) -> Value:
    """The x >= 0 whose erfc is `c` and whose erf is `erf`: Winitzki's estimate, refined by Halley's method."""
    logarithm, a = b.where(c < 0.5, b.log(c * (2 - c)), b.log1p(-erf * erf)), 0.147
    middle = 2 / (math.pi * a) + logarithm / 2
    x = b.sqrt(b.sqrt(middle * middle - logarithm / a) - middle)
    for _ in range(4):
        excess = b.where(c < 0.5, c - b.apply("erfc", x), b.erf(x) - erf)
        x -= excess / (2 / math.sqrt(math.pi) * b.exp(-x * x) + x * excess)
    return b.where(b.equal(c, 0), math.inf, x)


def inverse_erf(x: Value) -> Value:
    return inverse_erfc(1 - b.absolute(x), b.absolute(x)) * b.sign(x)


def scaled_bessel_i(order: int, x: Value) -> Value:
    """`I(x) * exp(-|x|)`. Near 0 it is a periodic integral, for which the midpoint rule converges geometrically."""
    size, cosines = b.absolute(x), np.cos((np.arange(48) + 0.5) * math.pi / 48)
    weights = b.unsqueeze(size, -1) * b.constant(1 - cosines**2) if order else 1
    near = b.mean(b.exp(b.unsqueeze(size, -1) * b.constant(cosines - 1)) * weights, -1)
    far = term = 1 / b.sqrt(2 * math.pi * size)
    for k in range(1, 10):
        term = term * (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k)) / size
        far += term
    return b.where(size < 100, near, far) * (b.sign(x) if order else 1)
