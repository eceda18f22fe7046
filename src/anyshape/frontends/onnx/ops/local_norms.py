"""Normalisations that have no learnt parameters."""

from __future__ import annotations

from anyshape import builder as b
from anyshape.composites.activations import rounded_once
from anyshape.errors import Unsupported
from anyshape.frontends.onnx.registry import operator
from anyshape.ir import Value

_WIDEST = 4096


@operator("LRN")
@rounded_once
def local_response_norm(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    if x.rank < 2 or size < 1:
        raise b.reject(f"normalises {x.type} over {size} channels")
    if size > _WIDEST:
        raise Unsupported(f"{b.current().origin} normalises over {size} channels, and the limit is {_WIDEST}")
    before, after = ([amount * (axis == 1) for axis in range(x.rank)] for amount in ((size - 1) // 2, size // 2))
    squares = b.pad(x * x, before, after)
    first, *rest = (b.narrow(squares, 1, offset, x.shape[1]) for offset in range(size))
    return x / (sum(rest, first) * (alpha / size) + bias) ** beta


@operator("LpNormalization")
@rounded_once
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    if p not in (1, 2):
        raise b.reject(f"has p = {p}, which must be 1 or 2")
    total = b.reduce("add", x * x if p == 2 else b.absolute(x), axis, keepdims=True)
    return b.where(b.equal(total, 0), 0, x / (b.sqrt(total) if p == 2 else total))
