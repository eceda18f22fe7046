"""Every pair of dtypes and operand kinds, against eager PyTorch: for dtype, for value, and for what is refused."""

import itertools

import numpy as np
import pytest

from anyshape import builder as b
from anyshape.errors import AnyshapeError
from anyshape.frontends import aten

torch = pytest.importorskip("torch")
from anyshape.frontends.torch.tensors import to_array  # noqa: E402

DTYPES = [
    getattr(torch, name)
    for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")
]


def operands(values, scalars):
    """Tensors, rank-0 tensors and Python scalars. Integers get there by wrapping, which is well defined."""
    exact = torch.tensor(values, dtype=torch.float64)
    tensors = [(exact if dtype.is_floating_point else exact.long()).to(dtype) for dtype in DTYPES]
    return [*tensors, *(x[0] for x in tensors), *scalars]


LEFT = operands([-7.3, 5.6, 0, 100.1, -1, 6], [True, -7, 2.3])
RIGHT = operands([3.1, -2.2, 5, 7.7, -3, 2], [True, -3, 300, 2**40 + 1, 0.1])


def ours(name, *args, **kwargs):
    with b.Builder():
        args = [b.constant(to_array(x)) if torch.is_tensor(x) else x for x in args]
        return b.constant_of(aten.call(name, "self" if name == "where" else "", *args, **kwargs))


def disagreement(name, args, kwargs, ulps):
    try:
        expected = getattr(torch, name)(*args, **kwargs)
    except TypeError:
        return None  # PyTorch has no overload for these kinds of operand.
    except RuntimeError:
        expected = None
    try:
        got = ours(name, *args, **kwargs)
    except AnyshapeError:
        got = None
    if got is None or expected is None:
        return None if got is expected else f"gave {got!r}, not {expected!r}"
    tolerance = ulps * torch.finfo(expected.dtype).eps if expected.is_floating_point() else 0
    # PyTorch rounds the product by alpha in some of its loops and not in others, which shows where the sum cancels.
    slack = (
        tolerance * abs(kwargs["alpha"] * torch.as_tensor(args[name != "rsub"]).double().numpy())
        if "alpha" in kwargs
        else 0
    )
    expected = to_array(expected)
    same = got.dtype == expected.dtype and (
        np.allclose(got.astype(float), expected.astype(float), tolerance, slack, equal_nan=True)
        if got.dtype.kind not in "biu"
        else np.array_equal(got, expected)
    )
    return None if same else f"gave {got!r}, not {expected!r}"


def sweep(name, kwargs, ulps, *leading):
    pairs = [pair for pair in itertools.product(LEFT, RIGHT) if any(map(torch.is_tensor, pair))]
    found = [(pair, disagreement(name, (*leading, *pair), kwargs, ulps)) for pair in pairs]
    failures = [f"{pair}: {why}" for pair, why in found if why]
    assert not failures, f"{len(failures)} of {len(pairs)}:\n" + "\n".join(failures[:: len(failures) // 4 + 1])


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [("add", {}), ("rsub", {"alpha": 0.5}), ("div", {}), ("div", {"rounding_mode": "floor"}), ("lt", {})],
    ids=str,
)
def test_binary_operator(name, kwargs):
    """`make conformance-torch` sweeps the other operators."""
    sweep(name, kwargs, 0)


def test_where():
    sweep("where", {}, 0, torch.tensor([True, False] * 3))


@pytest.mark.parametrize(
    "name",
    "neg abs sign floor round sqrt reciprocal sigmoid relu bitwise_not logical_not isnan sum prod mean any".split(),  # noqa: SIM905
)
def test_unary_operator(name):
    assert [why for x in RIGHT[: len(DTYPES)] if (why := disagreement(name, [x], {}, 2))] == []


def test_promote_types():
    from anyshape.frontends.aten.promotion import promote_types
    from anyshape.frontends.torch.tensors import dtype_of

    every = [*DTYPES, torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2]
    for pair in itertools.product(every, every):
        try:
            expected = dtype_of(torch.promote_types(*pair))
        except RuntimeError:
            with b.Builder(), pytest.raises(AnyshapeError, match="does not promote"):
                promote_types(*map(dtype_of, pair))
        else:
            assert promote_types(*map(dtype_of, pair)) is expected
