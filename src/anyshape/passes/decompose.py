"""Replaces composites by their decompositions."""

from __future__ import annotations

from collections.abc import Callable

from anyshape import prims
from anyshape.ir import Graph, Node, Value
from anyshape.passes.rebuild import Rebuilder, rebuild


def decompose(graph: Graph, keep: Callable[[Node], bool] = lambda node: False) -> Graph:
    """Decompose every composite but those that `keep` accepts, including any that a decomposition builds."""

    def doomed(node: Node) -> bool:
        return isinstance(node.prim, prims.Composite) and not keep(node)

    def rule(node: Node, new: Rebuilder) -> tuple[Value, ...] | None:
        if isinstance(node.prim, prims.Composite) and doomed(node):
            return node.prim.map_dims(new.dim).decompose(*new.operands(node))
        return None

    while any(map(doomed, graph.block.walk())):
        graph = rebuild(graph, rule)
    return graph
