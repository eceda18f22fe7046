"""Sorting by any comparator, and top-k."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from anyshape import builder as b
from anyshape.composites.floats import total_order
from anyshape.dtypes import I32, I64
from anyshape.frontends.mlir.ops.stablehlo.bodies import Body, parts, wholes
from anyshape.frontends.mlir.ops.stablehlo.pointwise import ordered_as_compared
from anyshape.frontends.mlir.program import Name, Operation
from anyshape.frontends.mlir.registry import OperationInfo, operation
from anyshape.ir import Value


@operation("stablehlo.sort")
def sort(site: OperationInfo, *operands: Any) -> list[Any]:
    """Every sort is stable."""
    axis, body = site.get("dimension", -1), Body(site)
    rows = wholes((b.moveaxis(x, axis, -1) for x in parts(operands)), site.operation.results)
    # With both of its sides the same, a comparator builds each of its keys once.
    site.run(0, *(x for row in rows for x in (row, row)))
    keys = _Keys(site, body).of(body.returned[0])
    order = _by_counting(site, rows) if keys is None else _by_keys(keys)
    ordered = (b.take_along(x, order, -1, checked=False) for x in parts(rows))
    return wholes((b.moveaxis(x, -1, axis) for x in ordered), site.operation.results)


class _Keys:
    """Reads a comparator as `f(a) < f(b)`, or as that `or (f(a) == f(b) and ...)` with more keys."""

    def __init__(self, site: OperationInfo, body: Body) -> None:
        self._items, self._body = site.importer.items, body
        self._sides = functools.cache(self._find_sides)

    def of(self, verdict: Name) -> list[tuple[Value, bool]] | None:
        """Each key, the most significant first, with whether it descends."""
        if (compared := self._compared(verdict)) and compared[1] in ("LT", "GT"):
            return [(compared[0], compared[1] == "GT")]
        either = self._operation(verdict, "or")
        both = either and self._operation(either.operands[1], "and")
        if not (either and both):
            return None
        first, tie, rest = self.of(either.operands[0]), self._compared(both.operands[0]), self.of(both.operands[1])
        if first and rest and tie and len(first) == 1 and tie[0] is first[0][0] and tie[1] == "EQ":
            return first + rest
        return None

    def _operation(self, name: Name, kind: str) -> Operation | None:
        op = self._body.definers.get(name)
        return op if op is not None and op.name == f"stablehlo.{kind}" else None

    def _compared(self, name: Name) -> tuple[Value, str] | None:
        op = self._operation(name, "compare")
        if op is None or [self._sides(x) for x in op.operands] != [{0}, {1}]:
            return None
        left, right = (self._items[x] for x in op.operands)
        if left is not right or not isinstance(left, Value):
            return None
        return ordered_as_compared(op.attributes, left), op.attributes["comparison_direction"]

    def _find_sides(self, name: Name) -> set[int]:
        """Which of the two elements a value depends on."""
        if name in self._body.block.arguments:
            return {self._body.block.arguments.index(name) % 2}
        op = self._body.definers.get(name)
        return set() if op is None else {0, 1} if op.regions else set().union(*map(self._sides, op.operands))


def _by_keys(keys: Sequence[tuple[Value, bool]]) -> Value:
    order = b.argsort(keys[-1][0], -1, keys[-1][1])
    for key, descending in reversed(keys[:-1]):
        within = b.argsort(b.take_along(key, order, -1, checked=False), -1, descending)
        order = b.take_along(order, within, -1, checked=False)
    return order


def _by_counting(site: OperationInfo, rows: Sequence[Any]) -> Value:
    """An element's place is the number of those that go before it. This takes quadratic time."""
    results = site.operation.results
    others, each = (wholes((b.unsqueeze(x, axis) for x in parts(rows)), results) for axis in (-2, -1))

    def precedes(left: Sequence[Any], right: Sequence[Any]) -> Value:
        return site.run(0, *(x for pair in zip(left, right, strict=True) for x in pair))[0]

    shape = parts(rows)[0].shape
    earlier = b.iota(shape[-1], 1, 2) < b.iota(shape[-1], 0, 2)
    before = b.broadcast_to(precedes(others, each) | (earlier & ~precedes(each, others)), (*shape, shape[-1]))
    return b.argsort(b.reduce("add", b.cast(before, I64), -1), -1)


@operation("chlo.top_k", "stablehlo.custom_call @stablehlo.dynamic_top_k", "stablehlo.custom_call @mhlo.topk")
def top_k(site: OperationInfo, x: Value, k: Value | None = None) -> list[Value]:
    attributes = site.get("mhlo.attributes", site.operation.attributes)
    count = attributes["k"] if k is None else b.read_scalar(k)
    order = b.argsort(total_order(x), -1, descending=attributes.get("largest", True), count=count)
    return [b.take_along(x, order, -1, checked=False), b.cast(order, I32)]
