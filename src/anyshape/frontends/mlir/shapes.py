"""Values of the shape dialect, which may be errors, and how they cross into tensors and through control flow."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from anyshape import builder as b
from anyshape import dims
from anyshape.dims import Dim
from anyshape.frontends.mlir.program import Type
from anyshape.ir import Value

_MOST_FAULTS_TOGETHER = 4


@dataclass(frozen=True)
class Extents:
    """A shape, a size (one extent) or a witness (none). It is an error wherever the condition of a fault holds."""

    extents: tuple[Dim, ...]
    faults: dict[str, Dim] = field(default_factory=dict)


Item: TypeAlias = Value | Extents


def extents_of(item: Item) -> Extents:
    return item if isinstance(item, Extents) else Extents(tuple(b.read_list(item)))


def derived(extents: Sequence[Dim], *sources: Extents, unless: Dim = dims.TRUE, message: str = "") -> Extents:
    """A value that passes on its sources' errors, and is one itself, with this message, unless a condition holds."""
    faults: dict[str, Dim] = {}
    for text, condition in (pair for source in sources for pair in source.faults.items()):
        faults[text] = faults.get(text, dims.FALSE) | condition
    own = b.simplify(~unless & ~dims.any_of(faults.values()))
    if own != 0:
        faults[f"{message} ({b.current().origin})"] = own
    return Extents(tuple(extents), faults)


def insist(value: Extents) -> None:
    """Turn an error into a ShapeError. Combinations are checked first, so that it reports all that went wrong."""
    for count in range(len(value.faults) if len(value.faults) <= _MOST_FAULTS_TOGETHER else 1, 0, -1):
        for messages in itertools.combinations(value.faults, count):
            b.require(~dims.all_of(value.faults[text] for text in messages), f"finds that {', and '.join(messages)}")


def as_tensor(item: Item, of: Type) -> Value:
    if isinstance(item, Value):
        return item
    insist(item)
    if of.text == "!shape.witness":
        return b.constant(True)
    return b.from_dims(item.extents[0] if of.shape == () else list(item.extents), of.dtype)


def conformed(item: Item, of: Type) -> Item:
    """An item as the kind of thing that its type says."""
    return extents_of(item) if of.text.startswith("!shape.") else as_tensor(item, of)


class _NewFault(Exception):
    pass


class Packing:
    """Flattens items into the tensors and Dims that branches and loops carry: extents, and a flag for each fault."""

    def __init__(self) -> None:
        self._messages: list[str] = []
        self._lengths: list[int | None] = []

    def pack(self, items: Sequence[Item]) -> list[Value | Dim]:
        shapes = [item for item in items if isinstance(item, Extents)]
        if new := {text: None for item in shapes for text in item.faults if text not in self._messages}:
            self._messages += new
            raise _NewFault
        self._lengths = [len(item.extents) if isinstance(item, Extents) else None for item in items]
        flat: list[Value | Dim] = []
        for item in items:
            flat += (
                [item]
                if isinstance(item, Value)
                else [*item.extents, *(item.faults.get(m, dims.FALSE) for m in self._messages)]
            )
        return flat

    def unpack(self, flat: Sequence[Any]) -> list[Item]:
        parts = iter(flat)
        items: list[Item] = []
        for length in self._lengths:
            if length is None:
                items.append(next(parts))
            else:
                extents = tuple(itertools.islice(parts, length))
                flags = {text: dims.truth(next(parts)) for text in self._messages}
                items.append(Extents(extents, {text: flag for text, flag in flags.items() if flag != 0}))
        return items

    def settled(self, build: Callable[[], Sequence[Any]]) -> list[Item]:
        """Build again until every fault that can arise has its flag."""
        while True:
            try:
                return self.unpack(build())
            except _NewFault:
                continue


def cond(
    predicate: Value | Dim, then: Callable[[], Sequence[Item]], otherwise: Callable[[], Sequence[Item]]
) -> list[Item]:
    packing = Packing()
    return packing.settled(lambda: b.cond(predicate, lambda: packing.pack(then()), lambda: packing.pack(otherwise())))


def loop(
    initial: Sequence[Item], proceed: Callable[..., Value | Dim], body: Callable[..., Sequence[Item]]
) -> list[Item]:
    packing = Packing()

    def build() -> Sequence[Any]:
        return b.while_loop(
            packing.pack(initial),
            lambda *flat: proceed(*packing.unpack(flat)),
            lambda *flat: packing.pack(body(*packing.unpack(flat))),
        )

    return packing.settled(build)
