"""Rewrites whatever no routine takes into operations that generated kernels can run."""

from __future__ import annotations

from functools import partial

import numpy as np

from anyshape import builder as b
from anyshape import prims
from anyshape.composites.convolution import conv_by_matmul
from anyshape.composites.integer_convolution import IntegerConv
from anyshape.composites.quantized import BlockMatmul, IntegerMatmul
from anyshape.ir import Array, Graph, Node, Value, verify_graph
from anyshape.passes.rebuild import Rebuilder, rebuild
from anyshape.targets.cpu.halves import widen_layers
from anyshape.targets.cpu.machine import Machine
from anyshape.targets.cpu.narrow import narrow_tables
from anyshape.targets.cpu.routines import routine_for
from anyshape.targets.cpu.routines.byte_convolution import lower_integer_conv
from anyshape.targets.cpu.routines.byte_matmul import lower_integer_matmul

_PRODUCTS = (prims.Matmul, prims.Conv)


def legalize(graph: Graph, machine: Machine) -> Graph:
    """A graph in which a routine takes every composite, Matmul and Conv."""
    graph = widen_layers(graph)
    while True:
        weights = _Weights(graph)
        if not any(weights.pending(node) or not _is_legal(node) for node in graph.block.walk()):
            break
        on_bytes = (partial(rule, machine) for rule in (lower_integer_matmul, lower_integer_conv))
        graph = rebuild(graph, weights.evaluate, *on_bytes, _lower)
    graph = narrow_tables(graph, machine)
    verify_graph(graph, _is_legal)
    return graph


def _is_legal(node: Node) -> bool:
    return not isinstance(node.prim, (prims.Composite, *_PRODUCTS)) or routine_for(node) is not None


def _lower(node: Node, new: Rebuilder) -> tuple[Value, ...] | Value | None:
    if _is_legal(node):
        return None
    prim, operands = node.prim.map_dims(new.dim), new.operands(node)
    if isinstance(prim, prims.Composite):
        return prim.decompose(*operands)
    if isinstance(prim, prims.Conv):
        return conv_by_matmul(operands[0], operands[1], prim.window, prim.groups)
    dtype = operands[0].dtype
    left, right = (b.cast(x, dtype.arithmetic) for x in operands)
    return b.cast(b.reduce("add", b.unsqueeze(left, -1) * b.unsqueeze(right, -3), -2), dtype)


class _Weights:
    """Evaluates the constant operands of products that the Builder left alone because they grow, such as a cast."""

    def __init__(self, graph: Graph) -> None:
        self._known: set[Value] = set()
        self._arrays: dict[Value, Array] = {}
        for node in graph.block.walk():
            pure = isinstance(node.prim, prims.Constant) or (node.prim.foldable and not node.regions)
            if pure and self._known.issuperset(node.operands) and not node.symbols_used():
                self._known.update(node.results)

    def pending(self, node: Node) -> list[Value]:
        """The operands that should become constants. One that is broadcast would only repeat itself."""
        if not isinstance(node.prim, (*_PRODUCTS, BlockMatmul, IntegerMatmul, IntegerConv)):
            return []
        kept = prims.Constant if isinstance(node.prim, prims.Conv) else (prims.Constant, prims.Broadcast)
        return [x for x in node.operands[1:] if x in self._known and not isinstance(x.prim, kept)]

    def evaluate(self, node: Node, new: Rebuilder) -> Value | None:
        pending = self.pending(node)
        if not pending:
            return None
        for x in pending:
            if x not in self._arrays:
                self._arrays[x] = _evaluated(x)
        operands = [b.constant(self._arrays[x]) if x in pending else new[x] for x in node.operands]
        return b.emit(node.prim.map_dims(new.dim), *operands)


def _evaluated(root: Value) -> Array:
    arrays: dict[Value, Array] = {}
    stack = [root]
    while stack:
        x = stack[-1]
        if missing := [operand for operand in x.operands if operand not in arrays]:
            stack += missing
        elif stack.pop() not in arrays:
            assert x.prim is not None
            with np.errstate(all="ignore"):
                arrays[x] = np.asarray(x.prim.evaluate(*(arrays[operand] for operand in x.operands)))
    return arrays[root]
