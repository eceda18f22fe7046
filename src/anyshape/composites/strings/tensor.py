"""A tensor of strings, and what can be done with it without reading its bytes as characters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anyshape import builder as b
from anyshape import dims
from anyshape.composites.strings.runs import at, longest, runs, totals
from anyshape.composites.unique import unique
from anyshape.containers import SPAN_SHIFT, STRING, Container
from anyshape.dims import Dim, DimLike, Shape, format_shape
from anyshape.dtypes import I64, U8
from anyshape.ir import Value


@dataclass(frozen=True)
class Strings:
    """Each element of `spans` names some bytes of `text`, which is UTF-8 and never empty.

    Spans may repeat, overlap and leave gaps, so moving strings is only moving spans. The span 0 is the empty string.
    """

    spans: Value
    text: Value

    @staticmethod
    def of(starts: Value, lengths: Value, text: Value) -> Strings:
        return Strings(starts << SPAN_SHIFT | lengths, text)

    @property
    def dtype(self) -> Container:
        return STRING

    @property
    def shape(self) -> Shape:
        return self.spans.shape

    @property
    def rank(self) -> int:
        return self.spans.rank

    @property
    def size(self) -> Dim:
        return self.spans.size

    @property
    def type(self) -> str:
        return f"string{format_shape(self.shape)}"

    @property
    def starts(self) -> Value:
        return self.spans >> SPAN_SHIFT

    @property
    def lengths(self) -> Value:
        """In bytes."""
        return self.spans & ((1 << SPAN_SHIFT) - 1)

    def moved(self, move: Callable[[Value], Value]) -> Strings:
        """The result of a function that only copies elements: a reshape, a gather, a slice."""
        return Strings(move(self.spans), self.text)

    def flattened(self) -> Strings:
        return self.moved(b.flatten)

    def reshaped(self, shape: Sequence[DimLike]) -> Strings:
        """To a shape that is known to have the same size."""
        with b.trusted():
            return self.moved(lambda spans: b.reshape(spans, shape))

    def padded(self, width: DimLike) -> Value:
        """Each string's first bytes along a new last axis, followed by zeros."""
        offset = b.iota(width)
        return b.where(offset < self.lengths[..., None], at(self.text, self.starts[..., None] + offset), 0)


def constant(items: Any) -> Strings:
    """From a str, or lists or an array of them."""
    array = np.asarray(items, object)
    spans, text = dict.fromkeys(array.flat, 0), bytearray()
    for item in spans:
        encoded = item.encode()
        spans[item] = len(text) << SPAN_SHIFT | len(encoded)
        text += encoded
    listed = np.array([spans[item] for item in array.flat], np.int64)
    return Strings(b.constant(listed.reshape(array.shape)), b.constant(np.frombuffer(bytes(text) + b"\0", np.uint8)))


def from_bytes(lengths: Value, content: Value) -> Strings:
    """A vector of strings with these lengths, whose bytes lie end to end."""
    return Strings.of(b.scan("add", lengths, 0) - lengths, lengths, b.pad(b.cast(content, U8), [0], [1]))


def compact(x: Strings) -> Strings:
    """The same strings, end to end in a text that holds nothing else."""
    flat = x.flattened()
    each = runs(flat.lengths)
    return from_bytes(flat.lengths, at(x.text, at(flat.starts, each.owner) + each.offset)).reshaped(x.shape)


def joined_texts(texts: Sequence[Value]) -> tuple[Value, list[Value]]:
    """One text that holds all of these, and what to add to a span of each."""
    distinct = list(dict.fromkeys(texts))
    total = sum((text.size for text in distinct), dims.ZERO)
    b.require(total <= dims.MAX_EXTENT, "joins strings of ", total, " bytes, more than a span can reach", kind="limit")
    offsets = {text: sum((earlier.size for earlier in distinct[:i]), dims.ZERO) for i, text in enumerate(distinct)}
    return b.concat(distinct, 0), [b.from_dims(offsets[text] * (1 << SPAN_SHIFT)) for text in texts]


def pooled(*operands: Strings) -> tuple[list[Value], Value]:
    """The operands' spans in one text, and that text."""
    text, shifts = joined_texts([x.text for x in operands])
    return [x.spans + shift for x, shift in zip(operands, shifts, strict=True)], text


def where(condition: Value, x: Strings, y: Strings) -> Strings:
    (first, second), text = pooled(x, y)
    return Strings(b.where(condition, first, second), text)


def equal(x: Strings, y: Strings) -> Value:
    first, second = b.broadcast(x.spans, y.spans)
    x, y = Strings(b.flatten(first), x.text), Strings(b.flatten(second), y.text)
    alike = b.equal(x.lengths, y.lengths)
    each = runs(b.where(alike, x.lengths, 0))
    ours, theirs = (at(side.text, at(side.starts, each.owner) + each.offset) for side in (x, y))
    differences = totals(b.cast(b.not_equal(ours, theirs), I64), each.owner, x.size)
    with b.trusted():
        return b.reshape(alike & b.equal(differences, 0), first.shape)


def ranks(x: Strings) -> Value:
    """Integers that compare as the strings do, which is byte by byte."""
    flat = x.flattened()
    rows = b.concat([b.cast(flat.padded(longest(flat.lengths)), I64), flat.lengths[:, None]], 1)
    return b.reshape(unique(rows, 0).inverse, x.shape)


def concatenate(*operands: Strings) -> Strings:
    """Element by element, with broadcasting."""
    spans, text = pooled(*operands)
    pieces = compact(Strings(b.stack(b.broadcast(*spans), -1), text))
    return Strings.of(pieces.starts[..., 0], b.reduce("add", pieces.lengths, -1), pieces.text)
