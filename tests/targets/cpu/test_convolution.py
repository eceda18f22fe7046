"""The convolution and pooling routines against the interpreter."""

import numpy as np
import pytest

import anyshape
from anyshape import builder as b
from anyshape.composites import pool
from anyshape.composites.convolution import conv_transpose, grouped_conv
from anyshape.interpreter import interpret
from anyshape.passes.decompose import decompose
from anyshape.targets.cpu import discovery
from anyshape.targets.cpu.machine import Machine, named
from tests.graphs import trace
from tests.targets.cpu.windows import CASES, Case, assert_close, noise

TARGETS = ["host", "x86-64-v3"] if "avx512f" in discovery.host().features else ["host"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_matches_the_interpreter_on_any_number_of_threads(name, target, tmp_path):
    anyshape.compile(CASES[name].graph(), target=target).save(tmp_path / "model.anyshape")
    alone, shared = (anyshape.load(tmp_path / "model.anyshape", threads=threads) for threads in (1, 3))
    for inputs, expected in CASES[name].runs():
        results = alone(*inputs)
        assert_close(results, expected)
        for got, want in zip(shared(*inputs), results, strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.skipif(discovery.host().architecture != "x86_64", reason="needs x86")
@pytest.mark.parametrize(("packed_for", "built_for"), [("x86-64", "x86-64-v2"), ("x86-64-v2", "x86-64")])
def test_levels_that_exported_sources_do_not_tell_apart_read_the_same_weights(packed_for, built_for, monkeypatch):
    """Those are built with the user's flags, and a compiler's default is either level, depending on the system."""
    assert named(packed_for).macros == named(built_for).macros
    monkeypatch.setattr(Machine, "flags", named(built_for).flags)
    case = Case(40, [(2, 9)], CASES["columns"].layers[:3])
    model = anyshape.compile(case.graph(), target=packed_for)
    for inputs, expected in case.runs():
        assert_close(model(*inputs), expected)


def test_each_sample_has_filters_of_its_own():
    def function(x, filters):
        groups, window = x.shape[0], b.window(2, None, None, [1, 1], [1, 1])
        merged, stacked = b.reshape(x, (1, groups * x.shape[1], *x.shape[2:])), b.flatten(filters, 0, 2)
        planes = b.reshape(filters[:, 0], (groups * x.shape[1], 1, 3, 3))
        return [
            grouped_conv(merged, stacked, window, groups),
            grouped_conv(merged, planes, window, groups * x.shape[1]),
            conv_transpose(merged, b.flatten(b.swapaxes(filters, 1, 2), 0, 2), b.window(2, [2, 2]), groups),
        ]

    graph = trace(function, "float32[n,c,h,w]", "float32[n,m,c,3,3]")
    model, reference = anyshape.compile(graph), decompose(graph)
    for n, c, m, side in [(1, 1, 1, 1), (2, 3, 4, 6), (3, 32, 40, 17)]:
        inputs = noise(n, c, side, side), noise(n, m, c, 3, 3)
        assert_close(model(*inputs), interpret(reference, inputs))
    with pytest.raises(anyshape.ShapeError):
        model(noise(0, 3, 6, 6), noise(0, 4, 3, 3, 3))


def test_filters_from_the_call_keep_the_promises_of_constant_ones():
    model = anyshape.compile(trace(lambda x, w: b.conv(x, w, b.window(2)), "float32[1,32,h,w]", "float32[32,32,3,3]"))
    x, trained = np.rint(noise(1, 32, 26, 26) * 4), noise(32, 32, 3, 3)
    x[..., 10:13, 10:13] = 0
    assert model(x, trained)[0][0, :, 10, 10].any(), "Winograd's noise should show here"
    for promising in (np.rint(trained * 8) / 4, np.abs(trained) * np.sign(noise(32, 1, 1, 1))):
        assert not model(x, promising)[0][0, :, 10, 10].any()


def test_filters_without_channels_give_zeros():
    model = anyshape.compile(trace(lambda x, w: b.conv(x, w, b.window(1)), "float32[n,c,t]", "float32[m,c,k]"))
    np.testing.assert_array_equal(model(noise(2, 0, 9), noise(5, 0, 3))[0], np.zeros((2, 5, 7)))


def test_a_nan_wins_its_pools_and_no_others():
    def function(x):
        return [pool.max_pool(y, (size, size), b.window(2)) for y in (x, b.moveaxis(x, -1, 1)) for size in (2, 7)]

    graph, x = trace(function, "float32[1,9,12,11]"), noise(1, 9, 12, 11)
    x[0, 3, 4, 2], x[0, 8, 9, 9], x[0, 1] = np.nan, -np.nan, -np.inf
    assert_close(anyshape.compile(graph)(x), interpret(decompose(graph), [x]))
