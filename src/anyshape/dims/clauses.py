"""A model's requirements as a person should read them: as few and as plain as is equivalent."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from anyshape.dims.algebra import operands_of
from anyshape.dims.expr import FALSE, TRUE, Atom, Dim, Symbol
from anyshape.dims.facts import Facts
from anyshape.dims.periodic import tabulate
from anyshape.dims.requirements import Requirement
from anyshape.errors import InvalidModel

_MOST_PREMISES = 24


@dataclass(frozen=True)
class Clause(Requirement):
    """A requirement that applies `when` a branch or a loop is entered."""

    when: Dim = TRUE

    @property
    def from_data(self) -> bool:
        """Whether shapes alone cannot say if it is met."""
        return self.holds.from_data

    def __str__(self) -> str:
        return str(self.holds) if self.when is TRUE else f"if {self.when}: {self.holds}"


def simplified(clauses: Iterable[Clause]) -> list[Clause]:
    """Clauses that accept just the same calls. Each still cites a node that needs it."""
    first: dict[tuple[Dim, Dim], Clause] = {}
    for clause in clauses:
        first.setdefault((clause.holds, clause.when), clause)
    return _by_facts(_by_tables(_by_facts(list(first.values()))))


def _restated(clause: Clause, holds: Dim) -> list[Clause]:
    parts = [] if holds is TRUE else operands_of("and", holds)
    return [replace(clause, holds=part) for part in sorted(map(_plain, parts), key=lambda e: "<=" in str(e))]


def _plain(condition: Dim) -> Dim:
    atom = condition.atom
    return atom.args[0] >= 1 if atom is not None and atom.op == "ne" and atom.args[0].lo == 0 else condition


def _can_support(premise: Clause, clause: Clause) -> bool:
    """What needs no data, and is no mere limit, is not left to be implied by what does or is."""
    in_scope = premise.when is TRUE or set(operands_of("and", premise.when)) <= set(operands_of("and", clause.when))
    as_plain = (clause.from_data or not premise.from_data) and (clause.kind == "limit" or premise.kind != "limit")
    return in_scope and as_plain


def _presumes(e: Dim) -> bool:
    """A `bcast` has its meaning only under the guard that made it, so it cannot vouch for that guard."""
    pending: list[Atom] = [atom for monomial, _ in e.terms for atom in monomial]
    seen = set(pending)
    for atom in pending:
        fresh = {inner for arg in atom.args for monomial, _ in arg.terms for inner in monomial} - seen
        seen |= fresh
        pending += fresh
    return any(atom.op == "bcast" for atom in seen)


def _by_facts(clauses: list[Clause]) -> list[Clause]:
    """Simplify each by all the others, the last first, so that of two equivalents the earlier node is cited."""
    for index in reversed(range(len(clauses))):
        clause = clauses[index]
        others = [other.holds for i, other in enumerate(clauses) if i != index and _can_support(other, clause)]
        related = [holds for holds in others if holds.symbols & clause.holds.symbols]
        nearby = frozenset().union(*(holds.symbols for holds in related))
        related += [holds for holds in others if holds.symbols & nearby and holds not in related]
        premises = [clause.when, *itertools.islice(itertools.filterfalse(_presumes, related), _MOST_PREMISES)]
        premises += [s.dim <= s.at_most for s in clause.holds.symbols if s.at_most is not None]
        holds = _given(premises).simplify(clause.holds)
        if holds.terms and len(premises) > 1 and _refutes(~holds, premises):
            holds = TRUE
        keeps_its_sense = holds is not FALSE and holds.size < clause.holds.size
        clauses[index : index + 1] = _restated(clause, holds if keeps_its_sense else clause.holds)
    return clauses


def _given(premises: Sequence[Dim]) -> Facts:
    facts = Facts()
    for premise in premises:
        facts.assume(premise)
    return facts


def _refutes(supposition: Dim, premises: Sequence[Dim]) -> bool:
    facts = Facts()
    for condition in (*operands_of("and", supposition), *premises):
        if facts.prove(condition) is False:
            return True
        facts.assume(condition)
    return False


def _is_bound(condition: Dim) -> bool:
    atom = condition.atom
    return (
        atom is not None
        and atom.op == "ge"
        and [len(m) == 1 and not m[0].args for m, _ in atom.args[0].terms] == [True]
    )


def _by_tables(clauses: list[Clause]) -> list[Clause]:
    groups: dict[tuple[Symbol, Dim], list[Clause]] = {}
    for clause in clauses:
        if len(clause.holds.symbols) == 1 and clause.kind != "limit":
            groups.setdefault((*clause.holds.symbols, clause.when), []).append(clause)  # type: ignore[arg-type]
    rewritten: dict[Clause, Dim] = {}
    for (symbol, when), group in groups.items():
        bounds = [clause for clause in group if _is_bound(clause.holds)]
        intricate = [clause for clause in group if clause not in bounds]
        lo, hi = _given([clause.holds for clause in bounds]).bounds(symbol.dim)
        table = tabulate([clause.holds for clause in intricate], symbol, lo, hi) if intricate else None
        if table is None:
            continue
        columns = dict(zip(intricate, table.columns, strict=True))
        if when is TRUE and not any(map(all, zip(*table.columns, strict=True))):
            raise _unsatisfiable(symbol, group)
        for clause in reversed(intricate):
            own = columns.pop(clause)
            if all(truth or not all(rest) for truth, *rest in zip(own, *columns.values(), strict=True)):
                rewritten[clause] = TRUE
            else:
                columns[clause] = own
                spelling = table.spelt(own)
                rewritten[clause] = min(spelling, clause.holds, key=_effort) if spelling.terms else clause.holds
    return [part for clause in clauses for part in _restated(clause, rewritten.get(clause, clause.holds))]


def _effort(condition: Dim) -> int:
    """How hard a condition is to read. A quotient is harder than a remainder."""
    text = str(condition)
    return condition.size + 16 * text.count("//")


def _unsatisfiable(symbol: Symbol, clauses: Sequence[Clause]) -> InvalidModel:
    lines = [f"no input can satisfy this model: no {symbol.name} from {symbol.lo} to {symbol.hi} meets all of these."]
    lines += [f"  {c.origin} needs {c.holds}, as it {''.join(map(str, c.reason))}." for c in clauses]
    return InvalidModel("\n".join(lines))
