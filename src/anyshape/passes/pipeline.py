"""The order of the target-independent passes."""

from __future__ import annotations

from collections.abc import Callable

from anyshape.ir import Graph, verify_graph
from anyshape.passes.attention import recognise_attention
from anyshape.passes.convolutions import simplify_convolutions
from anyshape.passes.log_softmax import sharpen_log_softmax
from anyshape.passes.one_hot import look_up_one_hot_products
from anyshape.passes.quantized_products import quantize_products
from anyshape.passes.rebuild import rebuild
from anyshape.passes.reciprocals import use_reciprocals
from anyshape.passes.requantization import shorten_requantization
from anyshape.passes.shared_heads import share_heads

PASSES: list[Callable[[Graph], Graph]] = [
    rebuild,
    quantize_products,
    simplify_convolutions,
    shorten_requantization,
    recognise_attention,
    share_heads,
    look_up_one_hot_products,
    use_reciprocals,
    sharpen_log_softmax,
]


def optimize(graph: Graph) -> Graph:
    for transform in PASSES:
        graph = transform(graph)
    verify_graph(graph)
    return graph
