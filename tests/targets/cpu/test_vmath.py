"""The vector functions, against the errors that their headers state."""

import itertools
import math

import numpy as np
import pytest

from anyshape import builder as b
from anyshape import prims
from tests.compiled import agree, compiled
from tests.graphs import trace

ULPS = {
    "float32": {"exp": 2, "log": 2, "log1p": 4, "sigmoid": 4, "erf": 8, "tanh": 8}
    | {"sin": 2, "cos": 2, "tan": 4, "expm1": 1, "log2": 1, "log10": 1, "erfc": 1}
    | {"asin": 3, "acos": 2, "atan": 2, "sinh": 1, "cosh": 1, "asinh": 4, "acosh": 4, "atanh": 4},
    "float64": {"exp": 2, "log": 2, "sin": 3, "cos": 3, "sigmoid": 4, "tanh": 4},
}
WIDER = {"float32": np.float64, "float64": np.longdouble}
SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]
on_each_width = pytest.mark.parametrize("target", ["host", "x86-64-v2"])


def arguments(dtype):
    """Every size of number, the range of exp, and the nearest floats to multiples of pi / 2, where sines cancel."""
    bits = 8 * np.dtype(dtype).itemsize
    patterns = (np.arange(100003, dtype=f"uint{bits}") * (2**bits // 100003)).view(dtype)
    reach = 1.2 * math.log(np.finfo(dtype).max)
    quarters = np.concatenate([np.arange(20000), np.random.default_rng(0).integers(0, 1 << 29, 20000)]) * (math.pi / 2)
    rest = [SPECIAL, np.linspace(-reach, reach, 50001), np.linspace(-2, 2, 20001), quarters]
    return np.concatenate([patterns, np.concatenate(rest).astype(dtype)])


def assert_within(got, exact, ulps, label):
    rounded = exact.astype(got.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite], label)
    np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(rounded[finite]), label)
    assert np.max(np.abs(got - exact)[finite] / np.spacing(np.abs(rounded[finite]))) <= ulps, label


@on_each_width
@pytest.mark.parametrize("dtype", ULPS)
@np.errstate(all="ignore")
def test_functions_keep_their_error_bounds(dtype, target):
    model = compiled(trace(lambda x: [b.apply(name, x) for name in ULPS[dtype]], f"{dtype}[n]"), target)
    x = arguments(dtype)
    for (name, ulps), got in zip(ULPS[dtype].items(), model(x), strict=True):
        exact = prims.FUNCTIONS[name].numpy(x.astype(WIDER[dtype]))
        counted = ~(exact <= {"float32": 1e-38, "float64": 1e-307}[dtype]) | (name != "sigmoid")
        assert_within(got[counted], exact[counted], ulps, name)


@on_each_width
def test_erf_at_every_float_where_its_roundings_add_up_most(target):
    x = np.arange(*np.float32([0.053, 0.056]).view(np.int32), dtype=np.int32).view(np.float32)
    (got,) = compiled(trace(b.erf, "float32[n]"), target)(x)
    assert_within(got, prims.FUNCTIONS["erf"].numpy(x.astype(np.float64)), ULPS["float32"]["erf"], "erf")


@on_each_width
@np.errstate(all="ignore")
def test_pow(target):
    model = compiled(trace(lambda x, y: b.apply("pow", x, y), "float32[n]", "float32[n]"), target)
    rng = np.random.default_rng(0)
    edges = [*SPECIAL, *(sign * v for sign in (1, -1) for v in (1e-45, 1e-40, 0.5, 2, 2.5, 3, 2**24 - 1, 2**31, 3e38))]
    bases = np.concatenate([arguments("float32"), 1 + rng.integers(-2000, 2000, 20000) * 2.0**-24])
    # Exponents that spread the results over all of float32's range, and a little beyond.
    spread = rng.uniform(-155, 133, len(bases)) / np.log2(np.abs(bases))
    for pair in (zip(*itertools.product(edges, repeat=2), strict=True), (bases, spread), (bases, np.rint(spread))):
        x, y = (np.array(values, np.float32) for values in pair)
        assert_within(model(x, y)[0], np.power(x.astype(np.float64), y.astype(np.float64)), 1, "pow")
    whole = np.array([(x, y) for x in range(-100, 101) for y in range(24) if abs(x**y) <= 2**24])
    np.testing.assert_array_equal(model(*whole.T.astype(np.float32))[0], whole[:, 0] ** whole[:, 1])


def pairs(edges, *others):
    """Each edge with each, and then the other pairs of arrays."""
    return map(np.concatenate, zip(np.array(list(itertools.product(edges, repeat=2))).T, *others, strict=True))


@on_each_width
@np.errstate(all="ignore")
def test_atan2_and_float_remainders(target):
    graph = trace(lambda x, y: [b.apply(name, x, y) for name in ("atan2", "rem", "mod")], "float32[n]", "float32[n]")
    rng, some = np.random.default_rng(0), arguments("float32")
    divisors = np.float32(rng.lognormal(0, 20, 50000))
    multiples = np.float32(divisors * np.rint(2 ** np.linspace(0, 30, 50000)))
    nearly = [(np.nextafter(multiples, np.float32(side)), divisors) for side in (0, math.inf)]
    x, y = pairs(np.float32([*SPECIAL, 1e-45, -1e-40, 3, -3e38]), (some, rng.permutation(some)), *nearly)
    angle, *remainders = compiled(graph, target)(x, y)
    assert_within(angle, np.arctan2(x.astype(np.float64), y.astype(np.float64)), 3, "atan2")
    for got, exact in zip(remainders, (np.fmod(x, y), np.mod(x, y)), strict=True):
        assert_within(got, exact, 0, "remainder")


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integer_division_is_exact(dtype):
    def divisions(x, y):
        return [
            b.apply(name, x, divisor) for name in ("floordiv", "rem") for divisor in (y, b.full(x.shape, 7, x.dtype))
        ]

    graph = trace(lambda x, y: [*divisions(x, y), x % y, b.apply("div", x, y)], f"{dtype}[n]", f"{dtype}[n]")
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    edges = np.array([limits.min, limits.min + 1, limits.max, *(n for n in range(-2, 3) if n >= limits.min)], dtype)
    # Sizes fall slowly, so that whole vectors lie on either side of what float64 holds.
    shifts = np.arange(limits.bits).repeat(200).astype(dtype)
    large = rng.integers(limits.min, limits.max, len(shifts), dtype, endpoint=True) >> shifts
    small = rng.permutation(large) >> shifts
    multiples = large // np.maximum(small, 1) * small
    inputs = list(pairs(edges, (large, small), (multiples, small), (multiples - 1, small)))
    agree(compiled(graph), graph, inputs)


def test_a_large_angle_leaves_its_neighbours_alone():
    model = compiled(trace(lambda x: [b.sin(x), b.cos(x)], "float32[n]"))
    x = np.random.default_rng(0).uniform(-100, 100, 1000).astype(np.float32)
    mixed = np.where(np.arange(1000) % 4 == 0, np.float32(1e30), x)
    for alone, among in zip(model(x), model(mixed), strict=True):
        np.testing.assert_array_equal(alone[x == mixed], among[x == mixed])
