"""A torch.nn.Module with an example, as a source."""

import contextlib
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import anyshape
from anyshape.analysis.contract import signature_of
from anyshape.compilation import Compilation, Options


class Of(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y=None):
        return self.function(x) if y is None else self.function(x, y)


def signature(module, example):
    with Compilation(module, Options(example=example)) as compilation:
        return signature_of(compilation.optimize())


def test_an_example_of_one_row_serves_every_size_and_the_module_is_left_as_it_was():
    module = nn.Sequential(nn.Linear(4, 6), nn.Dropout(), nn.Softmax(-1))
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = anyshape.compile(module, example=np.zeros((1, 5, 4), np.float32))
    assert module[1].training
    for shape in [(1, 1, 4), (3, 8, 4), (0, 2, 4)]:
        x = torch.randn(shape)
        np.testing.assert_allclose(model(x)[0], module.eval()(x).detach(), atol=1e-6)


def test_an_axis_that_broadcasts_stays_1_and_a_batch_does_not():
    found = signature(Of(torch.add), {"x": torch.zeros(1, 4, 5), "y": torch.zeros(1, 1, 5)})
    assert list(found.output_shapes({"x": (6, 2, 7), "y": (6, 1, 7)}).values()) == [(6, 2, 7)]


def test_a_module_that_treats_1_apart_is_traced_at_1():
    found = signature(Of(lambda x: x[:, :1] if x.shape[0] == 1 else x[:, 1:] + 1), torch.zeros(1, 4))
    assert list(found.output_shapes({"x": (1, 9)}).values()) == [(1, 1)]
    with pytest.raises(anyshape.ShapeError):
        found.output_shapes({"x": (3, 9)})


@pytest.mark.parametrize(("condition", "needed"), [(lambda n: n % 8, "% 8"), (lambda n: n > 4, "x.0 >= 5")])
def test_a_trace_that_narrows_an_axis_is_reported(condition, needed):
    with pytest.warns(UserWarning, match=f"trace narrows.*{needed}"):
        signature(Of(lambda x: x + 1 if condition(x.shape[0]) else x), torch.zeros(6))


def test_an_extent_that_is_derived_may_be_1():
    module = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.GroupNorm(2, 4), nn.MaxPool2d(2), nn.Flatten(2))
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = anyshape.compile(module, example=torch.zeros(1, 3, 16, 16))
    for shape in [(1, 3, 5, 5), (2, 3, 6, 17), (2, 3, 17, 5), (1, 3, 16, 12)]:
        x = torch.randn(shape)
        np.testing.assert_allclose(model(x)[0], module(x).detach(), atol=1e-5)


def test_a_branch_on_a_derived_extent_still_narrows_it():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), Of(lambda y: -y if y.shape[2] == 1 else y))
    with pytest.warns(UserWarning, match=r"It needs: input.2 (!= 3|>= 4)$"):
        found = signature(module, torch.zeros(2, 3, 9, 9))
    assert list(found.output_shapes({"input": (2, 3, 4, 3)}).values()) == [(2, 4, 2, 1)]
    with pytest.raises(anyshape.ShapeError):
        found.output_shapes({"input": (2, 3, 3, 4)})


@pytest.mark.parametrize("least", [None, 2])
def test_a_count_that_is_checked_against_a_size_may_be_1_unless_the_module_says_otherwise(least):
    def positive(x):
        found = x[x > 0]
        if least:
            torch._check(found.shape[0] >= least)
        torch._check(found.shape[0] >= x.shape[0])
        return found

    model = anyshape.compile(Of(positive), example=torch.ones(3, 4))
    with pytest.raises(anyshape.InvalidInput):
        model(np.float32([[1, 2], [0, 0], [0, 0]]))
    with pytest.raises(anyshape.InvalidInput) if least else contextlib.nullcontext():
        assert model(np.float32([[0, 5]]))[0].tolist() == [5]


def test_what_the_operators_need_anyway_is_not_reported():
    with warnings.catch_warnings(action="error", category=UserWarning):
        found = signature(Of(lambda x: x + torch.arange(20)[: x.shape[0]]), torch.zeros(9))
    assert list(found.output_shapes({"x": (20,)}).values()) == [(20,)]


@pytest.mark.parametrize(
    ("source", "example", "words"),
    [
        (nn.ReLU(), None, "example="),
        (nn.Linear(2, 2), torch.zeros(3), "fails on its example: RuntimeError"),
        (Of(lambda x: x if x.sum() > 0 else -x), torch.zeros(3), "cannot trace this model"),
        ("examples/demo.onnxtxt", torch.zeros(3), "example= is for tracing a torch.nn.Module"),
    ],
)
def test_refusals(source, example, words):
    with pytest.raises((anyshape.InvalidModel, anyshape.Unsupported), match=words):
        signature(source, example)
