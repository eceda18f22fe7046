"""Which function translates each ONNX operator, at each opset."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from anyshape import builder as b
from anyshape.errors import Unsupported
from anyshape.frontends.onnx import ops

NEWEST_OPSET = 29
MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"

_CHECKED_KINDS = {"Value": "a tensor of numbers", "Strings": "a tensor of strings", "Map": "a map"}
"""An input that is annotated with these classes alone is checked to be one."""

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")


@dataclass(frozen=True)
class NodeInfo:
    """What an operator can know of its node beyond inputs and attributes. It asks with a keyword `site`.

    `wanted` says which outputs have names. `ranks` holds the ranks that the model declares for them, which are a last
    resort and must be guarded.
    """

    opset: int
    wanted: tuple[bool, ...]
    ranks: tuple[int | None, ...]

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]


class _Signature(NamedTuple):
    inputs: list[inspect.Parameter]
    attributes: dict[str, inspect.Parameter]
    takes_any_attribute: bool


@functools.cache
def _signature(function: Callable[..., Any]) -> _Signature:
    listed = inspect.signature(function).parameters.values()
    inputs = [p for p in listed if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    attributes = {p.name: p for p in listed if p.kind is p.KEYWORD_ONLY}
    return _Signature(inputs, attributes, any(p.kind is p.VAR_KEYWORD for p in listed))


def require_known(attributes: Iterable[str], known: Container[str]) -> None:
    for name in attributes:
        if name not in known:
            raise Unsupported(f"{b.current().origin} has the attribute '{name}', which is not supported")


def with_attributes(function: Callable[..., _T], attributes: Mapping[str, Any]) -> Callable[..., _T]:
    """The function with these keywords, which must be its own. One that takes any keyword must check them itself."""
    signature = _signature(function)
    if not signature.takes_any_attribute:
        require_known(attributes, signature.attributes)
    for name, parameter in signature.attributes.items():
        if parameter.default is parameter.empty and name not in attributes:
            raise b.reject(f"lacks the attribute '{name}'")
    return functools.partial(function, **attributes)


class Operator:
    """A translating function, with what its signature says about the nodes that it can take."""

    def __init__(self, function: Callable[..., Any], since: int) -> None:
        self.function, self.since = function, since

    def __call__(self, inputs: Sequence[Any], attributes: Mapping[str, Any], site: NodeInfo) -> Sequence[Any]:
        given = {**attributes, "site": site} if "site" in _signature(self.function).attributes else attributes
        results = with_attributes(self.function, given)(*self._arguments(list(inputs)))
        return results if isinstance(results, tuple | list) else (results,)

    def _arguments(self, inputs: list[Any]) -> list[Any]:
        parameters = _signature(self.function).inputs
        variadic = bool(parameters) and parameters[-1].kind is parameters[-1].VAR_POSITIONAL
        fixed = len(parameters) - variadic
        while len(inputs) > fixed and inputs[-1] is None:
            inputs.pop()
        if len(inputs) > fixed and not variadic:
            raise b.reject(f"has {len(inputs)} inputs, and takes at most {fixed}")
        inputs += [None] * (fixed - len(inputs))
        for position, x in enumerate(inputs):
            parameter = parameters[min(position, fixed)]
            kinds = str(parameter.annotation).split(" | ")
            if x is None and parameter.default is not None and {"None", "Any"}.isdisjoint(kinds):
                raise b.reject(f"lacks input {position} ({parameter.name})")
            if x is not None and type(x).__name__ not in kinds and set(kinds) <= {*_CHECKED_KINDS, "None"}:
                needed = " or ".join(_CHECKED_KINDS[kind] for kind in kinds if kind != "None")
                raise b.reject(f"needs {needed} as input {position} ({parameter.name})")
        return inputs


_OPERATORS: dict[tuple[str, str], dict[int, Operator]] = {}


def operator(name: str, since: int = 1, domain: str = "") -> Callable[[_F], _F]:
    """Register the meaning that an operator has from opset `since` until its next registration.

    Inputs arrive by position, as None where absent. Attributes arrive by keyword: numbers, str, lists of them, NumPy
    arrays for tensors, and `Body` for graphs. The function returns one result, or a tuple or list of them.
    """

    def register(function: _F) -> _F:
        versions = _OPERATORS.setdefault((domain, name), {})
        assert since not in versions, f"{name} is registered twice for opset {since}"
        versions[since] = Operator(function, since)
        return function

    return register


@functools.cache
def registered() -> Mapping[tuple[str, str], Mapping[int, Operator]]:
    """Every operator, by domain and name, and then by the opset from which it applies."""
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")
    return _OPERATORS


def find(domain: str, name: str, opset: int) -> Operator | None:
    versions = registered().get((domain, name), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))
