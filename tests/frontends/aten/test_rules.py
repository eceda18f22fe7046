"""Rules that can go wrong at particular sizes and values, against eager PyTorch."""

import numpy as np
import pytest

import anyshape
from anyshape import builder as b
from anyshape.errors import InvalidInput
from anyshape.frontends import aten
from anyshape.interpreter import interpret
from anyshape.passes.decompose import decompose
from tests.graphs import trace

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("right", [False, True])
def test_bisection_at_every_length(right):
    graph = trace(lambda rows, x: aten.call("searchsorted", "", rows, x, right=right), "int64[n]", "int64[m]")
    for length in range(10):
        rows, values = torch.arange(length) // 2 * 2, torch.arange(-1, length + 2)
        (got,) = interpret(graph, [rows.numpy(), values.numpy()])
        assert got.tolist() == torch.searchsorted(rows, values, right=right).tolist()


WIDE = [-150.5, -30.25, -2.5, -1, -0.3, -1e-20, -0.0, 0, 1e-9, 0.4, 1, 7.7, 24.9, 25.1, 99, 101, 600]
UNIT = [-1, -0.999999, -0.3, 0, 1e-12, 0.5, 0.51, 0.999999999, 1, 1.5]


@pytest.mark.parametrize(
    ("name", "values"),
    [(name, WIDE) for name in ("digamma", "special_erfcx", "i0", "special_i0e", "special_i1", "special_i1e")]
    + [(name, UNIT) for name in ("erfinv", "special_ndtri")],
)
def test_special_function(name, values):
    x = torch.tensor(values, dtype=torch.float64)
    (got,) = interpret(trace(lambda x: aten.call(name, "", x), "float64[n]"), [x.numpy()])
    np.testing.assert_allclose(got, getattr(torch.ops.aten, name)(x), rtol=1e-9)


@pytest.mark.parametrize("order", [1, 2, 5])
def test_polygamma_beside_its_poles(order):
    x = torch.tensor([-30.25, -2.5, -1 - 1e-4, -1e-8, -1e-20, 1e-20, 0.4, 99], dtype=torch.float64)
    (got,) = interpret(trace(lambda x: aten.call("polygamma", "", order, x), "float64[n]"), [x.numpy()])
    np.testing.assert_allclose(got, torch.polygamma(order, x), rtol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "base", "count"), [("log2", 2, 120), ("log10", 10, 11)])
def test_logarithms_of_whole_powers_are_whole(name, base, count, dtype):
    powers = np.array([float(base**n) for n in range(count)], dtype)
    (got,) = interpret(trace(lambda x: aten.call(name, "", x), f"{dtype}[n]"), [powers])
    assert got.tolist() == list(range(count))


@pytest.mark.parametrize("scale", [1.1, 2.1])
@pytest.mark.parametrize(("name", "options"), [("upsample_nearest2d", ()), ("upsample_bilinear2d", (False,))])
def test_a_scale_whose_fraction_adds_no_pixel(name, options, scale):
    graph = trace(lambda x: aten.call(name, "vec", x, None, *options, [scale, scale]), "float32[1,1,h,w]")
    for width in (1, 7, 13, 57, 58, 113, 114):
        x = torch.arange(4.0 * width).reshape(1, 1, 4, width)
        expected = getattr(torch.ops.aten, name).vec(x, None, *options, [scale, scale])
        np.testing.assert_allclose(interpret(graph, [x.numpy()])[0], expected, rtol=1e-5)


def test_squeezing_a_slice_of_a_dynamic_axis():
    graph = trace(lambda x: [aten.call("squeeze", "", row, 0) for row in (x[:1], x[1:2], x[-1:])], "int64[n,2]")
    assert [row.tolist() for row in interpret(graph, [np.arange(6).reshape(3, 2)])] == [[0, 1], [2, 3], [4, 5]]


def test_one_query_head_broadcasts():
    name, query, key = "scaled_dot_product_attention", torch.rand(2, 1, 3, 4), torch.rand(2, 5, 6, 4)
    graph = trace(lambda q, k: aten.call(name, "", q, k, k), "float32[2,1,n,4]", "float32[2,5,m,4]")
    (got,) = interpret(decompose(graph), [query.numpy(), key.numpy()])
    np.testing.assert_allclose(got, getattr(torch.ops.aten, name)(query, key, key), atol=1e-5)


@pytest.mark.parametrize(("gelu", "norm_first", "mask_type"), [(False, False, None), (True, True, 1), (True, False, 2)])
def test_fused_encoder_layer(gelu, norm_first, mask_type):
    """`torch.compile` traces `nn.TransformerEncoderLayer` as this one operator when gradients are off."""
    torch.manual_seed(0)
    attention = [torch.randn(shape) for shape in ((12, 4), (12,), (4, 4), (4,))]
    rest = [torch.randn(shape) for shape in (*[(4,)] * 4, (6, 4), (6,), (4, 6), (4,))]
    mask = mask_type and torch.randn((3, 5) if mask_type == 1 else (3, 2, 5, 5)) > torch.tensor([9, 0, 0, 0, 0])
    name, x = "_transformer_encoder_layer_fwd", torch.randn(3, 5, 4)
    arguments = [4, 2, *attention, gelu, norm_first, 1e-5, *rest, mask, mask_type]

    def layer(x):
        return aten.call(name, "", x, *(b.constant(a.numpy()) if torch.is_tensor(a) else a for a in arguments))

    (got,) = interpret(decompose(trace(layer, "float32[3,5,4]")), [x.numpy()])
    np.testing.assert_allclose(got, getattr(torch.ops.aten, name)(x, *arguments), atol=1e-4)


def test_a_long_running_sum_does_not_drift():
    x = torch.full((100_000,), 0.1)
    (got,) = interpret(trace(lambda x: aten.call("cumsum", "", x, 0), "float32[n]"), [x.numpy()])
    np.testing.assert_array_equal(got, x.cumsum(0))


def test_grouped_product():
    weights = torch.arange(96.0).reshape(3, 4, 8)
    graph = trace(
        lambda x, ends: aten.call("_grouped_mm", "", x, b.constant(weights.numpy()), ends), "float32[n,4]", "int32[3]"
    )
    model = anyshape.compile(graph)
    for ends in ([2, 2, 5], [0, 1, 1], [3, 9, 17]):
        x, ends = torch.arange(4.0 * ends[-1]).reshape(-1, 4), torch.tensor(ends, dtype=torch.int32)
        np.testing.assert_array_equal(model(x.numpy(), ends.numpy())[0], torch._grouped_mm(x, weights, ends))
    for ends in ([2, 1, 5], [1, 2, 6]):
        with pytest.raises(InvalidInput):
            model(np.ones((5, 4), np.float32), np.array(ends, np.int32))
