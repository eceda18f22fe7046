import numpy as np
import pytest

from anyshape import builder as b
from anyshape import prims
from anyshape.dtypes import I32, I64
from anyshape.interpreter import interpret
from anyshape.passes.masked_updates import scatter_masked_updates
from tests.graphs import declare_state, trace


def rows(x):
    return b.iota(x.shape[1])


@pytest.mark.parametrize(
    ("mask", "length", "rewritten"),
    [
        (lambda x, at: b.equal(rows(x), at[0])[:, None], "n", True),
        (lambda x, at: b.equal(at[:, None, None], rows(x)[:, None]), "n", True),
        (lambda x, at: b.equal(b.constant(np.arange(20), I32), b.cast(at, I32)[:, None])[..., None], "20", True),
        (lambda x, at: b.equal(b.iota(20), at[0]), "20", True),
        (lambda x, at: b.equal(b.iota(20), at[0]), "n", True),
        (lambda x, at: b.equal(rows(x), rows(x) * at[0])[:, None], "n", False),
        (lambda x, at: b.equal(rows(x) // 2, at[0])[:, None], "n", False),
        (lambda x, at: b.equal(b.constant(np.arange(20)[::-1], I64), at[0])[:, None], "20", False),
        (lambda x, at: b.equal(b.cast(b.equal(rows(x), at[0]), I64), at[0])[:, None], "n", False),
        (lambda x, at: (rows(x) >= at[0])[:, None], "n", False),
        (lambda x, at: b.equal(b.iota(1), at[0])[:, None], "n", False),
        (lambda x, at: b.reshape(b.equal(b.iota(400), at[0]), [20, 20]), "20", False),
    ],
)
def test_only_a_mask_of_one_position_becomes_a_scatter(mask, length, rewritten):
    shape = f"float32[2,{length},20]"
    plain = trace(lambda x, new, at: b.where(mask(x, at), new, x), shape, "float32[2,1,20]", "int64[2]")
    assert scatter_masked_updates(plain).block.results[0].prim == prims.Map("select")
    graph = scatter_masked_updates(declare_state(plain, {"arg0": "out0"}))
    assert isinstance(graph.block.results[0].prim, prims.Scatter) == rewritten
    rng = np.random.default_rng(0)
    for n in (0, 1, 20) if length == "n" else (20,):
        for at in ([0, 19], [-1, 20], [5, 2**40]):
            inputs = [rng.random((2, n, 20), np.float32), rng.random((2, 1, 20), np.float32), np.int64(at)]
            np.testing.assert_array_equal(interpret(graph, inputs)[0], interpret(plain, inputs)[0], strict=True)
