"""The rules that every Graph keeps."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from anyshape.dims import FALSE, Symbol
from anyshape.errors import InternalError
from anyshape.ir.graph import Block, Graph, Node
from anyshape.ir.printer import format_graph
from anyshape.ir.value import Value

_CONTEXT_LINES = 12


def verify_graph(graph: Graph, allowed: Callable[[Node], bool] = lambda node: True) -> None:
    """Check definitions, and each node against its shape rule. `allowed` rejects what a stage must have removed."""

    def fail(node: Node | None, problem: str) -> NoReturn:
        lines = format_graph(graph, node).splitlines()
        at = next((i for i, line in enumerate(lines) if line.endswith("<-- here")), len(lines))
        raise InternalError("\n".join([f"invalid graph: {problem}", *lines[max(0, at - _CONTEXT_LINES) : at + 3]]))

    def check(block: Block, values: set[Value], symbols: set[Symbol], owner: Node | None) -> None:
        values = values | set(block.params)
        for node in block.nodes:
            if not allowed(node):
                fail(node, f"{node.prim.name} must be gone by this stage")
            if not values.issuperset(node.operands):
                fail(node, "an operand is used before it is defined")
            symbols.update(node.prim.defines)
            inner = set(symbols)
            for region in node.regions:
                check(region, values, scope := set(symbols), node)
                inner |= scope
            if missing := node.prim.symbols_used() - inner:
                fail(node, f"the symbols {sorted(s.name for s in missing)} are used before they are defined")
            inferred = node.prim.infer(*(operand.type for operand in node.operands))
            if any(requirement.holds == FALSE for requirement in inferred.requirements) and not inferred.types:
                fail(node, "the operands break the shape rule")
            if [(t.dtype, t.rank) for t in inferred.types] != [(v.dtype, v.rank) for v in node.results]:
                fail(node, f"the shape rule gives {inferred.types}")
            if any(not d.symbols <= symbols for result in node.results for d in result.type.shape):
                fail(node, "a result's extent uses a symbol that is out of scope")
            values.update(node.results)
        if not values.issuperset(block.results):
            fail(owner, "a result is not defined")

    inputs = {s for value in graph.block.params for extent in value.type.shape for s in extent.symbols}
    check(graph.block, set(), inputs, None)
