"""Deciding at compile time what only a run can know, by importing the rest of the graph once for each answer."""

from __future__ import annotations

from anyshape import builder as b
from anyshape import dims
from anyshape.dims import Dim, DimLike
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
