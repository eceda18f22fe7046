"""Selection, positions, linear algebra and quantisation, each at several shapes on one loaded model."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import anyshape
from anyshape import backend
from anyshape.composites import ggml
from anyshape.errors import InvalidInput, Unsupported
from anyshape.frontends.onnx import load
from tests import operator_table
from tests.cases.replay import assert_same, interpreted
from tests.frontends.onnx.models import agrees, floats, ints, model, refused, several


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def unsigned(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def boxes(batch, classes, count):
    return floats(batch, count, 4), floats(batch, classes, count), ints(3), np.float32([0.2])


CASES = {
    "unique rows": (
        "(int64[n,m] x) => (int64[?,?] y, int64[?] i, int64[?] j, int64[?] k)"
        "{ y, i, j, k = Unique<axis=0, sorted=0>(x) }",
        [integers(0, 2, 30, 3), integers(-5, 5, 1, 1), integers(0, 3, 9, 1)],
    ),
    "top k": (
        "(float[n,m] x, int64[1] k) => (float[?,?] y, int64[?,?] i) { y, i = TopK<axis=0, largest=0>(x, k) }",
        [(floats(40, 3).round(), ints(7)), (floats(1, 1), ints(1)), refused(floats(2, 2), ints(3))],
    ),
    "suppression": (
        "(float[n,k,4] b, float[n,c,k] s, int64[1] l, float[1] o) => (int64[?,3] y)"
        "{ y = NonMaxSuppression(b, s, l, o) }",
        [boxes(2, 3, 25), boxes(1, 1, 1), boxes(1, 2, 0)],
    ),
    "masks": (
        several(
            "float[n,m] x, bool[c] keep, int64 k, int64[m] l",
            "",
            ["Compress<axis=1>(x, keep)", "Trilu<upper=0>(x, k)", "EyeLike<k=1>(x)", "ReverseSequence(x, l)"],
            2,
        ),
        [
            (floats(4, 19), floats(11) > 0, np.int64(-1), integers(1, 5, 19)),
            (floats(1, 1), np.array([False]), np.int64(5), ints(1)),
            refused(floats(1, 1), np.array([True]), np.int64(0), ints(2)),
        ],
    ),
    "one hot": (
        several("int64[n] i, int64 d", "<float[2] v = {-1, 3}>", ["OneHot<axis=0>(i, d, v)"], 2),
        [(ints(0, -1, 7, 2), np.int64(3)), (ints(), np.int64(1)), refused(ints(0), np.int64(0))],
    ),
    "images": (
        several(
            "float[n,c,h,w] x",
            "",
            ["DepthToSpace<blocksize=2>(x)", "SpaceToDepth<blocksize=2>(x)", "LRN<size=3>(x)", "LpNormalization(x)"],
            4,
        ),
        [floats(2, 8, 4, 6), floats(1, 4, 2, 18), refused(floats(1, 3, 2, 2)), refused(floats(1, 4, 3, 2))],
    ),
    "columns": (
        several("float[n,r,l] x, int64[2] s, int64[2] k", "", ["Col2Im<pads=[1,0,0,1], strides=[2,1]>(x, s, k)"], 4),
        [
            (floats(2, 12, 12), ints(5, 5), ints(2, 3)),
            (floats(1, 1, 2), ints(1, 1), ints(1, 1)),
            refused(floats(2, 12, 11), ints(5, 5), ints(2, 3)),
        ],
    ),
    "einsum": (
        several(
            "float[n,i,j] x, float[m,j,j] w",
            "",
            [
                'Einsum<equation="...ij,...jk">(x, w)',
                'Einsum<equation="aij,bjj->iab">(x, w)',
                'Einsum<equation="aij,bjk,ckl->ali">(x, w, w)',
            ],
            3,
        ),
        [
            (floats(2, 3, 4), floats(2, 4, 4)),
            (floats(1, 1, 5), floats(3, 5, 5)),
            refused(floats(2, 1, 1), floats(3, 1, 1)),
        ],
    ),
    "determinant": (
        several("float[n,i,j] x", "", ["Det(x)"], 1),
        [floats(3, 4, 4), floats(1, 1, 1), np.ones((2, 3, 3), np.float32), refused(floats(1, 2, 3))],
    ),
    "blocked quantisation": (
        """(float[n,m] x, float[n,k] s) => (int8[?,?] q, float[?,?] y) {
            q = QuantizeLinear<axis=1, block_size=4, output_dtype=3>(x, s)
            y = DequantizeLinear<axis=1, block_size=4>(q, s) }""",
        [(floats(3, 10) * 50, floats(3, 3)), (floats(1, 37), floats(1, 10)), refused(floats(3, 10), floats(3, 4))],
    ),
    "integer products": (
        """(uint8[n,c,h,w] x, uint8[3,c,2,2] f, uint8[w,m] g) => (uint8[?,?,?,?] y, int32[?,?,?,?] p)
            <float s = {0.015625}, float[3] t = {0.0078125, 0.00390625, 0.015625}, float u = {0.25}, uint8 z = {120}> {
            y = QLinearConv<pads=[1,1,0,0]>(x, s, z, f, t, z, u, z)
            p = MatMulInteger(x, g, z) }""",
        [
            (unsigned(2, 3, 4, 5), unsigned(3, 3, 2, 2), unsigned(5, 19)),
            (unsigned(1, 1, 1, 1), unsigned(3, 1, 2, 2), unsigned(1, 1)),
        ],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_against_onnx_runtime(name):
    agrees(*CASES[name])


@pytest.mark.parametrize(("opset", "seen"), [(23, 5), (24, 1)])
def test_an_attention_mask_of_one_column_broadcasts_until_opset_24_pads_it(opset, seen):
    text = "(float[1,2,s,4] q, float[1,2,t,4] k, bool[s,m] mask) => (y) { y = Attention(q, k, k, mask) }"
    run, q, k = interpreted(load(model(text, opset))), floats(1, 2, 3, 4), floats(1, 2, 5, 4)
    assert_same(run(q, k, np.ones((3, 1), bool)), run(q, k[:, :, :seen], np.ones((3, seen), bool)))


def test_grouped_matmul_with_unused_groups():
    proto = model("(float[m,k] x, float[g,k,n] w, int64[m,s] i) => (float[?,?,?] y) { y = GroupedMatMul(x, w, i) }", 29)
    compiled = anyshape.compile(proto)
    for rows, groups, choices in ((7, 3, 2), (1, 6, 1), (0, 2, 2)):
        x, w, chosen = floats(rows, 5), floats(groups, 5, 18), integers(0, groups, rows, choices)
        assert_same(compiled(x, w, chosen), [np.einsum("mk,mskn->msn", x, w[chosen])])
    with pytest.raises(InvalidInput):
        compiled(floats(1, 5), w, ints(-1)[None])


@pytest.mark.parametrize("name", ggml.FORMATS)
def test_packed_formats_decode_exactly(name):
    elements, size, _ = ggml.FORMATS[name]
    node = f'DequantizePacked<format="gguf:{name}", shape=[4,{2 * elements}]>(x)'
    proto, x = model(several("uint8[n] x", "", [node], 2), 29), unsigned(8 * size)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(proto).run(None, {"x": x})
    assert_same(interpreted(load(proto))(x), expected, rtol=0, atol=0)


def test_random_tensors_have_their_distributions_and_follow_their_seeds():
    nodes = [
        "RandomNormalLike<mean=3.0, scale=2.0, seed=1.0>(x)",
        "RandomUniformLike<low=-1.0, high=3.0>(x)",
        "RandomUniformLike<low=-1.0, high=3.0>(x)",
        "Bernoulli(x)",
    ]
    compiled = anyshape.compile(model(several("float[n,m] x", "", nodes, 2)))
    x = np.full((300, 333), 0.25, np.float32)
    (normal, uniform, other, coins), again = compiled(x), compiled(x)
    moments = [normal.mean(), normal.std(), uniform.mean(), uniform.var(), coins.mean()]
    np.testing.assert_allclose(moments, [3, 2, 1, 4 / 3, 0.25], atol=0.04)
    assert uniform.min() >= -1 and uniform.max() <= 3
    correlations = np.corrcoef([uniform.ravel(), other.ravel(), again[1].ravel(), np.roll(uniform, 1).ravel()])
    np.testing.assert_allclose(correlations, np.eye(4), atol=0.03)
    np.testing.assert_array_equal(again[0], normal)


def test_multinomial_follows_its_logits():
    proto = model("(float[n,c] x) => (int32[?,?] y) { y = Multinomial<sample_size=20000, seed=0.0>(x) }")
    (draws,) = anyshape.compile(proto)(np.float32([[0, -np.inf, np.log(3)], [90, 90, -np.inf]]))
    shares = [np.bincount(row, minlength=3) / row.size for row in draws]
    np.testing.assert_allclose(shares, [[0.25, 0, 0.75], [0.5, 0.5, 0]], atol=0.015)


def test_backend_interface():
    proto, x = model("(float[n] x) => (float[n] y) { y = Neg(x) }"), floats(3)
    assert backend.is_compatible(proto) and not backend.is_compatible(proto, "CUDA")
    prepared = backend.prepare(proto)
    assert_same([prepared.run([x])[0], prepared.run({"x": x})["y"], prepared.run(x).y], [-x] * 3)
    assert_same(backend.run_node(proto.graph.node[0], [x]), [-x])
    with pytest.raises(Unsupported, match="CUDA"):
        backend.prepare(proto, "CUDA")


def test_the_backend_runs_a_node_at_the_newest_opset_of_its_own_domain():
    node = helper.make_node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", keys_int64s=[4], values_int64s=[7])
    assert_same(backend.run_node(node, [ints(4, 5)]), [ints(7, -1)])


def test_the_operator_page_is_current():
    assert operator_table.PAGE.read_text() == operator_table.render(), "run `make operators`"
