"""Updates in place: they give the interpreter's results, cost what they write, and are undone by a failure."""

import dataclasses
import functools
import signal

import numpy as np
import pytest

import anyshape
from anyshape import builder as b
from anyshape import dims
from anyshape.compilation import Compilation, Options
from anyshape.dtypes import F32, I64
from anyshape.interpreter import interpret
from anyshape.passes.decompose import decompose
from anyshape.plan import format_plan, launches
from anyshape.plan.costs import traffic
from tests.fast_paths.table import TARGET
from tests.graphs import trace

ROWS, WIDTH = 512, 8
WEIGHTS = np.random.default_rng(0).integers(-1, 2, (WIDTH, WIDTH)).astype(np.float32)

# Each case takes a cache of [2, ROWS, WIDTH], new rows of [2, n, WIDTH] and a position. It gives the next cache and a
# few elements, and is marked with what a session's step may cost: "rows" for what it writes, or else "copy".
CASES = {}


def case(cost="rows", shape=f"float32[2,{ROWS},{WIDTH}]"):
    return lambda function: CASES.setdefault(function.__name__, (function, shape, cost))[0]


def scattered(x, new, at, combine=None):
    rows = b.iota(new.shape[-2]) + at
    return b.scatter(x, [-2], [rows], b.moveaxis(b.cast(new, x.dtype), -2, 0), combine)


def spliced(x, part, axis, start):
    end = start + part.shape[axis]
    return b.concat([b.narrow(x, axis, 0, start), part, b.narrow(x, axis, end, x.shape[axis] - end)], axis)


def row(x, at):
    return b.gather(x, [-2], [at])


def layer(x, index):
    return b.pick(x, 0, index)


@case()
def scatter(past, new, at):
    return (present := scattered(past, new, at)), row(present, at)


@case()
def scatter_that_adds_to_one_row_repeatedly(past, new, at):
    present = b.scatter(past, [1], [b.broadcast_to(at, [new.shape[1]])], b.moveaxis(new, 1, 0), "add")
    return present, row(present, at)


@case()
def scatter_of_elements(past, new, at):
    present = b.put_along(past, b.cast(new + 4, I64) % 8 + at, new, 1)
    return present, row(present, at)


@case()
def scatter_between_transposes(past, new, at):
    turned = b.scatter(b.moveaxis(past, 1, 0), [0], [b.iota(new.shape[1]) + at], b.moveaxis(new, 1, 0))
    return b.moveaxis(turned, 0, 1), b.gather(turned, [0], [at])


@case(shape=f"float16[2,{ROWS},{WIDTH}]")
def two_scatters_of_float16(past, new, at):
    first = scattered(past, new, at)
    return scattered(first, -new, at + 2), row(first, at + 2)


@case()
def splice(past, new, at):
    return (present := spliced(past, new, 1, b.read_scalar(at))), row(present, at)


@case()
def splice_of_a_product_of_the_old_rows(past, new, at):
    old = b.narrow(past, 1, 3, new.shape[1])
    present = spliced(past, b.clamp(b.matmul(old, b.constant(WEIGHTS)) + new, -9, 9), 1, b.read_scalar(at))
    return present, row(present, at)


@case()
def delay_line(past, new, at):
    present = scattered(past, new, at)
    return present, row(past, at) - row(present, at)


@case()
def rows_that_move_up(past, new, at):
    moved = b.take(past, b.iota(new.shape[1]) + at, 1)
    return (present := scattered(past, moved + new, at + 1)), row(present, at + 1)


@case("copy")
def old_and_new_read_together(past, new, at):
    return (present := scattered(past, new, at)), b.reduce("add", present * 2 - past, [1])


@case("copy")
def both_returned(past, new, at):
    return scattered(past, new, at), past


@case("copy")
def returned_and_kept(past, new, at):
    return (present := scattered(past, new, at)), present


@case("copy")
def two_updates_of_one_cache(past, new, at):
    return scattered(past, new, at), scattered(past, -new, at + 1)


@case()
def unchanged(past, new, at):
    return past, row(past, at)


@case("copy")
def unchanged_and_returned(past, new, at):
    return past, past


@case()
def in_one_branch(past, new, at):
    (present,) = b.cond(b.read_scalar(at % 2 > 0), lambda: [scattered(past, new, at)], lambda: [past])
    return present, row(present, at)


@case("copy")
def in_a_branch_with_the_old_read_after(past, new, at):
    (present,) = b.cond(b.read_scalar(at % 2 > 0), lambda: [scattered(past, new, at)], lambda: [past])
    return present, row(past, at) - row(present, at)


@case()
def in_a_loop(past, new, at):
    def body(i, x):
        return [scattered(x, row(x, at + i)[:, None] + new[:, i : i + 1], at + i + 1)]

    (present,) = b.for_loop(new.shape[1], [past], body)
    return present, row(present, at + 1)


@case("copy")
def in_a_loop_that_reads_the_old(past, new, at):
    (present,) = b.for_loop(
        new.shape[1], [past], lambda i, x: [scattered(x, row(past, at + i)[:, None] + 1, at + i + 1)]
    )
    return present, row(present, at + 1)


def through_layers(past, new, update):
    """Each layer's new rows depend on the layer before, as a decoder's do."""
    layers = []
    for i in range(2):
        layers.append(update(layer(past, i), layer(new, i)))
        new = new + b.clamp(b.narrow(layers[-1], 0, 0, 1), -1, 1)
    return b.stack(layers, 0), new


@case()
def layers_stacked_again(past, new, at):
    return through_layers(past, new, lambda x, rows: scattered(x, rows, at))


@case(shape=f"float16[2,{ROWS},{WIDTH}]")
def layers_put_back(past, new, at):
    for i in range(2):
        updated = scattered(layer(past, i), layer(new, i), at)
        past = spliced(past, updated[None], 0, i)
        new = new + b.cast(b.clamp(row(updated, at + 1), -1, 1), F32)
    return past, new


@case("copy")
def layers_swapped(past, new, at):
    present = b.stack([scattered(layer(past, 1 - i), layer(new, i), at) for i in range(2)], 0)
    return present, row(present, at)


@case()
def window_cut_and_joined(past, new, at):
    return (present := b.concat([past[:, new.shape[1] :], new], 1)), present[:, -3:]


@case()
def window_joined_and_cut(past, new, at):
    joined = b.concat([past, new], 1)
    return joined[:, -ROWS:], row(joined, at)


@case()
def window_rolled_and_overwritten(past, new, at):
    rolled = b.concat([past[:, 4:], past[:, :4]], 1)
    return (present := scattered(rolled, new, b.constant(ROWS - 4))), row(present, at)


@case(shape=f"float32[2,a,{WIDTH}]")
def window_that_fills_first(past, new, at):
    joined = b.concat([past, new], 1)
    return joined[:, -ROWS:], joined[:, -2:]


@case(shape=f"float32[2,b,{WIDTH}]")
def layers_that_grow(past, new, at):
    return through_layers(past, new, lambda x, rows: b.concat([x, rows], 0))


@case()
def layers_that_slide(past, new, at):
    return through_layers(past, new, lambda x, rows: b.concat([x, rows], 0)[-ROWS:])


@case(shape=f"float32[2,c,{WIDTH}]")
def grown_and_then_updated(past, new, at):
    return (present := scattered(b.concat([past, new * 0], 1), new, at)), row(present, at)


@functools.cache
def built(name=None):
    """Every case in one model, or one alone. Its last input is an index that is checked once all updates are made."""
    names = [name] if name else list(CASES)

    def step(new, at, *rest):
        *pasts, last = rest
        presents, seen = zip(*(CASES[n][0](past, new, at) for n, past in zip(names, pasts, strict=True)), strict=True)
        total = sum(b.cast(b.reduce("add", b.cast(b.flatten(x)[:1] * 0, I64)), I64) for x in seen)
        ends = sum(b.cast(b.reduce("max", b.cast(x[0, :1, 0], F32) * 0), I64) for x in presents)
        return [*presents, *seen, b.take(b.iota(2), b.reshape(last + total + ends, [1]), 0)]

    graph = trace(step, f"float32[2,n,{WIDTH}]", "int64[]", *(CASES[n][1] for n in names), "int64[]")
    return graph, {f"arg{2 + i}": f"out{i}" for i in range(len(names))}


@functools.cache
def model():
    graph, state = built()
    return anyshape.compile(graph, state=state)


def numbers(rng, *shape):
    return rng.integers(-4, 5, shape).astype(np.float32)


def started(rng):
    session = model().session()
    for name, (_, shape, _) in zip(session.state, CASES.values(), strict=True):
        session.state[name] = numbers(rng, 2, ROWS, WIDTH).astype(shape.split("[")[0])
    return session


def assert_same(got, expected):
    for name, x, y in zip([*CASES, *CASES], got, expected, strict=False):
        np.testing.assert_array_equal(x, y, err_msg=name, strict=True)


def test_steps_match_the_interpreter_and_failed_ones_change_nothing():
    rng, graph = np.random.default_rng(0), decompose(built()[0])
    session, kept = started(rng), []
    state = list(session.state.values())
    for length, at in [(1, 0), (3, 1), (0, 2), (1, 3), (4, 500), (2, 2), (4, 0)]:
        inputs = [numbers(rng, 2, length, WIDTH), np.int64(at)]
        with pytest.raises(anyshape.InvalidInput, match="indexes an axis of 2 rows"):
            session(inputs[0] + 1, at + 1, 2)
        assert_same(session.state.values(), state)
        expected = interpret(graph, [*inputs, *state, np.int64(0)])
        given = [x.copy() for x in state]
        assert_same(model()(*inputs, *given, 0), expected)
        assert_same(given, state)
        state, results = list(expected[: len(CASES)]), session(*inputs, 0)
        assert_same(results, expected[len(CASES) :])
        for result in results:
            result[...] = 7
        kept += results
        assert_same(session.state.values(), state)
    assert all((result == 7).all() for result in kept)


def test_a_step_moves_its_state_only_to_make_room():
    rng = np.random.default_rng(1)
    session = started(rng)
    program, shape, moves, ends = session._program, np.zeros(3, np.int64), np.zeros(len(CASES)), None
    for step in range(3 * ROWS):
        session(numbers(rng, 2, 1, WIDTH), step % 9, 0)
        read = functools.partial(program.runtime.session_read, session._session, program.handle)
        now = np.array([read(2 + i, shape.ctypes.data) for i in range(len(CASES))])
        moves += 0 if ends is None else (now < ends) | (now > ends + 4 * 4 * 2 * WIDTH)
        ends = now
    limits = {name: 30 if "rolled" in name else 6 for name, (_, _, cost) in CASES.items() if cost == "rows"}
    assert {name: n for name, n in zip(CASES, moves, strict=True) if n > limits.get(name, n)} == {}


@pytest.mark.parametrize("name", CASES)
def test_a_step_costs_what_it_writes_or_else_is_reported(name):
    graph, state = built(name)
    with Compilation(graph, Options(state=state)) as compilation:
        plan = compilation.plan(compilation.optimize(), TARGET)
    reported = [reason for reason in compilation.slow_paths[TARGET.name].nodes if "cache is copied" in reason]
    assert bool(reported) == (CASES[name][2] == "copy"), format_plan(plan)
    if reported:
        return
    sizes = {"n": 2, "a": ROWS, "b": ROWS, "c": ROWS}
    moved = [traffic(step) for step in launches(plan)]
    total = sum(dims.evaluate(e, {symbol: sizes.get(symbol.name, 1) for symbol in e.symbols}) for e in moved)
    assert total < ROWS * WIDTH, format_plan(plan)


def test_a_loop_that_fills_a_buffer_is_linear():
    def fill(x):
        def body(i, sums):
            return [
                spliced(
                    sums, b.matmul(b.narrow(sums, 0, i, 1), b.constant(np.eye(8, dtype=np.float32))) + x[i], 0, i + 1
                )
            ]

        return b.for_loop(x.shape[0], [b.full([x.shape[0] + 1, 8], 0, F32)], body)

    filler = anyshape.compile(trace(fill, "float32[n,8]"))
    for n in (0, 1, 2000):
        x = numbers(np.random.default_rng(n), n, 8)
        np.testing.assert_array_equal(filler(x)[0][1:], x.cumsum(0))
    assert sum(launch.bytes for launch in filler.profile(x)) < 20 * x.nbytes


def test_an_interrupted_loop_changes_nothing_and_a_mutable_buffer_keeps_its_first_value():
    def count(counts, trips):
        def body(i, x):
            return [b.scatter(x, [0], [b.from_dims(i % 1000)], b.constant(1, I64), "add")]

        (after,) = b.for_loop(b.read_scalar(trips), [counts], body)
        return after, after[0]

    first = np.arange(1000)
    graph = dataclasses.replace(trace(count, "int64[1000]", "int64[]"), state={"arg0": "out0"}, initial={"arg0": first})
    counter = anyshape.compile(graph)
    session = counter.session()
    assert [session(1000)[0], session(2000)[0], counter(1000)[0]] == [1, 3, 1]
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            session(2**60)
    finally:
        signal.signal(signal.SIGALRM, before)
    np.testing.assert_array_equal(session.state["arg0"], first + 3)
