"""Sorting, top-k, nonzero and suppression, on each of their paths and on any number of threads."""

import numpy as np
import pytest

import anyshape
from anyshape import builder as b
from anyshape import dims, prims
from anyshape.interpreter import interpret
from tests.compiled import agree, before_a_guard_page, compiled
from tests.graphs import trace

DTYPES = [
    "float32",
    "float64",
    "float16",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "bool",
]
# Rows, their length, and how many are wanted.
INSERTED = [(0, 5, 2), (2, 0, 0), (1, 1, 1), (700, 7, 3), (9, 4, 4), (2100, 8, 1), (17, 64, 2)]
SORTED = [(9, 48, 48), (5, 49, 49), (3, 1000, 400)]
SIFTED = [(40, 65, 1), (6, 1021, 20), (3, 13_001, 9), (3, 20_000, 700)]
SHARED = [(2, 50_021, 50), (2, 5003, 5003), (1, 9000, 2500)]


def on_several_threads(graph, folder, target="host"):
    compiled(graph, target).save(folder / "model.anyshape")
    return [anyshape.load(folder / "model.anyshape", threads=threads) for threads in (1, 3)]


def any_bits(rng, shape, dtype):
    """Floats get NaNs of both signs, subnormals and every exponent."""
    return rng.integers(0, 2 if dtype.kind == "b" else 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]


def extremes(rng, shape, dtype):
    ends = [np.nan, -np.nan, np.inf, -np.inf, -0.0] if dtype.kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return rng.choice(np.array([*ends, 0, 1], dtype), shape)


FILLS = {
    "any bits": any_bits,
    "extremes": extremes,
    "bell": lambda rng, shape, dtype: (rng.standard_normal(shape) * 30).astype(dtype),
    "rising": lambda rng, shape, dtype: np.arange(np.prod(shape)).reshape(shape).astype(dtype),
    "constant": lambda rng, shape, dtype: np.ones(shape, dtype),
}


def check_sorting(dtypes, fill, models):
    rng = np.random.default_rng(0)
    for rows, length, count in INSERTED + SORTED + SIFTED + SHARED:
        inputs = [before_a_guard_page(fill(rng, (rows, length), np.dtype(dtype))) for dtype in dtypes]
        expected = [prims.Sort(dims.dim(count), descending).evaluate(x) for x in inputs for descending in (False, True)]
        for model in models:
            for got, wanted in zip(model(np.array(count), *inputs), expected, strict=True):
                np.testing.assert_array_equal(got, wanted, f"{count} of {rows} x {length}", strict=True)


def sorting(dtypes):
    def both_ways(count, *inputs):
        return [b.argsort(x, 1, descending, b.read_scalar(count)) for x in inputs for descending in (False, True)]

    return trace(both_ways, "int64[]", *(f"{dtype}[m,n]" for dtype in dtypes))


def test_sorting_every_dtype(tmp_path):
    check_sorting(DTYPES, any_bits, on_several_threads(sorting(DTYPES), tmp_path))


@pytest.mark.parametrize("fill", FILLS)
def test_sorting_awkward_rows(fill, tmp_path):
    dtypes = ["float32", "int32", "float64"]
    check_sorting(dtypes, FILLS[fill], on_several_threads(sorting(dtypes), tmp_path))


def test_sorting_with_four_lanes(tmp_path):
    dtypes = ["float32", "int64"]
    check_sorting(dtypes, any_bits, on_several_threads(sorting(dtypes), tmp_path, "x86-64"))


def test_a_row_whose_positions_pass_32_bits_is_refused():
    """Flattening makes it longer than any input's axis. Its pages are never touched."""
    model = compiled(trace(lambda x: b.argsort(b.flatten(x), 0, True, 2), "uint8[m,n]"))
    with pytest.raises(anyshape.ShapeError, match="sorts a row of 4294967296 elements"):
        model(np.zeros((2**16, 2**16), np.uint8))


def test_nonzero(tmp_path):
    graph = trace(b.flatnonzero, "bool[n]")
    for model in on_several_threads(graph, tmp_path):
        for length in (0, 1, 63, 64, 65, 65_536, 200_003):
            for share in (0, 0.02, 0.5, 1):
                agree(model, graph, [before_a_guard_page(np.random.default_rng(length).random(length) < share)])


# Images, classes, boxes, their size, the limit, the overlap and the threshold. Large boxes leave few, after many looks.
SUPPRESSIONS = [
    (1, 1, 0, 0.2, 5, 0.5, 0),
    (1, 1, 1, 0.2, 5, 0.5, -1),
    (2, 2, 70, 0.2, 0, 0.5, 0),
    (2, 3, 70, 0.2, 99, 0.5, 0.3),
    (1, 2, 70, 0.0, 99, 0.0, 0.3),
    (2, 2, 2100, 0.2, 20, 0.4, 0.9),
    (1, 1, 2500, 3.0, 40, 0.5, -1),
]


def test_suppression(tmp_path):
    def suppress(boxes, scores, limit, overlap, threshold):
        return b.nms(boxes, scores, b.read_scalar(limit), overlap, threshold)

    graph = trace(suppress, "float32[n,k,4]", "float32[n,c,k]", "int64[]", "float32[]", "float32[]")
    models, rng = on_several_threads(graph, tmp_path), np.random.default_rng(0)
    for images, classes, count, size, limit, overlap, threshold in SUPPRESSIONS:
        low = rng.random((images, count, 2), np.float32)
        boxes = np.concatenate([low, low + size * (1 + rng.random(low.shape, np.float32))], -1)
        scores = before_a_guard_page(rng.random((images, classes, count), np.float32).round(2))
        inputs = [boxes, scores, np.array(limit), np.array(overlap, np.float32), np.array(threshold, np.float32)]
        (expected,) = interpret(graph, inputs)
        for model in models:
            np.testing.assert_array_equal(model(*inputs)[0], expected, strict=True)


def test_a_maximum_past_32_bits_of_a_flattened_tensor():
    def position(rows, columns):
        return b.arg_reduce("max", b.flatten(b.unsqueeze(rows, 1) + columns), 0)

    rows, columns = np.zeros(32_769, np.uint8), np.zeros(65_536, np.uint8)
    rows[-1] = columns[5] = 1
    assert compiled(trace(position, "uint8[h]", "uint8[w]"))(rows, columns)[0] == 2**31 + 5
