"""Transposed convolution against scattering each tap, and the other forms against the Conv primitive."""

import numpy as np
import pytest

from anyshape import builder as b
from anyshape.composites.convolution import conv_by_matmul, conv_transpose, same_padding
from anyshape.interpreter import interpret
from anyshape.passes.decompose import decompose
from tests.graphs import trace

RNG = np.random.default_rng(0)

# sizes, strides, dilations, before, after, output padding, groups
TRANSPOSED = [
    ((16,), (8,), (1,), (4,), (4,), (0,), 1),
    ((3,), (2,), (3,), (5,), (0,), (1,), 2),
    ((1,), (3,), (1,), (-2,), (-4,), (0,), 1),
    ((3,), (1,), (2,), (5,), (1,), (0,), 4),
    ((2, 3), (2, 2), (1, 1), (0, 1), (0, 1), (0, 1), 2),
    ((2, 1, 3), (1, 2, 3), (2, 1, 2), (0, 0, 1), (1, 0, 0), (0, 1, 2), 1),
]


@pytest.mark.parametrize("case", TRANSPOSED, ids=str)
def test_conv_transpose_scatters_each_tap(case):
    sizes, strides, dilations, before, after, more, groups = case
    rank, margin = len(sizes), 5
    w, bias = RNG.standard_normal((4, 3, *sizes)), RNG.standard_normal(3 * groups)

    def model(x):
        window = b.window(rank, strides, dilations, before, after)
        return conv_transpose(x, b.constant(w), window, groups, b.constant(bias), more)

    graph = decompose(trace(model, f"float64[n,4,{','.join('dhw'[:rank])}]"))
    for extents in [(3, 1, 2)[:rank], (4, 5, 3)[:rank]]:
        x = RNG.standard_normal((2, 4, *extents))
        spans = np.subtract(extents, 1) * strides + 1
        full = spans + np.subtract(sizes, 1) * dilations
        y = np.zeros((2, groups, 3, *(full + 2 * margin)))
        for tap in np.ndindex(sizes):
            starts = margin + np.multiply(tap, dilations)
            y[(..., *map(slice, starts, starts + spans, strides))] += np.einsum(
                "ngc...,gcm->ngm...", x.reshape(2, groups, -1, *extents), w[(..., *tap)].reshape(groups, -1, 3)
            )
        y = y[(..., *map(slice, np.add(before, margin), margin + full - after + more))]
        (got,) = interpret(graph, [x])
        np.testing.assert_allclose(got, y.reshape(2, -1, *y.shape[3:]) + bias.reshape(-1, *[1] * rank), atol=1e-12)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("groups", [1, 2])
def test_same_padded_conv_equals_its_matmul(groups, lower):
    def model(x, w):
        window = same_padding(x.shape[2:], w.shape[2:], (2, 3), (2, 1), lower)
        return b.conv(x, w, window, groups), conv_by_matmul(x, w, window, groups)

    graph = trace(model, f"int32[n,{2 * groups},h,w]", "int32[6,2,k,2]")
    for height, width in [(1, 1), (4, 7), (5, 6)]:
        x, w = (RNG.integers(-9, 9, shape, np.int32) for shape in [(2, 2 * groups, height, width), (6, 2, 3, 2)])
        direct, product = interpret(graph, [x, w])
        assert direct.shape == (2, 6, -(-height // 2), -(-width // 3))
        np.testing.assert_array_equal(product, direct)
