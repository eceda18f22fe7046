"""Multiplies by a reciprocal where a division is repeated, and its last bit cannot be seen.

That moves a quotient by at most one unit in the last place. It is done only where the quotient goes on to a product
or an activation whose own error is larger: never to an output, a comparison or a rounding.
"""

from __future__ import annotations

from anyshape import builder as b
from anyshape import prims
from anyshape.composites.attention import Attention
from anyshape.composites.pool import AveragePool, MaxPool
from anyshape.dtypes import F32
from anyshape.ir import Block, Graph, Node, Value
from anyshape.passes.rebuild import Rebuilder, rebuild

_ACTIVATIONS = ("erf", "tanh", "sigmoid")
_CONTINUOUS = ("add", "sub", "mul", "div", "neg", "min", "max", "sqrt")
_PASSING = (*prims.VIEWS, prims.Concat, prims.Pad, prims.Gather, prims.Reduce, AveragePool, MaxPool)


def _mark_exact(block: Block, exact: set[Value]) -> None:
    exact.update(block.results)
    for node in reversed(block.nodes):
        for region in node.regions:
            _mark_exact(region, exact)
        prim = node.prim
        function = prim.function if isinstance(prim, prims.Map) else None
        if isinstance(prim, prims.Matmul | prims.Conv | Attention) or function in _ACTIVATIONS:
            continue
        if not (isinstance(prim, _PASSING) or function in _CONTINUOUS) or node.results[0] in exact:
            exact.update(node.operands)


def _has_normal_reciprocal(x: Value) -> bool:
    """Or else is 0, infinite or NaN, for which multiplying and dividing agree."""
    number = b.splat_of(x)
    return x.prim == prims.Map("sqrt") if number is None else 2.0**-126 < abs(number) < 2.0**126


def use_reciprocals(graph: Graph) -> Graph:
    exact: set[Value] = set()
    _mark_exact(graph.block, exact)

    def applies(node: Node) -> bool:
        if node.prim != prims.Map("div") or node.results[0].dtype is not F32 or node.results[0] in exact:
            return False
        divisor = node.operands[1]
        return isinstance(divisor.prim, prims.Broadcast) and _has_normal_reciprocal(divisor.operands[0])

    def rule(node: Node, new: Rebuilder) -> Value | None:
        return new[node.operands[0]] * (1 / new[node.operands[1]]) if applies(node) else None

    return rebuild(graph, rule) if any(map(applies, graph.block.walk())) else graph
