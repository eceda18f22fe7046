"""The types of inputs and outputs that are not tensors of numbers, and the tensors that each is made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from anyshape.dtypes import DType

_T = TypeVar("_T")

SPAN_SHIFT = 32
"""A string is a span of a UTF-8 text, in one int64: its first byte's offset above this bit, and its length below."""

NO_AXIS = -1
"""Pads the shape of a sequence's tensor whose rank is lower than another's."""


class Container(NamedTuple):
    """A `string` or `complex` tensor; a `sequence` or an `optional` of one type; or a `map` between element types."""

    kind: str
    holds: tuple[DType | Container, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.kind}<{', '.join(held.label for held in self.holds)}>" if self.holds else self.kind

    def __repr__(self) -> str:
        return self.label

    @property
    def is_maps(self) -> bool:
        """Whether this is a sequence of maps, which all have the same keys."""
        return self.kind == "sequence" and isinstance(self.holds[0], Container) and self.holds[0].kind == "map"

    @property
    def entry(self) -> tuple[DType | Container, ...]:
        """The types of a key and of a value, for a map or a sequence of maps. Nothing else has any."""
        inner = self.holds[0] if self.is_maps else self
        return inner.holds if isinstance(inner, Container) and inner.kind == "map" else ()


STRING = Container("string")


def part_names(name: str, held: DType | Container) -> list[str]:
    """The names of the tensors that a value is made of, in their order. docs/reference/api.md says what each holds."""
    if isinstance(held, DType) or held.kind == "complex":
        return [name]
    if held.kind == "string":
        return [name, f"{name}.text"]
    if held.kind == "optional":
        return [*part_names(name, held.holds[0]), f"{name}.present"]
    if held.entry:
        return [*part_names(f"{name}.values", held.entry[1]), *part_names(f"{name}.keys", held.entry[0])]
    return [f"{name}.shapes", *part_names(f"{name}.elements", held.holds[0])]


def type_to_json(held: DType | Container) -> Any:
    return held.label if isinstance(held, DType) else [held.kind, *map(type_to_json, held.holds)]


def type_from_json(data: Any) -> Any:
    return DType.of(data) if isinstance(data, str) else Container(data[0], tuple(map(type_from_json, data[1:])))


class Whole(NamedTuple):
    """An input or output that is a container. Its parts follow one another among a model's tensors."""

    name: str
    type: Container


def grouped(
    tensors: Iterable[_T], begun_by: Callable[[_T], Whole | None]
) -> Iterator[tuple[Whole | None, tuple[_T, ...]]]:
    """Each container with its parts, and each other tensor alone."""
    remaining = iter(tensors)
    for first in remaining:
        whole = begun_by(first)
        yield whole, (first, *islice(remaining, len(part_names(*whole)) - 1 if whole else 0))
