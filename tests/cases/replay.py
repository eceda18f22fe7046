"""Replays the recorded runs of a case, as README.md describes them."""

import json
from pathlib import Path

import numpy as np
import pytest

from anyshape.errors import InvalidInput
from anyshape.interpreter import interpret
from anyshape.ir import verify_graph
from anyshape.passes.decompose import decompose

CASES = Path(__file__).parent


def folders(front_end):
    return [pytest.param(folder, id=folder.name) for folder in sorted((CASES / front_end).iterdir())]


def runnable_folders():
    """Those of every front end."""
    return [case for name in ("onnx", "mlir", "pte") for case in folders(name) if case.id != "xnnpack_delegated"]


def source_of(folder):
    return next(folder.glob("model.*"))


def _meta(folder):
    return json.loads((folder / "meta.json").read_text()) if (folder / "meta.json").exists() else {}


def is_stateful(folder):
    return _meta(folder).get("stateful", False)


def runs(folder):
    """Each run's inputs and outputs, in order. The outputs are None where the run must fail."""
    for file in sorted(folder.glob("run*.npz"), key=lambda file: int(file.stem[3:])):
        with np.load(file) as run:
            inputs, outputs = (
                [run[f"{side}{i}"] for i in range(sum(key.startswith(side) for key in run))] for side in ("in", "out")
            )
            yield inputs, None if "error" in run else outputs


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), rtol=rtol, atol=atol)


def check_run(call, inputs, outputs):
    if outputs is None:
        with pytest.raises(InvalidInput):
            call(*inputs)
    else:
        assert_same(call(*inputs), outputs)


def replay(call, folder):
    """`call` is a compiled model, or anything called like one."""
    recorded = list(runs(folder))
    assert recorded
    for inputs, outputs in recorded:
        check_run(call, inputs, outputs)


def replay_methods(model, folder):
    """As `replay`, for a model that calls whichever method its `method` names. None is the first."""
    recorded = list(runs(folder))
    assert recorded
    methods = _meta(folder).get("run_methods", [None] * len(recorded))
    for model.method, (inputs, outputs) in zip(methods, recorded, strict=True):
        check_run(model, inputs, outputs)


def interpreted(graph):
    """A graph as a function that is called like a compiled model."""
    verify_graph(graph)
    plain = decompose(graph)
    return lambda *inputs: interpret(plain, inputs)
