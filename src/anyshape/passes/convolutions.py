"""Folds what surrounds a convolution or a pool into it."""

from __future__ import annotations

import dataclasses
import math
import operator

import numpy as np

from anyshape import builder as b
from anyshape import prims
from anyshape.composites.integer_convolution import integer_conv
from anyshape.composites.pool import AveragePool, MaxPool, Pool
from anyshape.composites.quantized import quantized_form
from anyshape.dtypes import F32, I8, U8
from anyshape.ir import Array, Graph, Node, Value
from anyshape.passes.rebuild import Rebuilder, rebuild

_MOST_INTEGER_DEPTH = 1 << 15  # this many products of differences of bytes fit in int32
_FEW_FILTERS = 8


def simplify_convolutions(graph: Graph) -> Graph:
    if not any(isinstance(node.prim, prims.Conv | Pool) for node in graph.block.walk()):
        return graph
    return rebuild(graph, _window, _Scaling().fold)


def _window(node: Node, new: Rebuilder) -> Value | None:
    if not isinstance(node.prim, prims.Conv | Pool):
        return None
    x, *rest = new.operands(node)
    prim, x = _absorb_padding(node.prim.map_dims(new.dim), x)
    if isinstance(prim, Pool):
        return b.emit(prim, x)
    quantized = _on_integers(prim, x, *rest)
    return _spread_multiplier(prim, x, *rest) if quantized is None else quantized


def _absorb_padding(prim: prims.Conv | Pool, x: Value) -> tuple[prims.Conv | Pool, Value]:
    """A Pad with what the window would pad with becomes part of the window."""
    pad, window = x.prim, prim.window
    if not isinstance(pad, prims.Pad) or any(amount != 0 for amount in pad.before[:2] + pad.after[:2]):
        return prim, x
    source, fill = x.operands
    neutral = prims.identity_of("max" if isinstance(prim, MaxPool) else "add", x.dtype)
    if b.splat_of(fill) != neutral or not all(b.prove(extent >= 1) for extent in source.shape[2:]):
        return prim, x
    if isinstance(prim, Pool) and prim.ceil_mode:
        return prim, x
    if isinstance(prim, AveragePool) and not prim.count_include_pad:
        if any(amount != 0 for amount in window.before + window.after):
            return prim, x
        prim = dataclasses.replace(prim, count_include_pad=True)
    before, after = map(operator.add, window.before, pad.before[2:]), map(operator.add, window.after, pad.after[2:])
    window = dataclasses.replace(window, before=tuple(before), after=tuple(after))
    return dataclasses.replace(prim, window=window), source


def _on_integers(conv: prims.Conv, x: Value, weights: Value) -> Value | None:
    """A Conv of two dequantised tensors, as a scaled Conv of their bytes. Small groups are quicker in floats."""
    if conv.groups > 1 or x.dtype.arithmetic is not F32:
        return None
    activations, filters = quantized_form(x), quantized_form(weights)
    if activations is None or filters is None or b.constant_of(filters.steps) is None:
        return None
    are_bytes = {activations.steps.dtype, filters.steps.dtype} <= {I8, U8}
    is_short = math.prod(map(int, weights.shape[1:])) <= _MOST_INTEGER_DEPTH
    if not (are_bytes and is_short and activations.varies_only_along() and filters.varies_only_along(0)):
        return None
    sums = integer_conv(
        activations.steps, filters.steps, activations.zero_point, b.flatten(filters.zero_point), conv.window
    )
    scale = b.cast(activations.scale, F32) * b.swapaxes(b.cast(filters.scale, F32), 0, 1)
    return b.cast(b.cast(sums, F32) * scale, x.dtype)


def _spread_multiplier(conv: prims.Conv, x: Value, weights: Value) -> Value:
    """A few filters for each channel become one each for repeated channels, which is a depthwise Conv."""
    multiplier = (weights.shape[0] // conv.groups).value
    if conv.groups > 1 and weights.shape[1] == 1 and multiplier is not None and 1 < multiplier <= _FEW_FILTERS:
        repeated = b.broadcast_to(b.unsqueeze(x, 2), (*x.shape[:2], multiplier, *x.shape[2:]))
        x, conv = b.flatten(repeated, 1, 3), prims.Conv(conv.window, conv.groups * multiplier)
    return b.emit(conv, x, weights)


def _per_channel(x: Value) -> Array | None:
    """One finite number for each position on axis 1, or one for all, if that is all that `x` holds."""
    known = b.constant_of(x.operands[0] if isinstance(x.prim, prims.Broadcast) else x)
    if known is None or known.size not in (1, known.shape[1]) or not np.isfinite(known).all():
        return None
    return known.ravel()


class _Scaling:
    """Gathers the scales and shifts that follow a Conv, such as a batch norm's, into its filters and one bias."""

    def __init__(self) -> None:
        self._biased: dict[Value, tuple[Value, Array]] = {}
        """For an old value, the new Conv and the bias that add up to it."""

    def fold(self, node: Node, new: Rebuilder) -> Value | None:
        if node.prim not in (prims.Map("add"), prims.Map("mul")) or node.results[0].dtype is not F32:
            return None
        for old, other in (node.operands, node.operands[::-1]):
            conv, bias = self._biased.get(old, (new[old], np.zeros(1, np.float32)))
            is_free = isinstance(conv.prim, prims.Conv) and (old in self._biased or isinstance(old.prim, prims.Conv))
            if is_free and new.use_count[old] == 1 and (term := _per_channel(new[other])) is not None:
                is_scale = node.prim == prims.Map("mul")
                with np.errstate(over="ignore", under="ignore"):
                    bias = bias * term if is_scale else bias + term
                    scaled = _scaled(conv, term) if is_scale else conv
                if scaled is None or not np.isfinite(bias).all():
                    return None
                self._biased[node.results[0]] = scaled, bias
                return scaled + b.constant(bias.reshape(-1, *[1] * (conv.rank - 2))) if bias.any() else scaled
        return None


def _scaled(conv: Value, scales: Array) -> Value | None:
    x, weights = conv.operands
    if (filters := b.constant_of(weights)) is None:
        return None
    filters = filters * scales.reshape(-1, *[1] * (conv.rank - 1))
    assert conv.node is not None
    with b.origin(conv.node.origin):
        return b.emit(conv.node.prim, x, b.constant(filters)) if np.isfinite(filters).all() else None
