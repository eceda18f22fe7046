"""The com.microsoft operators, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import anyshape
from anyshape.frontends.onnx import load
from tests.cases.replay import assert_same, interpreted

RNG = np.random.default_rng(0)


def f(*shape):
    return RNG.standard_normal(shape, np.float32)


def i32(values):
    return np.array(values, np.int32)


def u8(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


def model_of(op, inputs, outputs=1, constants=(), shapes=None, **attributes):
    """One node. `outputs` is their count or their positions, and `constants` the positions of initializers."""
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(inputs)]
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{i}" if i in wanted else "" for i in range(max(wanted) + 1)]
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    fed = {names[i]: x for i, x in enumerate(inputs) if x is not None and i not in constants}
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), (shapes or {}).get(n, x.shape))
            for n, x in fed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [numpy_helper.from_array(inputs[i], names[i]) for i in constants],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), fed


def reference(model):
    return onnxruntime.InferenceSession(model.SerializeToString())


def case(op, *inputs, **options):
    return pytest.param(op, inputs, options, id=op)


def grouped(queries, room, ends, *extra, packed=False, borrowed=False, **options):
    n, new = len(ends), 0 if borrowed else queries
    qkv = (f(n, queries, 128), None, None) if packed else (f(n, queries, 64), f(n, new, 32), f(n, new, 32))
    past = (None, None) if room is None else (f(n, 2, room, 16), f(n, 2, room, 16))
    lengths = i32(ends) - 1, i32(max(ends))
    return case("GroupQueryAttention", *qkv, *past, *lengths, *extra, outputs=3, num_heads=4, kv_num_heads=2, **options)


def recurrent(heads, *, decay=1, past=True, **options):
    """`heads` are those of the queries, the keys and the values."""
    q, k, v = heads
    state, gates = f(2, v, 4, 3) if past else None, (-abs(f(2, 5, v * decay)), abs(f(2, 5, v)) / 3)
    inputs = f(2, 5, q * 4), f(2, 5, k * 4) / 2, f(2, 5, v * 3), state, *gates
    return case("LinearAttention", *inputs, q_num_heads=q, kv_num_heads=v, outputs=2, **options)


def multi_axis(x, **options):
    return case("MRotaryEmbedding", x, RNG.integers(0, 12, (3, 2, 3)), *TABLES, mrope_section=[4, 3, 1], **options)


def projected(*extra, **options):
    return case("Attention", f(2, 3, 5), f(5, 24), f(24), *extra, num_heads=2, **options)


def multi_head(*extra, **options):
    return case("MultiHeadAttention", f(2, 3, 8), f(2, 3, 8), f(2, 3, 8), *extra, num_heads=2, **options)


def quantised(data, indices, *parameters, **options):
    constants = [0, *range(2, 2 + len(parameters))]
    return case(
        "GatherBlockQuantized", data, np.array(indices), *parameters, constants=constants, block_size=16, **options
    )


def quantised_embeddings(dtype, segmented=True, **options):
    tables = [u8(*shape).view(dtype) for shape in ((9, 6), (5, 6), (2, 6), (6,), (6,))]
    scales, zeros = [np.array(x) for x in abs(f(5)) / 100], [np.array(x) for x in u8(5).view(dtype)]
    ids, segments, mask = i32([[1, 8, 0], [2, 2, 5]]), i32([[0, 1, 1], [0, 0, 1]]), i32([[1, 1, 0], [1, 1, 1]])
    if not segmented:
        segments = tables[2] = scales[2] = zeros[2] = None
    return case("QEmbedLayerNormalization", ids, segments, *tables, mask, *scales, *zeros, outputs=2, **options)


def nibbles(dtype, *shape):
    return RNG.integers(0, 8, shape).astype(dtype)


TABLES = f(12, 8), f(12, 8)
EMBEDDINGS = f(9, 6), f(5, 6), f(2, 6), f(6), f(6)
CASES = [
    case("Gelu", f(2, 5)),
    case("BiasGelu", f(2, 5), f(5)),
    case("FastGelu", f(2, 5)),
    case("FastGelu", f(2, 5), f(5)),
    case("QuickGelu", f(2, 5), alpha=1.3),
    case("SimplifiedLayerNormalization", f(2, 3, 5), f(3, 5), axis=1, outputs=1),
    case("SimplifiedLayerNormalization", f(2, 3, 5), f(5), epsilon=0.1, outputs=2),
    case("SkipLayerNormalization", f(2, 3, 5), f(2, 3, 5), f(5), f(5), f(5), outputs=(0, 3), epsilon=0.1),
    case("SkipLayerNormalization", f(2, 3, 5), f(3, 5), f(5)),
    case("SkipSimplifiedLayerNormalization", f(2, 3, 5), f(2, 3, 5), f(5), f(5), outputs=(0, 3)),
    case("EmbedLayerNormalization", i32([[1, 8, 0]]), i32([[0, 1, 1]]), *EMBEDDINGS, i32([[1, 1, 0]]), outputs=3),
    case(
        "EmbedLayerNormalization", i32([[1], [2]]), None, *EMBEDDINGS[:2], None, f(6), f(6), None, i32([[4]]), outputs=2
    ),
    case("EmbedLayerNormalization", i32([[1, 8, 0]]), None, *EMBEDDINGS, outputs=2),
    quantised_embeddings(np.uint8),
    quantised_embeddings(np.int8, epsilon=0.1),
    quantised_embeddings(np.uint8, segmented=False),
    case("FusedConv", f(1, 2, 5), f(3, 2, 2), f(3), f(1, 3, 2), strides=[2], activation="Relu"),
    case("FusedConv", f(1, 2, 5), f(3, 2, 2), activation="Clip", activation_params=[-0.5, 1.0]),
    case("FusedConv", f(1, 2, 5), f(3, 2, 2), activation="HardSigmoid", activation_params=[0.3, 0.4]),
    case("FusedConv", f(1, 2, 5), f(3, 2, 2), activation="HardSwish"),
    case("FusedGemm", f(2, 5), f(3, 5), f(3), transB=1, alpha=0.5, activation="LeakyRelu", activation_alpha=0.2),
    case("FusedMatMul", f(2, 4, 3), f(5, 4), transA=1, transB=1, alpha=0.5),
    case("FusedMatMul", f(3, 2, 6, 4), f(5, 2, 6, 4), transBatchA=1, transBatchB=1, transB=1),
    quantised(u8(5, 16), [[4, -1], [0, 2]], f(5, 2)),
    quantised(u8(5, 24), [3, 7], f(5, 3), u8(5, 2)),
    quantised(u8(5, 20), [3], f(5, 2), u8(5, 2), bits=8),
    quantised(u8(5, 8), [3], f(5, 2), bits=2),
    quantised(nibbles(ml_dtypes.int4, 5, 20), [1, 0], f(5, 2)),
    quantised(nibbles(ml_dtypes.uint4, 20, 4), [17, 0], f(2, 4), nibbles(ml_dtypes.uint4, 2, 4), quantize_axis=0),
    quantised(nibbles(ml_dtypes.int4, 20, 4), [[3]], f(2, 4), quantize_axis=0, gather_axis=1),
    case("MatMulNBits", f(2, 32), u8(0, 2, 8), f(0), None, None, f(3), K=32, N=3, block_size=16, constants=(1, 2)),
    case("RotaryEmbedding", f(2, 3, 32), np.array([[0, 5, 11], [2, 2, 1]]), *TABLES),
    case("RotaryEmbedding", f(2, 2, 3, 16), np.array([4]), *TABLES, interleaved=1),
    case("RotaryEmbedding", f(1, 3, 40), np.array([[1, 2, 3]]), *TABLES, num_heads=2, rotary_embedding_dim=16),
    projected(),
    projected(i32([2, 0]), scale=0.3, mask_filter_value=-3.0),
    projected(i32([3, 2, 1, 0])),
    projected(i32([[1, 0, 1], [1, 1, 0]]), None, f(1, 2, 3, 3), qkv_hidden_sizes=[6, 6, 12]),
    projected(i32(f(2, 3, 7) > -1), f(2, 2, 2, 4, 4), unidirectional=1, outputs=2),
    projected(i32([[0], [1]]), mask_filter_value=-3e38),
    multi_head(f(24), i32([2, 3])),
    multi_head(None, i32([[1, 0, 1, 1, 1], [1, 1, 0, 1, 1]]), f(2, 1, 3, 5), f(2, 2, 2, 4), f(2, 2, 2, 4), outputs=3),
    multi_head(None, None, None, f(2, 2, 2, 4), f(2, 2, 2, 4), unidirectional=1, outputs=3),
    case("MultiHeadAttention", f(2, 1, 8), f(2, 2, 5, 4), f(2, 2, 5, 4), f(24), num_heads=2),
    case("MultiHeadAttention", f(2, 3, 8), f(2, 5, 8), f(2, 5, 6), num_heads=2, scale=0.2),
    grouped(3, None, [3, 3]),
    grouped(3, 0, [3, 2]),
    grouped(3, 0, [3], *TABLES, packed=True, do_rotary=1, rotary_interleaved=1),
    grouped(1, 5, [6, 6], *TABLES, do_rotary=1, scale=0.1),
    grouped(1, 5, [6, 3], *TABLES, do_rotary=1),
    grouped(1, 9, [4, 6], softcap=2.0),
    grouped(1, 9, [4, 6], softcap=-1.0),
    grouped(3, 4, [7], local_window_size=3),
    grouped(3, 4, [7], *TABLES, np.array([[9, 1, 4]]), f(1, 4, 3, 7), do_rotary=1),
    grouped(2, 4, [6], smooth_softmax=1),
    grouped(2, 4, [6], None, None, None, None, f(4)),
    grouped(3, 0, [3, 3], causal=0),
    grouped(4, None, [4, 4], *TABLES, np.array([[2, 1, 5, 3], [0, 0, 1, 2]]), do_rotary=1),
    grouped(1, 4, [5, 5], *TABLES, np.array([[7], [2]]), do_rotary=1),
    grouped(3, 9, [3, 1]),
    grouped(3, 9, [7], local_window_size=2),
    grouped(1, 5, [5], borrowed=True),
    grouped(1, 5, [5, 3], *TABLES, borrowed=True, do_rotary=1),
    grouped(3, 3, [3, 3], *TABLES, borrowed=True, do_rotary=1),
    grouped(3, 9, [7], *TABLES, borrowed=True, do_rotary=1, local_window_size=3),
    case("CausalConvWithState", f(2, 4, 5), f(4, 1, 3), f(4), f(2, 4, 2), activation="silu", ndim=1, outputs=2),
    case("CausalConvWithState", f(2, 4, 1), f(4, 1, 3), dilation=2, outputs=2),
    case("CausalConvWithState", f(2, 5, 2, 3), f(6, 1, 3), None, f(2, 2, 2, 3), channels_last=1, outputs=2),
    recurrent((2, 2, 2)),
    recurrent((4, 2, 2), decay=4, scale=0.3),
    recurrent((2, 2, 4), past=False),
    recurrent((2, 2, 2), update_rule="linear"),
    recurrent((2, 2, 2), update_rule="gated", decay=4),
    recurrent((2, 2, 2), update_rule="delta"),
    case("LinearAttentionGate", f(2, 3, 4) * 20, f(4), f(4), f(2, 3, 4), outputs=2),
    case("GatedRMSNorm", f(2, 3, 8), f(4), f(2, 3, 8), epsilon=0.1),
    case("GatedRMSNorm", f(3, 4), f(4), f(3, 4), activation="sigmoid"),
    case("GatedAdd", f(2, 3, 4), f(2, 3, 4), f(2, 3, 1)),
    multi_axis(f(2, 3, 32), num_heads=2),
    multi_axis(f(2, 2, 3, 16), mrope_layout=1, interleaved=1, scale=0.5),
    multi_axis(f(2, 3, 40), mrope_layout=1, num_heads=2, rotary_embedding_dim=16),
    case("GridSample", f(2, 3, 4, 5), f(2, 2, 3, 2)),
    case("GridSample", f(1, 2, 4, 5), f(1, 2, 3, 2), mode="bicubic", padding_mode="reflection", align_corners=1),
    case("Inverse", f(2, 3, 3) + np.float32(3 * np.eye(3)[::-1])),
    case("Trilu", f(2, 3, 4), np.array(-1), upper=0),
    case("CDist", f(3, 4), f(5, 4), metric="sqeuclidean"),
    case("CDist", f(3, 4), f(5, 4), metric="euclidean"),
]


@pytest.mark.parametrize(("op", "inputs", "options"), CASES)
def test_agrees_with_onnx_runtime(op, inputs, options):
    model, fed = model_of(op, inputs, **options)
    assert_same(interpreted(load(model))(*fed.values()), reference(model).run(None, fed))


MALFORMED = {
    "has 3 scales or zero points where it needs 5": quantised(u8(5, 16), [4], f(3, 2)),
    "has 2 scales or zero points where it needs 5": quantised(u8(5, 16), [4], f(5, 2), u8(2, 1)),
    "has 2 scales or zero points where it needs 3": quantised(
        nibbles(ml_dtypes.int4, 40, 4), [39], f(2, 4), quantize_axis=0
    ),
    "needs q_norm_weight and k_norm_weight together": grouped(2, 4, [6], *[None] * 7, f(16)),
    "keys that are a cache already": case(
        "MultiHeadAttention", f(2, 1, 8), *f(2, 2, 2, 5, 4), None, None, None, *f(2, 2, 2, 3, 4), num_heads=2
    ),
}


@pytest.mark.parametrize("message", MALFORMED)
def test_malformed_nodes_are_refused(message):
    op, inputs, options = MALFORMED[message].values
    with pytest.raises(anyshape.InvalidModel, match=message):
        load(model_of(op, inputs, **options)[0])


@pytest.mark.parametrize(
    ("op", "inputs", "shapes", "options"),
    [
        (
            "Attention",
            lambda n, s, t: (f(n, s, 5), f(5, 24), f(24), i32(f(n, s + t) > -1), f(2, n, 2, t, 4)),
            {"x0": ("n", "s", 5), "x3": ("n", "all"), "x4": (2, "n", 2, "t", 4)},
            {"outputs": 2, "mask_filter_value": -9.0},
        ),
        (
            "Attention",
            lambda n, s, t: (f(n, s, 5), f(5, 24), f(24), i32([np.arange(s if t % 2 else 1) % 2] * n)),
            {"x0": ("n", "s", 5), "x3": ("n", "columns")},
            {"mask_filter_value": -3e38},
        ),
        (
            "MultiHeadAttention",
            lambda n, s, t: (f(n, s, 8), f(n, t, 8), f(n, t, 6), f(22), i32([t] * n) // 2 + 1, f(1, 2, s, t)),
            {"x0": ("n", "s", 8), "x1": ("n", "t", 8), "x2": ("n", "t", 6), "x4": ("n",), "x5": (1, 2, "s", "t")},
            {},
        ),
        (
            "RotaryEmbedding",
            lambda n, s, t: (f(n, s, 32), RNG.integers(0, 20, (n, s)), f(20, 8), f(20, 8)),
            {"x0": ("n", "s", 32), "x1": ("n", "s")},
            {},
        ),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_compiled_attention_at_several_shapes(op, inputs, shapes, options):
    model, fed = model_of(op, inputs(1, 1, 1), shapes=shapes, num_heads=2, **options)
    compiled, expected = anyshape.compile(model), reference(model)
    for extents in ((2, 3, 5), (1, 1, 1), (3, 19, 34)):
        given = dict(zip(fed, inputs(*extents), strict=True))
        assert_same(compiled(**given), expected.run(None, given))


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    inputs = f(1, 1, 64), f(1, 1, 32), f(1, 1, 32), f(1, 2, 0, 16), f(1, 2, 0, 16), i32([0]), i32(1), *TABLES
    shapes = {"x0": ("n", "s", 64), "x5": ("n",)}
    shapes |= dict.fromkeys(["x1", "x2"], ("n", "s", 32)) | dict.fromkeys(["x3", "x4"], ("n", 2, "past", 16))
    model, _ = model_of("GroupQueryAttention", inputs, 3, (7, 8), shapes, num_heads=4, kv_num_heads=2, do_rotary=1)
    dump = tmp_path_factory.mktemp("dump")
    compiled = anyshape.compile(model, state={"x3": "y1", "x4": "y2"}, dump=dump)
    return compiled, reference(model), next(dump.glob("*.plan")).read_text()


def step(new, ends):
    qkv = {f"x{i}": f(len(ends), new, width) for i, width in enumerate((64, 32, 32))}
    return qkv | {"x5": i32(ends) - 1, "x6": i32(max(ends))}


@pytest.mark.parametrize("steps", [[(3, [3]), (1, [4]), (4, [8]), (1, [9])], [(4, [4, 2]), (1, [5, 3]), (1, [6, 4])]])
def test_a_session_keeps_the_cache_of_grouped_query_attention(decoder, steps):
    model, expected, plan = decoder
    assert plan.count("= extend") == 4
    session, cache = model.session(), [f(len(steps[0][1]), 2, 0, 16)] * 2
    for new, ends in steps:
        with pytest.raises(anyshape.InvalidInput, match="seqlens_k"):
            session.run(step(new, ends) | {"x5": i32(ends) + 2})
        inputs = step(new, ends)
        y, *cache = expected.run(None, inputs | {"x3": cache[0], "x4": cache[1]})
        assert_same([session.run(inputs)["y0"], *session.state.values()], [y, *cache])
