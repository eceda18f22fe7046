"""The operators that read strings, against ONNX Runtime or against Python's own."""

import math
import random

import numpy as np
import pytest
from onnx import TensorProto, helper

import anyshape
from anyshape.errors import InvalidInput, InvalidModel, Unsupported
from anyshape.frontends.onnx import load
from anyshape.verification import interpreter
from tests.frontends.onnx.containers import agrees, model, words

TEXTS = words(
    "", " ", "a", "aaa", "aaaa, b", " Grüße  aus İzmir ", "日本語,,テスト 🙂", ",a,", "x\0y z", "ȺΣς ǅ 𐐀ı", "a b c d"
)
NONE = words()


def made_up(alphabet, count, longest):
    generator = random.Random(0)
    return words(*("".join(generator.choices(alphabet, k=generator.randint(0, longest))) for _ in range(count)))


def nodes(operator, attributes, results=(TensorProto.STRING,), rank=1):
    """A model with a node for each set of attributes. Their text cannot all be written in ONNX's syntax."""
    proto = model(f"(string[{','.join('?' * rank)}] x) => () {{}}")
    for i, each in enumerate(attributes):
        names = [f"y{i}_{j}" for j in range(len(results))]
        domain = "com.microsoft" if operator == "Tokenizer" else ""
        proto.graph.node.append(helper.make_node(operator, ["x"], names, domain=domain, **each))
        proto.graph.output.extend(map(helper.make_tensor_value_info, names, results, [None] * len(names)))
    return proto


def test_concatenation_broadcasts_and_unique_sorts_by_bytes():
    text = """(string[N,1] x, string[M] y) => (string[?,?] z, string[?] u, int64[?] i, int64[?] j, int64[?] n) {
        z = StringConcat(x, y)
        u, i, j, n = Unique(z)
    }"""
    agrees(text, [(TEXTS[:, None], TEXTS), (TEXTS[:1, None], TEXTS[:1]), (TEXTS[:3, None], words("\0", "é"))])


SPLITS = [{}, {"maxsplit": 1}, {"delimiter": ","}, {"delimiter": "aa", "maxsplit": 1}, {"delimiter": "語,"}]


def test_splitting():
    proto = nodes("StringSplit", SPLITS, (TensorProto.STRING, TensorProto.INT64))
    agrees(proto, [TEXTS, TEXTS[:1], NONE, made_up("aa ,語", 100, 12)])


def test_all_of_unicodes_whitespace_splits():
    proto = nodes("StringSplit", [{}], (TensorProto.STRING, TensorProto.INT64))
    expected = [words("a", "b", "c", shape=(1, 3)), np.array([3])]
    agrees(proto, [words("\ta\u3000b\r\nc\u00a0")], lambda _: expected, compiled=False)


def test_normalising():
    actions = [("LOWER", 0, []), ("UPPER", 0, ["A", "STRAßE"]), ("NONE", 1, ["a", "É"])]
    attributes = [
        {"case_change_action": action, "is_case_sensitive": exact, "locale": "C.UTF-8"}
        | ({"stopwords": stop} if stop else {})
        for action, exact, stop in actions
    ]
    alphabets = "".join(map(chr, [*range(0x590), *range(0x1E00, 0x2000), *range(0x10400, 0x10450)]))
    agrees(nodes("StringNormalizer", attributes), [TEXTS, words("a"), words("Straße", "é", "É", alphabets)])


PATTERNS = [
    "", "a*", "(a|ab)(c|bcd)?", "[^a]+b?", "a{2,3}b{1,}c{0}", "a{,2}", "(a*)*b", "(|a)+", ".*é.?", "(?s).*",
    "(?i)[a-bé]+K?", r"\w+\s\d", r"[\W\d]*", r"[]a-]+", r"[[:alpha:][:^print:]]*", r"\pL+", r"[\p{Lu}\PL]*",
    r"\x{e9}|\141\x62|\n", r".*\ba\b.*", r"a\B.*", r"(?m)(^a*$\n?)*", r"^a$\n?", r"\Aa*\z", r"\Q.-\E*",
    "(?P<n>a)+?(?i:B)b", "(?i)[^k]", "🙂.",
]  # fmt: skip


@pytest.mark.parametrize(("patterns", "compiled"), [(PATTERNS, False), (PATTERNS[-3:], True)])
def test_regular_expressions(patterns, compiled):
    proto = nodes("RegexFullMatch", [{"pattern": pattern} for pattern in patterns], (TensorProto.BOOL,))
    texts = made_up("aaaabbc1 \n.-]éÉk\u212a🙂", 1500, 4)
    agrees(proto, [texts, words("a{,2}", "abcd", "aaabb", "a\n\naa", "aBb"), words(""), NONE], compiled=compiled)


@pytest.mark.parametrize(
    ("pattern", "error", "message"),
    [
        ("(a", InvalidModel, "not closed"),
        ("a)", InvalidModel, "closes nothing"),
        ("[a", InvalidModel, "an early end"),
        ("a**", InvalidModel, "repetition of nothing"),
        ("[z-a]", InvalidModel, "backwards"),
        ("a{3,2}", InvalidModel, "out of range"),
        ("(?=a)", InvalidModel, "RE2 lacks"),
        (r"(a)\1", InvalidModel, "escape"),
        (r"\p{Greek}", Unsupported, "general categories"),
        ("(a{1000}){1000}", Unsupported, "states"),
    ],
)
def test_a_bad_regular_expression_is_explained(pattern, error, message):
    with pytest.raises(error, match=message):
        load(nodes("RegexFullMatch", [{"pattern": pattern}]))


TOKENIZERS = [
    {"tokenexp": "[a-zA-Z0-9_]+", "mincharnum": 2, "mark": 1},
    {"separators": [" ", ",+|語"], "mincharnum": 1, "mark": 0},
    {"tokenexp": r"\b\w\w+\b|é", "mincharnum": 1, "mark": 0},
    {"separators": ["aa"], "mincharnum": 2, "mark": 1},
    {"tokenexp": ".", "mincharnum": 1, "mark": 0},
]


@pytest.mark.parametrize(("attributes", "compiled"), [(TOKENIZERS, False), (TOKENIZERS[:2], True)])
def test_tokenizing(attributes, compiled):
    proto = nodes("Tokenizer", [each | {"pad_value": "#"} for each in attributes], rank=2)
    agrees(
        proto,
        [TEXTS[:, None], words("", shape=(1, 1)), made_up("aab ,é語\n", 60, 30).reshape(20, 3)],
        compiled=compiled,
    )


def test_counting_grams_of_strings():
    attributes = {
        "mode": "TF", "min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 1, "ngram_counts": [0, 2, 8],
        "pool_strings": list("éb" "aééaaa" "aébaéa"), "ngram_indexes": [6, 0, 1, 2, 5, 4, 3],
    }  # fmt: skip
    calls = [made_up("aaéb", 200, 1).reshape(4, 50), words("é", shape=(1, 1))]
    agrees(nodes("TfIdfVectorizer", [attributes], (TensorProto.FLOAT,), rank=2), calls)


def test_weights_belong_to_the_grams_of_the_pool():
    common = {
        "min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "ngram_counts": [0, 2],
        "pool_strings": list("ab" "ab"), "ngram_indexes": [4, 0, 1], "weights": [2.0, -3.0, 5.0],
    }  # fmt: skip
    proto = nodes("TfIdfVectorizer", [common | {"mode": mode} for mode in ("TF", "IDF", "TFIDF")], (TensorProto.FLOAT,))
    agrees(proto, [words(*"aaba"), words("b")], compiled=False)


def test_hashing():
    text = """(string[N,1] x, int32[M] i, double[M] d) => (uint32[?,?] a, int32[?,?] c, uint32[?] e, uint32[?] f) {
        a = com.microsoft.MurmurHash3<positive=1>(x)
        c = com.microsoft.MurmurHash3<positive=0, seed=4000000000>(x)
        e = com.microsoft.MurmurHash3<positive=1, seed=7>(i)
        f = com.microsoft.MurmurHash3<positive=1>(d)
    }"""
    numbers = np.int32([0, -1, 2**31 - 1]), np.array([0.0, -1.5, 1e300])
    agrees(text, [(x[:, None], *numbers) for x in (TEXTS, TEXTS[:1], NONE, made_up("aé🙂", 50, 9))])


def doubles(count):
    return np.random.default_rng(0).integers(0, 2**64, count, np.uint64).view(np.float64)


def test_numbers_are_printed():
    text = """(double[N] x, int64[M] i) => (string[?] a, string[?] c, string[?] d, string[?] e) {
        a = Cast<to=8>(x)
        c = Cast<to=8>(i)
        u = Cast<to=13>(i)
        d = Cast<to=8>(u)
        f = Cast<to=1>(x)
        e = Cast<to=8>(f)
    }"""
    edges = [0.0, -0.0, math.nan, math.inf, -math.inf, 5e-324, 1.7e308, 99999999.5, 123456785, 123456775, 1.00000005]
    tens = [sign * 10.0**n for n in range(-9, 24) for sign in (1, -1.25, 0.99999999999, 0.123456789)]
    integers = np.array([0, -1, 7, 10, -(2**63), 2**63 - 1, 10**18])
    agrees(text, [(np.array([*edges, *tens, *doubles(2000)]), integers), (np.zeros(0), integers[:0])])


@pytest.fixture(scope="module")
def parsers():
    proto = model("(string[N] x, string[M] i) => (double[?] y, int64[?] j) { y = Cast<to=11>(x) j = Cast<to=7>(i) }")
    return interpreter(load(proto)), anyshape.compile(proto)


def test_numbers_are_parsed_exactly(parsers):
    texts = ["0", "-0.0", " 3.14\n", "+.5", "1.", "1E3", "0e999", "1e-999", "-1e999", "9007199254740993", "0.000120"]
    texts += ["INF", "-inf", "+Infinity", "NaN", "1" + "0" * 30, "0." + "0" * 400 + "1e401"]
    texts += [repr(x) for x in doubles(2000).tolist() if abs(x) > 1e-307]
    integers = {"0": 0, " -007 ": -7, "+100.5": 100, str(2**63 - 1): 2**63 - 1, str(-(2**63)): -(2**63)}
    for run in parsers:
        got, whole = run(words(*texts), words(*integers))
        assert list(map(repr, got.tolist())) == [repr(float(text)) for text in texts]
        assert whole.tolist() == list(integers.values())
        assert [x.shape for x in run(NONE, NONE)] == [(0,), (0,)]


@pytest.mark.parametrize(
    ("real", "integer", "message"),
    [
        ("", "1", "at flat index 1, that is not a number"),
        ("1e", "1", "not a number"),
        ("1", "12abc", "not an integer"),
        ("1", str(2**63), "not within the range of int64"),
        ("1", str(2**64 + 5), "not within the range of int64"),
    ],
)
def test_what_is_not_a_number_is_an_error(parsers, real, integer, message):
    for run in parsers:
        with pytest.raises(InvalidInput, match=message):
            run(words("1", real), words(integer))
