"""The triangular mask of causal attention: building it, and finding it in a mask that a model has built."""

from __future__ import annotations

import functools
import operator
from typing import TypeAlias

from anyshape import builder as b
from anyshape import dims, prims
from anyshape.dims import ONE, ZERO, Dim, DimLike
from anyshape.dtypes import I64
from anyshape.ir import Value

_Affine: TypeAlias = tuple[int, int, Dim]
"""`a * row + b * column + c`, over a tensor's last two axes."""

_DEPTH = 12


def causal_mask(queries: DimLike, keys: DimLike, offset: DimLike | Value) -> Value:
    """`[queries, keys]`, true where the key lies at most `offset` places after the query."""
    return b.iota(keys, 1, 2) <= b.iota(queries, 0, 2) + offset


def _bare(x: Value) -> Value:
    """`x` before what NumPy's broadcasting would redo: repeats, and leading axes of extent 1."""
    while isinstance(x.prim, prims.Broadcast) or (
        isinstance(x.prim, prims.Reshape) and x.shape == (ONE,) * (x.rank - x.operands[0].rank) + x.operands[0].shape
    ):
        x = x.operands[0]
    return x


def two_valued(x: Value) -> tuple[Value, float, float] | None:
    """The condition and the two numbers, if `x` is a choice between numbers."""
    x = _bare(x)
    if x.prim != prims.Map("select"):
        return None
    then, otherwise = map(b.splat_of, x.operands[1:])
    return None if None in (then, otherwise) else (x.operands[0], then, otherwise)


def split_causal(mask: Value, queries: Dim, keys: Dim) -> tuple[Dim | None, Value | None]:
    """The offset of the triangle that a mask lies within, if it states one, and the rest of its conditions."""
    offsets, rest = [], []
    for condition, holds in _conjuncts(mask, True, _DEPTH):
        offset = _offset(condition, holds, queries, keys)
        if offset is None:
            rest.append(condition if holds else ~condition)
        else:
            offsets.append(offset)
    return dims.minimum(*offsets) if offsets else None, functools.reduce(operator.and_, rest) if rest else None


def _conjuncts(x: Value, holds: bool, depth: int) -> list[tuple[Value, bool]]:
    """Conditions, each with the value that it must have, for `x` to have the value `holds`."""
    x = _bare(x)
    function = x.prim.function if depth and isinstance(x.prim, prims.Map) else None
    if function in ("not", "and" if holds else "or"):
        return [part for y in x.operands for part in _conjuncts(y, holds != (function == "not"), depth - 1)]
    if function == "eq" and (choice := two_valued(x.operands[0])) is not None:
        condition, then, otherwise = choice
        if then != otherwise and (wanted := b.splat_of(x.operands[1])) in (then, otherwise):
            return _conjuncts(condition, holds == (wanted == then), depth - 1)
    return [(x, holds)]


def _offset(x: Value, holds: bool, queries: Dim, keys: Dim) -> Dim | None:
    if not isinstance(x.prim, prims.Map) or x.prim.function not in ("lt", "le"):
        return None
    low, high = (_affine(side, (queries, keys), _DEPTH) for side in x.operands[:: 1 if holds else -1])
    if low is None or high is None or (high[0] - low[0], high[1] - low[1]) != (1, -1):
        return None
    return b.simplify(high[2] - low[2] - ((x.prim.function == "lt") == holds))


def _affine(x: Value, extents: tuple[Dim, Dim], depth: int, as_column: bool = False) -> _Affine | None:
    """`x` broadcasts to `[..., *extents]`; with `as_column`, it is a vector that first gets a last axis of 1."""
    x = _bare(x)
    if not depth or x.dtype is not I64:
        return None
    if x.size == 1 and (known := b.dims_of(x)) is not None:
        return 0, 0, known.ravel()[0]
    match x.prim:
        case prims.Iota() if x.shape[0] is extents[not as_column]:
            return int(as_column), int(not as_column), ZERO
        case prims.Reshape() if (
            not as_column and x.shape[-2:] == (x.size, ONE) and x.operands[0].shape[-1:] == (x.size,)
        ):
            return _affine(x.operands[0], extents, depth - 1, as_column=True)
        case prims.Map("add" | "sub" as function):
            left, right = (_affine(y, extents, depth - 1, as_column) for y in x.operands)
            sign = 1 if function == "add" else -1
            if left is not None and right is not None:
                return left[0] + sign * right[0], left[1] + sign * right[1], left[2] + sign * right[2]
    return None
