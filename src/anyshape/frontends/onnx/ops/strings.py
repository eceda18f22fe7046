"""Operators that read the characters of strings."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import strings
from anyshape.composites.lookup import find
from anyshape.composites.strings import Strings, hashing, regex, splitting
from anyshape.composites.strings.characters import simple_case, translated
from anyshape.composites.strings.runs import at, longest
from anyshape.dtypes import I32
from anyshape.frontends.onnx.registry import MICROSOFT, operator
from anyshape.ir import Value

_TURKISH = {False: {ord("I"): 0x131}, True: {ord("i"): 0x130}}
_TEXT_MARKS = ("\x02", "\x03")


@operator("StringConcat", since=20)
def string_concat(x: Strings, y: Strings) -> Strings:
    return strings.concatenate(x, y)


@operator("RegexFullMatch", since=20)
def regex_full_match(x: Strings, *, pattern: str = "") -> Value:
    return splitting.full_match(x, regex.parse(pattern))


@operator("StringSplit", since=20)
def string_split(x: Strings, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Strings, Value]:
    flat, most = x.flattened(), None if maxsplit < 0 else maxsplit
    tokens = splitting.split(flat, regex.literal(delimiter), most=most) if delimiter else splitting.words(flat, most)
    tokens = tokens.only(at(flat.lengths, tokens.owner) > 0)
    counts = tokens.counts(x.size)
    width = longest(counts)
    return tokens.table(counts, width).reshaped([*x.shape, width]), b.reshape(counts, x.shape)


def _case_table(locale: str, upper: bool) -> dict[int, int]:
    table = simple_case(upper)
    if locale in ("C", "POSIX"):
        return {code: changed for code, changed in table.items() if code < 0x80}
    return table | _TURKISH[upper] if locale[:3] in ("tr_", "tr-", "az_", "az-") else table


@operator("StringNormalizer", since=10)
def string_normalizer(
    x: Strings,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Strings:
    if x.rank not in (1, 2) or case_change_action not in ("NONE", "LOWER", "UPPER"):
        raise b.reject(f"normalises {x.type} with the action {case_change_action!r}")
    kept = x
    if stopwords:
        b.require(dims.eq(dims.product(x.shape[:-1]), 1), "removes words from ", x.shape[0], " rows, and not from one")
        flat, lower = x.flattened(), {} if is_case_sensitive else _case_table(locale, False)
        stopped = find(translated(flat, lower) if lower else flat, [word.translate(lower) for word in stopwords])
        index = b.flatnonzero(stopped < 0)
        count = dims.maximum(index.size, 1)  # If no word is left, an empty string is.
        kept = flat.moved(lambda spans: b.pad(at(spans, index), [0], [count - index.size]))
        kept = kept.reshaped([*x.shape[:-1], count])
    if case_change_action == "NONE":
        return kept
    return translated(kept, _case_table(locale, case_change_action == "UPPER"))


@operator("Tokenizer", domain=MICROSOFT)
def tokenizer(
    x: Strings, *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
) -> Strings:
    if x.rank not in (1, 2) or mincharnum < 1 or not (separators or tokenexp):
        raise b.reject("needs strings of rank 1 or 2, a positive mincharnum, and separators or a tokenexp")
    flat = x.flattened()
    if list(separators) == [""] or (not separators and tokenexp == "."):
        tokens = splitting.matches(flat, regex.parse("(?s)."), 1)
    elif not separators:
        tokens = splitting.matches(flat, regex.parse(tokenexp), mincharnum)
    else:
        tokens = splitting.Tokens(flat, b.iota(x.size))
        for separator in separators:
            pieces = splitting.split(tokens.strings, regex.parse(separator), shortest=mincharnum)
            tokens = splitting.Tokens(pieces.strings, at(tokens.owner, pieces.owner))
    counts = tokens.counts(x.size)
    most = longest(counts)
    width = most + 2 * dims.minimum(most, 1) if mark else most
    rows, column = tokens.table(counts, width), b.iota(width)
    if mark:
        opening, closing = map(strings.constant, _TEXT_MARKS)
        rows = rows.moved(lambda spans: b.pad(spans, [0, 1], [0, -1]))
        rows = strings.where(b.equal(column, 0), opening, strings.where(column > counts[:, None], closing, rows))
        counts += 2
    return strings.where(column < counts[:, None], rows, strings.constant(pad_value)).reshaped([*x.shape, width])


@operator("MurmurHash3", domain=MICROSOFT)
def murmur_hash(x: Value | Strings, *, positive: int = 1, seed: int = 0) -> Value:
    hashes = hashing.murmur3(x, seed)
    return hashes if positive == 1 else b.bitcast(hashes, I32)
