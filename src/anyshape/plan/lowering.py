"""Walks a Graph and writes the steps of its Plan."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from anyshape import dims, prims
from anyshape.builder.patterns import unwrap, views
from anyshape.dims import Dim, Symbol
from anyshape.errors import InternalError
from anyshape.ir import Block, Graph, Node, Value
from anyshape.kernels.buffers import Buffer, Home, Ref, allocate
from anyshape.kernels.epilogue import plain_epilogue
from anyshape.kernels.routine import ChooseRoutine, Routine
from anyshape.kernels.storage import Order, decide_storage, outermost
from anyshape.plan.placement import Placer
from anyshape.plan.state_layout import (
    GrowingStack,
    carried_order,
    growing_stack,
    state_orders,
    version_orders,
    versions_of,
)
from anyshape.plan.steps import Append, Assign, Branch, Call, Check, Loop, Plan, Port, Read, Step

_NEED_A_ROUTINE = (prims.Matmul, prims.Conv, prims.Sort, prims.Selection, prims.Composite)


def _row_major(value: Value) -> Order:
    return tuple(range(value.rank))


def lower(graph: Graph, choose: ChooseRoutine) -> Plan:
    growing = state_orders(graph)
    state = growing | dict(graph.sharing.orders)
    inputs = [
        Port(name, x.type, state.get(name, _row_major(x)), Buffer(x.dtype, x.size, Home.INPUT))
        for name, x in graph.inputs
    ]
    feeding = {output: state.get(name) for name, output in (*graph.state.items(), *graph.sharing.writes.items())}
    orders = [feeding.get(name) or _row_major(x) for name, x in graph.outputs]
    pairs = {x: dict(graph.outputs)[graph.state[name]] for name, x in graph.inputs if name in graph.state}
    top = _Lowering(graph.block, orders, choose, None, pairs)
    for port, x in zip(inputs, graph.block.params, strict=True):
        top.bind(x, port.buffer, port.order, grows=growing.get(port.name) == port.order)
    buffers = top.run()
    outputs = [Port(name, x.type, order, b) for (name, x), order, b in zip(graph.outputs, orders, buffers, strict=True)]
    binding = dims.bind_inputs([(port.name, port.type.shape) for port in inputs])
    return Plan(inputs, outputs, binding, [*map(Check, binding.checks), *top.memory.steps])


class _Lowering:
    """Lowers one block. `carried` gives, for each parameter that is state or that a loop carries, its next value."""

    def __init__(
        self,
        block: Block,
        orders: list[Order],
        choose: ChooseRoutine,
        outer: _Lowering | None,
        carried: Mapping[Value, Value],
    ) -> None:
        self.block, self.orders, self.choose = block, orders, choose
        self.routines = {node: routine for node in block.nodes if (routine := choose(node)) is not None}
        self.storage = decide_storage(block, self.routines, orders)
        self.versions: set[Value] = versions_of(block, [*carried, *(outer.versions if outer else ())])
        kept = {x: order for x, order in zip(block.results, orders, strict=True) if outer or x in carried.values()}
        # These can share the memory of a result only if they have its order and its storage type.
        leading = {
            x: order for x, order in version_orders(block, self.versions, kept).items() if x not in block.results
        }
        self.storage.orders.update(leading)
        narrow = [x for x in leading if not (isinstance(x.prim, prims.Scatter) and x.prim.combine)]
        self.memory: Placer = Placer(self.storage, [*block.results, *narrow], outer.memory if outer else None)
        stacks = filter(None, (growing_stack(past, present) for past, present in carried.items()))
        self.stacks = {value: stack for stack in stacks for value in stack.windows}
        self.grown: set[Buffer] = set()
        self.claimed: set[Buffer] = set()

    def bind(self, value: Value, buffer: Buffer, order: Order, grows: bool = False) -> None:
        self.memory.refs[value] = Ref(buffer, value.shape, allocate(value.dtype, value.shape, order).strides)
        if grows:
            self.memory.growing.add(buffer)

    def run(self) -> list[Buffer]:
        """The heap buffers that hold the block's results."""
        for node in self.block.nodes:
            self._node(node)
        return self._owned(self.block.results, self.orders)

    def _node(self, node: Node) -> None:
        memory, steps = self.memory, self.memory.steps
        match prim := node.prim:
            case _ if node in self.routines:
                self._call(node, self.routines[node])
            case prims.Concat() if (stack := self.stacks.get(node.results[0])) and self._extend(stack):
                self._join(node.results[0], prim.axis, stack)
            case prims.Guard():
                steps.append(Check(prim.requirement))
            case prims.Read():
                ref = memory.place(node.operands[0], "the host reads it")
                offsets = memory.offsets(ref, len(prim.symbols))
                steps.append(Read(ref.buffer, dict(zip(prim.symbols, offsets, strict=True))))
            case prims.If():
                orders = [self.storage.orders.get(x) or _row_major(x) for x in node.results]
                merged = self._carriers(node.results, orders)
                bodies = tuple(
                    self._region(region, dict(zip(prim.symbols, ys, strict=True)), merged, orders, memory.growing)
                    for region, ys in zip(node.regions, prim.yields, strict=True)
                )
                steps.append(Branch(prim.condition, bodies))
            case prims.While():
                body = node.regions[0]
                orders = [
                    carried_order(*pair) or _row_major(pair[0]) for pair in zip(body.params, body.results, strict=True)
                ]
                first, carried = self._owned(node.operands, orders), self._carriers(node.results, orders)
                steps.append(
                    Assign(dict(zip(prim.symbols, prim.initial, strict=True)), dict(zip(carried, first, strict=True)))
                )
                following = dict(zip(prim.symbols, prim.following, strict=True))
                steps.append(Loop(prim.condition, (self._region(body, following, carried, orders),)))
            case _ if isinstance(prim, _NEED_A_ROUTINE):
                raise InternalError(f"the target has no routine for the {prim.name} of {node.origin}")
            case _ if node.results[0] in self.storage.reasons:
                memory.place(node.results[0], self.storage.reasons[node.results[0]])

    def _extend(self, stack: GrowingStack) -> bool:
        """Makes room for the new rows of every layer when the first needs it, if the stack has the order for that."""
        past = self.memory.refs[stack.past]
        if past.buffer in self.memory.growing and past.is_dense(outermost(stack.axis, stack.past.rank)):
            self.memory.growing.remove(past.buffer)
            self.grown.add(stack.buffer)
            self.memory.steps.append(Append(stack.buffer, past.buffer, stack.kept, stack.offset))
        return stack.buffer in self.grown

    def _join(self, value: Value, axis: int, stack: GrowingStack) -> None:
        """Writes one layer's new rows. A concat that stacks layers has nothing left to write."""
        ref = self.memory.refs[value] = stack.windows[value]
        if value in stack.joins:
            self.memory.write_pieces(value.operands[1:], ref, axis, value.operands[0].shape[axis])

    def _carriers(self, values: Sequence[Value], orders: list[Order]) -> list[Buffer]:
        buffers = [Buffer(x.dtype, x.size, Home.HEAP) for x in values]
        for x, buffer, order in zip(values, buffers, orders, strict=True):
            self.bind(x, buffer, order)
        return buffers

    def _region(
        self,
        region: Block,
        symbols: Mapping[Symbol, Dim],
        carriers: list[Buffer],
        orders: list[Order],
        growing: Iterable[Buffer] = (),
    ) -> list[Step]:
        """`growing` are the buffers from outside that it may append to."""
        inner = _Lowering(region, orders, self.choose, self, dict(zip(region.params, region.results, strict=False)))
        inner.memory.growing.update(growing)
        for param, buffer, order in zip(region.params, carriers, orders, strict=False):
            inner.bind(param, buffer, order, grows=True)
        results = dict(zip(carriers, inner.run(), strict=True))
        return [*inner.memory.steps, Assign(dict(symbols), results)]

    def _positions(self, x: Value) -> Ref | None:
        """A view of an iota, as strides over no memory."""
        iota = unwrap(x, views)
        if not isinstance(iota.prim, prims.Iota):
            return None
        nowhere = Placer(self.storage, (), None)
        nowhere.refs[iota] = allocate(iota.dtype, iota.shape, (0,), Home.POSITIONS)
        return nowhere.view(x)

    def _call(self, node: Node, routine: Routine) -> None:
        operands = []
        for i, x in enumerate(node.operands):
            ref = self._positions(x) if routine.is_for_regions(i) else None
            ref = ref or self.memory.place(x, f"{routine.name} reads it")
            if not routine.accepts(i, ref):
                ref = self.memory.copy(
                    ref, routine.operand_order(i), x.dtype.arithmetic, f"{routine.name} needs another layout"
                )
            operands.append(ref)
        (value,), order = node.results, routine.result_order()
        result = self.memory.refs[value] = self.memory.new(value, order)
        if isinstance(node.prim, prims.Selection):
            most = node.prim.capacity(*(x.type for x in node.operands))
            result.buffer.size = most * dims.product(value.shape[1:])
        epilogue = plain_epilogue(result, order, routine.column_axes, value.dtype) if routine.column_axes else None
        self.memory.steps.append(Call(routine, tuple(operands), result, epilogue))

    def _owned(self, values: Sequence[Value], orders: Sequence[Order]) -> list[Buffer]:
        """For each value a heap buffer of its own, dense in that order: the one that it is in, or else a copy."""
        refs = [self.memory.place(x, "it is a result") for x in values]
        local = {buffer for step in self.memory.steps for buffer in step.writes()} if values else set()
        buffers = []
        for x, ref, order in zip(values, refs, orders, strict=True):
            fits = ref.offset == 0 and ref.is_dense(order) and ref.buffer.dtype is x.dtype
            if not fits or ref.buffer not in local or ref.buffer in self.claimed:
                ref = self.memory.copy(ref, order, x.dtype, "a result needs memory of its own")
            ref.buffer.home = Home.HEAP
            self.claimed.add(ref.buffer)
            buffers.append(ref.buffer)
        return buffers
