"""Gives a spelt-out log-softmax the accuracy of the operator."""

from __future__ import annotations

from anyshape import prims
from anyshape.composites.normalization import log_sum_shifted
from anyshape.ir import Graph, Node, Value
from anyshape.passes.rebuild import Rebuilder, rebuild


def _match(node: Node) -> tuple[Value, tuple[int, ...]] | None:
    """`x - max(x)` and the axes, if the node is `log(sum(exp(x - max(x))))`."""
    if node.prim != prims.Map("log"):
        return None
    (total,) = node.operands
    if not isinstance(total.prim, prims.Reduce) or total.prim.combine != "add":
        return None
    (powers,) = total.operands
    if powers.prim != prims.Map("exp") or powers.operands[0].prim != prims.Map("sub"):
        return None
    x, peak = powers.operands[0].operands
    peak = peak.operands[0] if isinstance(peak.prim, prims.Broadcast) else peak
    if peak.prim != prims.Reduce("max", total.prim.axes) or peak.operands[0] is not x:
        return None
    return powers.operands[0], total.prim.axes


def _rule(node: Node, new: Rebuilder) -> Value | None:
    found = _match(node)
    return None if found is None else log_sum_shifted(new[found[0]], found[1])


def sharpen_log_softmax(graph: Graph) -> Graph:
    return rebuild(graph, _rule) if any(map(_match, graph.block.walk())) else graph
