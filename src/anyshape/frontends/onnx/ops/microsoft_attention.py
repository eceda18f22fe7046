"""ONNX Runtime's own attention operators, as its optimisers and model builders write them."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import attention as composite
from anyshape.composites.attention import merge_heads, split_heads
from anyshape.composites.masking import Masking, causal_mask
from anyshape.dims import Dim
from anyshape.dtypes import I64
from anyshape.frontends.onnx.operands import refuse, require_ranks
from anyshape.frontends.onnx.ops.attention import rotate_heads, table_rows
from anyshape.frontends.onnx.ops.microsoft_quantized import matmul_integer_to_float
from anyshape.frontends.onnx.registry import MICROSOFT, NodeInfo, operator
from anyshape.ir import Value


@operator("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Value,
    position_ids: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """ONNX Runtime's kernels ignore `scale`, and `is_packed_batching` only lifts one of their checks."""
    require_ranks((3, 4), x)
    if position_ids.rank < 2:
        position_ids = b.reshape(b.cast(position_ids, I64), ()) + b.iota(x.shape[-2], 1, 2)
    cos, sin = table_rows(cos, position_ids), table_rows(sin, position_ids)
    heads = num_heads or x.shape[-1] // (2 * cos.shape[-1])
    return rotate_heads(x, heads, cos, sin, rotary_embedding_dim, interleaved)


@operator("MRotaryEmbedding", domain=MICROSOFT)
def multi_axis_rotary_embedding(
    x: Value,
    position_ids: Value,
    cos: Value,
    sin: Value,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """Each pair turns by a token's position in time, height or width. The axes take runs of pairs, or take turns."""
    require_ranks((3, 4), x)
    require_ranks((3,), position_ids)
    require_ranks((2,), cos, sin)
    if len(mrope_section) != 3 or min(mrope_section) < 0 or mrope_layout not in (0, 1):
        raise b.reject(f"has the sections {list(mrope_section)} in layout {mrope_layout}")
    count, (time, height, _) = sum(mrope_section), mrope_section
    b.require(dims.eq(position_ids.shape[0], 3), "has positions on ", position_ids.shape[0], " axes, not 3")
    b.require(dims.eq(cos.shape[1], count), f"has sections for {count} pairs, and angles for ", cos.shape[1])
    if mrope_layout:
        axes = [pair % 3 if pair < 3 * mrope_section[pair % 3] else 0 for pair in range(count)]
    else:
        axes = [(pair >= time) + (pair >= time + height) for pair in range(count)]
    positions = b.moveaxis(b.checked_index(position_ids, cos.shape[0], negative=False), 0, 2)
    places = [b.take(positions, b.constant(axes, I64), 2), b.iota(count)]
    cos, sin = (b.gather(table, [0, 1], places, checked=False) * scale for table in (cos, b.reshape(sin, cos.shape)))
    return rotate_heads(x, num_heads or x.shape[-1] // (2 * count), cos, sin, rotary_embedding_dim, interleaved)


def _kept_keys(mask: Value, batch: Dim, queries: Dim, keys: Dim) -> Value:
    """Flags for each key or each pair, or a vector of each sequence's end and then perhaps of each one's start."""
    require_ranks((1, 2, 3, 4), mask)
    if mask.rank == 4:
        return b.narrow(b.narrow(mask, 2, keys - queries, queries), 3, 0, keys) > 0
    if mask.rank == 3:
        return mask[:, None] > 0
    if mask.rank == 2:  # One of a single column counts as no mask.
        return (mask[:, None, None] > 0) | dims.eq(mask.shape[1], 1)
    bounds, size = b.cast(mask, I64), mask.shape[0]
    has_starts = dims.eq(size, 2 * batch)
    b.require(
        dims.eq(size, batch) | has_starts | dims.eq(size, 3 * batch + 2),
        "has ",
        size,
        " bounds for ",
        batch,
        " sequences",
    )
    ends, starts = (b.reshape(b.narrow(bounds, 0, at, batch), (batch, 1, 1, 1)) for at in (0, batch * has_starts))
    return (b.iota(keys) < ends) & (b.iota(keys) >= starts * has_starts)


def _padded_attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    bias: Value | None,
    penalty: float,
    scale: float,
    causal: Dim | None,
) -> Value:
    """Padding is not replaced but penalised, so a sequence that is all padding still attends."""
    masking, dtype = Masking(), q.dtype.arithmetic
    if mask is not None:
        kept = _kept_keys(mask, q.shape[0], q.shape[2], k.shape[2])
        masking = masking.then_add(b.where(kept, b.tensor(0.0, dtype), penalty))
    if bias is not None:
        masking = masking.then_add(b.cast(bias, dtype))
    if causal is not None:
        masking = masking.then_keep(causal_mask(q.shape[2], k.shape[2], causal))
    y = composite.attend(q, k, v, scale or composite.default_scale(q), 0.0, masking, "none")
    return merge_heads(b.cast(y, q.dtype))


@operator("Attention", domain=MICROSOFT)
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    site: NodeInfo,
) -> tuple[Value, ...]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    require_ranks((3,), x)
    if len(qkv_hidden_sizes) not in (0, 3):
        raise b.reject(f"has {len(qkv_hidden_sizes)} qkv_hidden_sizes")
    projected = b.matmul(x, weights) if bias is None else b.matmul(x, weights) + bias
    heads = _split_projections(projected, num_heads, qkv_hidden_sizes)
    return _self_attention(heads, mask_index, past, attention_bias, mask_filter_value, scale, unidirectional, site)


@operator("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weights_scale: Value,
    mask_index: Value | None = None,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    site: NodeInfo,
) -> tuple[Value, ...]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    require_ranks((3,), x)
    projected = matmul_integer_to_float(x, weights, x_scale, weights_scale, x_zero, weights_zero, bias)
    heads = _split_projections(projected, num_heads)
    return _self_attention(heads, mask_index, past, None, mask_filter_value, scale, unidirectional, site)


def _split_projections(projected: Value, heads: int, sizes: Sequence[int] = ()) -> list[Value]:
    parts = b.split(projected, 2, dims.as_shape(sizes) or [projected.shape[2] // 3] * 3)
    return [split_heads(part, heads) for part in parts]


def _self_attention(
    heads: Sequence[Value],
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    penalty: float,
    scale: float,
    unidirectional: int,
    site: NodeInfo,
) -> tuple[Value, ...]:
    """The cache holds the keys and the values, stacked."""
    q, k, v = heads
    present = b.stack([k, v], 0) if past is not None or site.wants(1) else None
    if past is not None and present is not None:
        present = b.concat([past, present], 3)
        k, v = present[0], present[1]
    causal = k.shape[2] - q.shape[2] if unidirectional else None
    y = _padded_attention(q, k, v, mask, bias, penalty, scale, causal)
    return (y,) if present is None else (y, present)


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> tuple[Value, ...]:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if q.rank == 5:
        q, k, v = (b.flatten(q[:, :, :, i], 2) for i in range(3))
    elif k is not None and k.rank == 5:
        k, v = (b.flatten(k[:, :, :, i], 2) for i in range(2))
    if k is None or v is None:
        raise b.reject("lacks keys or values")
    require_ranks((3,), q)
    require_ranks((3, 4), k, v)
    width = q.shape[2]
    if bias is not None:
        q = q + b.narrow(bias, 0, 0, width)
    if k.rank == 3:  # otherwise they are a cache, which has had its bias
        if bias is not None:
            k, v = k + b.narrow(bias, 0, width, width), v + b.narrow(bias, 0, 2 * width, v.shape[2])
        k, v = split_heads(k, num_heads), split_heads(v, num_heads)
    elif past_key is not None:
        raise b.reject("has a past_key beside keys that are a cache already")
    if (past_key is None) != (past_value is None):
        raise b.reject("needs past_key and past_value together")
    earlier = dims.ZERO
    if past_key is not None and past_value is not None:
        k, v, earlier = b.concat([past_key, k], 2), b.concat([past_value, v], 2), past_key.shape[2]
    # A single query sees every key, however many came with it.
    causal = dims.select(q.shape[1] > 1, earlier, k.shape[2]) if unidirectional else None
    q = split_heads(q, num_heads)
    return _padded_attention(q, k, v, key_padding_mask, attention_bias, mask_filter_value, scale, causal), k, v
