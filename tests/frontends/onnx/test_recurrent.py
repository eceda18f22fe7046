import numpy as np
import pytest

from anyshape import prims
from anyshape.frontends.onnx import load
from tests.frontends.onnx.models import agrees, floats, model, refused

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN, FEATURES = 5, 3


def constant(name, *shape):
    return f"float{list(shape)} {name} = {{{', '.join(f'{x:.4f}' for x in floats(*shape).ravel() / 2)}}}"


def layer(kind, attributes, steps="t", lengths=True):
    count, units = 2 if "bidirectional" in attributes else 1, GATES[kind] * HIDDEN
    shapes = {"w": (units, FEATURES), "r": (units, HIDDEN), "b": (2 * units,), "p": (3 * HIDDEN,)}
    weights = ", ".join(constant(name, count, *shape) for name, shape in shapes.items())
    more, cell = (", h, p", ", float[?,?,?] c") if kind == "LSTM" else ("", "")
    return f"""(float[{steps},n,f] x, int32[n] l, float[{count},m,k] h) => (float[?,?,?,?] y, float[?,?,?] z{cell})
        <{weights}> {{ y, z{", c" if cell else ""} = {kind}<hidden_size={HIDDEN}, {attributes}>
        (x, w, r, b, {"l" if lengths else '""'}, h{more}) }}"""


@pytest.mark.parametrize(
    ("kind", "attributes", "lengths"),
    [
        ("RNN", 'direction="bidirectional", activations=["LeakyRelu", "Affine"], activation_alpha=[0.1, 0.5], '
                'activation_beta=[0.25]', True),
        ("GRU", 'direction="reverse", linear_before_reset=1', True),
        ("GRU", "clip=0.5", False),
        ("LSTM", 'direction="bidirectional"', True),
        ("LSTM", "input_forget=1, clip=0.75", False),
    ],
)  # fmt: skip
def test_layers(kind, attributes, lengths):
    def call(steps, *counts):
        state = floats(2 if "bidirectional" in attributes else 1, len(counts), HIDDEN)
        return floats(steps, len(counts), FEATURES), np.int32(counts), state

    x, counts, state = call(4, 4, 1, 0)
    wrong = [refused(x[..., :2], counts, state), refused(x, counts, state[:, :2]), refused(x, counts, state[..., :4])]
    wrong += [refused(x, counts + 1, state)] if lengths else []
    agrees(layer(kind, attributes, lengths=lengths), [(x, counts, state), call(1, 1), call(9, 7, 9), *wrong])


@pytest.mark.parametrize(("steps", "loops"), [("t", 1), ("1", 0)])
def test_a_step_is_one_matmul_by_a_constant_with_no_guard(steps, loops):
    nodes = list(load(model(layer("LSTM", "layout=0", steps, lengths=False))).block.walk())
    bodies = [node.regions[0].nodes for node in nodes if isinstance(node.prim, prims.While)]
    assert len(bodies) == loops
    for body in bodies:
        (product,) = (node for node in body if isinstance(node.prim, prims.Matmul))
        assert isinstance(product.operands[1].prim, prims.Constant)
        assert not any(isinstance(node.prim, prims.Guard) for node in body)
