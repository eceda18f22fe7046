"""If, Loop, Scan, functions, sequences and optionals."""

import numpy as np
import pytest

from anyshape.errors import InvalidInput, Unsupported
from anyshape.frontends.onnx import load
from tests.cases.replay import interpreted
from tests.frontends.onnx.models import agrees, floats, ints, model, refused

ROWS = [floats(3, 2), floats(1, 2), floats(6, 5)]

MODELS = {
    "nested loops with captures, a break and stacked rows": (
        """(float[N,C] x, int64 n) => (y, rows) <bool yes = {1}, float most = {40}> {
            y, rows = Loop(n, yes, x) <body = outer (int64 i, bool c, float[?,?] a) => (bool go, next, row) {
                next = Loop(i, yes, a) <body = inner (int64 j, bool d, float[?,?] p) => (bool e, float[?,?] q) {
                    e = Identity(d) q = Add(p, x)
                }>
                row = ReduceL1<keepdims=0>(next) go = Less(row, most)
            }>
        }""",
        [(x, n) for x in ROWS for n in (0, 1, 9)],
    ),
    "a for loop that breaks, as ONNX Script writes it": (
        """(float[N,C] x, int64 n) => (y) <float most = {20}> {
            y = Loop(n, "", x) <body = b (int64 i, bool c, float[?,?] old) => (bool go, new) {
                new = Add(old, x) size = ReduceL1<keepdims=0>(new) go = Less(size, most)
            }>
        }""",
        [(x, n) for x in ROWS for n in (0, 2, 99)],
    ),
    "a body that no trip could run": (
        """(float[0,3] x, int64 n) => (rows) <bool yes = {1}> {
            rows = Loop(n, yes) <body = b (int64 i, bool c) => (bool d, float[3] row) {
                d = Identity(c) row = Gather(x, i)
            }>
        }""",
        [(floats(0, 3), 0), refused(floats(0, 3), 1)],
    ),
    "stacked rows whose rank the input decides": (
        """(float[N,2] x, int64 n) => (y) <bool yes = {1}> {
            rows = Loop(n, yes) <body = b (int64 i, bool c) => (bool d, row) { d = Identity(c) row = Squeeze(x) }>
            y = Shape(rows)
        }""",
        [(floats(1, 2), 2), (floats(3, 2), 1)],
    ),
    "a sequence that grows, when a condition holds, by tensors that grow": (
        """(float[N,C] x) => (y, z, n, last) <bool yes = {1}, int64[1] zero = {0}, int64 two = {2}, int64 end = {-1}> {
            s = Shape<end=1>(x) trips = Squeeze(s) empty = SequenceEmpty()
            all = Loop(trips, yes, empty) <body = b (int64 i, bool c, seq(float) old) => (bool d, seq(float) new) {
                d = Identity(c) odd = Mod(i, two) skip = Cast<to=9>(odd)
                new = If(skip) <
                    then_branch = t () => (seq(float) same) { same = Identity(old) },
                    else_branch = e () => (seq(float) more) {
                        from = Unsqueeze(i, zero) part = Slice(x, from, s) more = SequenceInsert(old, part)
                    }>
            }>
            y = ConcatFromSequence<axis=0>(all) n = SequenceLength(all) last = SequenceAt(all, end)
            twice = SequenceConstruct(last, last) z = ConcatFromSequence<axis=-1, new_axis=1>(twice)
        }""",
        [*ROWS, refused(floats(0, 2))],
    ),
    "a sequence split and edited at run time": (
        """(float[N,C] x, int64[K] sizes, int64 at) => (y, z, w) {
            parts = SplitToSequence<axis=1>(x, sizes) y = SequenceAt(parts, at)
            fewer = SequenceErase(parts, at) more = SequenceInsert(fewer, x, at) z = ConcatFromSequence<axis=1>(more)
            rows = SplitToSequence<keepdims=0>(x) w = ConcatFromSequence<axis=1, new_axis=1>(rows)
        }""",
        [
            (floats(2, 6), ints(1, 3, 2), 1),
            (floats(3, 4), ints(1, 3), -1),
            refused(floats(3, 4), ints(1, 2), 0),
            refused(floats(3, 4), ints(1, 3), 2),
        ],
    ),
    "unbinding, as PyTorch exports it": (
        """(float[N,C] x) => (y) <int64 one = {1}> {
            rows = SplitToSequence<keepdims=0>(x, one) y = ConcatFromSequence<axis=0>(rows)
        }""",
        ROWS,
    ),
    "mapping a sequence": (
        """(float[N,C] x, int64 size) => (y) {
            parts = SplitToSequence(x, size)
            sums = SequenceMap(parts) <body = b (float[?,?] p) => (float[?,?] q) { q = ReduceSum(p) }>
            y = ConcatFromSequence<axis=0>(sums)
        }""",
        [(x, 2) for x in ROWS],
    ),
    "an optional that a branch fills": (
        """(float[N,C] x, bool c) => (y) {
            o = If(c) <
                then_branch = t () => (optional(float[?,?]) some) { some = Optional(x) },
                else_branch = e () => (optional(float[?,?]) none) { none = Optional<type=float[?,?]>() }>
            has = OptionalHasElement(o)
            y = If(has) <
                then_branch = t () => (float[?,?] p) { p = OptionalGetElement(o) },
                else_branch = e () => (float[?,?] q) { q = Neg(x) }>
        }""",
        [(x, c) for x in ROWS for c in (True, False)],
    ),
    "ranks that differ inside a branch and outlive it": (
        """(float[N,C] x, bool c) => (y) {
            v = If(c) <then_branch = t () => (p) { p = Squeeze(x) }, else_branch = e () => (q) { q = Neg(x) }>
            y = Shape(v)
        }""",
        [(x, c) for x in (floats(1, 2), floats(2, 3), floats(1, 1)) for c in (True, False)],
    ),
    "a placeholder that the first trip replaces": (
        """(float[N,C] x, int64 n) => (y) <bool yes = {1}, float unset = {0}> {
            v = Loop(n, yes, unset) <body = b (int64 i, bool c, old) => (bool d, new) {
                d = Identity(c) new = Add(old, x)
            }>
            y = Flatten<axis=0>(v)
        }""",
        [(x, n) for x in ROWS for n in (0, 1, 3)],
    ),
    "scanning along other axes and backwards": (
        """(float[N,C] x, float[N] start) => (y, rows) {
            y, rows = Scan(start, x) <
                num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1], scan_output_axes=[1],
                body = b (float[?] total, float[?] column) => (float[?] next, float[?] row) {
                    next = Add(total, column) row = Mul(next, column)
                }>
        }""",
        [(x, floats(len(x))) for x in ROWS],
    ),
    "functions with attributes, defaults and absent inputs": (
        """(float[N,C] x) => (y, z) <float top = {0.5}> { y = own.Outer<slope=0.5>(x, top) z = own.Outer(x) }
        <domain: "own", opset_import: ["": 21, "own": 1]>
        Outer<slope: float = 0.25>(p, hi) => (q) { r = own.Inner<a: float = @slope>(p) q = Clip(r, "", hi) }
        <domain: "own", opset_import: ["": 21]>
        Inner<a>(p) => (q) { q = LeakyRelu<alpha: float = @a>(p) }""",
        ROWS,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_against_onnxruntime(name):
    agrees(*MODELS[name])


def test_scan_8_has_a_batch_axis_and_lengths():
    text = """(int64[B] lengths, float[B,2] start, float[B,T,2] x) => (y, rows) {
        y, rows = Scan(lengths, start, x) <num_scan_inputs=1,
            body = b (float[2] total, float[2] item) => (float[2] next, float[2] row) {
                next = Add(total, item) row = Identity(next)
            }>
    }"""
    agrees(text, [(ints(3, 1), floats(2, 2), floats(2, 3, 2)), (ints(1), floats(1, 2), floats(1, 1, 2))], opset=8)


def scanning(shape, nodes):
    return model(f"""(float[{shape}] x) => (y) {{
        y = Scan(x) <num_scan_inputs=1, body = b (item) => (row) {{ {nodes} }}>
    }}""")


def test_a_scan_of_nothing_stacks_nothing():
    (y,) = interpreted(load(scanning("0,C", "row = Neg(item)")))(floats(0, 3))
    assert y.shape == (0, 3)


def test_a_rank_that_changes_from_trip_to_trip_is_refused():
    with pytest.raises(Unsupported, match="Squeeze 'row' removes an axis only if"):
        load(scanning("N,3", "found = NonZero(item) row = Squeeze(found)"))


SQUEEZED = "(float[N,1] x) => (OUTPUT) { s = Squeeze(x) y = Relu(s) }"


def test_a_case_that_breaks_the_declared_output_rank_becomes_a_guard():
    run = interpreted(load(model(SQUEEZED.replace("OUTPUT", "float[?] y"))))
    np.testing.assert_array_equal(run(np.float32([[1], [-1]]))[0], [1, 0])
    with pytest.raises(InvalidInput, match="declared with rank 1, and would have rank 0"):
        run(floats(1, 1))


def test_an_output_with_no_one_rank_is_refused():
    with pytest.raises(Unsupported, match="Squeeze 's' removes an axis only if N == 1"):
        load(model(SQUEEZED.replace("OUTPUT", "y")))


def test_a_counted_loop_stacks_a_known_number_of_rows():
    text = """(float[N] x) => (rows) <bool yes = {1}> {
        n = Size(x) rows = Loop(n, yes) <body = b (int64 i, bool c) => (bool d, row) { d = Identity(c) row = Neg(x) }>
    }"""
    assert str(load(model(text)).block.results[0].type) == "float32[N, N]"
