"""Conditionals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from anyshape import dims, prims
from anyshape.builder.core import Contradiction, Scope, current, prove, simplify
from anyshape.builder.folding import dim_array, dims_of, from_dims
from anyshape.builder.scalars import read_scalar
from anyshape.dims import Dim, DimLike, Requirement, Symbol
from anyshape.errors import Unsupported
from anyshape.ir import Node, TensorType, Value

Branch = Callable[[], Sequence[Value | Dim]]


class BranchesDisagree(Unsupported):
    """The branches give results of different rank or dtype, which no one type describes."""


def forbid(condition: Dim, contradiction: Contradiction) -> None:
    """Guard against reaching code that is wrong at every shape."""
    failed = contradiction.requirement
    current().guard(Requirement(~condition, (contradiction.reason,), failed.origin, failed.kind))


@dataclass
class _Arm:
    scope: Scope
    results: list[Value | Dim]
    shapes: list[tuple[Dim, ...]]
    elements: list[Any]


def _trace(branch: Branch, condition: Dim) -> _Arm:
    with current().region(condition) as scope:
        results = [r if isinstance(r, Value) else simplify(r) for r in branch()]
        shapes = [r.shape if isinstance(r, Value) else () for r in results]
        return _Arm(scope, results, shapes, [dims_of(r) if isinstance(r, Value) else None for r in results])


def cond(predicate: Value | DimLike, then: Branch, otherwise: Branch) -> list[Any]:
    """The results, tensors or Dims, of whichever branch the predicate picks. Extents may differ between them."""
    condition = simplify(dims.truth(read_scalar(predicate)))
    decided = prove(condition)
    if decided is not None:
        return list(then() if decided else otherwise())
    try:
        first = _trace(then, condition)
    except Contradiction as contradiction:
        forbid(condition, contradiction)
        return list(otherwise())
    try:
        second = _trace(otherwise, ~condition)
    except Contradiction as contradiction:
        forbid(~condition, contradiction)
        current().adopt(first.scope)
        return first.results
    return _merge(condition, first, second)


def _is_total(e: Dim) -> bool:
    """Whether `e` means the same everywhere. A broadcast or a division simplifies as if it had been guarded."""
    return not any(atom.op == "bcast" or (atom.op == "floordiv" and atom.args[1].terms) for atom in e.atoms())


def _merge(condition: Dim, first: _Arm, second: _Arm) -> list[Any]:
    builder = current()
    inner = first.scope.symbols | second.scope.symbols
    merged: dict[tuple[Dim, Dim], Symbol] = {}

    def join(a: Dim, b: Dim) -> Dim:
        for e, other, arm in ((a, b, second), (b, a, first)):
            if not e.symbols & inner and arm.scope.facts.simplify(e) is other and _is_total(e):
                return e
        if not (a.symbols | b.symbols) & inner:
            return dims.select(condition, a, b)
        if (a, b) not in merged:
            (lo, hi), (other_lo, other_hi) = first.scope.facts.bounds(a), second.scope.facts.bounds(b)
            meaning = f"decided inside {builder.origin or 'a branch'}"
            merged[a, b] = Symbol(
                builder.fresh_name("chosen"), min(lo, other_lo), max(hi, other_hi), meaning=meaning, from_data=True
            )
        return merged[a, b].dim

    if len(first.results) != len(second.results):
        raise BranchesDisagree(f"the branches of {builder.origin} give different numbers of results")
    plans: list[Any] = []
    tensors: list[tuple[Value, Value, TensorType]] = []
    for i, (a, b) in enumerate(zip(first.results, second.results, strict=True)):
        if isinstance(a, Dim) and isinstance(b, Dim):
            plans.append(join(a, b))
        elif isinstance(a, Dim) or isinstance(b, Dim) or (a.dtype, a.rank) != (b.dtype, b.rank):
            raise BranchesDisagree(f"the branches of {builder.origin} give {a} and {b}")
        elif a is b:
            plans.append(a)
        elif first.elements[i] is not None and second.elements[i] is not None and first.shapes[i] == second.shapes[i]:
            elements = list(map(join, first.elements[i].ravel(), second.elements[i].ravel()))
            plans.append((dim_array(elements, first.elements[i].shape), a.dtype))
        else:
            plans.append(len(tensors))
            tensors.append((a, b, TensorType(a.dtype, tuple(map(join, first.shapes[i], second.shapes[i])))))
    yields = (tuple(a for a, _ in merged), tuple(b for _, b in merged))
    prim = prims.If(condition, tuple(t for _, _, t in tensors), tuple(merged.values()), yields)
    regions = [first.scope.block((), [a for a, _, _ in tensors]), second.scope.block((), [b for _, b, _ in tensors])]
    node = builder.emit(prim, (), regions)
    assert isinstance(node, Node)
    return [node.results[p] if isinstance(p, int) else from_dims(*p) if isinstance(p, tuple) else p for p in plans]
