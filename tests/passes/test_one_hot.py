import numpy as np
import pytest

from anyshape import builder as b
from anyshape import prims
from anyshape.dtypes import F32
from anyshape.interpreter import interpret
from anyshape.passes.one_hot import look_up_one_hot_products
from tests.graphs import trace


@pytest.mark.parametrize(("corner", "multiplies"), [(1.5, False), (np.inf, True)])
def test_a_finite_table_is_looked_up(corner, multiplies):
    table = np.array([[corner, 2], [3, 4], [5, 6]], np.float32)
    graph = trace(lambda x: b.matmul(b.cast(b.equal(x[..., None], b.iota(3)), F32), b.constant(table)), "int64[m,n]")
    labels = [np.array([[2, -1, 0], [3, 1, 1]])]
    expected = interpret(graph, labels)
    graph = look_up_one_hot_products(graph)
    np.testing.assert_equal(interpret(graph, labels), expected)
    assert any(isinstance(node.prim, prims.Matmul) for node in graph.block.walk()) == multiplies
