"""The one way a pass changes a Graph: by building it again through the Builder."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from anyshape import builder as b
from anyshape import dims, prims
from anyshape.dims import Dim, Symbol
from anyshape.ir import Block, Graph, Node, Value
from anyshape.passes.dead_code import remove_dead_code

Rule = Callable[[Node, "Rebuilder"], Sequence[Value] | Value | None]
"""Given a node of the old graph, builds what replaces its results, or returns None to keep it."""


def rebuild(graph: Graph, *rules: Rule) -> Graph:
    """A new graph with the first rule that applies applied to each node, and dead code removed.

    Each guard moves up to where its symbols are defined, so that every type is simplified by all the facts that hold
    for it. Rules build without guards: the old graph's are kept, and cover whatever is equivalent.
    """
    graph = remove_dead_code(graph)
    with b.Builder(), b.trusted():
        params = [Value(value.type) for value in graph.block.params]
        b.current().input_names.update(zip(params, graph.input_names, strict=True))
        results = Rebuilder(graph, rules).block(graph.block, params)
        return remove_dead_code(dataclasses.replace(graph, block=b.current().scope.block(params, results)))


class Rebuilder:
    """What a rule can ask: the new form of an old value or extent, and how often an old value is used."""

    def __init__(self, graph: Graph, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._values: dict[Value, Value] = {}
        self._symbols: dict[Symbol, Dim] = {}
        blocks = [graph.block, *(region for node in graph.block.walk() for region in node.regions)]
        self.use_count = Counter(x for node in graph.block.walk() for x in node.operands)
        self.use_count.update(x for block in blocks for x in block.results)

    def __getitem__(self, old: Value) -> Value:
        return self._values[old]

    def dim(self, old: Dim) -> Dim:
        return b.simplify(dims.substitute(old, self._symbols))

    def operands(self, node: Node) -> list[Value]:
        return [self._values[x] for x in node.operands]

    def block(self, block: Block, params: Sequence[Value]) -> list[Value]:
        self._values.update(zip(block.params, params, strict=True))
        position = {symbol: i for i, node in enumerate(block.nodes) for symbol in node.prim.defines}
        guards: dict[int, list[dims.Requirement]] = {}
        for node in block.nodes:
            if isinstance(node.prim, prims.Guard):
                requirement = node.prim.requirement
                last_defined = max((position.get(s, -1) for s in requirement.symbols), default=-1)
                guards.setdefault(last_defined, []).append(requirement)
        for i in range(-1, len(block.nodes)):
            if i >= 0 and not isinstance((node := block.nodes[i]).prim, prims.Guard):
                with b.origin(node.origin):
                    self._values.update(zip(node.results, self._node(node), strict=True))
            for requirement in guards.get(i, ()):
                b.current().guard(requirement.map_dims(lambda e: dims.substitute(e, self._symbols)))
        return [self._values[x] for x in block.results]

    def _node(self, node: Node) -> Sequence[Value]:
        for rule in self._rules:
            replacement = rule(node, self)
            if replacement is not None:
                return [replacement] if isinstance(replacement, Value) else replacement
        prim, operands = node.prim, self.operands(node)
        if isinstance(prim, prims.If):
            return self._branch(node, prim)
        if isinstance(prim, prims.While):
            return self._loop(node, prim, operands)
        if isinstance(prim, prims.Read) and (known := b.dims_of(operands[0])) is not None:
            self._symbols.update(zip(prim.symbols, known.ravel(), strict=True))
            return ()
        made = b.current().emit(prim.map_dims(self.dim), operands)
        defined = made.shape if isinstance(made, Value) else [symbol.dim for symbol in made.prim.defines]
        self._symbols.update((old, new) for old, new in zip(prim.defines, defined, strict=False) if old.dim is not new)
        return (made,) if isinstance(made, Value) else made.results

    def _branch(self, node: Node, prim: prims.If) -> Sequence[Value]:
        def arm(index: int) -> list[Value | Dim]:
            return [*self.block(node.regions[index], ()), *map(self.dim, prim.yields[index])]

        results = b.cond(self.dim(prim.condition), partial(arm, 0), partial(arm, 1))
        self._symbols.update(zip(prim.symbols, results[len(node.results) :], strict=True))
        return results[: len(node.results)]

    def _loop(self, node: Node, prim: prims.While, operands: list[Value]) -> Sequence[Value]:
        builder, initial, condition = b.current(), tuple(map(self.dim, prim.initial)), self.dim(prim.condition)
        types = tuple(t.map_dims(self.dim) for t in prim.types)
        params = [Value(t) for t in types]
        at_entry = dict(zip(prim.symbols, initial, strict=True))
        entered = b.simplify(dims.substitute(condition, at_entry))
        if entered != 0:
            try:
                with builder.region(condition) as scope:
                    results = self.block(node.regions[0], params)
                    following = tuple(map(self.dim, prim.following))
            except b.Contradiction as contradiction:
                b.forbid(entered, contradiction)
            else:
                made = builder.emit(
                    prims.While(condition, types, prim.symbols, initial, following),
                    operands,
                    [scope.block(params, results)],
                )
                assert isinstance(made, Node)
                return made.results
        self._symbols.update(at_entry)
        return operands
