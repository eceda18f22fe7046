"""Simplifying requirements never changes which sizes they accept."""

import itertools
import random

import pytest

from anyshape import dims
from anyshape.dims import Symbol
from anyshape.dims.clauses import Clause, simplified
from anyshape.dims.periodic import tabulate
from anyshape.errors import InvalidModel

H, W = Symbol("h"), Symbol("w")
h, w = H.dim, W.dim


def clauses(*conditions):
    return [Clause(holds, ("needs it",), f"node {i}") for i, holds in enumerate(conditions)]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([h >= 1, h >= 5, h >= 5, h <= 9], ["h >= 5", "h <= 9"]),
        ([dims.eq((h + 320) // 512, 1)], ["h >= 192", "h <= 703"]),
        ([dims.eq(h // 2 * 2, h), dims.eq((h + 7) // 8 * 8, h)], ["h % 8 == 0"]),
        ([dims.eq(w) | (h >= w), dims.ne(w), h >= 1], ["h >= w", "w >= 1"]),
    ],
)
def test_readable_forms(given, expected):
    assert list(map(str, simplified(clauses(*given)))) == expected


def test_conditions_that_no_size_meets_are_all_cited():
    with pytest.raises(InvalidModel, match=r"(?s)no h from.*node 0 needs h % 4 == 1.*node 1 needs h % 6 == 2"):
        simplified(clauses(dims.eq(h % 4, 1), dims.eq(h % 6, 2)))


def extent(rng, symbols, depth):
    if not depth:
        return rng.choice(symbols) * rng.randint(1, 3) + rng.randint(-9, 9)
    a, k = extent(rng, symbols, depth - 1), rng.randint(2, 6)
    return rng.choice([a // k, a % k, a // k * k, dims.minimum(a, 7 * k), dims.maximum(a, extent(rng, symbols, 0))])


def condition(rng, symbols):
    a, b = extent(rng, symbols, rng.randint(0, 2)), rng.choice([rng.randint(0, 9), extent(rng, symbols, 1)])
    one = rng.choice([a >= b, a <= b, dims.eq(a, b), dims.ne(a, b)])
    return one | condition(rng, symbols) if rng.random() < 0.3 else one


def test_a_table_predicts_values_beyond_its_rows():
    rng, tabulated = random.Random(0), 0
    for _ in range(150):
        holds = condition(rng, [h])
        if table := tabulate([holds], H, 0, H.hi):
            spelt = table.spelt(table.columns[0])
            for n in (*range(120), *range(10**6, 10**6 + 40)):
                assert dims.evaluate(spelt, {H: n}) == dims.evaluate(holds, {H: n}), (holds, spelt, n)
            tabulated += 1
    assert tabulated > 100


def test_the_same_sizes_are_accepted():
    rng = random.Random(1)
    points = [{H: a, W: b} for a, b in itertools.product((*range(14), 37, 1000), (0, 1, 2, 5, 12, 999))]
    for _ in range(120):
        given = [c for c in (condition(rng, rng.choice([[h], [h, w]])) for _ in range(3)) if c.terms]
        try:
            kept = [clause.holds for clause in simplified(clauses(*given))]
        except InvalidModel:
            kept = [dims.FALSE]
        for point in points:
            before, after = (all(dims.evaluate(c, point) for c in side) for side in (given, kept))
            assert before == after, (given, kept, point)
