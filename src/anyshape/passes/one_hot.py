"""Replaces a one-hot encoding times a table by a look-up in that table."""

from __future__ import annotations

import numpy as np

from anyshape import builder as b
from anyshape import prims
from anyshape.dtypes import I64
from anyshape.ir import Graph, Node, Value
from anyshape.passes.rebuild import Rebuilder, rebuild


def _encoded(x: Value) -> Value | None:
    """The integers that `x` is 1 at, along its last axis, which they lack."""
    chosen = x.prim == prims.Map("select") and [b.splat_of(v) for v in x.operands[1:]] == [1, 0]
    if not (chosen or isinstance(x.prim, prims.Cast)) or x.operands[0].prim != prims.Map("eq"):
        return None
    sides = [v.operands[0] if isinstance(v.prim, prims.Broadcast) else v for v in x.operands[0].operands]
    for labels, classes in (sides, sides[::-1]):
        if labels.dtype.is_integer and labels.type.shape[-1] == 1 and isinstance(classes.prim, prims.Constant):
            numbers = classes.prim.data.array
            along_last = x.type.shape[-1] == numbers.size == numbers.shape[-1]
            if along_last and np.array_equal(numbers.ravel(), np.arange(numbers.size)):
                return labels
    return None


def _labels(node: Node) -> Value | None:
    if not isinstance(node.prim, prims.Matmul) or node.operands[1].rank != 2:
        return None
    labels, table = _encoded(node.operands[0]), node.operands[1].prim
    # The product multiplies every other row by 0, which only a finite row survives.
    if labels is not None and isinstance(table, prims.Constant) and np.isfinite(table.data.array).all():
        return labels
    return None


def look_up_one_hot_products(graph: Graph) -> Graph:
    def rule(node: Node, new: Rebuilder) -> Value | None:
        if (found := _labels(node)) is None:
            return None
        encoding, table = new.operands(node)
        labels = b.broadcast_to(b.cast(new[found], I64), (*encoding.shape[:-1], 1))
        rows = b.take(table, b.squeeze(labels, -1), 0, checked=False)
        return b.where((labels >= 0) & (labels < table.shape[0]), rows, 0)

    return rebuild(graph, rule) if any(_labels(node) is not None for node in graph.block.walk()) else graph
