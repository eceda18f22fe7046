"""Expressions as JSON, in a table that keeps shared parts shared."""

from __future__ import annotations

from typing import Any

from anyshape.dims.algebra import CONSTRUCTORS
from anyshape.dims.expr import Atom, Dim, Symbol, dim, product


class DimWriter:
    """Writes an expression as an integer, or as `[constant, [coefficient, atom, ...], ...]` with atoms by row."""

    def __init__(self, symbols: frozenset[Symbol] = frozenset()) -> None:
        """`symbols` keep their order, which is the order in which messages name them."""
        self.table: list[dict[str, Any]] = []
        self._rows: dict[Atom, int] = {}
        for symbol in sorted(symbols, key=lambda s: s.serial):
            self._atom(symbol)

    def __call__(self, e: Dim) -> Any:
        return [e.const, *([c, *map(self._atom, monomial)] for monomial, c in e.terms)] if e.terms else e.const

    def _atom(self, atom: Atom) -> int:
        if atom not in self._rows:
            row: dict[str, Any]
            if isinstance(atom, Symbol):
                row = {"name": atom.name, "lo": atom.lo, "hi": atom.hi, "meaning": atom.meaning}
                row |= {"from_data": atom.from_data, "at_most": None if atom.at_most is None else self(atom.at_most)}
            else:
                row = {"op": atom.op, "args": list(map(self, atom.args))}
            self._rows[atom] = len(self.table)
            self.table.append(row)
        return self._rows[atom]


class DimReader:
    def __init__(self, table: list[dict[str, Any]]) -> None:
        self._atoms: list[Dim] = []
        for row in table:
            if "op" in row:
                self._atoms.append(CONSTRUCTORS[row["op"]](*map(self, row["args"])))
            else:
                at_most = None if row["at_most"] is None else self(row["at_most"])
                self._atoms.append(Symbol(**{**row, "at_most": at_most}).dim)

    def __call__(self, written: Any) -> Dim:
        if isinstance(written, int):
            return dim(written)
        const, *terms = written
        return sum((product(self._atoms[row] for row in rows) * c for c, *rows in terms), dim(const))
