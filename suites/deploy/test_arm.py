"""Every case, and a real model in float32 and int8, on aarch64 under qemu-user."""

import numpy as np
import onnxruntime
import pytest

import anyshape
from benchmarks import zoo
from benchmarks.workloads import tokens
from suites.deploy.other_cpus import ARM_CORES, ModelOn
from tests.cases.replay import assert_same, is_stateful, replay_methods, runnable_folders, source_of


@pytest.mark.parametrize("folder", runnable_folders())
def test_a_case(folder):
    with ModelOn("aarch64", source_of(folder), in_session=is_stateful(folder)) as model:
        replay_methods(model, folder)


@pytest.fixture(scope="module")
def minilm():
    """Inputs in order, each with ONNX Runtime's result in float32 and this machine's in int8."""
    peer = onnxruntime.InferenceSession(zoo.path("minilm"))
    native = anyshape.compile(zoo.path("minilm"), quantize="int8")
    calls = [tokens(1, 16), tokens(3, 5), tokens(1, 1)]
    return [([feeds[name] for name in native.input_names], *peer.run(None, feeds), *native(**feeds)) for feeds in calls]


def test_minilm(minilm):
    with ModelOn("aarch64", zoo.path("minilm")) as model:
        for inputs, exact, _ in minilm:
            assert_same(model(*inputs), [exact])


@pytest.mark.parametrize("target", ARM_CORES)
def test_minilm_in_int8_loses_no_more_than_it_does_here(minilm, target):
    """The two need not agree more closely: a float's last bit can move an activation by a whole step."""
    with ModelOn(target, zoo.path("minilm"), quantize="int8") as model:
        for inputs, exact, native in minilm:
            (hidden,) = model(*inputs)
            assert (hidden.dtype, hidden.shape) == (exact.dtype, exact.shape)
            error, native_error = (np.linalg.norm(x - exact) / np.linalg.norm(exact) for x in (hidden, native))
            print(f"at {exact.shape[:2]}, the relative error is {error:.4f}, and {native_error:.4f} on this machine")
            assert 0 < error < 1.1 * native_error
