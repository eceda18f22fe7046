"""ONNX Runtime's look-ups in tables of embeddings, which may be quantised."""

from __future__ import annotations

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import quantized
from anyshape.composites.block_quantized import unpack_bits
from anyshape.composites.normalization import layer_norm
from anyshape.dtypes import I32, I64, U8
from anyshape.frontends.onnx.operands import require_ranks
from anyshape.frontends.onnx.ops.attention import table_rows
from anyshape.frontends.onnx.ops.microsoft import wide_sum
from anyshape.frontends.onnx.registry import MICROSOFT, operator
from anyshape.ir import Value


def _embeddings(
    input_ids: Value,
    segment_ids: Value | None,
    position_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
) -> list[Value]:
    """The tokens' rows of each table that there is. Without `segment_ids`, every token is in the first segment."""
    require_ranks((2,), input_ids, positions)
    length = input_ids.shape[1]
    placed = b.narrow(positions, 0, 0, length) if position_ids is None else table_rows(positions, position_ids)
    rows = [table_rows(words, input_ids), placed]
    if segments is not None:
        rows.append(table_rows(segments, b.constant(0, I64) if segment_ids is None else segment_ids))
    elif segment_ids is not None:
        raise b.reject("has segment_ids, and no embeddings for them")
    return rows


def _lengths(input_ids: Value, mask: Value | None) -> Value:
    return b.full(input_ids.shape[:1], 0, I32) if mask is None else b.reduce("add", b.cast(b.equal(mask, 1), I32), 1)


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    input_ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, ...]:
    total = wide_sum(*_embeddings(input_ids, segment_ids, position_ids, words, positions, segments))
    y = layer_norm(total, -1, gamma, beta, epsilon)
    return b.cast(y, words.dtype), _lengths(input_ids, mask), b.cast(total, words.dtype)


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    input_ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    *parameters: Value | None,
    epsilon: float = 1e-12,
) -> tuple[Value, Value]:
    """`parameters` are a scale for each of the five inputs from `words` to `beta`, and then a zero point for each."""
    if len(parameters) != 10:
        raise b.reject(f"has {len(parameters)} scales and zero points, and needs 10")

    def real(steps: Value, which: int) -> Value:
        scale, zero_point = parameters[which::5]
        if scale is None or zero_point is None:
            raise b.reject(f"lacks the scale or the zero point of input {2 + which}")
        return quantized.dequantize(steps, b.reshape(scale, ()), b.reshape(zero_point, ()))

    rows = _embeddings(input_ids, segment_ids, None, words, positions, segments)
    total = wide_sum(*(real(steps, which) for which, steps in enumerate(rows)))
    return layer_norm(total, -1, real(gamma, 3), real(beta, 4), epsilon), _lengths(input_ids, mask)


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    """Only the rows that are taken are unpacked and scaled. An index that is out of range gives zeros."""
    require_ranks((data.rank,), scales, *([] if zero_points is None else [zero_points]))
    axis, blocked = b.normal_axis(gather_axis, data.rank), b.normal_axis(quantize_axis, data.rank)
    packed = data.dtype is U8
    if block_size < 0 or (packed and (bits not in (2, 4, 8) or (bits < 8 and axis == data.rank - 1))):
        raise b.reject(f"gathers axis {axis} of {data.type}, with {bits} bits in blocks of {block_size}")
    extent, index = data.shape[axis], b.flatten(b.cast(indices, I64))
    index = b.where(index < 0, index + extent, index)

    def taken(table: Value, rows: Value) -> Value:
        table = b.take(table, rows, axis, checked=False)
        return unpack_bits(table, bits) if table.dtype is U8 else table

    steps = taken(data, index)
    block = block_size or int(dims.maximum(extent if axis == blocked else steps.shape[blocked], 1))

    def parameter(table: Value) -> Value:
        count, needed = table.shape[axis], dims.ceildiv(extent, block) if axis == blocked else extent
        b.require(dims.broadcasts_to(count, needed), "has ", count, " scales or zero points where it needs ", needed)
        if axis == blocked:
            return taken(table, index // block)
        blocks = b.narrow(taken(table, index), blocked, 0, scales.shape[blocked])
        return quantized.spread(blocks, steps, blocked, block)

    middle = b.constant(1 << (bits - 1), U8) if packed else None
    y = quantized.dequantize(steps, parameter(scales), middle if zero_points is None else parameter(zero_points))
    inside = b.reshape((index >= 0) & (index < extent), (index.size, *[1] * (y.rank - axis - 1)))
    return b.reshape(b.where(inside, y, 0.0), y.shape[:axis] + indices.shape + y.shape[axis + 1 :])
