"""PyTorch's quantised operators against eager PyTorch, on the interpreter, before and after the shared passes."""

import numpy as np
import pytest

import anyshape
from anyshape.compilation import Compilation, Options
from anyshape.frontends.aten import call
from anyshape.verification import interpreter
from tests.graphs import trace

torch = pytest.importorskip("torch")
pytest.importorskip("torch.ao.quantization.fx._decomposed")
aten, ops = torch.ops.aten, torch.ops.quantized_decomposed

RNG = np.random.default_rng(0)
INT8 = -128, 127, torch.int8


def normal(*shape):
    return torch.from_numpy(RNG.standard_normal(shape, np.float32))


def whole(lo, hi, *shape, dtype=torch.int8):
    return torch.from_numpy(RNG.integers(lo, hi, shape)).to(dtype)


def scales(*shape):
    return normal(*shape).abs() / 64 + 0.01


STEPS, NIBBLES, BY_ROW, BY_GROUP = whole(-127, 128, 80, 64), whole(-8, 8, 80, 64), scales(80), scales(80, 2)
ZEROS, GROUP_ZEROS, BY_COLUMN = whole(-3, 4, 80, dtype=torch.int32), whole(-3, 4, 80, 2), scales(64)
FLOATS, PARAMETERS = normal(80, 64), torch.stack([scales(2, 80), normal(2, 80) / 10], -1)


def by_channel():
    return ops.dequantize_per_channel(STEPS, BY_ROW, ZEROS, 0, *INT8)


def dynamic(choose):
    def linear(x):
        parameters = choose(x, -128, 127, 2.0**-12, torch.int8)
        steps = ops.quantize_per_tensor.tensor(x, *parameters, *INT8)
        return ops.dequantize_per_tensor.tensor(steps, *parameters, *INT8) @ by_channel().t()

    return linear


def by_token(choose, weights):
    def linear(x):
        parameters = choose(x, torch.int8)
        steps = ops.quantize_per_token(x, *parameters, *INT8)
        return ops.dequantize_per_token(steps, *parameters, *INT8, torch.float32) @ weights().t()

    return linear


def in_groups():
    return ops.dequantize_per_channel_group(NIBBLES, BY_GROUP, GROUP_ZEROS, -8, 7, torch.int8, 32, torch.float32)


def packed_int4(rows):
    packed = aten._convert_weight_to_int4pack_for_cpu(NIBBLES[:rows].int() + 8, 1)
    parameters = PARAMETERS[:, :rows].contiguous()
    return lambda x: aten._weight_int4pack_mm_for_cpu(x, packed, 32, parameters)


def fake_linear(x):
    weights = torch.fake_quantize_per_channel_affine(FLOATS, BY_ROW, ZEROS, 0, -127, 127)
    return torch.fake_quantize_per_tensor_affine(x, 0.02, 120, 0, 255) @ weights.t()


FUNCTIONS = {
    "fake, by tensor": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.01, 3, -128, 127),
    "fake, in 16 bits": lambda x: torch.fake_quantize_per_tensor_affine(x, BY_ROW[:1] / 99, ZEROS[:1], -9999, 9999),
    "fake, in halves": lambda x: torch.fake_quantize_per_tensor_affine(x.half(), 0.25, 8, 0, 15).float(),
    "fake, by channel": lambda x: torch.fake_quantize_per_channel_affine(x, BY_COLUMN, ZEROS[:64], 1, -99, 99),
    "fake, about fractions": lambda x: torch.fake_quantize_per_channel_affine(x, BY_COLUMN, FLOATS[0], 1, -99, 99),
    "fake, with its mask": lambda x: aten.fake_quantize_per_tensor_affine_cachemask(x, 0.01, 3, -99, 99)[1],
    "fake, learnt": lambda x: aten._fake_quantize_learnable_per_tensor_affine(x, BY_ROW[:1], FLOATS[0, :1] * 9, -9, 9),
    "fake, through a tensor": lambda x: torch.quantize_per_tensor(x, 0.02, 100, torch.quint8).dequantize(),
    "fake linear": fake_linear,
    "dynamic": dynamic(ops.choose_qparams.tensor),
    "dynamic, symmetric": dynamic(ops.choose_qparams_symmetric.tensor),
    "by token": by_token(ops.choose_qparams_per_token, by_channel),
    "by token, asymmetric": by_token(ops.choose_qparams_per_token_asymmetric, by_channel),
    "by token, with groups": by_token(ops.choose_qparams_per_token_asymmetric, in_groups),
    "to groups": lambda x: (
        x @ ops.quantize_per_channel_group(FLOATS, BY_GROUP * 9, GROUP_ZEROS, -8, 7, torch.int8, 32).float().t()
    ),
    "int8 weights": lambda x: aten._weight_int8pack_mm(x, STEPS, BY_ROW),
    "int4 weights": packed_int4(80),
    "int4 weights, less than a panel": packed_int4(16),
}


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_operator(name):
    module = Function(FUNCTIONS[name])
    inputs = [torch.linspace(-2, 3.1, 64 * 5).reshape(5, 64), FLOATS[:5].abs()]
    # PyTorch cannot trace a fake quantisation at a dynamic shape.
    axes = {} if name.startswith("fake") else {0: torch.export.Dim.AUTO}
    with Compilation(torch.export.export(module, (inputs[0],), dynamic_shapes=(axes,)), Options()) as compilation:
        graphs = compilation.read(), compilation.optimize()
    for x in inputs:
        for graph in graphs:
            np.testing.assert_allclose(interpreter(graph)(x.numpy())[0], module(x), rtol=1e-5, atol=5e-5)


@pytest.mark.parametrize(("use", "message"), [(torch.relu, "on a quantised tensor"), (lambda q: q, "is a quantised")])
def test_a_quantised_tensor_can_only_be_dequantised(use, message):
    module = Function(lambda x: use(torch.quantize_per_tensor(x, 0.02, 3, torch.qint8)))
    with pytest.raises(anyshape.Unsupported, match=message):
        anyshape.compile(torch.export.export(module, (FLOATS,)))


@pytest.mark.parametrize(("is_per_channel", "symmetric"), [(False, False), (False, True), (True, True)])
@pytest.mark.parametrize(("observes", "rounds"), [(1, 1), (0, 1), (1, 0)])
@pytest.mark.parametrize("limits", [(-128, 127), (0, 255)])
def test_an_observer_follows_the_range(is_per_channel, symmetric, observes, rounds, limits):
    count, name = 4 if is_per_channel else 1, "_fused_moving_avg_obs_fq_helper_functional"
    flags = torch.tensor([observes]), torch.tensor([rounds])
    state = -scales(count) * 40, scales(count) * 90, scales(count), torch.zeros(count, dtype=torch.int32)
    tensors, rest = (FLOATS[:4], *flags, *state), (0.25, *limits, 0, is_per_channel, symmetric)
    types = [f"{x.numpy().dtype}[{','.join(map(str, x.shape))}]" for x in tensors]
    run = interpreter(trace(lambda *inputs: call(name, "", *inputs, *rest), *types))
    for got, wanted in zip(run(*(x.numpy() for x in tensors)), getattr(aten, name)(*tensors, *rest), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)
