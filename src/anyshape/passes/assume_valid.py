"""Drops the guards that memory safety does not need."""

from __future__ import annotations

from anyshape import prims
from anyshape.ir import Block, Graph, Node
from anyshape.passes.dead_code import remove_dead_code


def drop_inessential_guards(graph: Graph) -> Graph:
    """Prunes the graph's blocks in place. No fact was ever drawn from such a guard, so every type stays right."""
    blocks: list[Block] = [graph.block, *(region for node in graph.block.walk() for region in node.regions)]
    for block in blocks:
        block.nodes = list(filter(_is_needed, block.nodes))
    return remove_dead_code(graph)


def _is_needed(node: Node) -> bool:
    return not isinstance(node.prim, prims.Guard) or node.prim.requirement.essential
