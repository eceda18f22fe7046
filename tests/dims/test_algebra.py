"""The algebra and the facts, against Python's integers."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyshape import dims
from anyshape.dims import Facts, Symbol

A, B, C = Symbol("a", 0, 7), Symbol("b", 1, 4), Symbol("c", -3, 3)
POINTS = [dict(zip((A, B, C), p, strict=True)) for p in itertools.product(range(8), range(1, 5), range(-3, 4))]

# An expression is a pair: the Dim, and its value at every point, computed on plain integers.
leaves = st.one_of(
    st.sampled_from([(s.dim, [p[s] for p in POINTS]) for s in (A, B, C)]),
    st.integers(-5, 9).map(lambda n: (dims.dim(n), [n] * len(POINTS))),
)
divisors = st.one_of(
    st.sampled_from([-3, 2, 3, 4, 6]).map(lambda n: (dims.dim(n), [n] * len(POINTS))),
    st.just((B.dim, [p[B] for p in POINTS])),
)
ARITHMETIC = [(f, f) for f in (operator.add, operator.sub, operator.mul)] + [(dims.minimum, min), (dims.maximum, max)]
DIVISION = [(operator.floordiv,) * 2, (operator.mod,) * 2, (dims.truncdiv, lambda a, b: int(a / b))]
COMPARISON = [(dims.eq, operator.eq), (dims.ne, operator.ne), (operator.le,) * 2, (operator.gt,) * 2]
LOGIC = [(operator.and_,) * 2, (operator.or_,) * 2]
SELECT = [(dims.select, lambda c, a, b: a if c else b)]


def applied(functions, *operands):
    def combine(pair, *args):
        return pair[0](*(e for e, _ in args)), [int(pair[1](*row)) for row in zip(*(v for _, v in args), strict=True)]

    return st.builds(combine, st.sampled_from(functions), *operands)


expressions = st.recursive(
    leaves,
    lambda e: (
        applied(ARITHMETIC, e, e) | applied(DIVISION, e, divisors) | applied(SELECT, applied(COMPARISON, e, e), e, e)
    ),
    max_leaves=8,
)
comparisons = applied(COMPARISON, expressions, expressions)
conditions = comparisons | applied(LOGIC, comparisons, comparisons)


@settings(max_examples=300)
@given(expressions | conditions)
def test_an_expression_has_its_value_and_stays_in_bounds(expression):
    e, values = expression
    assert [dims.evaluate(e, point) for point in POINTS] == values
    lo, hi = dims.bounds(e)
    assert lo <= min(values) and max(values) <= hi


@settings(max_examples=300)
@given(st.lists(conditions, min_size=1, max_size=3), expressions | conditions)
def test_simplifying_is_right_wherever_the_facts_hold(assumed, expression):
    facts = Facts()
    for condition, _ in assumed:
        facts.assume(condition)
    e, values = expression
    simpler, (lo, hi) = facts.simplify(e), facts.bounds(e)
    for i, point in enumerate(POINTS):
        if all(holds[i] for _, holds in assumed):
            assert lo <= dims.evaluate(simpler, point) == values[i] <= hi


@given(expressions)
def test_the_printed_form_is_python_for_the_same_value(expression):
    e, values = expression
    names = {"select": lambda c, a, b: a if c else b}
    assert [eval(str(e), names, {s.name: v for s, v in p.items()}) for p in POINTS[::9]] == values[::9]


def test_fifty_strided_windows_leave_one_division():
    h = extent = Symbol("h").dim
    for i in range(50):
        extent = (extent + 2 - 3) // (2 if i % 10 == 0 else 1) + 1
    assert extent is (h + 31) // 32


def test_common_forms_simplify():
    n = Symbol("n").dim
    assert dims.maximum(n, n + 1) is n + 1
    assert str(dims.eq(n, dims.minimum(n, 512))) == "n <= 512"
    assert str(dims.eq(n // 2 * 2, n)) == "n % 2 == 0"
    assert (n * n + n) // (n + 1) is n
    assert dims.evaluate(dims.bcast(A.dim, B.dim), {A: 0, B: 1}) == 0


def test_an_extent_has_no_truth_value():
    with pytest.raises(TypeError):
        bool(A.dim > 2)
