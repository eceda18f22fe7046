"""The node tests of the installed `onnx`, and what it means to pass one."""

import contextlib
import functools
import pickle
import tomllib
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from anyshape import backend
from anyshape.errors import Unsupported
from anyshape.frontends.onnx import load
from anyshape.passes.pipeline import optimize
from anyshape.verification import interpreter
from suites.deploy.other_cpus import ARM_CORES, ModelOn
from tests.compiled import compiled

MODES = ("shipped", "dynamic")
ENGINES = ("native", "interpreter", "wasm-plain", "wasm-relaxed", *ARM_CORES)
STATE = Path(__file__).parents[2] / "build" / "conformance"


def node_tests():
    """ONNX computes its tests on import, which takes 20 s, so they are kept."""
    kept = STATE / f"onnx-{onnx.__version__}.pickle"
    if not kept.exists():
        with warnings.catch_warnings(action="ignore"):
            tests = load_model_tests(kind="node")
        STATE.mkdir(parents=True, exist_ok=True)
        kept.with_suffix(".part").write_bytes(pickle.dumps(tests))
        kept.with_suffix(".part").replace(kept)
    return {test.name: test for test in pickle.loads(kept.read_bytes())}


@functools.cache
def exceptions():
    """The kind, "unsupported", "random" or "disputed", of each listed test."""
    listed = tomllib.loads(Path(__file__).with_name("unsupported.toml").read_text())
    return {name: kind for kind, groups in listed.items() for group in groups for name in group["tests"]}


def erased(model):
    """A copy whose inputs and outputs keep only their ranks and element types."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    del model.graph.value_info[:]
    for info in (*model.graph.input, *model.graph.output):
        declared = info.type
        while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
            declared = getattr(declared, kind).elem_type
        for extent in declared.tensor_type.shape.dim:
            extent.Clear()
    return model


def _arrays(items):
    return list(map(_value, items))


def _value(x):
    if isinstance(x, onnx.TensorProto):
        return onnx.numpy_helper.to_array(x)
    return _arrays(x) if isinstance(x, list) else None if x is None else np.asarray(x)


def _assert_similar(expected, actual, test):
    """The runner checks neither a sequence's length nor its tensors' types, and cannot compare scalars in one."""
    for wanted, got in zip(expected, actual, strict=True):
        assert isinstance(got, list) == isinstance(wanted, list)
        if isinstance(wanted, list):
            _assert_similar(wanted, got, test)
        else:
            Runner.assert_similar_outputs([wanted], [got], test.rtol, test.atol)


@contextlib.contextmanager
def _prepared(model, engine):
    """A function from a list of inputs to the outputs."""
    if engine in ARM_CORES:
        with ModelOn(engine, model) as emulated:
            yield lambda inputs: emulated(*inputs)
    elif engine == "native":
        yield backend.prepare(model).run
    else:
        call = interpreter(optimize(load(model))) if engine == "interpreter" else compiled(model, engine)
        yield lambda inputs: call(*inputs)


def judge(test, mode, engine):
    """Gives "passed" or "listed", or raises. Results are compared as ONNX's own runner compares them."""
    kind = exceptions().get(test.name)
    with contextlib.ExitStack() as loaded:
        try:
            run = loaded.enter_context(_prepared(erased(test.model) if mode == "dynamic" else test.model, engine))
        except Unsupported:
            if kind == "unsupported":
                return "listed"
            raise
        assert kind != "unsupported", "it is listed as unsupported, but compiles"
        for inputs, expected in test.data_sets:
            actual, expected = list(run(_arrays(inputs))), _arrays(expected)
            if kind:
                assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
            else:
                _assert_similar(expected, actual, test)
    return "listed" if kind else "passed"
