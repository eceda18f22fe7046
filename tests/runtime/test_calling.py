import array
import gc
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import anyshape
from anyshape import InvalidInput, ShapeError
from tests.graphs import trace
from tests.models import looked_up, model

IDS = np.array([[0, 1, 2], [3, 2, 1]])
MASK = np.array([[1, 2, 3], [4, 5, 0]], np.float32)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


class OnlyDLPack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


def check(results, ids=IDS, mask=MASK):
    assert isinstance(results, tuple)
    for result, expected in zip(results, looked_up(ids, mask), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        unaligned,
        read_only,
        OnlyDLPack,
        memoryview,
        np.ma.array,
        np.ndarray.tolist,
        list,
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
)
def test_any_form_of_array_is_read(form):
    check(model("lookup")(form(IDS), form(MASK)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.longlong])
def test_integers_widen(dtype):
    check(model("lookup")(IDS.astype(dtype), MASK))


def test_inputs_go_by_position_or_name():
    lookup = model("lookup")
    check(lookup(IDS, mask=MASK))
    check(lookup(mask=MASK, ids=IDS))
    named = lookup.run({"mask": MASK, "ids": IDS})
    assert list(named) == ["vectors", "count"]
    check(tuple(named.values()))


def test_python_numbers_take_the_dtype():
    check(model("lookup")([[1, True]], [[2, 0.5]]), [[1, 1]], [[2, 0.5]])
    check(model("lookup")([[]], [[]]), [[]], [[]])
    assert model("count")(0, 3)[0] == np.float32(3)


def test_a_broadcast_array_is_read():
    ids = np.broadcast_to(np.int64(2), (2, 3))
    check(model("lookup")(ids, MASK), ids)


def test_torch_tensors_are_read():
    torch = pytest.importorskip("torch")
    check(model("lookup")(torch.tensor(IDS), torch.tensor(MASK.T.copy(), requires_grad=True).T))
    double = anyshape.compile(trace(lambda x: x + x, "bfloat16[n]"))
    (y,) = double(torch.tensor([1.5, -3], dtype=torch.bfloat16))
    np.testing.assert_array_equal(y, np.array([3, -6], ml_dtypes.bfloat16), strict=True)
    with pytest.raises(InvalidInput, match=r"'ids'.*CPU"):
        model("lookup")(torch.tensor(IDS, device="meta"), MASK)


@pytest.mark.parametrize(
    ("inputs", "named", "error", "words"),
    [
        ((IDS, MASK[:, :2]), {}, ShapeError, ["'mask'", "2", "3", "seq"]),
        ((IDS[0], MASK), {}, ShapeError, ["'ids'", "rank 1", "[batch, seq]"]),
        ((IDS + 3, MASK), {}, InvalidInput, ["6", "4"]),
        ((IDS * 1.0, MASK), {}, InvalidInput, ["'ids'", "float64", "int64"]),
        ((IDS.astype(np.uint64), MASK), {}, InvalidInput, ["'ids'", "uint64"]),
        ((IDS > 0, MASK), {}, InvalidInput, ["'ids'", "bool"]),
        ((IDS, MASK.astype(float)), {}, InvalidInput, ["'mask'", "float64", "float32"]),
        ((IDS, IDS.astype(np.int8)), {}, InvalidInput, ["'mask'", "int8"]),
        ((array.array("d", [1]), MASK), {}, InvalidInput, ["'ids'"]),
        (([[1.5]], [[1]]), {}, InvalidInput, ["'ids'", "1.5", "int64"]),
        (([[2**63, -1]], [[1, 1]]), {}, InvalidInput, ["'ids'", str(2**63), "out of range"]),
        (([[1]], [[1e300]]), {}, InvalidInput, ["'mask'", "out of range"]),
        (([[1], [1, 2]], MASK), {}, InvalidInput, ["'ids'", "rectangular"]),
        (([["a"]], MASK), {}, InvalidInput, ["'ids'", "str"]),
        (("text", MASK), {}, InvalidInput, ["'ids'", "str"]),
        ((None, MASK), {}, InvalidInput, ["'ids'", "None"]),
        ((IDS,), {}, InvalidInput, ["'mask' is missing", "'ids', 'mask'"]),
        ((IDS,), {"maks": MASK}, InvalidInput, ["'maks'", "did you mean 'mask'"]),
        ((IDS, MASK, MASK), {}, InvalidInput, ["3 inputs", "takes 2"]),
        ((IDS, MASK), {"ids": IDS}, InvalidInput, ["'ids'", "twice"]),
        (({"ids": IDS, "mask": MASK},), {}, InvalidInput, ["model.run"]),
    ],
)
def test_bad_input_is_named_and_does_no_harm(inputs, named, error, words):
    with pytest.raises(error) as raised:
        model("lookup")(*inputs, **named)
    assert all(word in str(raised.value) for word in words), raised.value
    check(model("lookup")(IDS, MASK))


def test_results_are_the_callers_own():
    lookup = pickle.loads(pickle.dumps(model("lookup")))
    ids = np.tile(IDS, (1, 4000))
    first = lookup(ids, np.ones(ids.shape, np.float32))
    lookup(ids, np.zeros(ids.shape, np.float32))[0][...] = 7
    del lookup
    gc.collect()
    check(first, ids, np.ones(ids.shape))
    assert first[0].flags.c_contiguous


def test_a_call_leaks_no_reference():
    objects = (IDS, MASK, MASK.dtype, None)
    model("lookup")(IDS, MASK)
    before = list(map(sys.getrefcount, objects))
    for _ in range(1000):
        model("lookup")(IDS, MASK[:, ::-1])
    assert np.abs(np.subtract(list(map(sys.getrefcount, objects)), before)).max() < 100


@pytest.mark.parametrize("shape", [(2**31 - 1,) * 3, (2**20, 2**20, 2**5), (2**20, 2**20, 2**3), (0, 2**40, 2**40)])
def test_a_size_beyond_memory_is_an_error(shape):
    with pytest.raises(anyshape.AnyshapeError, match=r"memory|bytes|large"):
        model("grow")([1], shape)
    assert model("grow")([5], [1, 2, 1])[0].tolist() == [[[5], [5]]]


def test_a_profile_names_source_nodes():
    launches = model("lookup").profile(IDS, MASK)
    assert any("Gather" in origin for launch in launches for origin in launch.origins)
    assert all(launch.runs == 1 and launch.seconds > 0 for launch in launches)


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2"])
def test_a_bad_thread_count_is_refused(threads):
    with pytest.raises(InvalidInput, match="threads"):
        model("rows").with_threads(threads)


def test_loading_and_calling_import_only_numpy(tmp_path):
    model("lookup").save(tmp_path / "m.anyshape")
    script = """if True:
        import sys
        before = set(sys.modules)
        import anyshape
        model = anyshape.load(sys.argv[1])
        model([[1]], [[1]]), str(model.signature), model.session()([[1]], [[1]])
        print(*sorted({name.split(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names))
    """
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "m.anyshape"], capture_output=True, text=True)
    assert done.stdout.split() == ["anyshape", "numpy"], done.stderr
