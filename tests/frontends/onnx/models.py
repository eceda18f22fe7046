"""Small ONNX models from text, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import anyshape
from anyshape.errors import InvalidInput
from anyshape.frontends.onnx import load
from tests.cases.replay import assert_same, interpreted


def model(text, opset=21):
    """`text` is a graph without its name, then any functions, whose domain is "own"."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> main {text}')


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def ints(*items):
    return np.array(items, np.int64)


class Refused(tuple):
    """Inputs that must raise InvalidInput."""


def refused(*inputs):
    return Refused(inputs)


def agrees(text, calls, opset=21, **tolerances):
    """Make each call on one loaded model, and on the interpreter, and compare both with ONNX Runtime."""
    proto = model(text, opset)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    peer = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    ours = [interpreted(load(proto)), anyshape.compile(proto)]
    for call in calls:
        inputs = [np.asarray(x) for x in (call if isinstance(call, tuple) else [call])]
        feeds = dict(zip([x.name for x in peer.get_inputs()], inputs, strict=True))
        for run in ours:
            if isinstance(call, Refused):
                with pytest.raises(InvalidInput):
                    run(*inputs)
            else:
                assert_same(run(*inputs), peer.run(None, feeds), **tolerances)


def several(header, constants, nodes, rank):
    """One model with an output for each node, as compiling is what a test costs."""
    outputs = ", ".join(f"float[{','.join('?' * rank)}] y{i}" for i in range(len(nodes)))
    return f"({header}) => ({outputs}) {constants} {{ {' '.join(f'y{i} = {node}' for i, node in enumerate(nodes))} }}"
