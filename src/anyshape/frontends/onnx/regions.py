"""Branches and loops over everything that an ONNX name can hold: tensors, sequences and optionals."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from anyshape import builder as b
from anyshape.dims import Dim, DimLike, Symbol
from anyshape.dtypes import DType
from anyshape.errors import Unsupported
from anyshape.frontends.onnx.forking import Fork, around_loop
from anyshape.frontends.onnx.sequences import NOTHING, Listed, Packed, common_extents, packed, shared
from anyshape.ir import Value


class Mismatch(Unsupported):
    """No one layout holds both of two things that must take each other's place."""


class _Widened(Exception):
    """The layouts assumed so far were too narrow, and the region must be built again."""


@dataclass(frozen=True)
class _Layout:
    """Which tensors a thing crosses a region's edge as: those of a list by `ranks`, or the two of a packed sequence."""

    kind: str
    dtype: DType | None = None
    ranks: tuple[int, ...] = ()
    common: tuple[Dim | None, ...] | None = None

    def __str__(self) -> str:
        return f"{self.dtype} of rank {self.ranks[0]}" if self.kind == "tensor" else self.kind

    def parts(self, x: Any) -> list[Value | Dim]:
        if self.kind == "a packed sequence":
            whole = packed(x, self.common)
            return [whole.elements, whole.shapes]
        return list(x.items) if isinstance(x, Listed) else [] if x is NOTHING else [x]

    def whole(self, parts: Iterator[Any]) -> Any:
        if self.kind == "a packed sequence" and self.common is not None:
            return Packed(next(parts), next(parts), self.common)
        if self.kind == "a sequence" and self.dtype is not None:
            return Listed(tuple(next(parts) for _ in self.ranks), self.dtype)
        return NOTHING if self.kind == NOTHING.value else next(parts)


class _Layouts:
    """The layouts of all that crosses one region's edge. They only widen."""

    def __init__(self) -> None:
        self.each: list[_Layout] | None = None
        self._first_inner = Symbol("").serial

    def _of(self, x: Any) -> _Layout:
        if isinstance(x, Value):
            return _Layout("tensor", x.dtype, (x.rank,))
        if not isinstance(x, Listed | Packed):
            return _Layout(NOTHING.value if x is NOTHING else "a count")
        ranks = tuple(item.rank for item in x.items) if isinstance(x, Listed) else ()
        common = common_extents(x) if len(set(ranks)) <= 1 else None
        if common is not None:
            outer = [n is not None and all(s.serial < self._first_inner for s in n.symbols) for n in common]
            common = tuple(n if visible else None for n, visible in zip(common, outer, strict=True))
        return _Layout("a sequence" if isinstance(x, Listed) else "a packed sequence", x.dtype, ranks, common)

    def admit(self, things: Sequence[Any]) -> list[Value | Dim]:
        """The parts of these things."""
        before, own = self.each, list(map(self._of, things))
        if before is not None and len(before) != len(own):
            raise b.reject(f"has {len(before)} values in one place and {len(own)} in another")
        self.each = own if before is None else list(map(_joined, before, own))
        if before is not None and before != self.each:
            raise _Widened
        return [part for layout, x in zip(self.each, things, strict=True) for part in layout.parts(x)]

    def assemble(self, parts: Sequence[Any]) -> list[Any]:
        """The things that these parts make, followed by any parts left over."""
        remaining = iter(parts)
        return [*[layout.whole(remaining) for layout in self.each or ()], *remaining]


def _joined(old: _Layout, new: _Layout) -> _Layout:
    if old == new:
        return old
    commons = [layout.common for layout in (old, new) if layout.common is not None]
    sequences = all(layout.kind.endswith("sequence") for layout in (old, new)) and old.dtype is new.dtype
    ragged = any(layout.ranks and layout.common is None for layout in (old, new))
    if sequences and old.kind == new.kind == "a sequence" and old.ranks == new.ranks:
        return _Layout(old.kind, old.dtype, old.ranks, None if ragged else shared(*commons))
    if not sequences or ragged or len(set(map(len, commons))) != 1:
        raise Mismatch(f"{b.current().origin} gives {old} in one case and {new} in another")
    return _Layout("a packed sequence", old.dtype, (), shared(*commons))


def branch(condition: Dim, then: Callable[[], Sequence[Any]], otherwise: Callable[[], Sequence[Any]]) -> list[Any]:
    """The results of either function. If no one type describes both, this forks on the condition."""
    if (decided := b.prove(condition)) is not None:
        return list(then() if decided else otherwise())
    layouts = _Layouts()

    def arm(build: Callable[[], Sequence[Any]]) -> list[Value | Dim]:
        return layouts.admit(build())

    while True:
        try:
            return layouts.assemble(b.cond(condition, partial(arm, then), partial(arm, otherwise)))
        except _Widened:
            continue
        except Mismatch as mismatch:
            raise Fork(condition, str(mismatch)) from None
        except Fork as inner:
            raise Fork(condition, inner.why) from None


def loop(
    initial: Sequence[Any],
    proceed: Callable[..., Value | DimLike],
    body: Callable[..., Sequence[Any]],
    stacked: int = 0,
) -> list[Any]:
    """`builder.while_loop`, able to carry sequences. It raises Mismatch if a trip changes what a value is."""
    layouts = _Layouts()

    def step(*parts: Any) -> list[Any]:
        results = body(*layouts.assemble(parts))
        return [*layouts.admit(results[: len(initial)]), *results[len(initial) :]]

    while True:
        try:
            start = layouts.admit(initial)
            with around_loop():
                final = b.while_loop(start, lambda *parts: proceed(*layouts.assemble(parts)), step, stacked)
            return layouts.assemble(final)
        except _Widened:
            continue
