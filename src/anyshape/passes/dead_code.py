"""Removes what no output and no guard needs."""

from __future__ import annotations

import dataclasses

from anyshape import prims
from anyshape.dims import Symbol
from anyshape.ir import Block, Graph, Node, Value


def remove_dead_code(graph: Graph) -> Graph:
    """Prunes the graph's blocks in place; what stays is unchanged."""
    _prune(graph.block, set())
    return graph


def _guards(node: Node) -> bool:
    return isinstance(node.prim, prims.Guard) or any(
        _guards(inner) for region in node.regions for inner in region.nodes
    )


def _prune(block: Block, symbols: set[Symbol]) -> None:
    live: set[Value] = set(block.results)
    kept = []
    for node in reversed(block.nodes):
        if live.isdisjoint(node.results) and symbols.isdisjoint(node.prim.defines) and not _guards(node):
            continue
        if isinstance(node.prim, prims.If):
            _drop_unused_results(node, node.prim, live)
        symbols |= node.prim.symbols_used()
        symbols.update(s for result in node.results for extent in result.type.shape for s in extent.symbols)
        for region in node.regions:
            _prune(region, symbols)
        live.update(node.uses())
        kept.append(node)
    block.nodes = kept[::-1]


def _drop_unused_results(node: Node, prim: prims.If, live: set[Value]) -> None:
    used = [i for i, result in enumerate(node.results) if result in live]
    node.prim = dataclasses.replace(prim, types=tuple(prim.types[i] for i in used))
    node.results = tuple(node.results[i] for i in used)
    for region in node.regions:
        region.results = tuple(region.results[i] for i in used)
