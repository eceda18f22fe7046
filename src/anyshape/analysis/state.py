"""Pairing inputs with the outputs that feed them, within a method or across several, and how that state starts."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, product
from typing import NamedTuple

from anyshape import builder as b
from anyshape import dims, prims
from anyshape.containers import Container, grouped
from anyshape.dims import Dim, Facts, Symbol
from anyshape.errors import InvalidModel
from anyshape.ir import Array, Graph, Sharing, TensorType, Value

_Named = tuple[str, Value]


class StatePair(NamedTuple):
    """An entry of `state=`, with the methods in which to look for its input and for its output.

    Each `*` in the output's name stands for what the same `*` matched in the input's.
    """

    input: str
    output: str
    takers: Sequence[str]
    givers: Sequence[str]


def share_state(graphs: Mapping[str, Graph], pairs: Sequence[StatePair]) -> dict[str, Graph]:
    """Adds the pairs to those of the graphs, where a front end may have named an input or an output that one lacks.

    A method with both ends of a pair carries that state. One with only the input reads it, and one with only the output
    writes it.
    """
    taken = {method: set(graph.state).intersection(graph.input_names) for method, graph in graphs.items()}
    given = {method: {n: y for n, y in g.state.items() if y in g.output_names} for method, g in graphs.items()}
    for pair in pairs:
        for taker, giver, parts in _matches(graphs, pair):
            taken[taker].update(parts)
            given[giver].update(parts)
    carried = {name for method in graphs for name in given[method] if name in taken[method]}
    shared = {}
    for method, graph in graphs.items():
        state = {name: output for name, output in given[method].items() if name in taken[method]}
        writes = {name: output for name, output in given[method].items() if name not in state}
        reads = frozenset(taken[method] - state.keys())
        shared[method] = dataclasses.replace(graph, state=state, sharing=Sharing(reads, reads - carried, writes))
    if len(graphs) > 1:
        _check_agreement(shared)
    return shared


def _matches(graphs: Mapping[str, Graph], pair: StatePair) -> list[tuple[str, str, dict[str, str]]]:
    """Each method that takes some state of the pair, with one that gives it, and the tensors that it is made of."""
    inputs = {
        m: _by_name(graphs[m], [x for x in graphs[m].inputs if x[0] not in graphs[m].initial]) for m in pair.takers
    }
    outputs = {m: _by_name(graphs[m], graphs[m].outputs) for m in pair.givers}
    input_names, output_names = (list(dict.fromkeys(chain(*side.values()))) for side in (inputs, outputs))
    found = []
    for name, output in _expand(pair.input, pair.output, input_names):
        if output not in output_names:
            raise b.unknown_name("output", output, output_names)
        for taker, giver in product(inputs, outputs):
            if name not in inputs[taker] or output not in outputs[giver]:
                continue
            (given, given_parts), (fed, fed_parts) = inputs[taker][name], outputs[giver][output]
            parts = list(zip(given_parts, fed_parts, strict=False))
            alike = given == fed or (isinstance(given, TensorType) and isinstance(fed, TensorType))
            if not alike or not all(_can_feed(y.type, x.type) for (_, x), (_, y) in parts):
                raise InvalidModel(f"output '{output}' is {fed}, so it cannot be the state of input '{name}', {given}")
            found.append((taker, giver, {part: source for (part, _), (source, _) in parts}))
    return found


def state_values(graph: Graph) -> dict[str, Value]:
    """Each state that the method meets, as its input, or else as its output."""
    inputs, outputs = dict(graph.inputs), dict(graph.outputs)
    taken = {name: x for name, x in inputs.items() if name in graph.state or name in graph.sharing.reads}
    return taken | {name: outputs[output] for name, output in graph.sharing.writes.items()}


def _check_agreement(graphs: Mapping[str, Graph]) -> None:
    first: dict[str, tuple[str, TensorType]] = {}
    for method, graph in graphs.items():
        feeding = Counter([*graph.state.values(), *graph.sharing.writes.values()])
        for output in (output for output, count in feeding.items() if count > 1):
            raise InvalidModel(
                f"output '{output}' of '{method}' feeds several states, which other methods could not share"
            )
        for name, x in state_values(graph).items():
            other, held = first.setdefault(name, (method, x.type))
            both = f"'{other}' and '{method}' share the state '{name}'"
            if (held.dtype, held.rank) != (x.dtype, x.rank):
                raise InvalidModel(f"{both}, but it is {held} in one and {x.type} in the other")
            if other != method and not _same_start(graphs[other].initial.get(name), graph.initial.get(name)):
                raise InvalidModel(f"{both}, but they start it with different values; rename it in one of them")


def _same_start(a: Array | None, c: Array | None) -> bool:
    return a is c if a is None or c is None else a.shape == c.shape and a.tobytes() == c.tobytes()


def _by_name(graph: Graph, tensors: list[_Named]) -> dict[str, tuple[TensorType | Container, tuple[_Named, ...]]]:
    """The type and the parts of each input or output."""
    found: dict[str, tuple[TensorType | Container, tuple[_Named, ...]]] = {}
    for whole, parts in grouped(tensors, lambda named: graph.containers.get(named[0])):
        name, held = whole or (parts[0][0], parts[0][1].type)
        found[name] = held, parts
    return found


def _can_feed(fed: TensorType, given: TensorType) -> bool:
    sizes_differ = any(dims.eq(m, n) == 0 for m, n in zip(given.shape, fed.shape, strict=False) if not m.terms)
    return given.dtype is fed.dtype and given.rank == fed.rank and not sizes_differ


def _expand(pattern: str, template: str, names: list[str]) -> list[tuple[str, str]]:
    if pattern in names:
        return [(pattern, template)]
    if pattern.count("*") != template.count("*"):
        raise InvalidModel(f"the state '{pattern}={template}' must have as many '*' on one side as on the other")
    expression = re.compile("(.*)".join(map(re.escape, pattern.split("*"))), re.DOTALL)
    first, *literals = template.split("*")
    matches = list(filter(None, map(expression.fullmatch, names)))
    if not matches:
        raise b.unknown_name("input", pattern, names)
    return [(m[0], first + "".join(map(str.__add__, m.groups(), literals))) for m in matches]


class Start(NamedTuple):
    """An extent of state before the first call: that of `source`, an input and its axis, or else `extent`."""

    extent: int
    source: tuple[int, int] | None = None


def starting_shapes(graph: Graph) -> dict[str, list[Start]]:
    """State starts empty along an axis that calls change. One that they keep, such as a batch, follows the inputs.

    If no input has it, as with the capacity of a sliding cache, it is the least that the model allows.
    """
    places: dict[Symbol, tuple[int, int]] = {}
    state = graph.state.keys() | graph.sharing.reads
    for index, (name, value) in enumerate(graph.inputs):
        for axis, extent in enumerate(value.type.shape):
            if name not in state and extent.symbol is not None:
                places.setdefault(extent.symbol, (index, axis))
    conditions = [node.prim.requirement.holds for node in graph.block.walk() if isinstance(node.prim, prims.Guard)]
    facts = Facts()
    for node in graph.block.nodes:
        if isinstance(node.prim, prims.Guard):
            facts.assume(node.prim.requirement.holds)
    inputs, outputs = dict(graph.inputs), dict(graph.outputs)
    starts = {name: list(map(Start, array.shape)) for name, array in graph.initial.items()}
    for name in state - starts.keys():
        following = outputs[graph.state[name]] if name in graph.state else inputs[name]
        pairs = zip(inputs[name].type.shape, following.type.shape, strict=True)
        starts[name] = [_start(before, after, places, conditions, facts) for before, after in pairs]
    for whole, parts in grouped(graph.input_names, graph.containers.get):
        for name in starts.keys() & parts if whole else ():  # A text is never empty.
            bounded = zip(starts[name], inputs[name].type.shape, strict=True)
            starts[name] = [start._replace(extent=max(start.extent, extent.lo)) for start, extent in bounded]
    return starts


def _start(
    before: Dim, after: Dim, places: Mapping[Symbol, tuple[int, int]], conditions: list[Dim], facts: Facts
) -> Start:
    own = before.symbol
    if own is None:
        return Start(before.value or 0)
    if own in places:
        return Start(max(own.lo, 1), places[own])
    for holds in conditions:
        if own in holds.symbols and len(others := holds.symbols - {own}) == 1:
            (other,) = others
            if other in places and _equates(holds, own, other):
                return Start(max(own.lo, 1), places[other])
    if facts.prove(dims.eq(before, after)) and (least := facts.bounds(before)[0]) > 0:
        return Start(least)
    broadcast = dims.operands_of("bcast", after)
    if before in broadcast:
        return Start(max(own.lo, 1), next((place for s, place in places.items() if s.dim in broadcast), None))
    return Start(0)


def _equates(holds: Dim, a: Symbol, c: Symbol) -> bool:
    """Whether the condition, however it is spelt, lets two extents above 1 be equal and nothing else."""
    return all(dims.evaluate(holds, {a: m, c: n}) == (m == n) for m in (2, 3, 6) for n in (2, 3, 6))
