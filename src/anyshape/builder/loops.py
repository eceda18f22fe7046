"""Loops, with carried extents widened until they are stable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from anyshape import dims, prims
from anyshape.builder.arithmetic import full
from anyshape.builder.branches import forbid
from anyshape.builder.core import Contradiction, current, require, simplify, trusted
from anyshape.builder.folding import dim_array, from_dims, trackable
from anyshape.builder.scalars import read_scalar
from anyshape.builder.shaping import reshape, unsqueeze
from anyshape.builder.slicing import concat
from anyshape.dims import Dim, DimLike, Symbol
from anyshape.errors import Unsupported
from anyshape.ir import Node, TensorType, Value

# A count that grows by at most 1 a trip cannot pass this in any real running time.
_MOST_TRIPS = 2**56

Carried = Value | Dim


@dataclass
class _Slot:
    """What is assumed so far about one carried value. Assumptions only weaken, so tracing ends.

    `invariant` is None until a trip returns the value untouched. That may hold only under assumptions that later go,
    such as an extent of 1, so it can still turn False.
    """

    initial: Carried
    on_host: bool
    counts: bool = False
    invariant: bool | None = None
    varying: set[int] = field(default_factory=set)


class _Trace:
    """One attempt at the loop's body, under the slots' assumptions."""

    def __init__(self, slots: list[_Slot]) -> None:
        self.slots = slots
        self.initial: dict[Symbol, Dim] = {}
        self.following: dict[Symbol, Dim] = {}
        self.params: list[Value] = []
        self.results: list[Value] = []
        self.stable = True
        self.states = [self._state(slot) for slot in slots]

    def symbol(self, stem: str, initial: Dim, lo: int, hi: int) -> Dim:
        meaning = f"carried by {current().origin or 'a loop'}"
        symbol = Symbol(current().fresh_name(stem), lo, hi, meaning=meaning, from_data=True)
        self.initial[symbol] = initial
        return symbol.dim

    def _state(self, slot: _Slot) -> Carried:
        x = slot.initial
        if slot.invariant:
            return x
        if isinstance(x, Dim):
            return self.symbol("step", x, *((0, _MOST_TRIPS) if slot.counts else (dims.INT64_MIN, dims.INT64_MAX)))
        if slot.on_host:
            return self.symbol("carried", read_scalar(x), *x.dtype.limits)
        shape = [
            self.symbol("extent", n, 0, dims.MAX_EXTENT) if axis in slot.varying else n
            for axis, n in enumerate(x.shape)
        ]
        self.params.append(Value(TensorType(x.dtype, tuple(shape))))
        return self.params[-1]

    def values(self, states: Sequence[Carried]) -> list[Carried]:
        """The states as the caller sees them, with host scalars back as tensors."""
        return [
            from_dims(dim_array([state], [1] * slot.initial.rank), slot.initial.dtype)
            if isinstance(state, Dim) and isinstance(slot.initial, Value)
            else state
            for slot, state in zip(self.slots, states, strict=True)
        ]

    def follow(self, slot: _Slot, state: Carried, seen: Carried, result: Carried) -> None:
        """Record what one trip makes of a state, and weaken the slot if that breaks an assumption."""
        before = (slot.on_host, slot.counts, slot.invariant, len(slot.varying))
        if isinstance(slot.initial, Value):
            if not isinstance(result, Value) or (result.dtype, result.rank) != (slot.initial.dtype, slot.initial.rank):
                raise Unsupported(
                    f"{current().origin} carries a value that changes from {slot.initial.type} to {result}"
                )
            slot.on_host = slot.on_host and result.size == 1
        if result is seen and slot.invariant is not False:
            slot.invariant = True
        elif slot.invariant:
            slot.invariant = False
        elif isinstance(state, Dim) and slot.on_host:
            assert state.symbol is not None
            following = self.following[state.symbol] = read_scalar(result)
            lo, hi = current().facts.bounds(following)
            slot.counts = (
                slot.counts and lo >= 0 and (hi <= _MOST_TRIPS or current().facts.bounds(following - state)[1] <= 1)
            )
        elif isinstance(state, Value) and isinstance(result, Value):
            self.results.append(result)
            for axis, (extent, after) in enumerate(zip(state.type.shape, result.shape, strict=True)):
                if axis in slot.varying:
                    assert extent.symbol is not None
                    self.following[extent.symbol] = after
                elif simplify(extent) is not after:
                    slot.varying.add(axis)
        self.stable &= before == (slot.on_host, slot.counts, slot.invariant, len(slot.varying))


def _appended(rows: Value, item: Value) -> Value:
    for before, now in zip(rows.shape[1:], item.shape, strict=True):
        require(
            dims.eq(rows.shape[0], 0) | dims.eq(before, now), "stacks a result of extent ", now, " on ones of ", before
        )
    with trusted():
        return concat([reshape(rows, (rows.shape[0], *item.shape)), unsqueeze(item, 0)], 0)


def while_loop(
    initial: Sequence[Value | DimLike],
    proceed: Callable[..., Value | DimLike],
    body: Callable[..., Sequence[Value | DimLike]],
    stacked: int = 0,
) -> list[Any]:
    """`while proceed(*carried): carried = body(*carried)`, giving the last carried values.

    The body returns `stacked` more tensors, which are stacked along a new first axis and follow in the result.
    Dims, and integer or bool tensors of one element, are carried on the host. The functions are traced repeatedly.
    """
    builder = current()
    start = [x if isinstance(x, Value) else simplify(x) for x in initial]
    slots = [
        _Slot(x, True, counts=builder.facts.bounds(x)[0] >= 0)
        if isinstance(x, Dim)
        else _Slot(x, trackable(x.type) and x.size == 1)
        for x in start
    ]
    entered = simplify(dims.truth(read_scalar(proceed(*start))))
    stacks: list[_Slot] = []
    while True:
        trace = _Trace(slots + stacks)
        with builder.region() as probe:
            condition = dims.truth(read_scalar(proceed(*trace.values(trace.states)[: len(slots)])))
        pure = not probe.symbols and not any(isinstance(node.prim, prims.Guard) for node in probe.nodes)
        flag = None if pure else trace.symbol("again", entered, 0, 1).symbol
        condition = condition if flag is None else dims.truth(flag.dim)
        try:
            with builder.region(condition if condition != 0 else 1) as scope:
                seen = trace.values(trace.states)
                results = [r if isinstance(r, Value) else simplify(r) for r in body(*seen[: len(slots)])]
                items = [r for r in results[len(slots) :] if isinstance(r, Value)]
                shapes = [item.shape for item in items]
                results[len(slots) :] = [
                    _appended(rows, item)
                    for rows, item in zip(trace.params[len(trace.params) - len(stacks) :], items, strict=False)
                ]
                for step in zip(trace.slots, trace.states, seen, results, strict=True):
                    trace.follow(*step)
                if flag is not None and trace.stable:
                    trace.following[flag] = dims.truth(read_scalar(proceed(*results[: len(slots)])))
        except Contradiction as contradiction:
            if stacked:
                raise
            forbid(entered, contradiction)
            return start
        if trace.stable and len(stacks) == stacked:
            break
        inner = scope.symbols | set(trace.initial)
        stacks = []
        for item, shape in zip(items, shapes, strict=True) if trace.stable else ():
            varying = {0} | {axis + 1 for axis, extent in enumerate(shape) if extent.symbols & inner}
            empty = full([0 if axis in varying else n for axis, n in enumerate((dims.ZERO, *shape))], 0, item.dtype)
            stacks.append(_Slot(empty, False, varying=varying))
    symbols = tuple(trace.initial)
    types = tuple(param.type for param in trace.params)
    prim = prims.While(
        condition, types, symbols, tuple(trace.initial.values()), tuple(trace.following[s] for s in symbols)
    )
    operands = [
        slot.initial
        for slot, state in zip(trace.slots, trace.states, strict=True)
        if state in trace.params and isinstance(slot.initial, Value)
    ]
    node = builder.emit(prim, operands, [scope.block(trace.params, trace.results)])
    assert isinstance(node, Node)
    final: dict[Carried, Carried] = dict(zip(trace.params, node.results, strict=True))
    return trace.values([final.get(state, state) for state in trace.states])


def for_loop(
    count: DimLike, initial: Sequence[Value | DimLike], body: Callable[..., Sequence[Value | DimLike]], stacked: int = 0
) -> list[Any]:
    """`for i in range(count): carried = body(i, *carried)`, with `i` a Dim. Stacked results have `count` rows."""
    trips = simplify(dims.maximum(count, 0))
    results = while_loop([0, *initial], lambda i, *_: i < trips, lambda i, *rest: [i + 1, *body(i, *rest)], stacked)[1:]
    with trusted():
        return results[: len(initial)] + [reshape(rows, (trips, *rows.shape[1:])) for rows in results[len(initial) :]]
