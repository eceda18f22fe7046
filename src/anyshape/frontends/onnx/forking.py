"""Deciding at compile time what only a run can know, by importing the rest of the graph once for each answer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from anyshape import builder as b
from anyshape import dims
from anyshape.dims import Dim, DimLike, Symbol
from anyshape.errors import Unsupported


class Fork(Unsupported):
    """Raised by an operator whose result's rank or structure depends on `condition`.

    The importer then takes that node, and all after it, once with the condition and once without. Where nothing can
    do that, as at the end of a loop's body, this is the error that the user sees.
    """

    def __init__(self, condition: Dim, why: str) -> None:
        super().__init__(f"{why}; anyshape needs to know the rank of each output and of each value that a loop carries")
        self.condition, self.why = condition, why


def decide(condition: DimLike, what: str) -> bool:
    """Whether a condition holds, forking if need be. `what` continues "NODE ..."."""
    known = b.prove(condition)
    if known is None:
        raise Fork(b.simplify(dims.truth(condition)), f"{b.current().origin} {what}")
    return known


@contextlib.contextmanager
def around_loop() -> Iterator[None]:
    """Lets a fork leave a loop only if its condition is the same on every trip, as nothing outside sees the others."""
    first_inner = Symbol("").serial
    try:
        yield
    except Fork as fork:
        if all(symbol.serial < first_inner for symbol in fork.condition.symbols):
            raise
        raise Unsupported(str(fork)) from None
