"""Scaled dot-product attention, and rotary position embedding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar

from anyshape import builder as b
from anyshape import dims, prims
from anyshape.composites.masking import Masking, causal_mask
from anyshape.composites.normalization import softmax
from anyshape.composites.region import Region
from anyshape.dims import ONE, Dim, DimLike
from anyshape.dtypes import BF16, F16, F32
from anyshape.ir import Inference, TensorType, Value, gives, invalid, needs

Zeroed: TypeAlias = Literal["none", "masked", "nan"]
"""Which rows of weights become 0 instead of NaN: none, those whose every score is -inf, or all that would be NaN."""

_STORED = (F16, BF16)
_T = TypeVar("_T")


@dataclass(frozen=True)
class Attention(prims.Composite):
    """`weights(softmax(scores(scale * q @ k.T))) @ v`, for q `[B, H, S, D]`, k `[B, G, T, D]` and v `[B, G, T, E]`.

    G divides H. Beside float32 queries, the keys and values may have 16 bits, so that a cache is never widened whole.
    If it `has_sinks`, a tensor `[B, H, S, 1]` follows: one more score in each softmax, which has no value.
    Then come the operands of the two regions. All have one shape, which flattens to `[B, H, S, T]`, and of which
    the last `key_axes` axes make up T. The region `weights` must be linear, since it may precede the normalisation.
    If it `skips_masked`, a target may take masked keys and values for 0, as `Graph.tame_masked_keys` allows.
    """

    scale: float
    scores: Region | None = None
    weights: Region | None = None
    zeroed: Zeroed = "none"
    has_sinks: bool = False
    key_axes: int = 1
    skips_masked: bool = False

    def split(self, operands: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T], Sequence[_T]]:
        """What follows q, k and v: the sinks if there are any, and the operands of `scores` and of `weights`."""
        first = 3 + self.has_sinks
        second = first + (len(self.scores.operand_dtypes) if self.scores else 0)
        return operands[3:first], operands[first:second], operands[second:]

    def maskings(self, operands: Sequence[Value]) -> tuple[Masking, Masking]:
        """Each region with its operands."""
        pairs = zip((self.scores, self.weights), self.split(operands)[1:], strict=True)
        scores, weights = (Masking(region, tuple(own)) if region else Masking() for region, own in pairs)
        return scores, weights

    def infer(self, *operands: TensorType) -> Inference:
        q, k, v = operands[:3]
        sinks, masks = operands[3 : 3 + self.has_sinks], operands[3 + self.has_sinks :]
        wanted = [t.dtype if t.dtype in _STORED and q.dtype is F32 else q.dtype for t in (q, k, v)]
        wanted += [q.dtype] if self.has_sinks else []
        wanted += [dtype for region in (self.scores, self.weights) if region for dtype in region.operand_dtypes]
        if [t.dtype for t in operands] != wanted or not q.dtype.is_float or any(t.rank != 4 for t in (q, k, v, *sinks)):
            return invalid(f"attends over {', '.join(map(str, operands))}")
        (batch, heads, queries, depth), (_, groups, keys, _) = q.shape, k.shape
        expected = [("keys", k.shape, (batch, groups, keys, depth)), ("values", v.shape, (*k.shape[:3], v.shape[3]))]
        expected += [("sinks", t.shape, (batch, heads, queries, ONE)) for t in sinks]
        expected += [("a mask", t.shape, masks[0].shape) for t in masks[1:]]
        for t in masks[:1]:
            matrix = (dims.product(t.shape[: -self.key_axes]), dims.product(t.shape[-self.key_axes :]))
            expected.append(("a mask", matrix, (batch * heads * queries, keys)))
        requirements = [
            needs(
                dims.eq(m, n), f"needs {what} of ", *prims.shape_message(shape), ", not ", *prims.shape_message(given)
            )
            for what, given, shape in expected
            for m, n in zip(given, shape, strict=True)
        ]
        shared = dims.eq(heads, groups) | (groups >= 1) & dims.eq(heads % groups, 0)
        requirements.append(needs(shared, "shares ", groups, " key heads among ", heads, " query heads"))
        return gives(TensorType(q.dtype, (batch, heads, queries, v.shape[3])), requirements)

    def decompose(self, *operands: Value) -> tuple[Value, ...]:
        def modified(x: Value, masking: Masking) -> Value:
            shape = masking.operands[0].shape if masking.operands else x.shape
            return b.reshape(masking.apply(b.reshape(x, shape)), x.shape)

        q, k, v = (b.cast(x, operands[0].dtype) for x in operands[:3])
        of_scores, of_weights = self.maskings(operands)
        scores = modified(products(q, k) * self.scale, of_scores)
        weights = weights_of(b.concat([scores, *self.split(operands)[0]], 3), self.zeroed)
        weights = modified(b.narrow(weights, 3, 0, k.shape[2]), of_weights)
        return (b.matmul(weights, repeat_heads(v, q.shape[1])),)


def emit_attention(
    q: Value,
    k: Value,
    v: Value,
    scale: float,
    scores: Masking,
    weights: Masking,
    zeroed: Zeroed,
    sinks: Value | None,
    key_axes: int = 1,
    skips_masked: bool = False,
) -> Value:
    """`Attention` of operands that have its shapes, in the type that carries q's arithmetic."""
    dtype = q.dtype.arithmetic
    k, v = (x if x.dtype in _STORED and dtype is F32 else b.cast(x, dtype) for x in (k, v))
    (of_scores, masks), (of_weights, gates) = scores.as_region(dtype), weights.as_region(dtype)
    prim = Attention(scale, of_scores, of_weights, zeroed, sinks is not None, key_axes, skips_masked)
    return b.emit(prim, b.cast(q, dtype), k, v, *([] if sinks is None else [b.cast(sinks, dtype)]), *masks, *gates)


def attention(
    q: Value,
    k: Value,
    v: Value,
    *,
    scale: float | Value | None = None,
    softcap: float = 0.0,
    bias: Value | None = None,
    mask: Value | None = None,
    causal: DimLike | None = None,
    fill: float = -math.inf,
    zeroed: Zeroed = "none",
) -> Value:
    """`Attention` for q `[..., H, S, D]`, k `[..., G, T, D]` and v `[..., G, T, E]`, of any rank from 2.

    The axes before the heads broadcast, and `bias` and `mask` broadcast to `[..., H, S, T]`. The scale is by default
    `1 / sqrt(D)`. `causal=0` aligns the first query with the first key, and `causal=T - S` the last with the last.
    Narrow floats are rounded once, at the end.
    """
    if min(q.rank, k.rank, v.rank) < 2:
        raise b.reject(f"attends over {q.type}, {k.type} and {v.type}")
    masking = Masking()
    if bias is not None:
        masking = masking.then_add(bias if bias.dtype is q.dtype else b.cast(bias, q.dtype.arithmetic))
    if mask is not None:
        masking = masking.then_keep(mask, fill)
    if causal is not None:
        masking = masking.then_keep(causal_mask(q.shape[-2], k.shape[-2], causal), fill)
    scale = default_scale(q) if scale is None else scale
    return b.cast(attend(q, k, v, scale, softcap, masking, zeroed), q.dtype)


def attend(
    q: Value,
    k: Value,
    v: Value,
    scale: float | Value,
    softcap: float,
    masking: Masking,
    zeroed: Zeroed,
    sinks: Value | None = None,
) -> Value:
    """`attention` with its masks already combined. The result is left in the type that carries q's arithmetic."""
    rank = max(q.rank, k.rank, v.rank)
    q, k, v = (b.unsqueeze(x, range(max(rank, 4) - x.rank)) for x in (b.cast(q, q.dtype.arithmetic), k, v))
    if isinstance(scale, Value):
        q, scale = q * b.cast(scale, q.dtype), 1.0
    batch = b.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    groups, rows = b.broadcast_shapes(k.shape[-3:-2], v.shape[-3:-2]), q.shape[-3:-1]
    masks = [b.broadcast_to(x, (*batch, *rows, k.shape[-2])) for x in masking.operands]
    y = emit_attention(
        _four_axes(q, batch, q.shape[-3:]),
        _four_axes(k, batch, groups + k.shape[-2:]),
        _four_axes(v, batch, groups + v.shape[-2:]),
        float(scale),
        Masking(lambda scores: _capped(scores, softcap)).then(masking.function, *masks),
        Masking(),
        zeroed,
        None if sinks is None else _four_axes(sinks, batch, (*rows, ONE)),
    )
    with b.trusted():
        return b.reshape(y, (batch + y.shape[1:])[-rank:])


def _capped(scores: Value, softcap: float) -> Value:
    return b.tanh(scores * (1 / softcap)) * softcap if softcap > 0 else scores


def _four_axes(x: Value, batch: dims.Shape, tail: dims.Shape) -> Value:
    """`x` broadcast to `batch + tail`, with the batch in one axis. Merging first keeps the tail's repeats free."""
    x = b.unsqueeze(x, range(len(batch + tail) - x.rank))
    if any(extent != 1 for extent in x.shape[:-3]):
        x = b.broadcast_to(x, batch + x.shape[-3:])
    return b.broadcast_to(b.flatten(x, 0, -3), (dims.product(batch), *tail))


def default_scale(q: Value) -> float | Value:
    """One over the root of the head size."""
    depth = q.shape[-1]
    return 1 / b.sqrt(b.tensor(depth, q.dtype.arithmetic)) if depth.value is None else max(depth.value, 1) ** -0.5


def repeat_heads(x: Value, heads: Dim) -> Value:
    """`[B, G, T, D]` as `[B, heads, T, D]`, with each head repeated for its group of queries."""
    batch, groups, *rest = x.shape
    if groups is heads:
        return x
    copies = heads // dims.maximum(groups, 1)
    b.require(dims.eq(groups * copies, heads), "shares ", groups, " key heads among ", heads, " query heads")
    with b.trusted():
        return b.reshape(b.broadcast_to(x[:, :, None], (batch, groups, copies, *rest)), (batch, heads, *rest))


def products(q: Value, k: Value) -> Value:
    """The dot product of each query with each key, `[B, H, S, T]`."""
    return b.matmul(q, b.swapaxes(repeat_heads(k, q.shape[1]), -1, -2))


def stages(
    q: Value, k: Value, scale: float | Value, softcap: float, masking: Masking, zeroed: Zeroed = "none"
) -> tuple[Value, Value, Value, Value]:
    """The whole `[B, H, S, T]` scores when scaled, when capped and when masked, and the weights."""
    scaled = products(*(b.cast(x, q.dtype.arithmetic) for x in (q, k))) * scale
    capped = _capped(scaled, softcap)
    masked = masking.apply(capped)
    return scaled, capped, masked, weights_of(masked, zeroed)


def weights_of(scores: Value, zeroed: Zeroed = "none") -> Value:
    weights = softmax(scores, -1)
    if zeroed == "masked":
        return b.where(b.equal(b.reduce("max", scores, -1, keepdims=True), -math.inf), 0.0, weights)
    return b.where(b.isnan(weights), 0.0, weights) if zeroed == "nan" else weights


def split_heads(x: Value, heads: DimLike) -> Value:
    """`[B, S, H * D]` as `[B, H, S, D]`."""
    batch, length, width = x.shape
    b.require((dims.dim(heads) >= 1) & dims.eq(width % heads, 0), "splits ", width, " into ", dims.dim(heads), " heads")
    with b.trusted():
        return b.swapaxes(b.reshape(x, (batch, length, heads, width // heads)), 1, 2)


def merge_heads(x: Value) -> Value:
    """`[B, H, S, D]` as `[B, S, H * D]`."""
    return b.flatten(b.swapaxes(x, 1, 2), 2)


def rotary(x: Value, cos: Value, sin: Value, interleaved: bool = False) -> Value:
    """Rotate pairs of elements along the last axis, by angles whose cosines and sines broadcast to `[..., pairs]`.

    A pair is two neighbours if `interleaved`, and else elements `i` and `i + pairs`. Any further elements are kept.
    """
    pairs, width = cos.shape[-1], x.shape[-1]
    b.require(2 * pairs <= width, "rotates ", 2 * pairs, " elements of a head of ", width)
    dtype, step = x.dtype, 2 if interleaved else 1
    x, cos, sin = (b.cast(value, dtype.arithmetic) for value in (x, cos, sin))
    with b.trusted():
        first, second = (b.narrow(x, -1, start, pairs, step) for start in (0, 1 if interleaved else pairs))
        rest = b.narrow(x, -1, 2 * pairs, width - 2 * pairs)
    cos, sin = (b.broadcast_to(table, first.shape) for table in (cos, sin))
    turned = [first * cos - second * sin, first * sin + second * cos]
    return b.cast(b.concat([*([b.flatten(b.stack(turned, -1), -2)] if interleaved else turned), rest], -1), dtype)
