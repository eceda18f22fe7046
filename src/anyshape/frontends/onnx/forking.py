"""Deciding at compile time what only a run can know, by importing the rest of the graph once for each answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from anyshape import builder as b
from anyshape import dims
from anyshape.dims import Dim, DimLike
from anyshape.errors import Unsupported
from anyshape.frontends.onnx.containers import merge_branches


class Fork(Unsupported):
    """Raised by an operator whose result's rank or structure depends on `condition`.

    The importer then takes that node, and all after it, once with the condition and once without. Where nothing can
    do that, as in a loop's body, this is the error that the user sees.
    """

    def __init__(self, condition: Dim, why: str) -> None:
        super().__init__(f"{why}; anyshape needs each tensor's rank to be known when it compiles")
        self.condition, self.why = condition, why


def decide(condition: DimLike, what: str) -> bool:
    """Whether a condition holds, forking if need be. `what` continues "NODE ..."."""
    known = b.prove(condition)
    if known is None:
        raise Fork(b.simplify(dims.truth(condition)), f"{b.current().origin} {what}")
    return known


def branch(condition: Dim, then: Callable[[], Sequence[Any]], otherwise: Callable[[], Sequence[Any]]) -> list[Any]:
    """The results of either function. If no one type describes both, the fork goes on past them."""
    if b.prove(condition) is not None:
        return list(then() if b.prove(condition) else otherwise())
    try:
        return merge_branches(condition, then, otherwise)
    except b.BranchesDisagree as disagreement:
        raise Fork(condition, str(disagreement)) from None
    except Fork as inner:
        raise Fork(condition, inner.why) from None
