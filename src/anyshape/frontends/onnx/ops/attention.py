"""Attention, FlexAttention and RotaryEmbedding."""

from __future__ import annotations

import math

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import attention as composite
from anyshape.composites.attention import merge_heads, split_heads
from anyshape.composites.masking import Masking, causal_mask
from anyshape.dims import Dim
from anyshape.dtypes import BOOL, F64
from anyshape.frontends.onnx.importer import Body
from anyshape.frontends.onnx.operands import require_ranks
from anyshape.frontends.onnx.registry import NodeInfo, operator
from anyshape.frontends.onnx.tensors import dtype_of
from anyshape.ir import Value


def _covering(mask: Value, keys: Dim) -> Value:
    """A mask that is shorter than the keys hides the rest. In opset 23 it broadcasts instead."""
    if mask.rank == 0:
        return mask
    b.require(mask.shape[-1] <= keys, "masks ", mask.shape[-1], " of ", keys, " keys")
    none = [0] * (mask.rank - 1)
    return b.pad(mask, [*none, 0], [*none, keys - mask.shape[-1]], False if mask.dtype is BOOL else -math.inf)


@operator("Attention", since=23)
def attention(
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    site: NodeInfo,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Value, ...]:
    require_ranks((3, 4), q, k, v)
    dtype, merged = q.dtype, q.rank == 3
    if merged:
        q, k, v = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    if (past_key is None) != (past_value is None):
        raise b.reject("needs past_key and past_value together")
    offset: Dim | Value = dims.ZERO
    if past_key is not None and past_value is not None:
        k, v, offset = b.concat([past_key, k], 2), b.concat([past_value, v], 2), past_key.shape[2]
    queries, keys = q.shape[2], k.shape[2]

    if attn_mask is not None and site.opset >= 24:
        attn_mask = _covering(attn_mask if attn_mask.dtype is BOOL else b.cast(attn_mask, dtype), keys)
    bias, masks = None, []
    if attn_mask is not None and attn_mask.dtype is BOOL:
        masks.append(attn_mask)
    elif attn_mask is not None:
        bias = b.cast(attn_mask, dtype)
    if nonpad_kv_seqlen is not None:
        lengths = b.reshape(nonpad_kv_seqlen, (q.shape[0], 1, 1, 1))
        masks.append(b.iota(keys) < lengths)
        offset = lengths - queries if past_key is None else offset
    if left_window_size >= 0:
        masks.append(~causal_mask(queries, keys, offset - left_window_size - 1))
    if is_causal or right_window_size >= 0:
        masks.append(causal_mask(queries, keys, offset if is_causal else offset + right_window_size))
    masking = Masking() if bias is None else Masking().then_add(bias)
    for mask in masks:
        masking = masking.then_keep(mask)

    if softmax_precision is not None and dtype_of(softmax_precision) is F64:
        q = b.cast(q, F64)
    factor = composite.default_scale(q) if scale is None else scale
    y = b.cast(composite.attend(q, k, v, factor, softcap, masking, "masked"), dtype)
    results = (merge_heads(y) if merged else y, k, v)
    if not site.wants(3):
        return results
    stages = composite.stages(q, k, factor, softcap, masking, "masked")
    if not 0 <= qk_matmul_output_mode < len(stages):
        raise b.reject(f"has the unknown qk_matmul_output_mode {qk_matmul_output_mode}")
    return *results, b.cast(stages[qk_matmul_output_mode], dtype)


@operator("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    q: Value,
    k: Value,
    v: Value,
    *,
    scale: float | None = None,
    softmax_precision: int | None = None,
    score_mod: Body | None = None,
    prob_mod: Body | None = None,
) -> Value:
    """Spelt out, as the modifiers are arbitrary. Where they only mask, the recogniser fuses it again."""
    require_ranks((4,), q, k, v)
    dtype = q.dtype
    precision = dtype.arithmetic if softmax_precision is None else dtype_of(softmax_precision)
    q, k, v = (b.cast(x, F64 if precision is F64 else dtype.arithmetic) for x in (q, k, v))

    def modified(x: Value, modifier: Body | None) -> Value:
        return x if modifier is None else b.cast(b.broadcast_to(modifier(b.cast(x, precision))[0], x.shape), x.dtype)

    scores = composite.products(q, k) * (composite.default_scale(q) if scale is None else scale)
    weights = modified(composite.weights_of(modified(scores, score_mod)), prob_mod)
    return b.cast(b.matmul(weights, composite.repeat_heads(v, q.shape[1])), dtype)


def rotate_heads(x: Value, heads: dims.DimLike, cos: Value, sin: Value, width: int, interleaved: int) -> Value:
    """Rotate the first `width` elements, or all, of each head of `[B, H, S, D]` or `[B, S, H * D]`.

    The tables broadcast to `[B, S, pairs]`.
    """
    require_ranks((3, 4), x)
    require_ranks((3,), cos, sin)
    split = split_heads(x, heads) if x.rank == 3 else x
    rotated = width or split.shape[3]
    b.require(dims.eq(rotated % 2, 0), "rotates ", dims.dim(rotated), " elements in pairs")
    cos, sin = (b.narrow(table, 2, 0, rotated // 2)[:, None] for table in (cos, sin))
    y = composite.rotary(split, cos, sin, bool(interleaved))
    return merge_heads(y) if x.rank == 3 else y


def table_rows(table: Value, positions: Value) -> Value:
    """The row of a matrix at each position, which must be in it."""
    require_ranks((2,), table)
    return b.take(table, b.checked_index(positions, table.shape[0], negative=False), 0, checked=False)


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    position_ids: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    if position_ids is not None:
        cos, sin = table_rows(cos, position_ids), table_rows(sin, position_ids)
    return rotate_heads(x, num_heads, cos, sin, rotary_embedding_dim, interleaved)
