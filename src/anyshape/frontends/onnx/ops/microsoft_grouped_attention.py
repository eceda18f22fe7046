"""GroupQueryAttention, with a cache that grows, is preallocated, slides, or belongs to another layer."""

from __future__ import annotations

from dataclasses import dataclass

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import attention as composite
from anyshape.composites import kv_cache
from anyshape.composites.attention import merge_heads, split_heads
from anyshape.composites.masking import Masking
from anyshape.composites.normalization import rms_norm
from anyshape.dims import Dim
from anyshape.dtypes import I64
from anyshape.frontends.onnx.operands import refuse, require_ranks
from anyshape.frontends.onnx.ops.attention import table_rows
from anyshape.frontends.onnx.registry import MICROSOFT, operator
from anyshape.ir import Value


@dataclass(frozen=True)
class _Spans:
    """For each sequence, the row of its first query and the row after its last key, with the extremes of both."""

    starts: Value
    ends: Value
    first: Dim
    last: Dim
    shortest: Dim
    longest: Dim

    @staticmethod
    def of(starts: Value, ends: Value) -> _Spans:
        extremes = [b.reduce(end, rows) for rows in (starts, ends) for end in ("min", "max")]
        return _Spans(starts, ends, *b.read_list(b.stack(extremes, 0)))


@dataclass(frozen=True)
class _Attention:
    """The queries, and how they attend to a cache."""

    q: Value
    scale: float
    softcap: float
    causal: bool
    window: int
    bias: Value | None
    sinks: Value | None

    def __call__(self, caches: list[Value], spans: _Spans, lost: Value | None = None) -> Value:
        """`spans` count rows of the caches, which lack the first `lost` tokens of each sequence."""
        q, masking = self.q, Masking()
        batch, _, queries, _ = q.shape
        oldest = dims.maximum(spans.first - self.window + 1, 0) if self.window >= 1 else dims.ZERO
        k, v = (b.narrow(cache, 2, oldest, spans.longest - oldest) for cache in caches)
        keys, places = b.iota(k.shape[2]) + oldest, (spans.starts[:, None] + b.iota(queries))[:, None, :, None]
        kept = keys < spans.ends[:, None, None, None]
        if self.causal:
            kept &= keys <= places
        if self.window >= 0:
            kept &= keys > places - self.window
        if self.bias is not None and lost is not None:
            bias = b.broadcast_to(self.bias, (batch, *self.bias.shape[1:]))
            bias = b.gather(bias, [0, 3], [b.iota(batch, 0, 2), lost[:, None] + keys], checked=False)
            masking = masking.then_add(b.cast(b.moveaxis(bias, 1, 3), q.dtype.arithmetic))
        elif self.bias is not None:
            masking = masking.then_add(b.cast(b.narrow(self.bias, 3, oldest, k.shape[2]), q.dtype.arithmetic))
        scale = self.scale or composite.default_scale(q)
        y = composite.attend(q, k, v, scale, self.softcap, masking.then_keep(kept), "masked", self.sinks)
        return merge_heads(b.cast(y, q.dtype))


def _present(past: list[Value], new: list[Value], spans: _Spans, queries: Dim, total: Dim) -> list[Value]:
    """A cache has `total` rows, or keeps its own if it has more. With no new keys, it holds them all already."""
    room, count = past[0].shape[2], new[0].shape[2]
    capacity, used = dims.maximum(total, room), spans.last + count
    is_borrowed = dims.FALSE if count is queries else dims.eq(count, 0)
    needed = dims.select(is_borrowed, spans.longest, spans.last)
    b.require(needed <= room, "needs ", needed, " cached tokens by its seqlens_k, and has ", room, kind="value")
    b.require(used <= capacity, "writes up to row ", used, " of a cache of ", capacity, kind="value")

    def borrowed() -> list[Value]:
        return [kv_cache.shifted(cache, spans.ends * 0, spans.ends, capacity) for cache in past]

    def appended() -> list[Value]:
        return [b.concat(pair, 2) for pair in zip(past, new, strict=True)]

    def overwritten() -> list[Value]:
        pairs = zip([b.emit(kv_cache.ClearUnused(used), cache) for cache in past], new, strict=True)
        return [kv_cache.written(*pair, spans.starts, spans.first, used, capacity) for pair in pairs]

    only_grows = (spans.first >= room) & dims.eq(capacity, room + count)
    caches = b.cond(is_borrowed, borrowed, lambda: b.cond(only_grows, appended, overwritten))
    with b.trusted():
        return [b.reshape(x, (*x.shape[:2], capacity, x.shape[3])) for x in caches]


def _sliding(attend: _Attention, past: list[Value], new: list[Value], absolute: _Spans) -> list[Value]:
    """The result and the caches. A step that overflows them attends first, and then drops their oldest rows."""
    room, window = past[0].shape[2], attend.window
    b.require(dims.dim(window >= 1) & (room >= window), "slides a cache of ", room, f" over a window of {window}")
    lost = kv_cache.evicted(absolute.starts, room, window)
    spans = _Spans.of(absolute.starts - lost, absolute.ends - lost)
    used = dims.maximum(spans.last + new[0].shape[2], 0)

    def written(rows: Dim) -> list[Value]:
        pairs = zip(past, new, strict=True)
        return [kv_cache.written(*pair, spans.starts, spans.first, used, rows) for pair in pairs]

    def fitting() -> list[Value]:
        return [attend(written(room), spans, lost), *written(room)]

    def overflowing() -> list[Value]:
        gone = kv_cache.evicted(absolute.ends, room, window)
        kept = (kv_cache.shifted(cache, gone - lost, absolute.ends - gone, room) for cache in written(used))
        return [attend(written(used), spans, lost), *kept]

    return b.cond(used <= room, fitting, overflowing)


def _positions(position_ids: Value | None, spans: _Spans, queries: Dim, is_first_prompt: Dim, padded: bool) -> Value:
    """On a first prompt, every sequence counts on from the first of `position_ids`."""
    if position_ids is None:
        places = spans.starts[:, None] + b.iota(queries)
        return b.minimum(places, spans.ends[:, None] - 1) if padded else places
    flat, batch = b.flatten(b.cast(position_ids, I64)), spans.starts.shape[0]
    needed = dims.select(is_first_prompt, 1, batch * queries)
    b.require(flat.size >= needed, "has ", flat.size, " position_ids, and needs ", needed)
    own = b.take(flat, b.iota(batch, 0, 2) * queries + b.iota(queries), 0, checked=False)
    return b.where(is_first_prompt, flat[0] + b.iota(queries), own)


@operator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    q: Value,
    k: Value | None,
    v: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    kv_cache_bit_width: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
) -> tuple[Value, ...]:
    refuse(k_scale=k_scale, v_scale=v_scale, k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    refuse(qk_output=qk_output)
    if k is None or v is None:
        require_ranks((3,), q)
        q, k, v = b.split(split_heads(q, num_heads + 2 * kv_num_heads), 1, [num_heads, kv_num_heads, kv_num_heads])
    else:
        require_ranks((3,), q, k, v)
        q, k, v = split_heads(q, num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    past = [new[:, :, :0] if cache is None else cache for cache, new in ((past_key, k), (past_value, v))]
    require_ranks((4,), *past)
    (batch, _, queries, _), count, room = q.shape, k.shape[2], past[0].shape[2]
    total, window = b.read_scalar(total_sequence_length), local_window_size
    b.require(dims.eq(count, queries) | dims.eq(count, 0), "has ", count, " new keys for ", queries, " queries")
    b.require(dims.eq(v.shape[2], count), "has ", v.shape[2], " new values for ", count, " new keys")
    for cache, new in zip(past, (k, v), strict=True):
        for held, needed in zip(cache.shape, (*new.shape[:2], room, new.shape[3]), strict=True):
            b.require(dims.eq(held, needed), "has a cache with an axis of ", held, " where it needs ", needed)

    # A prompt is padded on the right, and its tokens follow each sequence's own end.
    ends = b.reshape(b.cast(seqlens_k, I64), (batch,)) + 1
    real = b.minimum(ends, queries) if query_seqlens is None else b.reshape(b.cast(query_seqlens, I64), (batch,))
    spans = _Spans.of(ends - real, ends)
    for holds in (spans.first >= 0, spans.shortest >= 1, spans.longest <= total):
        reason = ("has seqlens_k from ", spans.shortest - 1, " to ", spans.longest - 1, " for ", queries, " new tokens")
        b.require(holds, *reason, " and a total_sequence_length of ", total, kind="value")
    if query_seqlens is not None:
        fits = b.read_scalar(b.reduce("min", (real >= 0) & (real <= queries)))
        b.require(fits, "needs query_seqlens from 0 to ", queries, kind="value")

    if (q_norm_weight is None) != (k_norm_weight is None):
        raise b.reject("needs q_norm_weight and k_norm_weight together")
    if q_norm_weight is not None and k_norm_weight is not None:
        q = rms_norm(q, -1, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
        k = rms_norm(k, -1, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None:
            raise b.reject("rotates without cos_cache and sin_cache")
        is_first_prompt = dims.eq(total, queries) if query_seqlens is None else dims.FALSE
        positions = _positions(position_ids, spans, queries, is_first_prompt, query_seqlens is not None)
        tables = [table_rows(table, positions)[:, None] for table in (cos, sin)]
        q = composite.rotary(q, tables[0], tables[1], bool(rotary_interleaved))
        k = composite.rotary(k, tables[0][:, :, :count], tables[1][:, :, :count], bool(rotary_interleaved))

    sinks = b.tensor(0.0, q.dtype.arithmetic) if smooth_softmax == 1 else None
    sinks = sinks if head_sink is None else b.reshape(head_sink, (num_heads, 1, 1))
    if attention_bias is not None:
        require_ranks((4,), attention_bias)
        b.require(attention_bias.shape[3] >= total, "has a bias for ", attention_bias.shape[3], " of ", total, " keys")
    attend = _Attention(q, scale, softcap, bool(causal), window, attention_bias, sinks)
    if sliding_window_cache:
        b.require(dims.eq(count, queries), "slides its cache, and has no new keys")
        return tuple(_sliding(attend, past, [k, v], spans))
    b.require(total >= queries, "has a total_sequence_length of ", total, " for ", queries, " new tokens")
    present = _present(past, [k, v], spans, queries, total)
    return attend(past if count == 0 else present, spans), *present
