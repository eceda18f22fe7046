"""The matrix routines, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import anyshape
from anyshape import builder as b
from anyshape.dtypes import BF16, F16, F32
from anyshape.targets.cpu import discovery
from anyshape.targets.cpu.machine import named
from anyshape.targets.cpu.packing.lossless_narrowing import narrowest_exact
from tests.cases.replay import assert_same
from tests.graphs import trace
from tests.targets.cpu.products import CASES

RNG = np.random.default_rng(0)
TARGETS = ["host", "x86-64-v3"] if "avx512f" in discovery.host().features else ["host"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("make", CASES)
def test_products_are_exact(make, target):
    case = make()
    model = anyshape.compile(case.graph(), target=target, threads=3)
    for inputs, outputs in case.runs():
        assert_same(model(*inputs), outputs, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_neither_narrow_weights_nor_threads_change_a_bit(dtype, tmp_path):
    narrow = RNG.standard_normal((700, 200)).astype(dtype).astype(np.float32)
    wide = narrow.copy()
    wide[0, -1] = 1 / 3

    def saved(name, weights):
        graph = trace(lambda x: b.matmul(x, b.constant(weights)), "float32[m,700]")
        anyshape.compile(graph).save(tmp_path / name)
        return tmp_path / name

    files = saved("narrow", narrow), saved("wide", wide)
    assert files[1].stat().st_size - files[0].stat().st_size > 0.4 * wide.nbytes
    models = [anyshape.load(file, threads=threads) for file in files for threads in (1, 2, 5)]
    for rows in (1, 5, 16, 200):
        x = RNG.standard_normal((rows, 700), np.float32)
        assert len({model(x)[0][:, :-1].tobytes() for model in models}) == 1


@pytest.mark.parametrize(
    ("last", "target", "expected"),
    [
        (1.5, "x86-64-v3", BF16),
        (np.inf, "x86-64-v3", BF16),
        (1 + 2**-10, "x86-64-v3", F16),
        (1 + 2**-10, "aarch64", F16),
        (1 + 2**-10, "x86-64-v2", F32),
        (1 + 2**-11, "x86-64-v3", F32),
        (2**16 + 2**6, "x86-64-v3", F32),
    ],
)
def test_one_element_decides_the_type_of_a_weight(last, target, expected):
    weight = np.ones((300, 300), np.float32)
    weight[-1, -1] = last
    assert narrowest_exact(weight.T, named(target)) is expected


def test_infinity_stays_in_its_own_row():
    weights = np.ones((50, 19), np.float32)
    model = anyshape.compile(trace(lambda x: b.matmul(x, b.constant(weights)), "float32[m,50]"))
    x = np.ones((8, 50), np.float32)
    x[3, 49], x[4, 0] = np.inf, np.nan
    assert_same(model(x), [np.repeat(x.sum(1, keepdims=True), 19, 1)])


@pytest.mark.footprint
def test_a_tied_table_is_never_stored_wide(tmp_path):
    table = RNG.integers(-4, 5, (4096, 128)).astype(np.float32)

    def function(ids):
        return b.matmul(b.take(b.constant(table), ids, 0), b.transpose(b.constant(table), (1, 0)))

    model, ids = anyshape.compile(trace(function, "int64[n]")), np.array([0, 4095, -7])
    assert_same(model(ids), [table[ids] @ table.T], rtol=0, atol=0)
    model.save(tmp_path / "tied")
    assert (tmp_path / "tied").stat().st_size < 1.25 * table.nbytes
