"""What products in int8 and bfloat16 promise beyond their sums: independent rows, and tables that are stored once."""

import ml_dtypes
import numpy as np
import pytest

import anyshape
from anyshape import builder as b
from anyshape import prims
from anyshape.composites.block_quantized import BlockWeights, block_gather, block_matmul
from anyshape.dtypes import BF16, F32
from anyshape.interpreter import interpret
from anyshape.passes.decompose import decompose
from tests.graphs import trace

RNG = np.random.default_rng(0)


def in_bfloat16(x, matrix):
    return b.emit(prims.Matmul(BF16), x, b.cast(b.constant(matrix), F32))


def layers(x):
    rng = np.random.default_rng(1)

    def weights(bits, block, rows):
        scales, zero_points = rng.random((2, rows, -(-200 // block)), np.float32)
        return BlockWeights.of(rng.integers(0, 1 << bits, (rows, 200)), scales, zero_points * 15, bits, block)

    kinds = [(4, 32, 330, 32), (4, 32, 37, 32), (8, 200, 70, 64), (8, 200, 70, 200)]
    return [block_matmul(x, weights(bits, block, rows), run) for bits, block, rows, run in kinds]


@pytest.fixture(scope="module")
def model():
    """With a bound on the rows, products of one input are merged."""
    return anyshape.compile(trace(layers, "float32[m,200]", m=(0, 32)))


def test_only_products_of_one_kind_are_merged(model):
    launches = model.profile(np.ones((1, 200), np.float32))
    assert [launch.name for launch in launches].count("int8_block_matmul") == 3


def test_rows_are_rounded_as_the_graph_says(model):
    x = RNG.standard_normal((9, 200), np.float32) ** 3
    for got, want in zip(model(x), interpret(decompose(trace(layers, "float32[m,200]")), [x]), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())


def test_a_row_has_the_same_bits_in_any_batch(model):
    x = RNG.standard_normal((32, 200), np.float32) * np.logspace(-36, 20, 32, dtype=np.float32)[:, None]
    x[2], x[3, 7], x[20, 199] = 0, np.inf, np.nan
    whole = model(x)
    assert all(np.isnan(y[[3, 20]]).all() and np.isnan(y).any(1).sum() == 2 and not y[2].any() for y in whole)
    for rows in (np.s_[:1], np.s_[30:], np.s_[3:7], np.s_[10:27]):
        for part, y in zip(model(x[rows]), whole, strict=True):
            np.testing.assert_array_equal(part, y[rows])


def test_strict_keeps_the_activations():
    x, steps = RNG.standard_normal((3, 64), np.float32), RNG.integers(0, 256, (5, 64))
    graph = trace(lambda x: block_matmul(x, BlockWeights.of(steps, np.ones((5, 1)), None, 8, 64), 32), "float32[m,64]")
    np.testing.assert_allclose(anyshape.compile(graph, strict=True)(x)[0], x @ (steps.T - 128), atol=1e-3)


@pytest.mark.parametrize("itemsize", [1, 2])
@pytest.mark.footprint
def test_a_tied_table_is_stored_once(itemsize, tmp_path):
    table = RNG.integers(-127, 128, (9000, 127)).astype(np.float32)

    def function(ids, x):
        if itemsize == 1:
            weights = BlockWeights.of(table + 128, np.ones((len(table), 1)), None, 8, 127)
            return block_gather(weights, ids, 127), block_matmul(x, weights, 64)
        narrow = table.astype(ml_dtypes.bfloat16)
        return b.cast(b.take(b.constant(narrow), ids, 0), F32), in_bfloat16(x, narrow.T)

    model, ids = anyshape.compile(trace(function, "int64[n]", "float32[m,127]")), np.array([0, 8999, 77])
    rows, scores = model(ids, np.eye(127, dtype=np.float32))
    np.testing.assert_array_equal(rows, table[ids])
    np.testing.assert_allclose(scores, table.T, rtol=1e-6)
    model.save(tmp_path / "tied")
    assert (tmp_path / "tied").stat().st_size < 1.5 * table.size * itemsize


def test_merged_matrices_of_bfloat16():
    matrices = [RNG.integers(-9, 9, (70, columns)).astype(ml_dtypes.bfloat16) for columns in (500, 33, 600)]
    model = anyshape.compile(trace(lambda x: [in_bfloat16(x, each) for each in matrices], "float32[2,70]"))
    x = RNG.integers(-9, 9, (2, 70)).astype(np.float32)
    for got, matrix in zip(model(x), matrices, strict=True):
        np.testing.assert_array_equal(got, x @ matrix.astype(np.float32))
