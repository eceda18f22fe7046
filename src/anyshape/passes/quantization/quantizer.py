"""The `quantize=` option: rounds the float weights of a model's layers, and emits the composites that read them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from anyshape import builder as b
from anyshape import prims
from anyshape.analysis.margins import Margins
from anyshape.composites import experts
from anyshape.composites.block_quantized import block_gather, block_matmul
from anyshape.composites.integer_convolution import integer_conv
from anyshape.composites.quantized import quantize
from anyshape.dtypes import BF16, F32, I8, U8
from anyshape.ir import Array, Graph, Node, Value
from anyshape.passes.quantization import scale_search
from anyshape.passes.quantization.layers import Kind, Layer, is_learnt, layer_of
from anyshape.passes.quantization.outliers import Activations, cache_lengths, sample_activations
from anyshape.passes.quantization.packed_rows import Distinct, PackedRows
from anyshape.passes.rebuild import Rebuilder, rebuild

MODES = ("bf16", "int8", "int4")

_LEAST_OUTLIER = 3.0  # times the average channel
# The share of an outlier that moves from the activations into the weights. One scale for a whole row bears less.
_STRETCH_POWERS = {8: 0.25, 4: 0.5}
_LEAST_IMPORTANCE = 0.25  # a channel that made-up inputs leave quiet may still matter
_PARAMETER_BYTES = {8: 4, 4: 3}  # a float32 scale; a float16 scale and a zero point
_RUN = 64  # activations that share a scale, where a whole row cannot
_MOST_NOISE_BY_ROW = 0.06
_THIN = 16  # with this many inputs to an output, a layer is a router or a classifier, and small

_T = TypeVar("_T")


class Savings(NamedTuple):
    """How many layers were quantised, and the size of all the model's weights."""

    mode: str
    layers: int
    bytes_before: int
    bytes_after: int

    def __str__(self) -> str:
        if not self.layers:
            return f"nothing was quantised to {self.mode}: no layer has enough trained float weights"
        sizes = f"weights of {self.bytes_before / 1e6:.2f} MB are now {self.bytes_after / 1e6:.2f} MB"
        return f"quantised {self.layers} layer{'s' if self.layers > 1 else ''} to {self.mode}: {sizes}"


@dataclass(frozen=True)
class _Matrix:
    """The weights are `packed * shrink`. Columns are stretched so that the activations which meet them can shrink."""

    packed: PackedRows
    shrink: Array | None
    activation_block: int


class Quantizer:
    """A rule for `rebuild`, for any of the graphs that it was made for. Equal weights are rounded and held once."""

    def __init__(self, mode: str, graphs: Collection[Graph]) -> None:
        self.mode, self._distinct = mode, Distinct()
        self.layers: dict[Node, Layer] = {}
        self._made: dict[tuple[int, str], Any] = {}
        self._made_bytes: dict[int, int] = {}
        self._activations: dict[int, Activations] = {}
        self._of_decoders: set[int] = set()
        self._positive: set[Value] = set()
        found = [self._find_layers(graph) for graph in graphs]
        self._tables = {id(layer.rows) for layer in self.layers.values() if layer.kind is Kind.TABLE}
        self._vocabularies = _vocabularies(self.layers.values())
        for graph, layers in zip(graphs, found, strict=True):
            if mode != "bf16":
                self._study(graph, layers)

    def apply(self, graph: Graph) -> Graph:
        return rebuild(graph, self) if any(node in self.layers for node in graph.block.walk()) else graph

    def savings(self, before: Iterable[Graph], after: Iterable[Graph]) -> Savings:
        """The Builder folds the casts of small constants, so what was made is not counted from the graphs."""
        old, new = _constant_bytes(before), _constant_bytes(after)
        kept = {address: size for address, size in old.items() if address in new}
        return Savings(self.mode, len(self.layers), sum(old.values()), sum((kept | self._made_bytes).values()))

    def _find_layers(self, graph: Graph) -> list[Layer]:
        candidates = filter(None, map(layer_of, graph.block.walk()))
        layers = [replace(layer, rows=self._distinct(layer.rows)) for layer in candidates if is_learnt(layer)]
        self.layers |= {layer.node: layer for layer in layers}
        return layers

    def _study(self, graph: Graph, layers: list[Layer]) -> None:
        products = {id(layer.rows) for layer in layers if layer.kind is Kind.PRODUCT}
        if not products <= self._activations.keys():
            sampled = sample_activations(graph, lambda layer: id(self._distinct(layer.rows)))
            self._activations = sampled | self._activations
        if graph.state or cache_lengths(graph) or _vocabularies(layers):
            self._of_decoders |= products
        if convolved := [layer.x for layer in layers if layer.kind is Kind.CONVOLUTION]:
            margins = Margins(graph, signs_are_sure=True)
            self._positive.update(x for x in convolved if margins[x] >= 0)

    def __call__(self, node: Node, new: Rebuilder) -> Value | None:
        if (layer := self.layers.get(node)) is None:
            return None
        x, prim = new[layer.x], node.prim.map_dims(new.dim)
        if layer.kind is Kind.TABLE:
            y = self._look_up(layer, x)
        elif layer.kind is Kind.PRODUCT:
            y = b.moveaxis(self._product(layer, b.moveaxis(b.cast(x, F32), layer.axis, -1)), -1, layer.axis)
            if y.rank < node.results[0].rank:  # Only the weights have the batch.
                y = b.broadcast_to(y, map(new.dim, node.results[0].type.shape))
        elif isinstance(prim, prims.Conv):
            y = self._convolution(layer, b.cast(x, F32), prim)
        else:
            assert isinstance(prim, experts.ExpertMatmul)
            y = self._experts(layer, b.cast(x, F32), prim)
        return b.cast(y, node.results[0].dtype)

    def _look_up(self, layer: Layer, indices: Value) -> Value:
        if self.mode == "bf16":
            return b.emit(layer.node.prim, b.constant(self._in_bfloat16(layer)), indices)
        matrix = self._matrix(layer)
        rows = block_gather(matrix.packed.weights, indices, layer.rows.shape[1])
        return rows if matrix.shrink is None else rows * b.constant(matrix.shrink[0])

    def _product(self, layer: Layer, x: Value) -> Value:
        if self.mode == "bf16":
            columns = self._once(layer, "columns", lambda: self._in_bfloat16(layer).T)
            # Few rows meet a tied table, and a look-up can share it only as it is packed for float32 arithmetic.
            precision = None if id(layer.rows) in self._tables else BF16
            return b.emit(prims.Matmul(precision), x, b.cast(b.constant(columns), F32))
        matrix = self._matrix(layer)
        shrunk = x if matrix.shrink is None else x * b.constant(matrix.shrink)
        return block_matmul(shrunk, matrix.packed.weights, matrix.activation_block)

    def _convolution(self, layer: Layer, x: Value, conv: prims.Conv) -> Value:
        """Each image has a scale of its own. Filters keep 8 bits under "int4" too, as no routine reads fewer."""
        shape = layer.node.operands[1].shape
        if self.mode == "bf16":
            filters = b.reshape(b.constant(self._in_bfloat16(layer)), shape)
            return b.emit(replace(conv, precision=BF16), x, b.cast(filters, F32))
        steps, scales = self._once(layer, "bytes", lambda: scale_search.in_bytes(layer.rows))
        self._count(steps, scales.nbytes)
        dtype = U8 if layer.x in self._positive else I8
        peak = b.reduce("max", b.absolute(x), range(1, x.rank), keepdims=True)
        scale = b.maximum(peak / dtype.limits[1], scale_search.LEAST_SCALE)
        rounded = quantize(x, scale, None, dtype, reciprocal=True)
        sums = integer_conv(rounded, b.reshape(b.constant(steps), shape), None, None, conv.window)
        return b.cast(sums, F32) * scale * b.constant(scales.reshape(-1, *[1] * (x.rank - 2)))

    def _experts(self, layer: Layer, x: Value, product: experts.ExpertMatmul) -> Value:
        count, depth, columns = layer.node.operands[1].shape
        if self.mode == "bf16":
            stack = b.reshape(b.constant(self._in_bfloat16(layer)), (count, columns, depth))
            return b.emit(product, x, b.cast(b.swapaxes(stack, 1, 2), F32))
        weights = self._once(layer, "experts", lambda: self._rounded(layer, None)).packed.weights
        fields, scales, zeros = (b.reshape(each, (count, columns, *each.shape[1:])) for each in weights.operands())
        return experts.block_matmul(x, fields, scales, zeros, weights.bits, product.expert)

    def _once(self, layer: Layer, form: str, make: Callable[[], _T]) -> _T:
        if (key := (id(layer.rows), form)) not in self._made:
            self._made[key] = make()
        return self._made[key]  # type: ignore[no-any-return]

    def _in_bfloat16(self, layer: Layer) -> Array:
        rows = self._once(layer, "bfloat16", lambda: layer.rows.astype(BF16.numpy, copy=False))
        self._count(rows)
        return rows

    def _matrix(self, layer: Layer) -> _Matrix:
        return self._once(layer, "blocks", lambda: self._rounded(layer, self._activations.get(id(layer.rows))))

    def _rounded(self, layer: Layer, seen: Activations | None) -> _Matrix:
        rows, bits = layer.rows, self._bits(layer)
        sizes = np.ones(rows.shape[1], np.float32) if seen is None else seen.sizes
        stretch = np.maximum(sizes, 1) ** _STRETCH_POWERS[bits] if sizes.max() >= _LEAST_OUTLIER else None
        shrink = None if stretch is None else self._distinct(1 / stretch[None])
        if bits == 8:
            packed = scale_search.by_channel(rows, stretch)
            by_row = id(rows) not in self._of_decoders and seen and seen.noise_by_row(stretch) <= _MOST_NOISE_BY_ROW
            activation_block = rows.shape[1] if by_row else _RUN
        else:
            importance = np.square(sizes if stretch is None else sizes / stretch) + _LEAST_IMPORTANCE
            packed, activation_block = scale_search.in_blocks(rows, stretch, importance), scale_search.INT4_BLOCK
        self._count(packed.fields, packed.scales.size * _PARAMETER_BYTES[bits])
        return _Matrix(packed, shrink, activation_block)

    def _count(self, weights: Array, parameter_bytes: int = 0) -> None:
        self._made_bytes[weights.ctypes.data] = weights.nbytes + parameter_bytes

    def _bits(self, layer: Layer) -> int:
        """Nothing after an output layer or a router evens out its error, so those keep 8 bits."""
        count, depth = layer.rows.shape
        decides = layer.rows.shape in self._vocabularies or (layer.kind is Kind.PRODUCT and count * _THIN <= depth)
        is_ragged_stack = layer.kind is Kind.EXPERTS and depth % scale_search.INT4_BLOCK
        return 4 if self.mode == "int4" and not decides and not is_ragged_stack else 8


def _constant_bytes(graphs: Iterable[Graph]) -> dict[int, int]:
    """The size of each constant, by its address."""
    nodes = (node for graph in graphs for node in graph.block.walk())
    return {x.ctypes.data: x.nbytes for x in (n.prim.data.array for n in nodes if isinstance(n.prim, prims.Constant))}


def _vocabularies(layers: Collection[Layer]) -> set[tuple[int, ...]]:
    """The shapes of the tables for whose entries the model also computes scores."""
    tables, products = ({layer.rows.shape for layer in layers if layer.kind is k} for k in (Kind.TABLE, Kind.PRODUCT))
    return {shape for shape in tables & products if shape[0] > 2 * shape[1]}
