"""Every binary operator, for every pair of dtypes and operand kinds, against eager PyTorch."""

import pytest

from tests.frontends.aten.test_promotion import sweep

EXACT = [
    *[(name, {}) for name in ("add", "sub", "rsub", "mul", "div", "floor_divide", "remainder", "fmod")],
    *[(name, {}) for name in ("eq", "ne", "lt", "le", "gt", "ge", "maximum", "minimum", "clamp_min", "copysign")],
    *[(name, {}) for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_xor")],
    *[("div", {"rounding_mode": mode}) for mode in ("floor", "trunc")],
    # PyTorch fuses the multiplication by alpha only in its vector loops. These products are exact either way.
    *[(name, {"alpha": alpha}) for name in ("add", "sub", "rsub") for alpha in (-2, 0.5, True)],
]
CLOSE = [("pow", {}), ("atan2", {}), ("add", {"alpha": 0.3}), ("sub", {"alpha": 3}), ("rsub", {"alpha": 300})]


@pytest.mark.parametrize(("name", "kwargs"), EXACT, ids=str)
def test_binary_operator_is_exact(name, kwargs):
    sweep(name, kwargs, 0)


@pytest.mark.parametrize(("name", "kwargs"), CLOSE, ids=str)
def test_binary_operator_is_within_rounding(name, kwargs):
    sweep(name, kwargs, 2)
