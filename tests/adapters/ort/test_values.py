"""What passes through anyshape.ort besides plain arrays: containers, and tensors by DLPack."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import anyshape.ort as ort
from tests.frontends.onnx.containers import assert_equal, model, words
from tests.frontends.onnx.models import floats

TEXT = """(string[N,1] w, seq(float[?]) s, optional(float[2]) o, map(int64, float) m, float[N,2] p)
    => (string[N,1] twice, seq(float[?]) same, bool has, float[1,2] dense, seq(map(string, float)) maps) {
    twice = StringConcat(w, w)
    same = Identity(s)
    has = OptionalHasElement(o)
    dense = ai.onnx.ml.DictVectorizer<int64_vocabulary=[7, 3]>(m)
    maps = ai.onnx.ml.ZipMap<classlabels_strings=["yes", "nö"]>(p)
}"""


def test_containers_are_described_and_passed_as_onnx_runtime_does():
    ours, theirs = (engine.InferenceSession(model(TEXT).SerializeToString()) for engine in (ort, onnxruntime))
    for side in ("get_inputs", "get_outputs"):
        described = [[(x.name, x.type, x.shape) for x in getattr(session, side)()] for session in (ours, theirs)]
        assert described[0] == described[1]
    feed = {"w": words("é", "", shape=(2, 1)), "s": [floats(2), floats(0)], "m": {3: 0.5}, "p": floats(2, 2)}
    changes = [
        {},
        {"o": floats(2)},
        {"o": None},
        {"w": words(np.nan, 3, shape=(2, 1))},
        {"w": np.array([["a"], ["bc"]])},
    ]
    for change in changes:
        assert_equal(ours.run(None, feed | change), theirs.run(None, feed | change))
    for change in ({}, {"o": floats(2)}):
        assert ours.run(["twice"], feed | change | {"w": words(b"a", b"", shape=(2, 1))})[0].tolist() == [["aa"], [""]]
    values = ours.run_with_ort_values(None, feed)
    assert [x.data_type() for x in values] == [x.type for x in theirs.get_outputs()]
    assert [x.is_tensor_sequence() for x in values] == [False, True, False, False, False]


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_dlpack_shares_memory_both_ways(dtype):
    array = np.ones((2, 3), dtype)
    value = ort.OrtValue.ortvalue_from_numpy(array)
    for source in (value, value.__dlpack__()):
        view = ort.OrtValue.from_dlpack(source)
        assert (view.numpy().dtype, view.shape(), view.data_ptr()) == (dtype, [2, 3], array.ctypes.data)
    theirs = onnxruntime.OrtValue.from_dlpack(value)
    assert (theirs.element_type(), theirs.data_type()) == (value.element_type(), value.data_type())
    view.update_inplace(np.zeros((2, 3), dtype))
    assert not array.any()


@pytest.mark.parametrize("engine", [ort, onnxruntime])
def test_an_update_needs_as_many_elements_in_any_shape(engine):
    value = engine.OrtValue.ortvalue_from_numpy(np.zeros((2, 2), np.float32))
    value.update_inplace(np.float32([1, 2, 3, 4]))
    with pytest.raises(Exception, match=r"size|elements"):
        value.update_inplace(np.float32([5, 6]))
    assert value.numpy().tolist() == [[1, 2], [3, 4]]


def test_a_capsule_outlives_its_value_and_is_used_once():
    capsule = ort.OrtValue.ortvalue_from_numpy(np.array([True, False]))._ortvalue.to_dlpack()
    assert_equal(ort.OrtValue.from_dlpack(capsule).numpy(), np.uint8([1, 0]))
    with pytest.raises(TypeError, match="a capsule that was used"):
        ort.OrtValue.from_dlpack(capsule)


def test_the_real_packages_tools_are_importable_without_its_runtime():
    script = """if True:
        import sys, anyshape.ort
        anyshape.ort.install()
        from onnxruntime import backend
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        from onnxruntime.tools import onnx_model_utils
        assert onnx_model_utils.ort is anyshape.ort
        assert sys.modules["onnxruntime.backend.backend"].InferenceSession is anyshape.ort.InferenceSession
        print([m for m in sys.modules.values() if "pybind11_state" in str(getattr(m, "__file__", ""))])
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr
