"""Spellings of quantised weights that reach the composites, and near misses that must be left alone."""

import numpy as np
import pytest

from anyshape import builder as b
from anyshape.composites.quantized import dequantize, quantize
from anyshape.dtypes import BF16, F16, F32, I8, I32, I64
from anyshape.interpreter import interpret
from anyshape.passes.decompose import decompose
from anyshape.passes.quantization.products import quantize_products
from tests.graphs import trace

RNG = np.random.default_rng(0)
X = RNG.standard_normal((3, 128), np.float32)
STEPS = RNG.integers(-128, 128, (64, 128), np.int8)
SCALES = RNG.uniform(0.01, 0.02, (64, 4, 1)).astype(np.float32)
ZEROS = RNG.integers(-3, 4, (64, 4, 1), np.int8)
WORDS = RNG.integers(-(2**31), 2**31, (64, 16, 1), np.int32)
c = b.constant


def floats(steps, dtype=F32):
    return b.cast(c(steps), dtype)


def linear(rows):
    return lambda x: b.matmul(x, b.transpose(b.reshape(rows(), (64, 128)), (1, 0)))


def groups(dtype=F32):
    return floats(STEPS.reshape(64, 4, 32) >> 4, dtype)


def unpacked():
    fields = b.cast((c(WORDS) >> c(np.arange(0, 32, 4), I32)) & 15, I8)
    return b.reshape(b.cast(fields, I32), (64, 4, 32))


def by_row(x):
    scale, zero = b.reduce("max", b.absolute(x), 1, keepdims=True) / 99, b.cast(x[:, :1] * 9, I8)
    return (b.cast(quantize(x, scale, zero, I8), F32) - b.cast(zero, F32)) * scale


def tied(x):
    table = dequantize(c(STEPS), c(SCALES[:, 0]))
    rows = b.take(table, b.cast(b.absolute(x[:, 0]) * 9, I64), 0, checked=False)
    return b.matmul(rows + x, b.transpose(table, (1, 0)))


SPELLINGS = {
    "a scale for the tensor": (linear(lambda: floats(STEPS) * 0.01), "BlockMatmul 8"),
    "a divisor": (linear(lambda: floats(STEPS) / c(1 / SCALES[:, 0])), "BlockMatmul 8"),
    "no scale": (lambda x: linear(lambda: floats(STEPS))(x) / 64, "BlockMatmul 8"),
    "4 bits held in bytes": (linear(lambda: (groups() - floats(ZEROS)) * c(SCALES)), "BlockMatmul 4"),
    "an offset after the scale": (linear(lambda: c(SCALES * 2.3) + c(SCALES) * groups()), "BlockMatmul 4"),
    "repeated scales": (linear(lambda: floats(STEPS) * c(SCALES.repeat(32, 2).reshape(64, 128))), "BlockMatmul 8"),
    "fields of words": (linear(lambda: b.cast(unpacked() - c(ZEROS + 8, I32), F32) * c(SCALES)), "BlockMatmul 4"),
    "rows of bytes": (lambda x: linear(lambda: floats(STEPS) * c(SCALES[:, 0]))(by_row(x)), "IntegerMatmul"),
    "channels with equal scales in pairs": (
        lambda x: linear(lambda: floats(STEPS) * c(SCALES[::2, 0].repeat(2, 0)))(by_row(x)),
        "IntegerMatmul",
    ),
    "for each of a batch": (
        lambda x: b.matmul(x[:, None], b.broadcast_to(floats(STEPS.T) * 0.01, (x.shape[0], 128, 64))),
        "BlockMatmul 8",
    ),
    "one row for all the inputs": (
        lambda x: b.matmul(x, b.broadcast_to(floats(STEPS.reshape(1, -1)) * 0.01, (128, STEPS.size))),
        "Matmul",
    ),
    "a tied table": (tied, "BlockGather 8 BlockMatmul 8"),
    "a difference that wraps": (linear(lambda: b.cast(c(STEPS) - 100, F32) * 0.01), "BlockMatmul 8"),
    "a scale for each input": (linear(lambda: floats(STEPS) * c(X[0] / 64)), "Matmul"),
    "a quotient by the steps": (linear(lambda: 0.5 / (floats(STEPS) + 0.5)), "Matmul"),
    "steps taken from a number": (linear(lambda: (0.5 - floats(STEPS)) * 0.01), "Matmul"),
    "a scale of 0 before an offset": (linear(lambda: groups() * c(SCALES * (ZEROS > 0)) + c(SCALES)), "Matmul"),
    "rounded to halves on the way": (linear(lambda: b.cast(groups(F16) * c(SCALES, F16), F32)), "Matmul"),
    "rounded to bfloat16 at the end": (linear(lambda: b.cast(b.cast(groups() * c(SCALES), BF16), F32)), "Matmul"),
    "more than 8 bits": (linear(lambda: b.cast(b.cast(c(STEPS), I32) * 3, F32) * 0.01), "Matmul"),
    "a mask": (linear(lambda: floats(STEPS & 1)), "Matmul"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling(name):
    function, expected = SPELLINGS[name]
    graph = trace(function, "float32[n,128]")
    rewritten = quantize_products(graph)
    kinds = [(type(node.prim).__name__, getattr(node.prim, "bits", "")) for node in rewritten.block.walk()]
    assert " ".join(f"{kind} {bits}".strip() for kind, bits in kinds if "Matmul" in kind or bits) == expected
    got, wanted = (interpret(decompose(each), [X])[0] for each in (rewritten, graph))
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5 * np.abs(wanted).max())


def test_a_tied_table_is_one_constant():
    nodes = quantize_products(trace(tied, "float32[n,128]")).block.walk()
    gather, product = (node for node in nodes if hasattr(node.prim, "bits"))
    assert gather.operands[1:] == product.operands[1:]


def test_sums_of_weights_are_folded():
    graph = trace(lambda x: x * b.reduce("add", floats(STEPS), 0), "float32[n,128]")
    rewritten = quantize_products(graph)
    assert "reduce" not in " ".join(node.prim.name for node in rewritten.block.walk()).lower()
    np.testing.assert_array_equal(interpret(rewritten, [X]), interpret(graph, [X]))


TABLES = {
    "a divisor": (lambda: floats(STEPS) / 41, False),
    "two factors": (lambda: floats(STEPS) * 0.1 * 0.7, False),
    "an offset after the scale": (lambda: floats(STEPS) * 0.1 + 0.3, False),
    "a zero point and a scale": (lambda: (floats(STEPS) - 3) * 0.1, True),
    "a declared one": (lambda: dequantize(c(STEPS), c(SCALES[:, 0])), True),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_rounds_otherwise_only_where_nothing_decides_by_it(name):
    table, is_exact = TABLES[name]

    def looked_up(ids):
        rows = b.take(table(), ids, 0)
        return [rows, b.floor(rows)]

    def is_packed(graph):
        return any(hasattr(node.prim, "bits") for node in graph.block.walk())

    assert is_packed(quantize_products(trace(lambda ids: b.take(table(), ids, 0), "int64[n]")))
    graph = trace(looked_up, "int64[n]")
    rewritten = quantize_products(graph)
    np.testing.assert_array_equal(*(interpret(decompose(each), [np.arange(64)]) for each in (rewritten, graph)))
    assert is_packed(rewritten) == is_exact
