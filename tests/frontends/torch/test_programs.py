"""Exported programs, each compiled once and compared with eager PyTorch at several shapes."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.nn import functional
from torch.utils import _pytree as pytree

import anyshape
from anyshape.errors import InvalidInput, InvalidModel, ShapeError, Unsupported
from anyshape.frontends.torch.tensors import to_array

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def export(function, example, axes=None):
    module = function if isinstance(function, nn.Module) else Function(function)
    return torch.export.export(module.eval(), (example,), dynamic_shapes=(axes or {0: Dim.DYNAMIC},))


def assert_agree(got, expected, tolerance=1e-5):
    expected = [to_array(x) if torch.is_tensor(x) else np.array(x) for x in pytree.tree_leaves(expected)]
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in expected]
    for x, y in zip(got, expected, strict=True):
        np.testing.assert_allclose(x.astype(float), y.astype(float), tolerance, tolerance)


def counted(x):
    n = (x > 0).sum().item()
    torch._check(n >= 0)
    return torch.arange(n) * x.max().item()


def masked_update(x):
    y = x.clone()
    y[y < 0] = 2
    y[:, 1:3] += 1
    return y


def rotated(x):
    z = torch.view_as_complex(x.reshape(-1, 2, 2)) * torch.polar(x[:, :2], x[:, 2:])
    spectrum = torch.zeros(x.shape[0], 3, dtype=torch.cfloat)
    spectrum[:, :1] = torch.where(x[:, :1] > 0, z.chunk(2, 1)[1] ** 2, 1 - z[:, :1])
    return torch.view_as_real(z), torch.fft.rfft(x).abs(), torch.fft.irfft(spectrum)


FUNCTIONS = {
    "sizes as operands": lambda x: (x * x.shape[0], x.int() + x.shape[0] / 2, x.half() - x.shape[0], x.shape[0] * 2),
    "alpha and reversed forms": lambda x: (torch.add(x.int(), x, alpha=0.3), torch.rsub(x.long(), 2, alpha=3), 2 / x),
    "cond on data": lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y * 2, (x,)),
    "cond on a size": lambda x: torch.cond(x.shape[0] > 3, lambda y: y.sum(0), lambda y: y.amax(0), (x,)),
    "while_loop": lambda x: while_loop(
        lambda i, y: y.abs().sum() < 100, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x)
    ),
    "scan": lambda x: scan(lambda total, row: (total + 9 // row, total * row), torch.zeros(4).int(), x.int().abs() + 1),
    "map": lambda x: map_rows(lambda row, y: row.cos() + y, x, x.mean(0)),
    "item": counted,
    "masks": lambda x: (x[x > 0], x[x[:, 0] > 0], x.nonzero()),
    "writes to temporaries": lambda x: (x * 2).add_(x.double(), alpha=3).relu_(),
    "writes through views": masked_update,
    "strided view of a transpose": lambda x: (x.t() * 2)[1:].as_strided((2,), (2,)),
    "scaled size": lambda x: functional.interpolate(x.t()[None], scale_factor=1.5, mode="linear"),
    "complex intermediates": rotated,
    "nested outputs": lambda x: {"first": x[0], "rest": [x + 1, (x > 0,)]},
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    model = anyshape.compile(export(FUNCTIONS[name], noise(5, 4)))
    for rows in (1, 2, 7):
        assert_agree(model(noise(rows, 4).numpy()), FUNCTIONS[name](noise(rows, 4)))


def convolutional():
    layers = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2, ceil_mode=True)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(72, 5))


LAYERS = {
    "convolutional": (convolutional, lambda n: noise(2, 3, 8 + n, 11), 2, 1e-5),
    "transformer": (
        lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True),
        lambda n: noise(2, n, 16),
        1,
        1e-5,
    ),
    "lstm": (lambda: nn.LSTM(4, 6, 2, bidirectional=True), lambda n: noise(3, n, 4), 1, 1e-5),
    "bfloat16": (lambda: nn.Linear(8, 4).bfloat16(), lambda n: noise(n, 8, dtype=torch.bfloat16), 0, 2**-7),
    "float16": (lambda: nn.Linear(8, 4).half(), lambda n: noise(n, 8, dtype=torch.float16), 0, 2**-10),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    make, example, axis, tolerance = LAYERS[name]
    torch.manual_seed(0)
    module = make()
    model = anyshape.compile(export(module, example(13), {axis: Dim.DYNAMIC}))
    for n in (1, 21):
        assert_agree(model(to_array(example(n))), module(example(n)), tolerance)


def test_names_ranges_and_derived_dimensions():
    n = Dim("n", min=2, max=9)
    program = export(lambda x: x["a"][1:] + x["b"][::2], {"a": noise(5), "b": noise(8)}, {"a": [n + 1], "b": [2 * n]})
    model = anyshape.compile(program)
    assert list(model.signature.output_shapes({"x_a": (4,), "x_b": (6,)}).values()) == [(3,)]
    for a, b in ((2, 2), (11, 20), (4, 7)):
        with pytest.raises(ShapeError):
            model(noise(a).numpy(), noise(b).numpy())
    model = anyshape.compile(export(torch.exp, noise(5), {0: n}), dims={"n": (0, 4)})
    with pytest.raises(ShapeError, match="n <= 4"):
        model(noise(5).numpy())


def test_a_python_branch_on_a_size_stays_a_requirement(tmp_path):
    """`type_as` has no rule, so the guard must also outlast PyTorch's decomposition."""
    program = export(lambda x: x - 1 if x.shape[0] % 3 else x.type_as(x.double()).float() + 1, noise(6), {0: Dim.AUTO})
    torch.export.save(program, tmp_path / "m.pt2")
    model = anyshape.compile(tmp_path / "m.pt2")
    assert_agree(model(noise(9).numpy()), noise(9) + 1)
    with pytest.raises(ShapeError, match="traced under that assumption"):
        model(noise(4).numpy())


def test_another_default_dtype_is_followed_or_refused():
    torch.set_default_dtype(torch.float16)
    try:
        x = noise(5, dtype=torch.float16)
        ones, halves = export(lambda x: torch.ones(x.shape) + x, x), export(lambda x: x.long() / 2, x)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_agree(anyshape.compile(ones)(x.numpy()), x + 1)
    with pytest.raises(Unsupported, match="float16 as the default dtype"):
        anyshape.compile(halves)


def test_assertions_and_bad_values():
    def checked(x):
        torch._check(x[0].item() <= 5)
        return torch.ones(3).index_select(0, x[1:2]) + 10 // x[2]

    model = anyshape.compile(export(checked, torch.tensor([1, 1, 1, 1])))
    assert_agree(model(np.array([5, 2, 3])), torch.tensor([4.0]))
    for values, why in (([6, 2, 3], "asserts"), ([5, -1, 3], "indexes"), ([5, 2, 0], "divisors")):
        with pytest.raises(InvalidInput, match=why):
            model(np.array(values))


def test_a_mutated_buffer_is_session_state(tmp_path):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(4))

        def forward(self, x):
            return self.total.add_(x.sum(0)) * 2

    model, eager = anyshape.compile(export(Total(), noise(5, 4))), Total()
    session = model.session()
    for rows in (3, 1, 6):
        assert_agree(session(noise(rows, 4).numpy()), eager(noise(rows, 4)))
    assert_agree([session.state["total"]], eager.total)
    assert_agree(model(noise(2, 4).numpy()), Total()(noise(2, 4)))
    model.save(tmp_path / "m.anyshape")
    script = "import sys, anyshape, numpy; anyshape.load(sys.argv[1])(numpy.ones((2, 4), 'f')); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.anyshape"], text=True)
    assert "torch" not in loaded.split()


def test_a_mutated_input_is_a_further_output():
    x = noise(3).numpy()
    assert_agree(anyshape.compile(export(lambda x: x.mul_(2) + 1, noise(5)))(x), [noise(3) * 2 + 1, noise(3) * 2])
    assert_agree([x], noise(3))


def test_any_tensor_can_be_an_output():
    program = export(lambda x: x.nansum(1).exp(), noise(5, 4))
    assert_agree(anyshape.compile(program, outputs=["nansum"])(noise(2, 4).numpy()), noise(2, 4).sum(1))
    with pytest.raises(InvalidModel, match="'exp'"):
        anyshape.compile(program, outputs=["missing"])


def test_refusals_name_their_cause(tmp_path):
    with pytest.raises(Unsupported, match="linalg_eig"):
        anyshape.compile(export(lambda x: torch.linalg.eigvalsh(x.t() @ x), noise(5, 4)))
    (tmp_path / "m.pt2").write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(InvalidModel, match="zip archive"):
        anyshape.compile(tmp_path / "m.pt2")
