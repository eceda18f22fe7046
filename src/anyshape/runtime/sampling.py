"""Making up inputs that a model accepts, for trying it out and for timing it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape.dims import Dim, Symbol, eq, evaluate
from anyshape.errors import InvalidInput
from anyshape.runtime.signature import Port, Signature

_LARGEST_GUESS = 4096
_GUESSES = 50_000


def choose_extents(
    signature: Signature, at: Mapping[str, int], shapes: Mapping[str, Sequence[int]] | None = None
) -> dict[Symbol, int]:
    """A value for each dimension: the one that `at` or an input's shape gives, or else the least positive valid one.

    If none is valid, some are still chosen, so that the call can explain what is wrong.
    """
    symbols = list(dict.fromkeys(e.symbol for port in signature.inputs for e in port.shape if e.symbol is not None))
    named = {symbol.name: symbol for symbol in symbols}
    for name in at.keys() - named.keys():
        raise InvalidInput(
            f"there is no dimension '{name}'; the known ones are: {', '.join(map(repr, named)) or 'none'}"
        )
    values: dict[Symbol, int] = {}
    conditions = [r.holds for r in signature.requirements if r.holds.symbols <= set(symbols)]
    for port in signature.inputs:
        for extent, size in zip(port.shape, (shapes or {}).get(port.name, ()), strict=False):
            conditions.append(eq(extent, size))
            if extent.symbol is not None:
                values.setdefault(extent.symbol, size)
    values |= {named[name]: size for name, size in at.items()}
    free = [symbol for symbol in symbols if symbol not in values]
    found = _search(free, values, conditions, iter(range(_GUESSES)))
    return found or values | {symbol: min(max(symbol.lo, 1), symbol.hi) for symbol in free}


def _search(
    free: list[Symbol], values: dict[Symbol, int], conditions: list[Dim], budget: Iterator[int]
) -> dict[Symbol, int] | None:
    if not free:
        return values
    decided = {s: [c for c in conditions if c.symbols - values.keys() == {s}] for s in free}
    symbol = max(free, key=lambda s: len(decided[s]))
    rest = [s for s in free if s is not symbol]
    small = range(max(symbol.lo, 1), min(symbol.hi, symbol.lo + _LARGEST_GUESS) + 1)
    for guess, _ in zip(
        itertools.chain(_roots(symbol, decided[symbol], values), small, [symbol.lo]), budget, strict=False
    ):
        trial = values | {symbol: guess}
        valid = symbol.lo <= guess <= symbol.hi and all(evaluate(c, trial) for c in decided[symbol])
        if valid and (found := _search(rest, trial, conditions, budget)):
            return found
    return None


def _roots(symbol: Symbol, conditions: list[Dim], values: dict[Symbol, int]) -> Iterator[int]:
    """Where each equation among the conditions holds, supposing that it is linear."""
    for condition in conditions:
        if condition.atom is not None and condition.atom.op == "eq":
            at_0, at_1 = (evaluate(condition.atom.args[0], values | {symbol: n}) for n in (0, 1))
            if at_0 != at_1:
                yield at_0 // (at_0 - at_1)


def random_inputs(
    signature: Signature, at: Mapping[str, int], given: Mapping[str, NDArray[Any]] | None = None
) -> dict[str, NDArray[Any]]:
    """The given inputs, and seeded ones for the rest."""
    given = given or {}
    values = choose_extents(signature, at, {name: array.shape for name, array in given.items()})
    generator = np.random.default_rng(0)
    made = {
        port.name: _random(port, [max(evaluate(e, values), 0) for e in port.shape], generator)
        for port in signature.inputs
        if port.name not in given
    }
    return made | dict(given)


def _random(port: Port, shape: list[int], generator: np.random.Generator) -> NDArray[Any]:
    """Floats are normal and bytes uniform. Wider integers index, size or mask, where 1 is nearly always valid."""
    dtype = port.dtype
    if dtype.is_float:
        return np.asarray(generator.standard_normal(shape, np.float32)).astype(dtype.numpy, copy=False)
    if dtype.is_integer and dtype.bits <= 8:
        return np.asarray(generator.integers(*dtype.limits, shape, np.int16, endpoint=True)).astype(dtype.numpy)
    return np.ones(shape, dtype.numpy)
