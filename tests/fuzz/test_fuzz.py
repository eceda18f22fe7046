import pytest

from anyshape import builder as b
from anyshape import prims
from anyshape.frontends.onnx import load
from anyshape.ir import Primitive
from tests.fuzz.hunt import check, generate


@pytest.mark.parametrize("seed", range(20))
def test_a_random_graph(seed):
    check(*generate(seed))


def test_the_generator_reaches_every_primitive():
    missing = {kind for kind in vars(prims).values() if isinstance(kind, type) and issubclass(kind, Primitive)}
    for seed in range(200):
        g, outputs = generate(seed)
        for node in load(g.model(outputs), b.ImportOptions()).block.walk() if missing else ():
            missing -= set(type(node.prim).__mro__)
    assert not missing
