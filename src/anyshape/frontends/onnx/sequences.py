"""Sequences and optionals, which exist only while importing: the Graph sees the tensors that they are made of.

An optional that holds something is that thing. One that does not is `NOTHING`.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TypeAlias

from anyshape import builder as b
from anyshape import dims
from anyshape.dims import Dim
from anyshape.dtypes import I64, DType
from anyshape.errors import Unsupported
from anyshape.ir import Value


class Nothing(enum.Enum):
    NOTHING = "an empty optional"


NOTHING = Nothing.NOTHING


@dataclass(frozen=True)
class Listed:
    """A sequence whose length is known now. Its items may differ in rank."""

    items: tuple[Value, ...]
    dtype: DType

    @property
    def length(self) -> Dim:
        return dims.dim(len(self.items))


@dataclass(frozen=True)
class Packed:
    """A sequence whose length only a run can know: its items' elements end to end, and a row of `shapes` for each.

    `common` holds the extents that all items are known to share, and None for the other axes. The two tensors agree
    by construction, and callers guard the positions, so nothing here needs a guard.
    """

    elements: Value
    shapes: Value
    common: tuple[Dim | None, ...]

    @property
    def dtype(self) -> DType:
        return self.elements.dtype

    @property
    def length(self) -> Dim:
        return self.shapes.shape[0]

    def viewed(self, shape: list[Dim]) -> Value:
        with b.trusted():
            return b.reshape(self.elements, shape)

    def offset(self, position: Dim) -> Dim:
        """How many elements the items before a position have."""
        if position == 0 or b.simplify(position) is self.length:
            return dims.ZERO if position == 0 else self.elements.size
        if None not in self.common:
            return position * dims.product(extent for extent in self.common if extent is not None)
        return b.read_scalar(b.reduce("add", b.reduce("mul", b.narrow(self.shapes, 0, 0, position), 1)))

    def at(self, position: Dim) -> Value:
        with b.trusted():
            stored = b.read_list(self.shapes[position]) if None in self.common else [dims.ZERO] * len(self.common)
            shape = [
                dims.maximum(n, 0) if known is None else known for known, n in zip(self.common, stored, strict=True)
            ]
            return b.reshape(b.narrow(self.elements, 0, self.offset(position), dims.product(shape)), shape)

    def spliced(self, start: Dim, stop: Dim, new: Packed | None = None) -> Packed:
        """With the items `start:stop` replaced."""

        def splice(whole: Value, first: Dim, last: Dim, middle: Value | None) -> Value:
            head, tail = b.narrow(whole, 0, 0, first), b.narrow(whole, 0, last, whole.shape[0] - last)
            return b.concat([head, tail] if middle is None else [head, middle, tail], 0)

        common = self.common if new is None else shared(self.common, new.common)
        with b.trusted():
            elements = splice(
                self.elements, self.offset(start), self.offset(stop), None if new is None else new.elements
            )
            return Packed(elements, splice(self.shapes, start, stop, None if new is None else new.shapes), common)

    def extent(self, axis: int) -> Dim:
        """The extent that every item must have on an axis."""
        if (known := self.common[axis]) is not None:
            return known
        least, most = (b.read_scalar(b.reduce(end, self.shapes[:, axis])) for end in ("min", "max"))
        b.require(dims.eq(least, most), "joins tensors with extents of ", least, " and ", most, f" on axis {axis}")
        return dims.maximum(most, 0)


TensorSequence: TypeAlias = Listed | Packed


def shared(first: tuple[Dim | None, ...], *rest: tuple[Dim | None, ...]) -> tuple[Dim | None, ...]:
    """The extents on which all these shapes agree."""
    if any(len(shape) != len(first) for shape in rest):
        raise Unsupported(f"{b.current().origin} needs a sequence of run-time length whose tensors differ in rank")
    columns = [{None if n is None else b.simplify(n) for n in column} for column in zip(first, *rest, strict=True)]
    return tuple(column.pop() if len(column) == 1 else None for column in columns)


def common_extents(sequence: TensorSequence) -> tuple[Dim | None, ...] | None:
    """None if there is no item to tell even the rank."""
    if isinstance(sequence, Packed):
        return sequence.common
    return shared(*(item.shape for item in sequence.items)) if sequence.items else None


def packed(sequence: TensorSequence, common: tuple[Dim | None, ...] | None = None) -> Packed:
    """The sequence in packed form. `common`, if given, must be true of it."""
    common = common_extents(sequence) if common is None else common
    if common is None:
        raise b.reject("takes a tensor from an empty sequence")
    if isinstance(sequence, Packed):
        return Packed(sequence.elements, sequence.shapes, common)
    elements = b.concat([b.full([0], 0, sequence.dtype), *map(b.flatten, sequence.items)], 0)
    rows = [b.from_dims(item.shape)[None] for item in sequence.items]
    return Packed(elements, b.concat([b.full([0, len(common)], 0, I64), *rows], 0), common)
