"""The `quantize=` option on small graphs, in the interpreter."""

import tracemalloc

import numpy as np
import pytest

import anyshape
from anyshape import builder as b
from anyshape import prims
from anyshape.composites import experts
from anyshape.composites.block_quantized import BlockGather, BlockMatmul
from anyshape.dtypes import F16, F32
from anyshape.interpreter import interpret
from anyshape.passes.decompose import decompose
from anyshape.passes.quantization import scale_search
from anyshape.passes.quantization.quantizer import MODES, Quantizer
from anyshape.verification import distance
from tests.graphs import trace

RNG = np.random.default_rng(0)
ERRORS = {"bf16": 0.004, "int8": 0.02, "int4": 0.11}
c = b.constant


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


MATRIX, RAGGED, TABLE, STACK = normal(96, 64), normal(75, 61), normal(300, 64), normal(3, 64, 48)
FILTERS, POINTWISE = normal(24, 32, 3, 3), normal(96, 48, 1, 1)


def quantized(graph, mode):
    return Quantizer(mode, [graph]).apply(graph)


def run(graph, *inputs):
    return interpret(decompose(graph), inputs)[0]


def nodes(graph, kind):
    return [node for node in graph.block.walk() if isinstance(node.prim, kind)]


def tied(ids):
    return b.matmul(b.take(c(TABLE), ids, 0), c(TABLE.T.copy()))


def looped(x):
    return b.for_loop(x.shape[0], [x], lambda i, y: [b.matmul(y, c(MATRIX[:64] / 8))])[0]


LAYERS = {
    "product": (lambda x: b.matmul(x, c(MATRIX)), "float32[n,m,96]", normal(2, 3, 96)),
    "ragged product": (lambda x: b.matmul(x, c(RAGGED)), "float32[n,75]", normal(5, 75)),
    "weights on the left": (lambda x: b.matmul(c(MATRIX), x), "float32[n,64,m]", normal(2, 64, 3)),
    "weights on the left of a batch of one": (lambda x: b.matmul(c(MATRIX), x), "float32[1,64,m]", normal(1, 64, 3)),
    "a batch of weights on the left": (
        lambda x: b.matmul(b.broadcast_to(c(MATRIX), (x.shape[1], 96, 64)), x),
        "float32[64,m]",
        normal(64, 3),
    ),
    "weights for each of a batch": (
        lambda x: b.matmul(x, b.broadcast_to(c(MATRIX), (x.shape[0], 96, 64))),
        "float32[n,m,96]",
        normal(2, 3, 96),
    ),
    "float16": (lambda x: b.matmul(x, c(MATRIX, F16)), "float16[n,96]", normal(5, 96).astype(np.float16)),
    "table": (lambda ids: b.take(c(TABLE), ids, 0), "int64[n,m]", np.array([[0, 299, -1], [7, 7, 8]])),
    "tied table": (tied, "int64[n]", np.array([0, 299, 5])),
    "convolution": (
        lambda x: b.conv(x, c(FILTERS), b.window(2, before=[1, 1])),
        "float32[n,32,h,w]",
        normal(2, 32, 5, 4),
    ),
    "convolution after a ReLU": (
        lambda x: b.conv(b.maximum(x, 0), c(FILTERS), b.window(2, strides=[2, 1])),
        "float32[n,32,h,w]",
        normal(2, 32, 5, 4),
    ),
    "convolution after a ReLU and a negative count": (
        lambda x: b.conv(b.maximum(x, 0) * b.from_dims(1 - x.shape[2], F32), c(FILTERS), b.window(2)),
        "float32[n,32,h,w]",
        normal(2, 32, 5, 4),
    ),
    "1x1 convolution": (lambda x: b.conv(x, c(POINTWISE), b.window(2)), "float32[n,48,h,w]", normal(2, 48, 3, 2)),
    "experts": (lambda x: experts.matmul(x, c(STACK), x.shape[0] % 3), "float32[n,64]", normal(5, 64)),
    "in a loop": (looped, "float32[n,64]", normal(1, 64)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_narrower_and_close(name, mode):
    function, spec, x = LAYERS[name]
    graph = trace(function, spec)
    quantizer = Quantizer(mode, [graph])
    rewritten = quantizer.apply(graph)
    assert 0 < distance(run(rewritten, x), run(graph, x)) < ERRORS[mode]
    savings = quantizer.savings([graph], [rewritten])
    bits = 8 * x.itemsize if name == "float16" else 32
    assert savings.bytes_after * bits <= savings.bytes_before * (17 if mode == "bf16" else 9)


@pytest.mark.parametrize("mode", ["int8", "int4"])
@pytest.mark.parametrize("name", ["product", "convolution", "1x1 convolution"])
def test_a_row_does_not_depend_on_its_batch(name, mode):
    function, spec, x = LAYERS[name]
    graph = quantized(trace(function, spec), mode)
    alone, beside = run(graph, x[:1]), run(graph, np.concatenate([x[:1], 1000 * x[1:]]))[:1]
    assert distance(beside, alone) < 1e-6


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_table_that_is_written_twice_is_held_once(mode):
    graph = quantized(trace(tied, "int64[n]"), mode)
    (gather,), (product,) = nodes(graph, BlockGather), nodes(graph, BlockMatmul)
    assert gather.operands[1:] == product.operands[1:]
    assert product.prim.bits == 8


def test_methods_share_their_weights():
    graphs = [trace(lambda x: b.matmul(x, c(MATRIX.copy())), spec) for spec in ("float32[n,96]", "float32[1,96]")]
    quantizer = Quantizer("int4", graphs)
    first, second = (b.constant_of(nodes(quantizer.apply(graph), BlockMatmul)[0].operands[1]) for graph in graphs)
    assert first is second


@pytest.mark.parametrize(("mode", "gain"), [("int8", 0.6), ("int4", 0.4)])
def test_large_channels_are_found_and_cost_less(mode, gain):
    """The same layer is given the same rows, but only one of the graphs says that a channel is large."""
    offset, x = np.where(np.arange(96) == 5, 40, 0).astype(np.float32), normal(50, 96)
    known = trace(lambda x: b.matmul(x + c(offset), c(MATRIX)), "float32[n,96]")
    hidden = trace(lambda x: b.matmul(x, c(MATRIX)), "float32[n,96]")
    exact = run(known, x)
    with_it, without = run(quantized(known, mode), x), run(quantized(hidden, mode), x + offset)
    assert distance(with_it, exact) < gain * distance(without, exact)


def test_a_graph_that_refuses_made_up_inputs_is_still_quantised():
    def picky(x, index):
        return b.matmul(x * b.take(c(normal(2)), index * index - 49, 0), c(MATRIX))

    graph, inputs = trace(picky, "float32[n,96]", "int64[1]"), (normal(3, 96), np.array([7]))
    assert 0 < distance(run(quantized(graph, "int8"), *inputs), run(graph, *inputs)) < ERRORS["int8"]


ANGLES = np.outer(np.arange(128), np.arange(65)) * 2 * np.pi / 128
EXACT = {
    "rotations": np.cos(np.outer(np.arange(4096), 1e4 ** -np.linspace(0, 1, 64))),
    "a Fourier basis": np.sin(ANGLES) * np.hanning(128)[:, None],
    "a cosine basis": np.cos(np.outer(np.arange(80) + 0.5, np.arange(64)) * np.pi / 80),
    "a mask": np.tri(96),
    "a small matrix": normal(40, 40),
    "a thin matrix": normal(2048, 2),
    "an infinity": np.where(np.arange(96 * 64).reshape(96, 64) == 77, np.inf, MATRIX),
}


@pytest.mark.parametrize("name", EXACT)
def test_what_was_not_learnt_is_left_alone(name):
    weights = EXACT[name].astype(np.float32)

    def both(x, ids):
        return b.matmul(x, c(weights)), b.take(c(weights), ids, 0)

    graph = trace(both, f"float32[n,{len(weights)}]", "int64[m]")
    assert quantized(graph, "int4") is graph


def test_depthwise_filters_are_left_alone():
    graph = trace(lambda x: b.conv(x, c(normal(512, 1, 3, 3)), b.window(2), 512), "float32[n,512,h,w]")
    assert nodes(quantized(graph, "int8"), prims.Conv) == nodes(graph, prims.Conv)


def int4_weights(packed):
    fields = np.stack([packed.fields & 15, packed.fields >> 4], -1).reshape(*packed.scales.shape, -1)
    return ((fields - packed.zero_points[..., None]) * packed.scales[..., None]).reshape(len(fields), -1)


def test_the_search_beats_the_range_of_each_block():
    blocks = TABLE.reshape(-1, 32)
    scale = np.ptp(blocks, axis=1, keepdims=True) / 15
    zero_point = np.rint(-blocks.min(1, keepdims=True) / scale)
    plain = (np.clip(np.rint(blocks / scale) + zero_point, 0, 15) - zero_point) * scale
    assert distance(int4_weights(scale_search.in_blocks(TABLE)), TABLE) < 0.97 * distance(plain, blocks)


def test_the_search_makes_no_copy_of_the_matrix():
    rows = np.broadcast_to(normal(2048), (2048, 2048))
    tracemalloc.start()
    try:
        scale_search.in_blocks(rows, rows[0])
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size", [1e-20, 1e-6, 1e8, 1e30])
def test_the_search_works_at_any_size(size):
    rows = MATRIX * np.float32(size)
    rows[0], rows[1] = 0, np.abs(rows[1])
    rounded = int4_weights(scale_search.in_blocks(rows))
    assert not rounded[0].any()
    assert distance(rounded / size, rows / size) < 0.09


@pytest.mark.parametrize("value", ["int3", "", 8, True, ["int8"]])
def test_an_unknown_value_lists_the_choices(value):
    with pytest.raises(anyshape.InvalidModel, match="one of 'bf16', 'int8', 'int4', not"):
        anyshape.compile("never read.onnx", quantize=value)
