"""Decides which values of a block get a buffer. The rest are recomputed inside the kernels that use them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from anyshape import prims
from anyshape.dims import ONE
from anyshape.dtypes import I8, U8
from anyshape.ir import Block, Node, Value
from anyshape.kernels.affine_indices import progression
from anyshape.kernels.buffers import reshape_groups
from anyshape.kernels.routine import Routine

Order: TypeAlias = tuple[int, ...]

POINTWISE = (prims.Map, prims.Cast, prims.Bitcast)
_FUSIBLE = (*POINTWISE, prims.Gather, prims.Reduce)
_FREE = (prims.Constant, prims.Iota, prims.FromDims)
_MOST_FREE_OPERATIONS = 24
_MOST_EVALUATIONS = 4
_DEEPEST = 48


class _Use(NamedTuple):
    """One evaluation of a value: in which kernel, under which reduction, and behind which reorderings."""

    kernel: object
    sweep: Node | None = None
    through: tuple[Node, ...] = ()


@dataclass
class Storage:
    """`reasons` has each value that is stored, with why. `orders` has the layouts that their users would like.

    Where a sweep gathers from a value by indices that follow no formula, `sweep_orders` has their axis outermost.
    """

    reasons: dict[Value, str] = field(default_factory=dict)
    orders: dict[Value, Order] = field(default_factory=dict)
    sweep_orders: dict[Value, Order] = field(default_factory=dict)


class _Analysis:
    def __init__(self, block: Block, routines: Mapping[Node, Routine]) -> None:
        self.routines = routines
        self.storage = Storage()
        self.users: dict[Value, set[Node]] = defaultdict(set)
        for node in block.nodes:
            for value in node.uses():
                self.users[value].add(node)
        self.uses: dict[Value, set[_Use]] = defaultdict(set)
        self.demands: dict[Value, str] = {}
        self.repeated: dict[Value, Node] = {}
        self.sliced: set[Value] = set()
        self.depth: dict[Value, int] = defaultdict(int)
        # What each value is made of, found from the inputs forwards.
        self.free: dict[Value, int] = {}
        self.constant: set[Value] = set()
        self.reduced: set[Value] = set()
        self.after_routine: set[Value] = set()
        self.costly: set[Value] = set()
        self.swept: set[Value] = set()
        for node in block.nodes:
            if len(node.results) == 1:
                self._classify(node, node.results[0])

    def _classify(self, node: Node, value: Value) -> None:
        prim, operands = node.prim, node.operands
        light = isinstance(prim, (*POINTWISE, *prims.VIEWS))
        costly = isinstance(prim, prims.Map) and prims.FUNCTIONS[prim.function].costly
        costly |= _is_truncated(value)
        if isinstance(prim, _FREE) and (value.size == 1 or _is_range(prim)):
            self.free[value] = 0
        elif light and not costly and all(x in self.free for x in operands):
            count = sum(self.free[x] for x in set(operands)) + isinstance(prim, POINTWISE)
            if count <= _MOST_FREE_OPERATIONS:
                self.free[value] = count
        if isinstance(prim, prims.Constant) or (light and all(x in self.constant for x in operands)):
            self.constant.add(value)
        chained = isinstance(prim, (*POINTWISE, prims.Reshape))
        if isinstance(prim, prims.Reduce) or (chained and any(x in self.reduced for x in operands)):
            self.reduced.add(value)
        # Terms that need a reduction of their own row are stored by nothing less than a second kernel over the rows.
        spreads = isinstance(prim, prims.Broadcast) and operands[0] in self.reduced
        if spreads or (light and any(x in self.swept for x in operands)):
            self.swept.add(value)
        fed = chained and any(x in self.after_routine and len(self.users[x]) == 1 for x in operands)
        if fed or (node in self.routines and self.routines[node].column_axes):
            self.after_routine.add(value)
        if costly or (chained and any(x in self.costly and len(self.users[x]) == 1 for x in operands)):
            self.costly.add(value)

    def demand(self, value: Value, why: str, order: Order | None = None) -> None:
        self.demands[value] = why
        if order is not None:
            self.storage.orders[value] = order

    def _reason(self, node: Node, value: Value) -> str | None:
        uses = self.uses[value]
        if value in self.demands:
            return self.demands[value]
        if isinstance(node.prim, prims.Concat) and len(uses) == 1 and _is_piece(self.users[value]):
            return "its concat would be nested too deeply" if self.depth[value] > _DEEPEST else None
        if not isinstance(node.prim, _FUSIBLE):
            return f"a {node.prim.name} is not computed element by element"
        if value in self.free:
            return None
        if len({use.kernel for use in uses}) > 1:
            return "several kernels use it"
        if len({use.through for use in uses}) > 1 or len(uses) > _MOST_EVALUATIONS:
            return "it would be computed several times"
        if value in self.after_routine and (len(uses) > 1 or value in self.sliced):
            return "it is cheaper as an epilogue"
        if value in self.after_routine and isinstance(node.prim, prims.Cast) and value.dtype in (I8, U8):
            return "it is smaller than the sums that it comes from"
        if value in self.costly and value not in self.swept and len(uses) > 1:
            return "it is costly, and several sweeps use it"
        repeater = self.repeated.get(value)
        if repeater is not None and isinstance(repeater.prim, prims.Gather):
            return None if value in self.constant else "it is gathered from"
        if repeater is not None and (value not in self.reduced or value.size == 1):
            return "it is broadcast"
        return "its kernel would be too long" if self.depth[value] > _DEEPEST else None

    def visit(self, node: Node) -> None:
        if isinstance(node.prim, prims.VIEWS):
            self._visit_view(node, node.results[0], node.operands[0])
        elif node in self.routines:
            for i, x in enumerate(node.operands):
                self.demand(x, f"{self.routines[node].name} reads it", self.routines[node].operand_order(i))
        elif node.regions or isinstance(node.prim, prims.Read):
            for x in node.uses():
                if x in node.operands or x not in self.free:
                    self.demand(x, f"a {node.prim.name} uses it", tuple(range(x.rank)) if x in node.operands else None)
        elif not isinstance(node.prim, _FREE) and node.results:
            self._visit_computation(node, node.results[0])

    def _visit_view(self, node: Node, value: Value, x: Value) -> None:
        prim = node.prim
        order = self.storage.orders.get(value)
        if order is not None:
            order = order_behind(prim, x, value, order)
        if value in self.storage.sweep_orders:
            self.storage.sweep_orders[x] = order_behind(prim, x, value, self.storage.sweep_orders[value])
        merges = isinstance(prim, prims.Reshape) and any(
            len(old) > 1 for old, _ in reshape_groups(x.shape, value.shape)
        )
        if value in self.demands or merges:
            self.demand(x, self.demands.get(value, "a reshape merges its axes"), order)
            return
        reorders = isinstance(prim, prims.Slice | prims.Transpose)
        self.uses[x] |= {use._replace(through=(*use.through, node)) if reorders else use for use in self.uses[value]}
        self.depth[x] = max(self.depth[x], self.depth[value] + 1)
        # An extent that merely might be 1 seldom is.
        stretches = isinstance(prim, prims.Broadcast) and x.shape.count(ONE) > value.shape.count(ONE)
        if stretches or value in self.repeated:
            self.repeated[x] = self.repeated.get(value, node)
        if isinstance(prim, prims.Slice) or value in self.sliced:
            self.sliced.add(x)
        if self.depth[x] > 2 * _DEEPEST:
            self.demand(x, "its kernel would be too long")

    def _visit_computation(self, node: Node, value: Value) -> None:
        prim = node.prim
        reason = self._reason(node, value)
        if reason is not None:
            self.storage.reasons[value] = reason
        inherited = set() if reason is not None and value not in self.free else self.uses[value]
        for i, x in enumerate(node.operands):
            piece = isinstance(prim, prims.Concat | prims.Pad | prims.Scatter)
            uses = {_Use((node, i))} if piece else inherited | ({_Use(node)} if reason is not None else set())
            if isinstance(prim, prims.Reduce):
                uses = {_Use(use.kernel, node) for use in uses}
            if isinstance(prim, prims.Gather) and i == 0:
                self.repeated[x] = node
                if any(use.sweep for use in uses) and not all(index in self.free for index in node.operands[1:]):
                    self.storage.sweep_orders[x] = outermost(max(prim.axes), x.rank)
            elif isinstance(prim, prims.Gather) and value.rank > x.rank and _is_truncated(x):
                self.demand(x, "it indexes many rows")
            self.uses[x] |= uses
            self.depth[x] = max(self.depth[x], 0 if reason is not None else self.depth[value] + 1)


def _is_range(prim: object) -> bool:
    """Whether the elements are evenly spaced integers, which as an index need no memory."""
    return isinstance(prim, prims.Iota) or (isinstance(prim, prims.Constant) and bool(progression(prim.data.array)))


def _is_truncated(value: Value) -> bool:
    """An index made from a float, as in resizing, is better looked up than converted again for every row."""
    return isinstance(value.prim, prims.Cast) and value.operands[0].dtype.is_float and value.dtype.is_integer


def _is_piece(users: set[Node]) -> bool:
    return all(isinstance(user.prim, prims.Concat) for user in users)


def outermost(axis: int, rank: int) -> Order:
    return (axis, *(i for i in range(rank) if i != axis))


def order_behind(prim: object, x: Value, view: Value, order: Order) -> Order:
    """The layout of `x` that gives its view this one."""
    if isinstance(prim, prims.Transpose):
        return tuple(prim.order[axis] for axis in order)
    if not isinstance(prim, prims.Reshape):
        return order
    groups = sorted(reshape_groups(x.shape, view.shape), key=lambda group: max(map(order.index, group[1]), default=-1))
    placed = [axis for old, _ in groups for axis in old]
    return (*(axis for axis in range(x.rank) if axis not in placed), *placed)


def decide_storage(block: Block, routines: Mapping[Node, Routine], result_orders: list[Order]) -> Storage:
    analysis = _Analysis(block, routines)
    for value, order in zip(block.results, result_orders, strict=True):
        analysis.demand(value, "it is a result", order)
    wanted = dict(analysis.storage.orders)
    for node in reversed(block.nodes):
        # A result's layout is fixed by the interface, so it outranks what a routine would like.
        analysis.storage.orders.update((value, wanted[value]) for value in node.results if value in wanted)
        analysis.visit(node)
    return analysis.storage
