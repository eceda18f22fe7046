"""anyshape.ort, side by side with ONNX Runtime."""

import inspect
import queue
import subprocess
import sys
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import anyshape
import anyshape.ort as ort
from anyshape.support import cache
from tests.models import TEXTS, parse, save

SCALED = """
    scaled (float[n, 2] x, float[n] other, float gain, float[2] bias) => (float[n, 2] y, float[n] z)
    <float[2] bias = {10, 20}>
    { amplified = Mul(x, gain) y = Add(amplified, bias) z = Neg(other) }"""
X, OTHER, GAIN = np.ones((3, 2), np.float32), np.arange(3, dtype=np.float32), np.array(2, np.float32)
FEED = {"x": X, "other": OTHER, "gain": GAIN}


def both(proto):
    return [engine.InferenceSession(proto.SerializeToString()) for engine in (ort, onnxruntime)]


def same_results(ours, theirs, feed, names=None):
    for result, expected in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_it_describes_a_model_as_onnx_runtime_does():
    proto = parse(SCALED)
    proto.producer_name, proto.doc_string = "us", "a model"
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    ours, theirs = both(proto)
    for query in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        described = ([(x.name, x.type, x.shape) for x in getattr(session, query)()] for session in (ours, theirs))
        assert next(described) == next(described)
    for field, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), field), field
    for field in ("_model_path", "_model_bytes", "_providers", "_provider_options"):
        assert getattr(ours, field) == getattr(theirs, field), field
    value, their_value = (engine.OrtValue.ortvalue_from_numpy(X) for engine in (ort, onnxruntime))
    for query in ("shape", "data_type", "element_type", "tensor_size_in_bytes", "device_name"):
        assert getattr(value, query)() == getattr(their_value, query)(), query
    assert ours.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize(
    ("change", "recompiles"),
    [
        ({}, 0),
        ({"x": X.tolist()}, 0),
        ({"bias": None, "extra": None}, 0),
        ({"bias": np.float32([1, 2])}, 1),
        ({"other": OTHER[:2]}, 1),
        ({"gain": np.float32([3])}, 1),
    ],
)
def test_it_accepts_what_onnx_runtime_accepts(compiles, change, recompiles):
    ours, theirs = both(parse(SCALED))
    for feed in (FEED | change, FEED) * 2:
        same_results(ours, theirs, feed)
        same_results(ours, theirs, feed, ["z", "y"])
    assert len(compiles) == 1 + recompiles


def test_a_list_takes_the_type_of_its_input():
    same_results(*both(parse(TEXTS["lookup"])), {"ids": [[1.0, 2.5]], "mask": [[1, True]]})


@pytest.mark.parametrize("kind", ["InferenceSession", "IOBinding", "OrtValue"])
def test_methods_take_the_keywords_of_onnx_runtime(kind):
    for name, method in inspect.getmembers(getattr(ort, kind), inspect.isfunction):
        if not name.startswith("_") and (model := getattr(getattr(onnxruntime, kind), name, None)):
            pairs = zip(*(inspect.signature(f).parameters.values() for f in (method, model)), strict=False)
            for ours, theirs in pairs:
                assert ours.name == theirs.name or theirs.kind is theirs.POSITIONAL_ONLY, name


def test_an_input_of_unknown_rank_is_compiled_for_each_rank(compiles):
    proto = parse("negate (float x) => (float y) { y = Neg(x) }")
    for info in (*proto.graph.input, *proto.graph.output):
        info.type.tensor_type.ClearField("shape")
    ours, theirs = both(proto)
    for x in (X, OTHER, X[:1], OTHER[:1]):
        same_results(ours, theirs, {"x": x})
    assert len(compiles) == 2


def test_names_that_no_shape_could_satisfy_are_set_apart():
    text = "f (float[n] x, float[n] y) => (bool[m] z) { both = Concat<axis = 0>(x, x, x) z = Less(both, y) }"
    same_results(*both(parse(text)), {"x": OTHER, "y": np.ones(9, np.float32)})


@pytest.mark.parametrize(
    ("names", "feed", "error"),
    [
        (None, {"x": X}, ValueError),
        (None, FEED | {"x": None}, ValueError),
        (None, FEED | {"extra": X}, ort.capi.InvalidArgument),
        (None, FEED | {"x": X.T}, ort.capi.InvalidArgument),
        (None, FEED | {"x": X.astype(float)}, ort.capi.InvalidArgument),
        (["w"], FEED, ort.capi.InvalidArgument),
    ],
)
def test_it_refuses_what_onnx_runtime_refuses(compiles, names, feed, error):
    ours, theirs = both(parse(SCALED))
    with pytest.raises(Exception, match=r"(?i)invalid|missing"):
        theirs.run(names, feed)
    with pytest.raises(error):
        ours.run(names, feed)
    assert len(compiles) == 1


def test_the_cache_goes_by_content(compiles, tmp_path):
    path, feed = tmp_path / "m.onnx", {"ids": [[3]], "mask": [[1]]}
    ort.InferenceSession(save("lookup", path))
    ort.InferenceSession(path.read_bytes())
    assert len(compiles) == 1
    (entry,) = cache.MODELS.folder.glob("*.anyshape")
    entry.write_bytes(entry.read_bytes()[:1000])
    assert ort.InferenceSession(str(path)).run(["vectors"], feed)[0].tolist() == [[[6, 7]]]
    onnx.save(parse(TEXTS["lookup"].replace("6, 7", "8, 9")), path)
    assert ort.InferenceSession(path).run(["vectors"], feed)[0].tolist() == [[[8, 9]]]


@pytest.mark.parametrize("location", ["w.bin", "../{folder.name}/w.bin", "{folder}/w.bin"])
def test_external_data_is_part_of_the_content(tmp_path, location):
    proto = parse("f (float[2] x) => (float[2] y) { y = Add(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location.format(folder=tmp_path))
    proto.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    for weights in ([1, 2], [3, 4]):
        (tmp_path / "w.bin").write_bytes(np.float32(weights).tobytes())
        assert ort.InferenceSession(tmp_path / "m.onnx").run(None, {"x": [0, 0]})[0].tolist() == weights


def test_a_session_compiles_again_after_its_file_is_gone(tmp_path):
    onnx.save(parse(SCALED), path := tmp_path / "m.onnx")
    session = ort.InferenceSession(path)
    path.unlink()
    assert session.run(["y"], FEED | {"bias": np.float32([1, 2])})[0].tolist() == [[3, 4]] * 3


def test_an_asynchronous_run_keeps_its_feed_and_always_calls_back():
    session = ort.InferenceSession(parse(SCALED).SerializeToString())
    answers, changed = queue.Queue(), threading.Event()

    class Held:
        """Run options that hold a run back until the feed has changed."""

        terminate = property(lambda _: not changed.wait(60))

    feed = dict(FEED)
    session.run_async(["z"], feed, lambda *answer: answers.put(answer), "first", Held())
    feed["other"] = OTHER + 1
    changed.set()
    (z,), user_data, error = answers.get(timeout=60)
    assert (z.tolist(), user_data, error) == ([0, -1, -2], "first", "")
    session.run_async([["z"]], FEED, lambda *answer: answers.put(answer), "second")
    assert "unhashable" in answers.get(timeout=60)[2]


def test_options_and_bindings():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_free_dimension_override_by_name("n", 3)
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(parse(SCALED).SerializeToString(), options, [("CUDAExecutionProvider", {})])
    assert session.get_inputs()[0].shape == [3, 2]
    binding, z = session.io_binding(), np.zeros(3, np.float32)
    binding.bind_cpu_input("x", X)
    binding.bind_input("other", "cpu", 0, np.float32, [3], OTHER.ctypes.data)
    binding.bind_ortvalue_input("gain", ort.OrtValue.ortvalue_from_numpy(GAIN))
    binding.bind_output("y")
    with pytest.raises(ValueError, match="element_type"):
        binding.bind_output("z", buffer_ptr=z.ctypes.data)
    binding.bind_output("z", "cpu", 0, np.float32, [3], z.ctypes.data)
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [[12, 22]] * 3
    assert z.tolist() == [0, -1, -2]
    with pytest.raises(anyshape.ShapeError):
        session.run(None, FEED | {"x": X[:2], "other": OTHER[:2]})


def test_install_and_a_warm_start_without_the_compiler(tmp_path):
    script = """if True:
        import sys, anyshape.ort, anyshape.support.cache
        anyshape.support.cache.MODELS = anyshape.support.cache.Cache(sys.argv[2], 100, 0)
        anyshape.ort.install()
        from onnxruntime import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        print(InferenceSession(sys.argv[1]).run(["count"], {"ids": [[0]], "mask": [[4]]})[0], "onnx" in sys.modules)
    """
    ort.InferenceSession(path := save("lookup", tmp_path / "m.onnx"))
    done = subprocess.run([sys.executable, "-c", script, path, cache.MODELS.folder], capture_output=True, text=True)
    assert done.stdout.strip() == "[4.] False", done.stderr
