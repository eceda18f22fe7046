"""Lays out state and loop-carried values so that a step can append to them, or update them in place."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from anyshape import prims
from anyshape.analysis.state import state_values
from anyshape.dims import ZERO, Dim
from anyshape.ir import Block, Graph, Value
from anyshape.kernels.buffers import Buffer, Home, Ref, allocate
from anyshape.kernels.kernel import typical
from anyshape.kernels.storage import Order, outermost
from anyshape.plan.placement import viewed

_SLIDES_FROM_BYTES = 4096
"""A smaller window is copied on each step, which is as quick."""


def state_orders(graph: Graph) -> dict[str, Order]:
    """By input, for the state that grows or slides."""
    inputs, outputs = dict(graph.inputs), dict(graph.outputs)
    orders = {}
    for name, fed_by in graph.state.items():
        order = carried_order(inputs[name], outputs[fed_by])
        if order is not None and list(graph.state.values()).count(fed_by) == 1:
            orders[name] = order
    return orders


def with_common_orders(graphs: Mapping[str, Graph]) -> dict[str, Graph]:
    """Gives the state that several methods meet one order: that of the first to grow it, or else row-major."""
    met = {method: state_values(graph) for method, graph in graphs.items()}
    counts = Counter(name for values in met.values() for name in values)
    preferred = ChainMap(*map(state_orders, graphs.values()))
    agreed = {}
    for method, graph in graphs.items():
        orders = {
            name: preferred.get(name, tuple(range(x.rank))) for name, x in met[method].items() if counts[name] > 1
        }
        agreed[method] = replace(graph, sharing=replace(graph.sharing, orders=orders))
    return agreed


def appended_axis(past: Value, present: Value) -> int | None:
    """The axis along which `present` only adds to `past`, so that cutting it back undoes the step."""
    if stack := growing_stack(past, present):
        whole = stack.offset == 0 and stack.kept is past.size and stack.buffer.size is present.size
        return stack.axis if whole else None
    match prim := present.prim:
        case prims.Concat() if present.operands[0] is past:
            return prim.axis
        case prims.If() if node := present.node:
            # A decoder's first step may be a branch of its own, which never looks at the past.
            index = node.results.index(present)
            axes = {appended_axis(past, body.results[index]) for body in node.regions if past in body.captures()}
            return axes.pop() if len(axes) == 1 else None
    return None


def carried_order(past: Value, present: Value) -> Order | None:
    """What grows or slides along an axis is kept with that axis outermost, so that adding to it moves nothing."""
    stack = growing_stack(past, present)
    axis = stack.axis if stack else _growing_axis(past, present)
    size = past.size.value
    if axis is None or (size is not None and size * past.dtype.itemsize < _SLIDES_FROM_BYTES):
        return None
    return outermost(axis, past.rank)


def _growing_axis(past: Value, present: Value) -> int | None:
    """The axis along which `present` joins something on to `past`, or to a window of it, in any branch."""
    while isinstance(present.prim, prims.Scatter):
        present = present.operands[0]
    node = present.node
    if node is None:
        return None
    index = node.results.index(present)
    match prim := node.prim:
        case prims.If():
            axes = (_growing_axis(past, region.results[index]) for region in node.regions)
            return next((axis for axis in axes if axis is not None), None)
        case prims.While() if node.operands[index] is past:
            return _growing_axis(node.regions[0].params[index], node.regions[0].results[index])
        case prims.Slice(axis) if prim.step == 1 and node.operands[0].prim == prims.Concat(axis):
            return _growing_axis(past, node.operands[0])
        case prims.Concat(axis):
            kept, start = node.operands[0], ZERO
            if isinstance(window := kept.prim, prims.Slice) and window.axis == axis and window.step == 1:
                kept, start = kept.operands[0], window.start
            overwrites = start == 0 and present.shape == past.shape
            return axis if kept is past and not overwrites else None
    return None


class _Growth(NamedTuple):
    """Of `total` rows, the first `kept` are the past's from the element at `offset`. Then `dropped` are cut off."""

    offset: Dim
    kept: Dim
    total: Dim
    dropped: Dim


@dataclass
class GrowingStack:
    """The caches of several layers in one tensor: taken apart, each grown along `axis`, and stacked again.

    `buffer` begins with `kept` elements from `offset` in the past.
    `joins` are the concats that grow them. `windows` says where those, and all made of them, lie in the grown stack.
    """

    past: Value
    axis: int
    offset: Dim
    kept: Dim
    buffer: Buffer
    joins: set[Value]
    windows: dict[Value, Ref]


def growing_stack(past: Value, present: Value) -> GrowingStack | None:
    for axis in range(past.rank):
        alike = (past.shape[:axis], past.shape[axis + 1 :]) == (present.shape[:axis], present.shape[axis + 1 :])
        if alike and (stack := _StackMatcher(past, axis).match(present)):
            return stack
    return None


class _StackMatcher:
    def __init__(self, past: Value, axis: int) -> None:
        self.past, self.axis = past, axis
        self.whole = allocate(past.dtype, past.shape, outermost(axis, past.rank), Home.HEAP)
        self.row = self.whole.strides[axis]
        self.joins: dict[Value, _Growth] = {}
        self.windows: dict[Value, Ref] = {}

    def match(self, present: Value) -> GrowingStack | None:
        found = self._descend(present, Ref(self.whole.buffer, present.shape, self.whole.strides))
        if not found or len(self.joins) < 2 or len(set(self.joins.values())) > 1:
            return None
        growth = next(iter(self.joins.values()))
        buffer = Buffer(present.dtype, growth.total * self.row, Home.HEAP)
        windows = {
            value: Ref(
                buffer, value.shape, ref.strides, ref.offset + (0 if value in self.joins else growth.dropped * self.row)
            )
            for value, ref in self.windows.items()
        }
        return GrowingStack(
            self.past, self.axis, growth.offset, growth.kept * self.row, buffer, set(self.joins), windows
        )

    def _descend(self, value: Value, ref: Ref) -> bool:
        """Whether the value, which is to lie at `ref`, is made of nothing but grown parts of the past."""
        if value in self.windows:
            return False
        self.windows[value] = ref
        match prim := value.prim:
            case prims.Reshape() | prims.Transpose():
                behind = _behind(value, ref)
                return behind is not None and self._descend(value.operands[0], behind)
            case prims.Slice(axis) if prim.step == 1 and value.operands[0].prim == prims.Concat(axis):
                return value.operands[0] not in self.windows and self._join(value.operands[0], axis, ref, prim.start)
            case prims.Concat(axis):
                if self._join(value, axis, ref, ZERO):
                    return True
                start = ZERO
                for piece in value.operands:
                    if ref.strides[axis] is self.row or not self._descend(
                        piece, ref.sliced(axis, start, piece.shape[axis])
                    ):
                        return False
                    start += piece.shape[axis]
                return True
        return False

    def _join(self, value: Value, axis: int, ref: Ref, dropped: Dim) -> bool:
        kept = self._in_past(value.operands[0])
        if kept is None or ref.strides[axis] is not self.row:
            return False
        if any(n != 1 and a is not b for n, a, b in zip(kept.shape, kept.strides, ref.strides, strict=True)):
            return False
        if kept.offset is ref.offset and value.shape[axis] is self.past.shape[self.axis]:
            return False  # It overwrites rows, and adds none.
        self.windows[value] = ref
        self.joins[value] = _Growth(kept.offset - ref.offset, kept.shape[axis], value.shape[axis], dropped)
        return True

    def _in_past(self, value: Value) -> Ref | None:
        if value is self.past:
            return self.whole
        behind = self._in_past(value.operands[0]) if isinstance(value.prim, prims.VIEWS) else None
        return behind and viewed(value.prim, behind, value)


def _behind(view: Value, ref: Ref) -> Ref | None:
    """Where the operand of a transpose or a reshape lies, if the result lies at `ref`."""
    if isinstance(prim := view.prim, prims.Transpose):
        return ref.transposed([prim.order.index(axis) for axis in range(view.rank)])
    return ref.reshaped(view.operands[0].shape)


def versions_of(block: Block, carried: Collection[Value]) -> set[Value]:
    """The carried values, and all that the block makes of them by views, updates and control flow."""
    versions = set(carried)
    for node in block.nodes:
        bases = node.operands if isinstance(node.prim, prims.Concat) else node.operands[:1]
        moves = isinstance(node.prim, (*prims.VIEWS, prims.Scatter, prims.Concat))
        if node.regions or (moves and not versions.isdisjoint(bases)):
            versions.update(node.results)
    return versions


def version_orders(block: Block, versions: set[Value], results: Mapping[Value, Order]) -> dict[Value, Order]:
    """The versions on the way to these results, each with the order in which it can share that result's memory."""
    refs = {value: allocate(value.dtype, value.shape, order) for value, order in results.items() if value in versions}
    for node in reversed(block.nodes):
        if len(node.results) != 1 or (ref := refs.get(node.results[0])) is None:
            continue
        for x in node.operands if isinstance(node.prim, prims.Concat) else node.operands[:1]:
            if isinstance(node.prim, prims.Reshape | prims.Transpose):
                behind = _behind(node.results[0], ref)
            elif isinstance(node.prim, prims.Slice | prims.Scatter | prims.Concat):
                behind = Ref(ref.buffer, x.shape, ref.strides)
            else:
                behind = None
            if behind is not None and x in versions:
                refs.setdefault(x, behind)
    return {value: _order_of(ref) for value, ref in refs.items() if value not in results}


def _order_of(ref: Ref) -> Order:
    return tuple(sorted(range(len(ref.shape)), key=lambda axis: -typical(ref.strides[axis])))
