"""Every case, routine and kind of generated kernel in Node, with both kinds of SIMD, and seeds of both fuzzers."""

import os

import numpy as np
import pytest

import anyshape
from anyshape import builder as b
from tests.cases.replay import is_stateful, replay_methods, runnable_folders, source_of
from tests.compiled import agree
from tests.fuzz import hunt
from tests.fuzz.rewrites import hunt as rewrites
from tests.graphs import trace
from tests.targets.cpu import products, test_kernels, windows
from tests.targets.cpu.attending import attending
from tests.web.node import OPTIONS, NodeModel
from tests.web.test_kernels import check_routine

SEEDS = int(os.environ.get("SEEDS", 40))
ROUTINES = [*products.CASES, attending]
ROUTINES += [pytest.param(lambda case=case: case, id=name) for name, case in windows.CASES.items()]


@pytest.mark.parametrize("folder", runnable_folders())
def test_a_case(folder):
    model = NodeModel(source_of(folder), in_session=is_stateful(folder))
    for model.variant in OPTIONS:
        replay_methods(model, folder)


@pytest.mark.parametrize("make", ROUTINES)
def test_a_routine(make):
    check_routine(make())


@pytest.mark.parametrize(("make", "name"), test_kernels.CASES)
def test_generated_kernels(make, name):
    graph, calls = make(name)
    model = NodeModel(graph)
    for inputs in calls:
        for model.variant in OPTIONS:
            agree(model, graph, inputs, exactly=make is test_kernels.every_cast)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_graph(seed):
    g, outputs = hunt.generate(seed)
    g.target = "wasm-relaxed" if seed % 2 else "wasm-plain"
    hunt.check(g, outputs)


@pytest.mark.parametrize("name", rewrites.FAMILIES)
def test_a_near_miss(name):
    rewrites.check(name, 1, "wasm-relaxed")


@pytest.mark.parametrize("mode", ["bf16", "int8", "int4"])
def test_quantised_layers_match_the_native_ones(mode):
    rng = np.random.default_rng(0)
    table, first, second = (rng.standard_normal(shape, np.float32) for shape in [(300, 128), (128, 200), (200, 96)])

    def layers(ids):
        return b.matmul(b.tanh(b.matmul(b.take(b.constant(table), ids, 0), b.constant(first / 16))), b.constant(second))

    graph = trace(layers, "int64[n]")
    exact, native, model = (
        anyshape.compile(graph),
        anyshape.compile(graph, quantize=mode),
        NodeModel(graph, quantize=mode),
    )
    for count in (1, 5, 70):
        ids = rng.integers(0, 300, count)
        for model.variant in OPTIONS:
            error, native_error = (np.linalg.norm(each(ids)[0] - exact(ids)[0]) for each in (model, native))
            assert 0 < error < 1.1 * native_error
