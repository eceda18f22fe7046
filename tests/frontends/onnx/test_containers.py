"""Sequences, optionals, maps and strings on their way through a graph."""

import numpy as np
import pytest

from anyshape.composites.lookup import find
from anyshape.errors import InvalidInput, InvalidModel, Unsupported
from anyshape.frontends.onnx import load, registry
from tests.cases.replay import interpreted
from tests.frontends.onnx.containers import agrees, model, words
from tests.frontends.onnx.models import floats, ints

TEXTS = ["", "a", "naïve", "日本語", "a\0b", "🙂 x", "a", "long " * 40]
TABLES = [words(*TEXTS[: 2 * n], shape=(n, 2)) for n in (4, 1, 3)]


def test_strings_move_as_numbers_do():
    text = """(string[N,2] x, string[N,2] y) => (
        string[?] a, string[?,?] c, string[?,?] d, bool[?,?] e, string[?,?] f, string[?] g, string[?,?] h, int64[2] s,
        string[?] k, seq(string[?,?]) q, string[?,?] r
    ) <string[2] own = {"naïve", "?"}, int64 one = {1}, int64[1] all = {-1}, int64[2] twice = {2, 1}> {
        a = Gather<axis=1>(x, one)
        c = Concat<axis=1>(x, y, x)
        e = Equal(x, own)
        d = Where(e, y, x)
        f = Transpose(c)
        g = Reshape(y, all)
        h = Tile(x, twice)
        s = Shape(c)
        same = Equal(x, y)
        mask = Reshape(same, all)
        k = Compress(y, mask)
        pair = SequenceConstruct(x, c)
        q = SequenceInsert(pair, y, one)
        r = ConcatFromSequence<axis=1>(q)
    }"""
    agrees(text, [(x, x[::-1]) for x in [*TABLES, words(shape=(0, 2))]])


def test_one_hot_strings():
    text = "(int64[N] i, string[2] v) => (string[?,?] y) <int64 depth = {3}> { y = OneHot(i, depth, v) }"
    agrees(text, [(ints(0, -1, 5), words("", "é"))], compiled=False)


def test_texts_are_joined_only_as_far_as_a_span_reaches():
    run = interpreted(load(model("(string[N] x, string[M] y) => (string[?] z) { z = Concat<axis=0>(x, y) }")))
    text = np.broadcast_to(np.uint8(0), 2**30)
    with pytest.raises(InvalidInput, match="more than a span can reach"):
        run(ints(0), text, ints(0), text)


def test_strings_cross_branches_and_loops():
    text = """(string[N,2] x, int64 n, bool c) => (string[?,?] a, string[?,?] z, string[?,?] w)
    <string[1,2] own = {"é", "f"}, bool[2] first = {1, 0}> {
        a = If(c) <then_branch = t () => (string[?,?] p) { p = Identity(x) },
                   else_branch = e () => (string[?,?] q) { q = Concat<axis=0>(own, x) }>
        z, w = Loop(n, "", x, own) <body = l (int64 i, bool go, string[?,?] u, string[?,?] v)
            => (bool on, string[?,?] u2, string[?,?] v2) {
            on = Identity(go)
            u2 = Where(first, v, u)
            v2 = Where(first, u, v)
        }>
    }"""
    agrees(text, [(x, np.array(n), np.array(n == 1)) for x, n in zip(TABLES, (61, 0, 1), strict=True)])


def test_a_sequence_of_undeclared_rank_holds_any_tensors():
    text = """(seq(float[]) s, float[N] x, int64 i) => (seq(float[]) longer, seq(float[]) negated, float[?,?] item) {
        longer = SequenceInsert(s, x, i)
        negated = SequenceMap(longer) <body = f (float[] a) => (float[] y) { y = Neg(a) }>
        item = SequenceAt(s, i)
    }"""

    def expected(s, x, i):
        longer = [*s[:i], x, *s[i:]]
        return [longer, [np.asarray(-item) for item in longer], s[i]]

    mixed = [floats(3), floats(2, 0), np.array(1, np.float32), floats(2, 3), floats(1, 2, 2)]
    agrees(text, [(mixed, floats(2), 3), (mixed, floats(0), 1), ([floats(1, 1)], floats(1), -1)], expected)


def test_a_mapped_graph_has_the_opset_and_the_names_around_it():
    text = """(seq(float[?,?,?,1]) s, seq(string[?]) w, float gain) => (seq(float[?,?,?,?]) y, seq(string[?]) twice) {
        y = SequenceMap(s) <body = f (float[?,?,?,1] a) => (float[?,?,?,?] c) { louder = Mul(a, gain) c = DFT(louder) }>
        twice = SequenceMap(w) <body = g (string[?] p) => (string[?] q) { q = StringConcat(p, p) }>
    }"""
    call = [floats(1, 2, 3, 1), floats(2, 1, 4, 1)], [words("é", ""), words("a")], np.array(2, np.float32)
    agrees(text, [call], compiled=False)


def test_optionals_are_decided_by_each_call():
    text = """(optional(float[N]) bias, float[N] x, bool c) => (float[?] y, optional(seq(string[?])) z) {
        has = OptionalHasElement(bias)
        y = If(has) <then_branch = t () => (float[?] p) { v = OptionalGetElement(bias) p = Add(x, v) },
                     else_branch = e () => (float[?] q) { q = Neg(x) }>
        z = If(c) <
            then_branch = t () => (optional(seq(string[?])) p) {
                w = Constant<value_strings=["ß", ""]>() s = SequenceConstruct(w) p = Optional(s)
            },
            else_branch = e () => (optional(seq(string[?])) q) { q = Optional<type=seq(string[?])>() }>
    }"""

    def expected(bias, x, c):
        return [-x if bias is None else x + bias, [words("ß", "")] if c else None]

    agrees(text, [(floats(3), floats(3), True), (None, floats(3), False), (None, floats(0), True)], expected)


def test_maps_pass_through():
    text = """(map(string, float) m, seq(map(int64, string)) s) => (map(string, float) a, seq(map(int64, string)) z) {
        a = Identity(m)
        z = Identity(s)
    }"""
    calls = [({"é": 0.5, "": 2.0}, [{1: "a", -7: "ü"}, {-7: "", 1: "c"}]), ({}, []), ({"a": 1.0}, [{}])]
    agrees(text, calls, lambda *inputs: inputs)


def test_keys_are_found_exactly(monkeypatch):
    keys = [*TEXTS, "a\0", "b", *(f"key {i}" for i in range(300))]
    numbers = [5, -(2**63), 2**63 - 1, 5, 0, *range(100, 200, 3)]
    finder = registry.Operator(lambda x, y: (find(x, keys), find(y, numbers)), 1)
    monkeypatch.setitem(registry.registered(), ("", "Find"), {1: finder})

    def expected(x, y):
        return [ints(*(own.index(i) if i in own else -1 for i in z.tolist())) for z, own in ((x, keys), (y, numbers))]

    misses = ["a\0\0", "A", "key 300", "key 1 ", "long " * 41, "日本"]
    calls = [(words(*keys, *misses), ints(*numbers, 1, 101, 199, 200, -1)), (words(), ints()), (words(""), ints(5))]
    agrees("(string[N] x, int64[M] y) => (int64[?] a, int64[?] c) { a, c = Find(x, y) }", calls, expected)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("(string[N] x) => (y) { y = Neg(x) }", InvalidModel, "needs a tensor of numbers"),
        ("(string[N] x, int64[N] i) => (y) { y = Concat<axis=0>(x, i) }", InvalidModel, "mixes strings and numbers"),
        ("(string[N] x, int64[N] i) => (y) { y = Equal(x, i) }", InvalidModel, "compares strings with numbers"),
        ("(seq(seq(float[N])) x) => (y) { y = Identity(x) }", Unsupported, "a sequence of sequence<float32>"),
    ],
)
def test_refusals(text, error, message):
    with pytest.raises(error, match=message):
        load(model(text))
