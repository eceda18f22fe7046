"""Scaled dot-product attention, and rotary position embedding."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from anyshape import builder as b
from anyshape import dims, prims
from anyshape.composites.masking import Hiding, Masking
from anyshape.composites.normalization import softmax
from anyshape.dims import Dim, DimLike
from anyshape.dtypes import BF16, BOOL, F16, F32
from anyshape.ir import Inference, TensorType, Value, gives, invalid, needs

Zeroed: TypeAlias = Literal["none", "masked", "nan"]
"""Which rows of weights become 0 instead of NaN: none, those whose every score is -inf, or all that would be NaN."""

_STORED = (F16, BF16)


@dataclass(frozen=True)
class Attention(prims.Composite):
    """`softmax(scores) @ v`, for q `[B, H, S, D]`, k `[B, G, T, D]` and v `[B, G, T, E]`, where G divides H.

    A bias and then a bool mask, both `[B, H, S, T]`, follow if `biased` and `masked` say so. The scores are
    `scale * q @ k.T`, squeezed into `softcap` unless that is 0, and then masked as `Masking` describes.
    Beside float32 queries, the keys and values may have 16 bits, so that a narrow cache is never widened whole.
    """

    scale: float
    softcap: float = 0.0
    biased: bool = False
    masked: bool = False
    causal: Dim | None = None
    fill: float = -math.inf
    hiding: Hiding = "replace"
    zeroed: Zeroed = "none"

    def infer(self, *operands: TensorType) -> Inference:
        q, k, v, *masks = operands
        stored = [t.dtype if t.dtype in _STORED and q.dtype is F32 else q.dtype for t in (k, v)]
        wanted = [q.dtype, *stored] + [q.dtype] * self.biased + [BOOL] * self.masked
        if [t.dtype for t in operands] != wanted or not q.dtype.is_float or any(t.rank != 4 for t in operands):
            return invalid(f"attends over {', '.join(map(str, operands))}")
        (batch, heads, queries, depth), (_, groups, keys, _) = q.shape, k.shape
        expected = [
            ("keys", k, (batch, groups, keys, depth)),
            ("values", v, (batch, groups, keys, v.shape[3])),
            *(("a mask", mask, (batch, heads, queries, keys)) for mask in masks),
        ]
        requirements = [
            needs(
                dims.eq(m, n), f"needs {what} of ", *prims.shape_message(shape), ", not ", *prims.shape_message(t.shape)
            )
            for what, t, shape in expected
            for m, n in zip(t.shape, shape, strict=True)
        ]
        shared = dims.eq(heads, groups) | (groups >= 1) & dims.eq(heads % groups, 0)
        requirements.append(needs(shared, "shares ", groups, " key heads among ", heads, " query heads"))
        return gives(TensorType(q.dtype, (batch, heads, queries, v.shape[3])), requirements)

    def decompose(self, *operands: Value) -> tuple[Value, ...]:
        q, k, v, *masks = operands
        bias, mask = masks[0] if self.biased else None, masks[-1] if self.masked else None
        masking = Masking(bias, mask, self.fill, self.hiding, self.causal)
        *_, weights = stages(q, k, self.scale, self.softcap, masking, self.zeroed)
        return (b.matmul(weights, repeat_heads(b.cast(v, q.dtype), q.shape[1])),)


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
        masking = masking.then_keep(mask, fill, q.dtype.arithmetic)
    if causal is not None:
        masking = masking.then_causal(q.shape[-2], k.shape[-2], causal, fill, q.dtype.arithmetic)
    scale = default_scale(q) if scale is None else scale
    return b.cast(attend(q, k, v, scale, softcap, masking, zeroed), q.dtype)


def attend(
    q: Value, k: Value, v: Value, scale: float | Value, softcap: float, masking: Masking, zeroed: Zeroed
) -> Value:
    """`attention` with its masks already combined. The result is left in the type that carries q's arithmetic."""
    rank = max(q.rank, k.rank, v.rank)
    q, k, v = (b.cast(b.unsqueeze(x, range(max(rank, 4) - x.rank)), q.dtype.arithmetic) for x in (q, k, v))
    k, v = _as_stored(k), _as_stored(v)
    if isinstance(scale, Value):
        q, scale = q * b.cast(scale, q.dtype), 1.0
    masking = masking.with_causality_found(q.shape[-2], k.shape[-2])
    bias, mask = masking.bias, masking.mask
    prim = Attention(
        float(scale), softcap, bias is not None, mask is not None, masking.causal, masking.fill, masking.hiding, zeroed
    )
    batch = b.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    groups = b.broadcast_shapes(k.shape[-3:-2], v.shape[-3:-2])
    tails = [(q, q.shape[-3:]), (k, groups + k.shape[-2:]), (v, groups + v.shape[-2:])]
    tails += [(x, (*q.shape[-3:-1], k.shape[-2])) for x in (bias, mask) if x is not None]
    y = b.emit(prim, *(_four_axes(x, batch, tail) for x, tail in tails))
    with b.trusted():
        return b.reshape(y, (batch + y.shape[1:])[-rank:])


def _as_stored(x: Value) -> Value:
    widened = x.prim == prims.Cast(F32) and x.operands[0].dtype in _STORED
    return x.operands[0] if widened else x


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
    capped = b.tanh(scaled / softcap) * softcap if softcap else scaled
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
