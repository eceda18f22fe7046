"""The base of operations that are kept whole, so that a target can choose a native kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from anyshape.ir import Primitive, Value


@dataclass(frozen=True)
class Composite(Primitive):
    """An operation whose meaning is its decomposition. `infer` states every requirement that the decomposition has."""

    foldable: ClassVar[bool] = False

    def decompose(self, *operands: Value) -> tuple[Value, ...]:
        """Build the same results from simpler operations, in the active Builder."""
        raise NotImplementedError
