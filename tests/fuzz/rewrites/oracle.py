"""Says whether a rewritten graph's results are ones that the graph itself allows.

A graph leaves open the order of its sums, and the last bits of its transcendental functions. Where a result differs
from the interpreter's, the graph is run many times with noise of that size in just those nodes, and the result must lie
among what those runs give. So a decision must be the same unless it was on a knife's edge already.

An output that is not marked exact may also have been rounded otherwise at any step, as the manual allows.
"""

import numpy as np

from anyshape import prims
from anyshape.dtypes import BF16, F16, F32, F64, DType
from anyshape.interpreter import Interpreter

_RUNS = 40
_UNIT = {F64: 2.0**-53, F32: 2.0**-24, F16: 2.0**-11, BF16: 2.0**-8}
_TOLERANCE = {F64: 1e-12, F32: 1e-4, F16: 4e-3, BF16: 3e-2}
"""For an output that is not exact, as a share of its greatest element, or of 1."""
_OPEN_UNITS, _OTHER_UNITS = 16, 4
_ROUNDED = ("add", "sub", "mul", "div")
_WINOGRAD_NOISE = 1e-6


def _is_sum(prim):
    is_fold = isinstance(prim, prims.Reduce | prims.Scan) and prim.combine in ("add", "mul")
    return is_fold or isinstance(prim, prims.Matmul | prims.Conv)


class _Noisy(Interpreter):
    """`unit` is the relative error allowed to all arithmetic, besides that of the nodes which the graph leaves open."""

    def __init__(self, symbols, rng, unit):
        super().__init__(symbols)
        self.rng, self.unit = rng, unit

    def evaluate(self, prim, operands):
        plain = super().evaluate(prim, operands)
        dtype = DType.of(plain.dtype)
        function = prim.function if isinstance(prim, prims.Map) else None
        is_open = function is not None and function != "sqrt" and prims.FUNCTIONS[function].costly
        is_rounded = function in (*_ROUNDED, "sqrt") or isinstance(prim, prims.Cast)
        if not dtype.is_float or not (_is_sum(prim) or is_open or (self.unit and is_rounded)):
            return plain
        wide = [x.astype(np.float64) for x in operands]
        precise = wide[0] if isinstance(prim, prims.Cast) else super().evaluate(prim, wide)
        error = np.abs(precise) * (_OTHER_UNITS * self.unit + is_open * _OPEN_UNITS * _UNIT[dtype.arithmetic])
        if _is_sum(prim):
            terms = super().evaluate(prim, [np.abs(x) for x in wide])
            is_exact = all(not (x % 0.25).any() for x in wide) and terms.max(initial=0) < 2**18
            error += terms * (self.unit + (not is_exact) * _OPEN_UNITS * _UNIT[dtype.arithmetic])
            if self.unit and isinstance(prim, prims.Conv):
                error += (terms > 0) * _WINOGRAD_NOISE * terms.max(initial=0, where=np.isfinite(terms))
        noise = np.nan_to_num(error, posinf=0) * self.rng.uniform(-1, 1, plain.shape)
        return np.asarray(precise + noise).astype(dtype.arithmetic.numpy).astype(plain.dtype)


class WithWinograd(Interpreter):
    """Gives each convolution that is not strict the noise that compiled code may give it."""

    def evaluate(self, prim, operands):
        y = super().evaluate(prim, operands)
        if not isinstance(prim, prims.Conv) or prim.strict or y.dtype != np.float32:
            return y
        size = _WINOGRAD_NOISE * np.abs(y).max(initial=0, where=np.isfinite(y))
        return y + (size * np.sin(np.arange(y.size))).astype(y.dtype).reshape(y.shape)


def _outside(got, allowed, tolerance):
    """Which elements lie outside the range of these runs, when that is widened by its own width and the tolerance."""
    low, high = np.fmin.reduce(allowed), np.fmax.reduce(allowed)
    slack = tolerance + np.where(high > low, high - low, 0)
    is_inside = (low == got) | (high == got) | ((low - slack <= got) & (got <= high + slack))
    # Beside a pole, or the edge of a domain, noise can give any number.
    may_be_nan = np.isnan(allowed).any(0)
    return ~(is_inside | (may_be_nan & (np.isnan(got) | ~np.isnan(low))))


def assert_allowed(case, reference, point, inputs, expected, results):
    """`expected` is what the interpreter gives for `reference`, the case's graph with no composites."""
    noisy_runs = {}
    for index, (want, got, is_exact) in enumerate(zip(expected, results, case.is_exact, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"y{index} is {got.dtype}{got.shape}"
        if got.tobytes() == want.tobytes():
            continue
        is_close_enough = DType.of(want.dtype).is_float and not is_exact
        want, got = want.astype(np.float64), got.astype(np.float64)
        scale = np.abs(want).max(initial=1, where=np.isfinite(want))
        tolerance = _TOLERANCE[case.dtype] * scale if is_close_enough else 0
        if not _outside(got, want[None], tolerance).any():
            continue
        if is_exact not in noisy_runs:
            rng, unit = np.random.default_rng(0), 0 if is_exact else _UNIT[case.dtype]
            noisy_runs[is_exact] = [_Noisy(dict(point), rng, unit).run(reference.block, inputs) for _ in range(_RUNS)]
        allowed = np.stack([want, *(run[index].astype(np.float64) for run in noisy_runs[is_exact])])
        wrong = _outside(got, allowed, tolerance)
        assert not wrong.any(), (
            f"{wrong.sum()} of the {wrong.size} elements of y{index} are wrong, for inputs of "
            f"{[x.shape for x in inputs]}: {got[wrong][:4]} should be {want[wrong][:4]}"
        )
