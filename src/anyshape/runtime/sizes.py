"""Which requirements given sizes break, and which nearby sizes break none."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from anyshape.dims import FALSE, TRUE, Dim, Facts, Symbol, dim, evaluate, substitute
from anyshape.dims.clauses import Clause

_FARTHEST = 2048
_MOST_REPAIRS = 64


def partly_evaluated(e: Dim, values: Mapping[Symbol, int]) -> Dim:
    if e.symbols <= values.keys():
        return dim(evaluate(e, values))
    return substitute(e, {symbol: dim(values[symbol]) for symbol in e.symbols & values.keys()})


def broken(clauses: Sequence[Clause], values: Mapping[Symbol, int]) -> list[Clause]:
    """Those that fail whatever the other symbols are. Ones in branches that data picks count if no branch is left."""
    failing = [(c, partly_evaluated(c.when, values)) for c in clauses if partly_evaluated(c.holds, values) is FALSE]
    certain = [clause for clause, when in failing if when is TRUE]
    doubtful = [(clause, when) for clause, when in failing if when.terms]
    avoided = Facts()
    for _, when in sorted(doubtful, key=lambda pair: pair[1].size):
        if avoided.prove(when):
            return certain + [clause for clause, _ in doubtful]
        avoided.assume(~when)
    return certain


def neighbours(clauses: Sequence[Clause], values: Mapping[Symbol, int], symbol: Symbol) -> list[int]:
    """The closest values below and above its own that mend every clause on a symbol, the nearer first."""
    own = [clause for clause in clauses if symbol in clause.holds.symbols | clause.when.symbols]
    if not own and symbol.lo <= values[symbol] <= symbol.hi:
        return []
    others = {s: value for s, value in values.items() if s is not symbol}
    facts = Facts()
    for clause in own:
        condition = partly_evaluated(~clause.when | clause.holds, others)
        if facts.prove(condition) is False:
            return []
        facts.assume(condition)
    (lo, hi), given = facts.bounds(symbol.dim), values[symbol]
    below, above = range(min(given - 1, hi), lo - 1, -1), range(max(given + 1, lo), hi + 1)
    found = (
        next((n for n in side[:_FARTHEST] if not broken(own, {**others, symbol: n})), None) for side in (above, below)
    )
    return sorted((n for n in found if n is not None), key=lambda n: abs(n - given))


def repaired(
    clauses: Sequence[Clause], wanted: Mapping[Symbol, int], fixed: Collection[Symbol] = ()
) -> dict[Symbol, int]:
    """Values near those wanted that break no clause, if a greedy search, which prefers to grow them, finds any."""
    values = {s: value if s in fixed else min(max(value, s.lo), s.hi) for s, value in wanted.items()}
    moved: set[Symbol] = set()
    for _ in range(_MOST_REPAIRS):
        faults = broken(clauses, values)
        culprits = {s for clause in faults for s in clause.holds.symbols | clause.when.symbols}
        free = sorted((s for s in values if s in culprits and s not in fixed), key=lambda s: -s.serial)
        moves = [(s, n) for s in free for n in neighbours(clauses, values, s)]
        # Where no one change mends all of a symbol's clauses, mend one clause and leave the rest to other symbols.
        moves = moves or [(s, n) for s in free if s not in moved for c in faults for n in neighbours([c], values, s)]
        if not moves:
            break
        symbol, value = min(moves, key=lambda move: (move[1] < values[move[0]], abs(move[1] - values[move[0]])))
        values[symbol] = value
        moved.add(symbol)
    return values
