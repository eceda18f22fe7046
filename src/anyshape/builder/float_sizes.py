"""Sizes that a model computes in floating point, kept as formulas wherever rounding cannot change them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from anyshape import dims, prims
from anyshape.builder.core import current, prove, require, simplify
from anyshape.builder.folding import TRACKED_ELEMENTS, constant_of, dim_array, dims_of
from anyshape.dims import Atom, Dim
from anyshape.dtypes import F32, F64
from anyshape.ir import Array, Value

_SIGNIFICAND_BITS = {F32: 24, F64: 53}
# A formula is kept only if it is exact for extents, and products of them, up to about these. Beyond where it is
# exact, a guard refuses.
_ORDINARY_EXTENT, _ORDINARY_PRODUCT = 2**18, 2**24
_DEPTH = 16
_TO_INTEGER = {"floor": dims.floordiv, "ceil": dims.ceildiv, "trunc": dims.truncdiv}


class _Inexact(Exception):
    pass


@dataclass(frozen=True)
class _Ratios:
    """A small tensor as numerators over positive denominators.

    If `rounded`, the tensor holds only the floats nearest to them, which lie between the same integers.
    """

    top: Array
    bottom: Array
    rounded: bool = False


def truncated(x: Value) -> Array | None:
    """What casting a float tensor to int64 gives, as an object array of Dims, if that follows from shapes alone."""
    limits: list[Dim] = []
    try:
        ratios = _ratios(x, limits, _DEPTH)
    except _Inexact:
        return None
    if current().trusting and not prove(dims.all_of(limits)):
        return None
    for limit in limits:
        require(limit, "computes a size in floating point, which is exact only that far", kind="limit")
    return dim_array(list(map(dims.truncdiv, ratios.top.ravel(), ratios.bottom.ravel())), ratios.top.shape)


def _ratios(x: Value, limits: list[Dim], depth: int) -> _Ratios:
    shape = dims.literals(x.shape)
    if shape is None or not 0 < np.prod(shape) <= TRACKED_ELEMENTS or not depth or x.dtype not in _SIGNIFICAND_BITS:
        raise _Inexact
    if (known := constant_of(x)) is not None:
        if not np.isfinite(known).all():
            raise _Inexact
        pairs = [number.as_integer_ratio() for number in known.ravel().tolist()]
        return _Ratios(dim_array([top for top, _ in pairs], shape), dim_array([bottom for _, bottom in pairs], shape))
    prim = x.prim
    if isinstance(prim, prims.Cast) and (whole := dims_of(x.operands[0])) is not None:
        return _held(x, _Ratios(whole, np.full(shape, dims.ONE)), limits)
    if prim is None or prim.symbols_used() or not x.operands:
        raise _Inexact
    operands = [_ratios(operand, limits, depth - 1) for operand in x.operands]
    if isinstance(prim, prims.Cast):
        return _held(x, operands[0], limits)
    if isinstance(prim, prims.Map):
        rounded = any(operand.rounded for operand in operands)
        if rounded and prim.function not in _TO_INTEGER:
            raise _Inexact
        rows = zip(*(part.ravel() for operand in operands for part in (operand.top, operand.bottom)), strict=True)
        tops, bottoms = zip(*(_lowest_terms(*_apply(prim.function, *row)) for row in rows), strict=True)
        return _held(x, _Ratios(dim_array(tops, shape), dim_array(bottoms, shape)), limits)
    if not isinstance(prim, (*prims.VIEWS, prims.Concat)):
        raise _Inexact
    top, bottom = (
        np.array(prim.evaluate(*parts), object) for parts in zip(*((r.top, r.bottom) for r in operands), strict=True)
    )
    return _Ratios(top, bottom, any(operand.rounded for operand in operands))


def _apply(function: str, a: Dim, p: Dim, b: Dim = dims.ONE, q: Dim = dims.ONE) -> tuple[Dim, Dim]:
    """A function of a/p, or of a/p and b/q."""
    if function in _TO_INTEGER:
        return _TO_INTEGER[function](a, p), dims.ONE
    if function in ("add", "sub", "min", "max") and (rule := prims.FUNCTIONS[function].on_dims) is not None:
        return rule(a * q, b * p), p * q
    if function in ("mul", "neg"):
        return a * (b if function == "mul" else -1), p * q
    if function == "div" and prove(b >= 1):
        return a * q, p * b
    raise _Inexact


def _lowest_terms(top: Dim, bottom: Dim) -> tuple[Dim, Dim]:
    common = int(
        np.gcd.reduce(np.array([c for e in (top, bottom) for c in (e.const, *dict(e.terms).values())], object))
    )
    return top // common, bottom // common


def _ordinary(factors: tuple[Atom, ...]) -> int:
    return min(math.prod(min(max(atom.hi, -atom.lo), _ORDINARY_EXTENT) for atom in factors), _ORDINARY_PRODUCT)


def _held(x: Value, ratios: _Ratios, limits: list[Dim]) -> _Ratios:
    """The ratios as a result of x's dtype, noting the limits within which its significand holds each numerator."""
    room = 2 ** _SIGNIFICAND_BITS[x.dtype]
    for top, bottom in zip(map(simplify, ratios.top.ravel()), ratios.bottom.ravel(), strict=True):
        steep = any(abs(c) * _ordinary(monomial) > room for monomial, c in top.terms) or abs(top.const) >= room
        if steep or bottom.hi > dims.MAX_EXTENT or any(s.lo < 0 or s.hi > dims.MAX_EXTENT for s in top.symbols):
            raise _Inexact
        limits += [top < room, top > -room]
    dyadic = all(bottom.value is not None and bottom.value.bit_count() == 1 for bottom in ratios.bottom.ravel())
    return replace(ratios, rounded=ratios.rounded or not dyadic)
