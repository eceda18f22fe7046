import dataclasses

import numpy as np
import pytest

import anyshape
from anyshape import InvalidInput, InvalidModel, ShapeError
from anyshape import builder as b
from anyshape.analysis.state import Start, starting_shapes
from tests.graphs import declare_state, trace
from tests.models import model


def keys(seed, length=1, batch=2):
    return np.random.default_rng(seed).integers(-9, 9, (batch, 2, length, 3)).astype(np.float32)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_session_equals_passing_the_state_by_hand(batch):
    decoder, session = model("decoder"), model("decoder").session()
    state, given = [keys(0, 0, batch), np.zeros((batch, 1), np.float32)], []
    for step, length in enumerate([5, 1, 0, 1, 700, *[1] * 20, 3000]):
        given.append(keys(step, length, batch))
        picked, *state = decoder(given[-1], -1, *state)
        np.testing.assert_array_equal(session(given[-1], -1), [picked])
        np.testing.assert_array_equal(state[0], np.concatenate(given, 2))
    np.testing.assert_array_equal(session.state["past.0"], state[0], strict=True)
    np.testing.assert_array_equal(session.state["past.1"], state[0].sum((1, 2, 3))[:, None], strict=True)
    assert list(session.run({"keys": keys(0, 1, batch), "pick": 0})) == ["picked"]


def test_the_cache_is_appended_in_place():
    session, addresses = model("decoder").session(), set()
    program, shape = session._program, np.zeros(4, np.int64)
    for step in range(2000):
        session(keys(step), 0)
        addresses.add(program.runtime.session_read(session._session, program.handle, 2, shape.ctypes.data))
    assert len(addresses) <= 12


def test_a_cache_that_a_branch_extends_is_appended_in_place_too():
    def merged(cached, new, past):
        (present,) = b.cond(b.read_scalar(cached), lambda: [b.concat([past, new], 2)], lambda: [new * 2])
        return b.reduce("add", present, 2), present

    graph = trace(merged, "bool[]", "float32[2,2,n,3]", "float32[2,2,p,3]")
    session = anyshape.compile(graph, state={"arg2": "out1"}).session()
    program, shape, addresses = session._program, np.zeros(4, np.int64), []
    given = [keys(0, 3) * 2]
    session(False, keys(0, 3))
    for step in range(100):
        given.append(keys(step))
        session(True, given[-1])
        addresses.append(program.runtime.session_read(session._session, program.handle, 2, shape.ctypes.data))
    np.testing.assert_array_equal(session.state["arg2"], np.concatenate(given, 2))
    assert np.count_nonzero(np.diff(addresses)) <= 6


@pytest.mark.parametrize(("bad", "pick"), [(keys(1), 99), (keys(1, batch=3), 0), (keys(1)[0], 0)])
def test_a_failed_step_changes_nothing(bad, pick):
    session = model("decoder").session()
    session(keys(0, 4), 0)
    with pytest.raises(InvalidInput):
        session(bad, pick)
    session(keys(2), 0)
    np.testing.assert_array_equal(session.state["past.0"], np.concatenate([keys(0, 4), keys(2)], 2))


def test_state_is_read_set_and_reset():
    one, other = model("decoder").session(), model("decoder").session()
    assert {name: value.shape for name, value in one.state.items()} == {"past.0": (1, 2, 0, 3), "past.1": (1, 1)}
    one(keys(0, 4), 0)
    saved = dict(one.state)
    other.state = saved
    other.state["past.0"] = other.state["past.0"][:, :, :2]
    one(keys(1), 0)
    other(keys(2), 0)
    np.testing.assert_array_equal(saved["past.0"], keys(0, 4))
    np.testing.assert_array_equal(one.state["past.0"], np.concatenate([keys(0, 4), keys(1)], 2))
    np.testing.assert_array_equal(other.state["past.0"], np.concatenate([keys(0, 4)[:, :, :2], keys(2)], 2))
    del other.state["past.1"]
    assert not other.state["past.1"].any()
    one.reset()
    one(keys(3, batch=5), 0)
    np.testing.assert_array_equal(one.state["past.0"], keys(3, batch=5))


def test_wrong_state_is_refused():
    session = model("decoder").session()
    with pytest.raises(KeyError, match=r"'past.0', 'past.1'"):
        session.state["past"]
    with pytest.raises(ShapeError, match=r"past.0.*\[1, 2, 1, 4\]"):
        session.state["past.0"] = np.zeros((1, 2, 1, 4), np.float32)
    with pytest.raises(InvalidInput, match=r"session\.state"):
        session.run({"keys": keys(0), "pick": 0, "past.0": keys(0)})


def test_a_mutable_buffer_is_hidden():
    graph = trace(lambda total, x: (total + x, total * 2), "float32[2]", "float32[2]")
    graph = dataclasses.replace(graph, state={"arg0": "out0"}, initial={"arg0": np.float32([1, 2])})
    counter = anyshape.compile(graph)
    session = counter.session()
    assert [session([1, 1])[0].tolist() for _ in range(2)] == [[2, 4], [4, 6]]
    assert [counter([1, 1])[0].tolist() for _ in range(2)] == [[2, 4], [2, 4]]
    session.reset()
    assert session.state["arg0"].tolist() == [1, 2]
    assert [port.name for port in counter.signature.inputs + counter.signature.outputs] == ["arg1", "out1"]


@pytest.mark.parametrize(
    ("function", "state", "given", "expected"),
    [
        (lambda s, x: b.concat([s, x], 1), "[b,p]", "[b,n]", [Start(1, (1, 0)), Start(0)]),
        (lambda s, x: b.concat([s, x], 1), "[a,p]", "[b,n]", [Start(1, (1, 0)), Start(0)]),
        (lambda s, x: s + x, "[2,a]", "[b]", [Start(2), Start(1, (1, 0))]),
        (lambda s, x: s * 2, "[a,4]", "[b]", [Start(1), Start(4)]),
        (lambda s, x: x * 2, "[a]", "[b]", [Start(0)]),
    ],
)
def test_how_state_starts(function, state, given, expected):
    graph = declare_state(trace(function, f"float32{state}", f"float32{given}"), {"arg0": "out0"})
    assert starting_shapes(graph) == {"arg0": expected}


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"past*": "out*"}, r"no input 'past\*'.*'arg0'"),
        ({"arg*": "out*"}, r"no output 'out1'.*'out0'"),
        ({"arg*": "out0"}, r"as many '\*'"),
        ({"arg1": "out0"}, r"float32\[2\].*int64\[2\]"),
    ],
)
def test_a_wrong_pairing_is_refused(state, words):
    with pytest.raises(InvalidModel, match=words):
        anyshape.compile(trace(lambda x, _: x + 1, "float32[2]", "int64[2]"), state=state)


def test_a_result_shares_no_memory_with_the_state():
    def step(x, past):
        present = b.concat([past, x], 0)
        return [present, present, past, x]

    session = anyshape.compile(trace(step, "int64[1]", "int64[n]"), state={"arg1": "out0"}).session()
    for i in range(3):
        results = session(x := np.array([i]))
        assert [result.tolist() for result in results] == [list(range(i + 1)), list(range(i)), [i]]
        for result in results:
            result[...] = -1
        assert x == i


def test_growing_state_may_also_feed_other_state():
    graph = trace(
        lambda x, past, older: [older * 2, b.concat([past, x], 1), past], "int64[2,1]", "int64[2,n]", "int64[2,m]"
    )
    session = anyshape.compile(graph, state={"arg1": "out1", "arg2": "out2"}).session()
    outputs = [session(np.array([[step], [-step]]))[0] for step in (1, 2, 3, 4)]
    assert outputs[-1].tolist() == [[2, 4], [-2, -4]]
