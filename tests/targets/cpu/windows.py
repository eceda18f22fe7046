"""Convolutions and pools at awkward sizes. Each case is one model with many results, to compile little."""

import math
from dataclasses import dataclass

import numpy as np

from anyshape import builder as b
from anyshape import prims
from anyshape.composites import pool
from anyshape.composites.convolution import conv_transpose, same_padding
from anyshape.composites.integer_convolution import integer_conv
from anyshape.dtypes import BF16, I32, DType
from anyshape.interpreter import interpret
from anyshape.passes.decompose import decompose
from tests.graphs import trace


@dataclass(frozen=True)
class Layer:
    """It reads the input's first `channels`. `pad` is on both sides of each axis, or None for SAME."""

    channels: int
    filters: int
    sizes: tuple
    strides: tuple | None = None
    dilations: tuple | None = None
    pad: int | None = None
    groups: int = 1
    computed: bool = False
    """Whether the filters depend on the input, so that only the call knows them."""

    def window(self, x):
        rank = len(self.sizes)
        if self.pad is None:
            return same_padding(x.shape[2:], self.sizes, self.strides, self.dilations)
        return b.window(rank, self.strides, self.dilations, [self.pad] * rank, [self.pad] * rank)

    def __call__(self, x):
        weights = filters(self.filters, self.channels // self.groups, *self.sizes)
        x, weights = x[:, : self.channels], b.constant(weights)
        weights = weights * b.cast(b.tensor(x.shape[0], I32), x.dtype) if self.computed else weights
        return b.conv(x, weights, self.window(x), self.groups, b.constant(noise(self.filters) / 8))


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def filters(*shape):
    """So scaled that results stay below about 1."""
    return noise(*shape) / (4 * math.sqrt(math.prod(shape[1:])))


def depthwise(channels, *geometry, **options):
    return Layer(channels, channels, *geometry, groups=channels, **options)


def pooled(function, channels, sizes, *geometry, pad=None, **options):
    layer = Layer(channels, channels, sizes, *geometry, pad=pad)
    return lambda x: function(x[:, :channels], sizes, layer.window(x), **options)


def transposed(channels, width, sizes, strides, pad, groups=1):
    layer = Layer(channels, width, sizes, strides, pad=pad)
    weights, bias = filters(channels, width, *sizes), noise(groups * width) / 8
    return lambda x: conv_transpose(x[:, :channels], b.constant(weights), layer.window(x), groups, b.constant(bias))


def in_bytes(layer, x_type, weights_type, has_weight_zeros=False, spread=1000, zero=37):
    """Random bytes whose products would saturate 16 bits: all over, or with a small `spread` only here and there."""
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 256, (layer.filters, layer.channels // layer.groups, *layer.sizes), np.uint8)
    zeros = rng.integers(0, 256, layer.filters, np.uint8).view(weights_type)

    def function(x):
        x = b.cast(b.cast(b.absolute(x[:, : layer.channels]) ** 3 * spread, I32), DType.of(x_type))
        zero_points = b.tensor(zero, x.dtype), b.constant(zeros) if has_weight_zeros else None
        return integer_conv(x, b.constant(weights.view(weights_type)), *zero_points, layer.window(x), layer.groups)

    return function


def pooled_bytes(dtype, *geometry, **options):
    return lambda x: pooled(pool.max_pool, *geometry, **options)(b.cast(b.cast(x * 1000, I32), DType.of(dtype)))


def in_bfloat16(layer):
    """Small whole numbers, which rounding leaves as they are."""
    weights = np.rint(20 * noise(layer.filters, layer.channels // layer.groups, *layer.sizes))

    def function(x):
        conv = prims.Conv(layer.window(x), layer.groups, precision=BF16)
        return b.emit(conv, b.rint(x[:, : layer.channels] * 20), b.constant(weights))

    return function


def as_column(layer):
    """A line as a map whose width is known to be 1, which is how some exporters spell a layer of one axis."""
    return lambda x: layer(x[..., None])


@dataclass(frozen=True)
class Case:
    """`shapes` leave out the channels, which are last in the model's input unless it is `planar`.

    They are last in every other result too, as epilogues store the two layouts differently.
    """

    channels: int
    shapes: list
    layers: list
    planar: bool = False

    def _shape(self, extents):
        return (extents[0], self.channels, *extents[1:]) if self.planar else (*extents, self.channels)

    def graph(self):
        def function(x):
            results = [layer(x if self.planar else b.moveaxis(x, -1, 1)) for layer in self.layers]
            return [y if i % 2 else b.moveaxis(y, 1, -1) for i, y in enumerate(results)]

        return trace(function, f"float32[{','.join(map(str, self._shape('ndhw'[: len(self.shapes[0])])))}]")

    def runs(self):
        reference = decompose(self.graph())
        for extents in self.shapes:
            inputs = [noise(*self._shape(extents))]
            yield inputs, interpret(reference, inputs)


def assert_close(results, expected):
    for index, (got, want) in enumerate(zip(results, expected, strict=True)):
        bound = 1e-5 * np.abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, want, rtol=0, atol=bound, strict=True, err_msg=f"layer {index}")


CASES = {
    "lines": Case(
        72,
        [(1, 1), (0, 5), (3, 2), (1, 7), (2, 61), (1, 700)],
        [
            Layer(72, 300, (1,)),
            Layer(72, 70, (3,)),
            Layer(33, 40, (2,)),
            Layer(64, 130, (5,), None, (2,)),
            Layer(40, 33, (7,), None, (12,)),
            Layer(32, 24, (11,), None, (5,)),
            Layer(32, 1, (7,)),
            Layer(72, 64, (10,), (2,)),
            Layer(48, 20, (3,), (2,), (3,), pad=9),
            Layer(16, 16, (3,), None, (40,)),
            Layer(1, 34, (16,), (8,), pad=8),
            Layer(72, 48, (9,), groups=3),
            Layer(72, 24, (64,), groups=2),
            depthwise(72, (3,), None, (9,)),
            depthwise(20, (31,)),
            transposed(40, 12, (8,), (4,), 2),
            pooled(pool.max_pool, 21, (3,), (2,), pad=1, ceil_mode=True),
        ],
    ),
    "maps": Case(
        70,
        [(1, 1, 1), (2, 2, 9), (1, 7, 7), (3, 13, 5), (1, 37, 45)],
        [
            Layer(70, 83, (1, 1)),
            Layer(8, 8, (1, 1)),
            Layer(24, 12, (1, 1), (2, 2)),
            Layer(20, 2, (1, 1), pad=1),
            Layer(70, 83, (3, 3)),
            Layer(64, 24, (3, 3), pad=2),
            Layer(48, 64, (3, 3), None, (2, 3)),
            Layer(64, 70, (3, 3), (2, 2)),
            Layer(64, 64, (2, 2)),
            Layer(32, 32, (5, 5)),
            Layer(24, 12, (2, 2)),
            Layer(32, 40, (1, 7)),
            Layer(17, 5, (7, 1)),
            Layer(64, 64, (3, 3), groups=16),
            Layer(6, 15, (3, 2), groups=3),
            Layer(6, 140, (1, 2), groups=2),
            Layer(10, 20, (3, 3), groups=10),
            transposed(24, 24, (2, 2), (2, 2), 0),
            transposed(16, 3, (3, 4), (2, 2), 1),
        ],
    ),
    "channelwise": Case(
        300,
        [(1, 1, 1), (2, 3, 8), (1, 7, 7), (1, 12, 43)],
        [
            depthwise(300, (3, 3)),
            depthwise(3, (3, 3), (2, 1)),
            depthwise(24, (3, 3), (2, 2)),
            depthwise(40, (5, 5)),
            depthwise(8, (5, 5), (2, 2), pad=6),
            depthwise(17, (7, 7)),
            depthwise(33, (2, 4), (1, 3), (2, 2)),
            depthwise(64, (1, 1)),
            pooled(pool.max_pool, 64, (3, 3), (2, 2), pad=1),
            pooled(pool.max_pool, 7, (2, 2), None, (2, 1), pad=2),
            pooled(pool.average_pool, 40, (3, 2), (3, 2), pad=1, ceil_mode=True),
            pooled(pool.average_pool, 24, (3, 3), count_include_pad=True),
            pooled(pool.max_pool, 19, (5, 9)),
            depthwise(9, (9, 9)),
        ],
    ),
    "images": Case(
        6,
        [(1, 1, 2), (2, 9, 14), (1, 40, 53)],
        [Layer(3, 64, (7, 7), (2, 2)), Layer(3, 8, (3, 3), (2, 2)), Layer(1, 20, (5, 5)), Layer(6, 9, (3, 3))],
        planar=True,
    ),
    "planes": Case(
        6,
        [(1, 1, 1), (0, 3, 3), (2, 9, 14), (1, 3, 600), (1, 70, 33)],
        [
            depthwise(6, (3, 3)),
            depthwise(3, (11, 11)),
            depthwise(5, (4, 5), (3, 2), (2, 1)),
            depthwise(2, (3, 2), (1, 5), (40, 700)),
            depthwise(1, (1, 2), (2, 3), pad=7),
            depthwise(6, (5, 5), computed=True),
            Layer(1, 2, (3, 3)),
            Layer(5, 15, (2, 3), (1, 2), (1, 2), groups=5),
            transposed(6, 1, (3, 4), (2, 2), 1, groups=6),
            pooled(pool.max_pool, 1, (9, 9)),
            pooled(pool.max_pool, 6, (3, 3), (2, 2), pad=1, ceil_mode=True),
            pooled(pool.average_pool, 3, (7, 8), (1, 2)),
            pooled(pool.average_pool, 4, (4, 4), (4, 4), pad=2),
            lambda x: depthwise(6, (5, 1))(x[:, :, 0, :, None]),
            lambda x: depthwise(3, (2, 3, 2), (1, 2, 1))(b.reshape(x, (x.shape[0], 3, 2, *x.shape[2:]))),
        ],
        planar=True,
    ),
    "many planes": Case(
        37,
        [(1, 1, 1), (0, 3, 3), (2, 7, 7), (1, 2, 300), (1, 41, 23)],
        [
            depthwise(37, (3, 3)),
            depthwise(16, (7, 7), computed=True),
            depthwise(21, (2, 3), (3, 4), (2, 3), pad=4),
            Layer(17, 34, (3, 3), (2, 2), groups=17),
            pooled(pool.max_pool, 37, (3, 3), (3, 3), pad=1, ceil_mode=True),
            pooled(pool.average_pool, 20, (8, 8), (8, 8)),
            lambda x: depthwise(18, (3, 2, 2), (1, 1, 3))(b.reshape(x[:, :36], (x.shape[0], 18, 2, *x.shape[2:]))),
            Layer(37, 70, (1, 1), pad=0),
            Layer(36, 6, (1, 1), pad=0),
            Layer(10, 40, (1, 1), pad=0, groups=2, computed=True),
            lambda x: Layer(37, 20, (1, 1), pad=0)(depthwise(37, (3, 3))(x)),
            transposed(32, 24, (2, 2), (2, 2), 0),
        ],
        planar=True,
    ),
    "large layers": Case(
        160,
        [(1, 1, 1), (1, 9, 15), (2, 13, 17)],
        [
            Layer(160, 300, (1, 1)),
            Layer(150, 90, (1, 1), pad=1),
            Layer(125, 128, (3, 3), (1, 3), (2, 1)),
            Layer(96, 192, (3, 1), computed=True),
            lambda x: b.moveaxis(b.matmul(b.moveaxis(x, 1, -1), b.constant(filters(200, 160).T)), -1, 1),
        ],
    ),
    "computed filters": Case(
        64,
        [(1, 1, 1), (0, 2, 2), (2, 13, 18)],
        [
            Layer(33, 83, (3, 3), computed=True),
            Layer(64, 3, (3, 2), computed=True),
            Layer(20, 12, (1, 1), computed=True),
            Layer(3, 20, (5, 5), (2, 2), computed=True),
            Layer(64, 70, (3, 3), groups=2, computed=True),
            Layer(24, 24, (3, 3), groups=6, computed=True),
            depthwise(21, (3, 3), computed=True),
        ],
    ),
    "bytes": Case(
        132,
        [(1, 1, 1), (2, 5, 3), (1, 19, 26)],
        [
            in_bytes(Layer(132, 70, (1, 1)), np.uint8, np.int8),
            in_bytes(Layer(132, 70, (3, 1)), np.uint8, np.int8, spread=10),
            in_bytes(Layer(28, 40, (3, 3)), np.uint8, np.int8, spread=12),
            in_bytes(Layer(128, 64, (3, 3)), np.uint8, np.int8, spread=4, zero=0),
            in_bytes(Layer(32, 128, (3, 3), pad=3), np.uint8, np.int8, spread=6, zero=0),
            in_bytes(Layer(130, 9, (3, 3), (2, 2)), np.int8, np.int8),
            in_bytes(Layer(3, 64, (7, 7), (2, 2)), np.uint8, np.int8),
            in_bytes(Layer(20, 130, (3, 3), pad=2), np.uint8, np.uint8, has_weight_zeros=True),
            in_bytes(Layer(5, 3, (2, 3), None, (1, 2)), np.int8, np.uint8),
        ],
    ),
    "byte groups": Case(
        132,
        [(1, 1, 1), (2, 5, 3), (1, 19, 75)],
        [
            in_bytes(depthwise(20, (3, 3)), np.uint8, np.int8, has_weight_zeros=True),
            in_bytes(depthwise(132, (3, 3), (2, 2)), np.int8, np.int8),
            in_bytes(depthwise(3, (5, 7), (1, 3), (2, 3), pad=9), np.uint8, np.uint8),
            in_bytes(depthwise(40, (1, 3), None, (1, 12)), np.uint8, np.int8),
            in_bytes(Layer(132, 99, (3, 3), groups=3), np.uint8, np.int8, spread=6, zero=0),
            in_bytes(Layer(128, 128, (1, 1), groups=32), np.uint8, np.int8),
            in_bytes(Layer(22, 66, (2, 2), groups=22), np.int8, np.int8, has_weight_zeros=True),
            pooled_bytes(np.uint8, 132, (3, 3), (2, 2), pad=1, ceil_mode=True),
            pooled_bytes(np.int8, 7, (2, 3), None, (2, 1)),
        ],
    ),
    "columns": Case(
        40,
        [(1, 1), (2, 5), (1, 70)],
        [
            as_column(in_bytes(depthwise(20, (3, 1)), np.uint8, np.int8)),
            as_column(in_bytes(depthwise(40, (7, 1), (2, 1), (10, 1)), np.int8, np.int8, has_weight_zeros=True)),
            as_column(in_bytes(Layer(40, 33, (3, 1)), np.uint8, np.int8)),
            as_column(pooled_bytes(np.uint8, 40, (3, 1), (2, 1))),
            as_column(in_bfloat16(Layer(32, 20, (3, 1)))),
            as_column(Layer(40, 33, (3, 1))),
            as_column(depthwise(20, (3, 1))),
        ],
    ),
    "bfloat16": Case(
        70,
        [(1, 1, 1), (2, 5, 3), (1, 19, 26)],
        [
            in_bfloat16(Layer(70, 83, (1, 1))),
            in_bfloat16(Layer(70, 16, (3, 3), (2, 1))),
            in_bfloat16(Layer(66, 51, (2, 3), None, (2, 2), pad=3, groups=3)),
        ],
    ),
    "volumes": Case(
        32,
        [(1, 1, 1, 1), (2, 3, 4, 5), (1, 5, 12, 17)],
        [
            Layer(32, 40, (3, 3, 3)),
            Layer(5, 7, (2, 3, 2), (2, 1, 2), (2, 2, 1)),
            Layer(32, 8, (3, 1, 1)),
            depthwise(20, (3, 3, 3)),
            pooled(pool.max_pool, 9, (2, 2, 2), (2, 2, 2)),
        ],
    ),
}
