"""The table of ATen rules, by operator name and overload."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from anyshape.errors import Unsupported

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}
WIDER_RULES: list[Callable[[str, str, Sequence[Any], dict[str, Any]], Rule | None]] = []
"""Each sees every call first, and gives a rule of its own for operands that the ordinary rules do not know."""

# Keyword arguments about storage or gradients, which cannot change a result's elements.
_IRRELEVANT = frozenset({"layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit", "sparse_grad"})


def rule(*names: str) -> Callable[[R], R]:
    """Register a function for every overload of "add", or for just one, as in "max.dim" or "max.default".

    Its parameters follow the operator's schema: all in the same order, and keyword-only ones by the same names.
    """

    def register(function: R) -> R:
        for name in names:
            assert name not in RULES, name
            RULES[name] = function
        return function

    return register


def find(name: str, overload: str = "") -> Rule | None:
    """The rule for an operator. The Graph has no aliasing, so `view_copy` and its like share their view's rule."""
    for candidate in (name, name.removesuffix("_copy")) if name != "index_copy" else (name,):
        found = RULES.get(f"{candidate}.{overload or 'default'}") or RULES.get(candidate)
        if found is not None:
            return found
    return None


_signature = functools.lru_cache(1024)(inspect.signature)


def call(name: str, overload: str, /, *args: Any, **kwargs: Any) -> Any:
    """Build an operator's results in the active Builder."""
    function = find(name, overload)
    label = f"aten.{name}.{overload or 'default'}"
    if function is None:
        raise Unsupported(f"the operator {label} is not supported")
    kwargs = {key: value for key, value in kwargs.items() if key not in _IRRELEVANT and value is not None}
    for wider in WIDER_RULES:
        function = wider(name, overload, args, kwargs) or function
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise Unsupported(f"the operator {label} is not supported with these arguments: {error}") from None
    return function(*args, **kwargs)
