"""Rules whose loops or series can go wrong at particular sizes and values, against eager PyTorch."""

import numpy as np
import pytest

from anyshape.frontends import aten
from anyshape.interpreter import interpret
from tests.graphs import trace

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("right", [False, True])
def test_bisection_at_every_length(right):
    graph = trace(lambda rows, x: aten.call("searchsorted", "", rows, x, right=right), "int64[n]", "int64[m]")
    for length in range(10):
        rows, values = torch.arange(length) // 2 * 2, torch.arange(-1, length + 2)
        (got,) = interpret(graph, [rows.numpy(), values.numpy()])
        assert got.tolist() == torch.searchsorted(rows, values, right=right).tolist()


WIDE = [-150.5, -30.25, -2.5, -1, -0.3, 0, 1e-9, 0.4, 1, 7.7, 24.9, 25.1, 99, 101, 600]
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
