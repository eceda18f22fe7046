"""What every primitive provides: attributes, one shape rule, and a NumPy meaning."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

from numpy.typing import NDArray

from anyshape.dims import FALSE, Dim, Requirement, Symbol
from anyshape.ir.types import TensorType

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Inference:
    """A shape rule's answer: the result types, valid where all the requirements hold."""

    types: tuple[TensorType, ...]
    requirements: tuple[Requirement, ...] = ()


def needs(holds: Dim, *reason: str | Dim) -> Requirement:
    return Requirement(holds, reason)


def gives(result: TensorType, requirements: Iterable[Requirement] = ()) -> Inference:
    return Inference((result,), tuple(requirements))


def invalid(reason: str) -> Inference:
    """The answer for operands that no shape can make valid."""
    return Inference((), (needs(FALSE, reason),))


@dataclass(frozen=True)
class Primitive:
    """Subclasses are frozen dataclasses whose fields are the attributes. Equal primitives on equal operands merge."""

    mergeable: ClassVar[bool] = True
    foldable: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def defines(self) -> tuple[Symbol, ...]:
        """The symbols that get their values when this runs."""
        return ()

    def infer(self, *operands: TensorType) -> Inference:
        raise NotImplementedError

    def evaluate(self, *operands: Array) -> Array:
        """The one result, once every Dim among the attributes is a literal."""
        raise NotImplementedError

    def attributes(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}

    def map_dims(self, f: Callable[[Dim], Dim]) -> Self:
        def visit(item: Any) -> Any:
            if isinstance(item, Dim):
                return f(item)
            if isinstance(item, tuple):
                return tuple(map(visit, item))
            return item.map_dims(f) if hasattr(item, "map_dims") else item

        return dataclasses.replace(self, **{name: visit(item) for name, item in self.attributes().items()})

    def symbols_used(self) -> set[Symbol]:
        found: set[Symbol] = set()

        def note(e: Dim) -> Dim:
            found.update(e.symbols)
            return e

        self.map_dims(note)
        return found
