"""Reads a softmax along the last axis, and the clean-up of its NaNs, out of the primitives that spell them."""

from __future__ import annotations

import math

from anyshape import builder as b
from anyshape import prims
from anyshape.composites.attention import Zeroed
from anyshape.dims import ONE
from anyshape.ir import Value


def function_of(x: Value) -> str | None:
    return x.prim.function if isinstance(x.prim, prims.Map) else None


def unwrapped(x: Value) -> Value:
    """The same elements in the same order, before any reshapes and casts."""
    while isinstance(x.prim, prims.Reshape | prims.Cast) and x.dtype.is_float == x.operands[0].dtype.is_float:
        x = x.operands[0]
    return x


def softmax_operand(weights: Value) -> tuple[Value, Zeroed] | None:
    """The scores that `weights` is the softmax of, up to reshapes and casts, and which of its rows are zeroed."""
    x = unwrapped(weights)
    if function_of(x) != "select":
        scores = _plain_softmax(x)
        return None if scores is None else (scores, "none")
    condition, zero, kept = x.operands
    scores = _plain_softmax(unwrapped(kept))
    if scores is None or b.splat_of(zero) != 0:
        return None
    test = unwrapped(condition)
    if function_of(test) == "ne" and all(unwrapped(side) is unwrapped(kept) for side in test.operands):
        return scores, "nan"
    rows = _per_row(condition) if condition.shape == scores.shape else None
    return (scores, "masked") if rows is not None and _is_all_masked(rows, scores) else None


def _plain_softmax(x: Value) -> Value | None:
    if function_of(x) not in ("mul", "div"):
        return None
    for powers, factor in (x.operands, x.operands[::-1])[: 1 + (function_of(x) == "mul")]:
        total = _per_row(factor)
        if total is not None and function_of(x) == "mul":
            total = _reciprocal_operand(total)
        if total is None or not _reduces(total, "add", powers) or function_of(unwrapped(powers)) != "exp":
            continue
        shifted = unwrapped(unwrapped(powers).operands[0])
        if function_of(shifted) == "sub" and shifted.shape == x.shape:
            scores, peak = shifted.operands[0], _per_row(shifted.operands[1])
            if peak is not None and _reduces(_without_initial(peak), "max", scores):
                return scores
    return None


def _per_row(x: Value) -> Value | None:
    """What is repeated along the last axis of `x`, and along no other."""
    repeats = isinstance(x.prim, prims.Broadcast) and x.operands[0].shape == (*x.shape[:-1], ONE)
    return unwrapped(x.operands[0]) if repeats else None


def _row_reduction(x: Value, shape_of: Value) -> str | None:
    along_rows = isinstance(x.prim, prims.Reduce) and x.prim.axes == (shape_of.rank - 1,)
    return (
        x.prim.combine
        if isinstance(x.prim, prims.Reduce) and along_rows and x.operands[0].shape == shape_of.shape
        else None
    )


def _reduces(x: Value, combine: str, rows: Value) -> bool:
    return _row_reduction(x, rows) == combine and unwrapped(x.operands[0]) is unwrapped(rows)


def _reciprocal_operand(x: Value) -> Value | None:
    return unwrapped(x.operands[1]) if function_of(x) == "div" and _is_ones(x.operands[0]) else None


def _is_ones(x: Value) -> bool:
    """A small broadcast is folded into a constant, which is no longer a splat."""
    return bool((x.prim.data.array == 1).all()) if isinstance(x.prim, prims.Constant) else b.splat_of(x) == 1


def _without_initial(peak: Value) -> Value:
    """JAX takes the greater of a row's maximum and -inf."""
    rest = [x for x in peak.operands if b.splat_of(x) != -math.inf]
    return unwrapped(rest[0]) if function_of(peak) == "max" and len(rest) == 1 else peak


def _negations(x: Value) -> tuple[Value, bool]:
    """A condition before its negations, and whether they flip it."""
    x = unwrapped(x)
    if function_of(x) != "not" or x.dtype.kind != "b":
        return x, False
    inner, flipped = _negations(x.operands[0])
    return inner, not flipped


def _compared_with_no_score(x: Value) -> Value | None:
    if function_of(x) in ("eq", "ne") and b.splat_of(x.operands[1]) == -math.inf:
        return unwrapped(x.operands[0])
    return None


def _is_all_masked(rows: Value, scores: Value) -> bool:
    """Whether `rows` says that a row is all -inf: by its maximum, or as "all are" or "not any is not"."""
    x, flipped = _negations(rows)
    if (peak := _compared_with_no_score(x)) is not None:
        return _reduces(peak, "max", scores) and flipped == (function_of(x) == "ne")
    if _row_reduction(x, scores) != ("max" if flipped else "min"):
        return False
    test, inverted = _negations(x.operands[0])
    return _compared_with_no_score(test) is unwrapped(scores) and flipped == (inverted != (function_of(test) == "ne"))
