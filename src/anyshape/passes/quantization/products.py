"""Makes products with quantised weights, and look-ups in them, work on the integers."""

from __future__ import annotations

import functools

import numpy as np

from anyshape import builder as b
from anyshape import prims
from anyshape.analysis import constants
from anyshape.analysis.rounding import Rounding
from anyshape.builder import patterns as p
from anyshape.composites.block_quantized import block_gather, block_matmul
from anyshape.composites.quantized import DEQUANTIZED, Dequantize, Quantized, integer_matmul, quantized_form
from anyshape.dtypes import F32, I8, I32, U8
from anyshape.ir import Graph, Value
from anyshape.passes.matching import Rewrite, rewrite, rule
from anyshape.passes.quantization.blockwise import WHOLE
from anyshape.passes.quantization.packed_rows import Distinct, PackedRows
from anyshape.passes.quantization.stored_weights import Affine, StoredWeights

MOST_DEPTH = 1 << 15  # this many products of differences of bytes fit in int32

_left, _indices = p.anything(), p.anything()
_declared = p.op(Dequantize).through(p.views)
_bytes = p.constant(lambda steps: steps.dtype in (np.int8, np.uint8))
_sum = p.reduce("add", p.op(prims.Cast, _bytes)).where(lambda x: x.dtype.bits >= 32)


def quantize_products(graph: Graph) -> Graph:
    stored, distinct = StoredWeights(graph), Distinct()
    rounding = functools.cache(lambda: Rounding(graph))
    matrix = p.anything(lambda x: x.rank == 2 and stored.is_computed(x) and constants.stored_elements(x) is None)
    shared = matrix.through(_for_each_of_a_batch)

    def rows_of(x: Value, transposed: bool) -> Affine | None:
        found = stored.affine(x)
        if found is None or not (_declared.match(x) or _has_both_signs(found)):
            return None
        return found.transposed() if transposed else found

    @functools.cache
    def packed(x: Value, transposed: bool) -> PackedRows | None:
        rows = rows_of(x, transposed)
        found = None if rows is None else PackedRows.of(rows)
        if found is None:
            return None
        zero_points = None if found.zero_points is None else distinct(found.zero_points)
        return PackedRows(distinct(found.fields), distinct(found.scales), zero_points, found.bits)

    @rule(p.op(prims.Matmul, DEQUANTIZED.through(p.views), shared))
    def on_bytes(m: Rewrite) -> Value | None:
        left = m.rebuilder.operands(m.node)[0]
        activations, rows = quantized_form(left), rows_of(m[shared], transposed=True)
        product = None if activations is None or rows is None else _integer_product(activations, rows)
        return None if product is None else b.cast(product, left.dtype)

    @rule(p.op(prims.Matmul, _left, shared))
    def in_blocks(m: Rewrite) -> Value | None:
        rows = packed(m[shared], transposed=True)
        return None if rows is None else block_matmul(m.new(_left), rows.weights)

    def would_show(table: Value, rows: Value) -> bool:
        """Unlike a sum, an element of a table has one right value, which a comparison or a floor may rely on."""
        if _declared.match(table) or rounding().hides_noise(rows):
            return False
        found = stored.affine(table)
        return found is not None and not found.is_exact

    @rule(p.op(prims.Gather((0,)), matrix, _indices))
    def look_up(m: Rewrite) -> Value | None:
        table = m[matrix]
        if would_show(table, m.node.results[0]) or (rows := packed(table, transposed=False)) is None:
            return None
        return b.cast(block_gather(rows.weights, m.new(_indices), int(table.shape[1])), table.dtype)

    return rewrite(graph, on_bytes, in_blocks, look_up, _sum_of_steps)


@rule(_sum)
def _sum_of_steps(m: Rewrite) -> Value | None:
    """The term of an activation's zero point. The Builder does not fold it, as the cast alone would grow."""
    if m[_bytes] is not m.wrapped(_bytes):
        return None
    return b.constant(m.array(_bytes).sum(m.prim(_sum).axes, np.int64, keepdims=True), m[_sum].dtype)


def _for_each_of_a_batch(x: Value) -> bool:
    return p.leading_axes(x) or (p.broadcasts(x) and x.shape[-2:] == x.operands[0].shape[-2:])


def _has_both_signs(weights: Affine) -> bool:
    """Trained weights have. A mask or a table of counts may be cast too, and exact zeros are expected of it."""
    zero_points = weights.zero_point.values
    return bool(int(weights.steps.min()) < zero_points.max() and zero_points.min() < int(weights.steps.max()))


def _integer_product(activations: Quantized, rows: Affine) -> Value | None:
    """The float32 product of bytes with one scale for each row, or for all, by bytes with one for each column."""
    steps = rows.steps
    by_channel = rows.scale.blocks[1] == rows.zero_point.blocks[1] == WHOLE
    by_row = activations.varies_only_along(*range(activations.steps.rank - 1))
    if not (by_channel and by_row and activations.steps.dtype in (I8, U8) and steps.shape[1] <= MOST_DEPTH):
        return None
    # Neighbouring channels whose parameters happen to be equal are stored as one block.
    scales, zero_points = (each.in_blocks((1, WHOLE)) for each in (rows.scale, rows.zero_point))
    lo, hi = min(int(steps.min()), zero_points.min()), max(int(steps.max()), zero_points.max())
    dtype = next((each for each in (I8, U8) if each.limits[0] <= lo and hi <= each.limits[1]), None)
    if dtype is None or (zero_points % 1).any():
        return None
    weights, weights_zero = b.constant(steps.T, dtype), b.constant(zero_points.ravel(), dtype)
    if activations.zero_point.size == 1:
        sums = integer_matmul(activations.steps, weights, b.reshape(activations.zero_point, ()), weights_zero)
    else:
        totals = (
            steps.astype(dtype.numpy, copy=False).sum(1, np.int64) - zero_points.ravel().astype(int) * steps.shape[1]
        )
        sums = integer_matmul(activations.steps, weights, None, weights_zero)
        sums -= b.cast(activations.zero_point, I32) * b.constant(totals, I32)
    return b.cast(sums, F32) * (b.cast(activations.scale, F32) * b.constant(scales.T))
