"""A model whose inputs each name their own batch costs about as much to plan for each input, however many it has."""

import functools
import sys

import numpy as np
import pytest

from anyshape import builder as b
from anyshape.analysis.contract import signature_of
from anyshape.compilation import Compilation, Options
from anyshape.errors import ShapeError
from anyshape.interpreter import interpret
from tests.graphs import trace

JOINS = {
    "concat": lambda *xs: b.concat(xs, 1),
    "concat, the last first": lambda *xs: functools.reduce(lambda y, x: b.concat([y, x], 1), reversed(xs)),
    "add": lambda *xs: functools.reduce(lambda y, x: y + x, xs),
}


def joined(name, count):
    return trace(JOINS[name], *(f"float32[n{i},1]" for i in range(count)))


def calls(name, count):
    """How many Python functions it takes from the inputs to the signature and the code."""
    made = 0

    def count_one(frame, event, argument):
        nonlocal made
        made += 1

    before = sys.gettrace()
    sys.settrace(count_one)
    try:
        with Compilation(joined(name, count), Options()) as compilation:
            graph = compilation.optimize()
            signature_of(graph)
            compilation.emit(graph, compilation.targets()[0])
    finally:
        sys.settrace(before)
    return made


@pytest.mark.parametrize("name", JOINS)
def test_the_work_grows_in_proportion(name):
    calls(name, 2)
    assert calls(name, 120) < 4 * calls(name, 40)


def test_a_long_chain_of_broadcasts_takes_any_ones_and_refuses_other_sizes():
    graph = joined("add", 30)
    for ones in ([], [0, 1, 13, 29], range(29), range(30)):
        inputs = [np.full((1 if i in ones else 3, 1), i, np.float32) for i in range(30)]
        np.testing.assert_array_equal(interpret(graph, inputs)[0], sum(inputs))
    with pytest.raises(ShapeError, match="broadcasts an extent of 3 with one of 2"):
        interpret(graph, [np.zeros((2 if i == 25 else 3, 1), np.float32) for i in range(30)])
