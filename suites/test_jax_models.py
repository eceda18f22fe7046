"""Flax and Keras models reach the routines, and one build of each agrees with XLA at several sizes."""

import jax
import numpy as np
import pytest

import anyshape
from anyshape.compilation import Compilation, Options
from anyshape.plan import launches, steps
from benchmarks.jax_models import NETWORKS
from tests.fast_paths.table import TARGET
from tests.frontends.mlir.jax_harnesses import assert_close

SMALL = {
    "flax_transformer": ({"width": 128, "depth": 2}, {"attention", "matmul"}),
    "flax_convolutional": ({"widths": (16, 16, 32)}, {"conv", "max_pool", "matmul"}),
    "keras_classifier": ({"width": 128, "depth": 2}, {"attention", "conv", "matmul"}),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_model(name):
    options, routines = SMALL[name]
    network = NETWORKS[name](**options)
    exported = network.exported()
    with Compilation(exported, Options()) as compilation:
        plan = compilation.plan(compilation.optimize(), TARGET)
    assert not compilation.slow_paths[TARGET.name].nodes
    assert {step.routine.name for step in launches(plan) if isinstance(step, steps.Call)} == routines
    model = anyshape.compile(exported)
    for size in network.sizes[:3]:
        x = np.concatenate([network.sample(size), network.sample(size)[:, ::-1]])
        assert_close(model(x), [np.asarray(jax.jit(network.function)(x))])
