"""Austin Appleby's MurmurHash3 of 32 bits, by which scikit-learn hashes features."""

from __future__ import annotations

from anyshape import builder as b
from anyshape.composites.strings.runs import at, longest
from anyshape.composites.strings.tensor import Strings
from anyshape.dims import Dim
from anyshape.dtypes import I64, U32, U64
from anyshape.ir import Value


def _rotated(x: Value, bits: int) -> Value:
    return x << bits | x >> (32 - bits)


def _scrambled(word: Value) -> Value:
    return _rotated(word * 0xCC9E2D51, 15) * 0x1B873593


def _absorbed(state: Value, word: Value) -> Value:
    return _rotated(state ^ _scrambled(word), 13) * 5 + 0xE6546B64


def _finished(state: Value, length: Value | int) -> Value:
    state = state ^ length
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    return state ^ state >> 16


def _of_numbers(x: Value, state: Value) -> Value:
    if x.dtype.bits == 32:
        return _finished(_absorbed(state, b.bitcast(x, U32)), 4)
    if x.dtype.bits != 64:
        raise b.reject(f"hashes {x.dtype}, and takes only strings and numbers of 32 or 64 bits")
    bits = b.bitcast(x, U64)
    return _finished(_absorbed(_absorbed(state, b.cast(bits, U32)), b.cast(bits >> 32, U32)), 8)


def _of_strings(x: Strings, state: Value) -> Value:
    """All the strings advance together, a word at a time."""
    whole_words = x.lengths >> 2

    def word_at(index: Value) -> Value:
        """Little-endian, with zeros past the string's end."""
        offset = index[..., None] * 4 + b.iota(4)
        content = b.where(offset < x.lengths[..., None], at(x.text, x.starts[..., None] + offset), 0)
        return b.reduce("add", b.cast(content, U32) << b.cast(b.iota(4) * 8, U32), -1)

    def advance(i: Dim, state: Value) -> list[Value]:
        return [b.where(whole_words > i, _absorbed(state, word_at(b.tensor(i, I64))), state)]

    (state,) = b.for_loop(longest(whole_words), [state], advance)
    return _finished(state ^ _scrambled(word_at(whole_words)), b.cast(x.lengths, U32))


def murmur3(x: Value | Strings, seed: int) -> Value:
    """The uint32 hash of each string's UTF-8, or of each number's bytes."""
    state = b.full(x.shape, seed % 2**32, U32)
    return _of_strings(x, state) if isinstance(x, Strings) else _of_numbers(x, state)
