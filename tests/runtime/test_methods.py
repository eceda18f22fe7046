"""Several methods in one artifact: their shared state, and cutting and editing that in place."""

import functools
import gc
import json
import pickle

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import anyshape
from anyshape import InvalidInput, InvalidModel
from anyshape.cli import main
from anyshape.compilation import Compilation, Options
from anyshape.formats.artifact import Artifact
from tests import models

MIX = np.float32([[1, 2], [3, 4]])


@functools.cache
def compiled():
    files = {"words.json": b'["a"]', "empty": b""}
    with Compilation(models.methods(), Options(state=models.METHODS_STATE)) as compilation:
        return anyshape.Model(Artifact.copied(compilation.artifact(files), "the model"))


def steps(length, first=0, batch=2):
    return np.arange(first, first + batch * length * 2, dtype=np.float32).reshape(batch, length, 2)


def read(source=None, **options):
    with Compilation(source or models.methods(), Options(**options)) as compilation:
        return compilation.read_methods().graphs


@pytest.fixture
def session():
    session = compiled().session()
    session(steps(3))
    session.methods["prefill"](steps(4))
    return session


def test_each_method_is_a_model(tmp_path):
    compiled().save(tmp_path / "m.anyshape")
    for model in (compiled(), anyshape.load(tmp_path / "m.anyshape", verify=True)):
        assert list(model.methods) == ["encode", "prefill", "decode"]
        assert dict(model.files) == {"words.json": b'["a"]', "empty": b""}
        assert_array_equal(model(steps(3))[0], steps(3) @ MIX)
        decode = pickle.loads(pickle.dumps(model.methods["decode"].with_threads(1)))
        assert decode.input_names == ("tokens", "memory", "past")
        assert_array_equal(decode(steps(1), steps(3), steps(2))[1], np.concatenate([steps(2), steps(1) @ MIX], 1))
        assert model.methods.get("absent") is None
        with pytest.raises(InvalidInput, match=r"no method 'absent'.*'encode', 'prefill', 'decode'"):
            model.methods["absent"]


def test_the_methods_of_a_session_share_its_state(session):
    decode = session.methods["decode"]
    assert (decode.input_names, decode.output_names, session.output_names) == (("tokens",), ("next",), ("level",))
    past = -steps(4)
    for step in range(40):
        past = np.concatenate([past, steps(1, step) @ MIX], 1)
        assert_array_equal(decode(steps(1, step))[0], (steps(3) @ MIX).sum(1) + past.sum(1))
    assert_array_equal(session.state["past"], past)
    assert list(session.state) == ["memory", "past"]
    with pytest.raises(anyshape.ShapeError):
        decode(steps(1, batch=3))
    del session
    gc.collect()
    assert_array_equal(decode.state["past"], past)


def test_state_that_another_method_must_write_is_not_made_up(session):
    session.methods["decode"].reset()
    with pytest.raises(InvalidInput, match="'memory' has no value yet"):
        session.methods["decode"](steps(1))
    session.state["memory"] = steps(1)
    assert_array_equal(session.methods["decode"](steps(0))[0], steps(1).sum(1))


@pytest.mark.parametrize(("length", "start"), [(4, 0), (2, 0), (0, 0), (3, 1), (4, 4)])
def test_truncating_keeps_the_chosen_positions(session, length, start):
    decode = session.methods["decode"]
    assert decode.growing == {"past": 1}
    decode.truncate(length, start)
    decode(steps(2))
    assert_array_equal(session.state["past"], np.concatenate([-steps(4)[:, start:length], steps(2) @ MIX], 1))
    assert session.state.shape("memory") == (2, 3, 2)


def test_truncating_refuses_what_it_cannot_take_back():
    session = models.model("decoder").session()
    session(np.ones((1, 2, 5, 3), np.float32), 0)
    for arguments, words in [
        ((2,), r"'past\.1' is not state that calls only append to"),
        ((6, 0, ["past.0"]), "has 5 positions"),
        ((2, 3, ["past.0"]), "start <= length"),
        ((1.5,), "whole numbers"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            session.truncate(*arguments)
    assert session.state.shape("past.0") == (1, 2, 5, 3)
    session.truncate(2, names=["past.0"])
    assert session.state.shape("past.0") == (1, 2, 2, 3)


def test_a_row_is_replaced_in_place(session):
    expected, before = -steps(4), session.state.read("past", 1)
    session.state.write("past", np.s_[1, 2:], steps(2)[0])
    assert_array_equal(before, expected[1])
    expected[1, 2:] = steps(2)[0]
    for index, value in [(2, 0), (0, steps(3)), (0, np.zeros(2))]:
        with pytest.raises(InvalidInput, match="past"):
            session.state.write("past", index, value)
    assert_array_equal(session.methods["decode"](steps(0))[0], (steps(3) @ MIX).sum(1) + expected.sum(1))


def test_an_option_is_for_each_method_that_has_its_name():
    graphs = read(dims={"frames": 5, "decode:batch": 1}, outputs=["level", "decode:heard"])
    shapes = {name: [str(x.type) for x in graph.block.params[:2]] for name, graph in graphs.items()}
    assert shapes["encode"] == ["float32[batch, 5, 2]"]
    assert shapes["decode"] == ["float32[1, new, 2]", "float32[1, 5, 2]"]
    assert [graph.output_names for graph in graphs.values()] == [("level",), ("present",), ("heard",)]
    assert list(read(method=["decode", "encode"])) == ["decode", "encode"]
    assert read(state={"decode:past": "present"})["prefill"].sharing.writes == {}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dims": {"absent": 1}}, "no method has the dimension 'absent'"),
        ({"dims": {"prefill:frames": 1}}, "method 'prefill': there is no dimension 'frames'"),
        ({"state": {"past": "absent"}}, "no output 'absent'"),
        ({"state": {"past": "level"}}, "cannot be the state"),
        ({"state": {"past": "present", "tokens": "present"}}, "feeds several states"),
        ({"method": ["encode", "absent"]}, "no method 'absent'"),
    ],
)
def test_options_that_fit_no_method_are_refused(options, words):
    with pytest.raises(InvalidModel, match=words):
        read(**options)


def test_a_buffer_that_one_method_changes_is_not_a_constant_of_another():
    torch = pytest.importorskip("torch")

    class Tally(torch.nn.Module):
        def __init__(self, counts, start=1.0):
            super().__init__()
            self.counts = counts
            self.register_buffer("total", torch.full((2,), start))

        def forward(self, x):
            return self.total.add_(x) * 2 if self.counts else self.total * x

    def exported(*arguments):
        return torch.export.export(Tally(*arguments), (torch.ones(2),))

    count = exported(True)
    session = anyshape.compile({"count": count, "scale": exported(False)}).session()
    session([1, 2])
    assert session.methods["scale"]([10, 10])[0].tolist() == [20, 30]
    with pytest.raises(InvalidModel, match=r"'count' and 'scale' share the state 'total'.*different values"):
        read({"count": count, "scale": exported(False, 5.0)})


def test_the_commands_take_several_methods(tmp_path, capsys):
    def command(*words):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(list(map(str, words)))
        return capsys.readouterr().out

    for name, proto in models.methods().items():
        onnx.save(proto, tmp_path / f"{name}.onnx")
    sources = [f"hear={tmp_path / 'encode.onnx'}", tmp_path / "prefill.onnx", tmp_path / "decode.onnx"]
    out = tmp_path / "m.anyshape"
    command("compile", *sources, "--state", "memory=memory", "--state", "past=present", "-o", out)
    hear, _, decode = json.loads(command("inspect", out, "--json"))["methods"]
    assert (hear["name"], hear["signature"]["state_written"]) == ("hear", {"memory": "memory"})
    assert (decode["signature"]["state"], decode["signature"]["state_read"]) == ({"past": "present"}, ["memory"])
    assert "methods: hear, prefill, decode" in command("inspect", out)
    assert "method prefill" in command("shapes", out)
    assert "next: float32[3, 2]" in command("run", out, "--method", "decode", "--random", "batch=3")
    np.savez(tmp_path / "in.npz", tokens=steps(1), memory=steps(3))
    assert "present: float32[2, 1, 2]" in command("run", out, "--method", "decode", "--input", tmp_path / "in.npz")


def test_an_executorch_program_does_not_drop_methods(tmp_path):
    with pytest.raises(anyshape.Unsupported, match="one method"):
        anyshape.export_pte(models.methods(), tmp_path / "m.pte")
