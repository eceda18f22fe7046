"""Calling, describing and saving a model whose inputs and outputs are not all tensors of numbers."""

import dataclasses
import pickle

import numpy as np
import pytest

import anyshape
from anyshape import backend
from anyshape.containers import Container, Whole
from anyshape.dtypes import F32
from anyshape.runtime.sampling import random_inputs
from tests.frontends.onnx.containers import assert_equal, model, words
from tests.frontends.onnx.models import floats
from tests.graphs import trace

TEXT = """(string[N] w, seq(float[?]) past, float[M] x, map(int64, float) m, optional(int64[2]) o)
    => (string[?] twice, seq(float[?]) all, map(int64, float) same, bool has) {
    twice = Concat<axis=0>(w, w)
    all = SequenceInsert(past, x)
    same = Identity(m)
    has = OptionalHasElement(o)
}"""
GOOD = {"w": words("é", ""), "past": [floats(2)], "x": floats(3), "m": {3: 0.5}}
RESULTS = [words("é", "", "é", ""), [floats(2), floats(3)], {3: 0.5}, np.array(False)]


@pytest.fixture(scope="module")
def compiled():
    return anyshape.compile(model(TEXT), state={"past": "all"})


def test_each_way_of_calling(compiled):
    assert compiled.input_names == ("w", "past", "x", "m", "o")
    assert_equal(compiled(*GOOD.values()), RESULTS)
    assert_equal(compiled(**GOOD, o=None), RESULTS)
    assert_equal(list(compiled.run(GOOD).values()), RESULTS)
    assert compiled.run(GOOD | {"o": [1, 2]})["has"]
    assert compiled.profile(**GOOD)


@pytest.mark.parametrize(
    "given",
    [["é", "a"], ("é", "a"), np.array(["é", "a"]), np.array(["é", "a"], "T"), np.array(["é".encode(), b"a"])],
)
def test_strings_are_taken_in_every_usual_form(compiled, given):
    assert_equal(compiled.run(GOOD | {"w": given})["twice"], words("é", "a", "é", "a"))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("w", ["a", None], "input 'w' holds the NoneType None, but this model needs strings"),
        ("w", floats(1), "input 'w' holds the float"),
        ("w", [b"\xff"], "input 'w' holds a string that is not valid Unicode"),
        ("w", ["\ud800"], "not valid Unicode"),
        ("w", [["a"], "b"], "not rectangular"),
        ("w", "a", "input 'w' has rank 0"),
        ("past", floats(2, 2), "input 'past' is of type ndarray, but this model needs a list"),
        ("past", [floats(2), floats(1, 1)], r"input 'past\[1\]' has shape \[1, 1\], but .* of rank 1"),
        ("past", [np.zeros(2)], r"input 'past\[0\]' has dtype float64"),
        ("m", [1.0], "input 'm' is of type list, but this model needs a dict"),
        ("m", {"a": 1.0}, "input 'm' holds the str 'a'"),
        ("o", [1, 2, 3], "axis 0 of input 'o' is 3"),
    ],
)
def test_bad_inputs_are_named(compiled, name, given, message):
    with pytest.raises(anyshape.InvalidInput, match=message):
        compiled.run(GOOD | {name: given})


def test_a_sequence_can_be_state(compiled):
    session = compiled.session()
    assert session.input_names == ("w", "x", "m", "o") and dict(session.state) == {"past": []}
    for n in (2, 0, 3):
        assert_equal(session(["a"], floats(n), {}), [words("a", "a"), {}, np.array(False)])
    assert_equal(session.state["past"], [floats(2), floats(0), floats(3)])
    session.state["past"] = [floats(5)]
    with pytest.raises(anyshape.InvalidInput):
        session.state["past"] = [floats(1, 1)]
    session(["a"], floats(1), {})
    assert_equal(session.state["past"], [floats(5), floats(1)])
    del session.state["past"]
    assert session.state["past"] == []


def test_strings_can_be_state():
    text = "(string[P] past, string[N] x) => (string[?] all, int64 n) { all = Concat<axis=0>(past, x) n = Size(all) }"
    session = anyshape.compile(model(text), state={"past": "all"}).session()
    assert session.state["past"].shape == (0,)
    assert [int(session(x)[0]) for x in (["a", "é"], [], ["c"])] == [2, 2, 3]
    assert_equal(session.state["past"], words("a", "é", "c"))


def test_the_signature_shows_whole_values(compiled):
    signature = compiled.signature
    assert list(map(str, signature.inputs)) == [
        "w: string[N]",
        "past: sequence<float32>[past.length]",
        "x: float32[M]",
        "m: map<int64, float32>[m.size]",
        "o: optional<int64>[2]",
    ]
    assert signature.state == {"past": "all"}
    shapes = signature.output_shapes({"w": [2], "past": [4], "x": [3], "m": [1], "o": [2]})
    assert shapes == {"twice": (4,), "all": (5,), "same": (1,), "has": ()}
    assert len(compiled.run(random_inputs(signature, {"past.length": 4}))["all"]) == 5


def test_containers_survive_saving_and_pickling(compiled, tmp_path):
    compiled.save(tmp_path / "whole.anyshape")
    for copy in (anyshape.load(tmp_path / "whole.anyshape"), pickle.loads(pickle.dumps(compiled))):
        assert_equal(copy(**GOOD), RESULTS)


def test_a_part_does_not_take_the_name_of_an_input():
    text = """(string[N] x, float[M] "x.text") => (string[N] y, float[M] "y.text") {
        y = Identity(x)
        "y.text" = Neg("x.text")
    }"""
    results = anyshape.compile(model(text)).run({"x": ["é"], "x.text": floats(2)})
    assert_equal([results["y"], results["y.text"]], [words("é"), -floats(2)])


def test_the_backend_runs_a_node_on_a_sequence_of_strings():
    node = model("(seq(string[?]) s, int64 i) => (y) { y = SequenceAt(s, i) }").graph.node[0]
    assert_equal(backend.run_node(node, [[np.array(["a"]), np.array(["é", "c"])], np.array(1)]), [words("é", "c")])


def test_an_executorch_program_cannot_hold_them(tmp_path):
    with pytest.raises(anyshape.Unsupported, match="'w' is of type string"):
        anyshape.export_pte(model(TEXT), tmp_path / "m.pte")


@pytest.mark.parametrize(("extents", "shape"), [("", ()), ("n,", (3,)), ("n,5,m,", (3, 5, 4))])
def test_a_complex_tensor_has_all_its_axes_in_the_signature(extents, shape):
    wholes = {name: Whole(name, Container("complex", (F32,))) for name in ("arg0", "out0")}
    graph = dataclasses.replace(trace(lambda pairs: -pairs, f"float32[{extents}2]"), containers=wholes)
    compiled = anyshape.compile(graph)
    assert compiled.signature.output_shapes({"arg0": shape}) == {"out0": shape}
    (z,) = random_inputs(compiled.signature, {}, near={"n": 3, "m": 4}).values()
    assert z.shape == shape
    np.testing.assert_array_equal(compiled(z)[0], -z)
