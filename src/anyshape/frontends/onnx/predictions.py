"""What the classifiers and regressors of `ai.onnx.ml` share: their rows, their scores' transforms, and labels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import strings
from anyshape.composites.normalization import softmax
from anyshape.composites.strings import Strings
from anyshape.composites.strings.runs import at
from anyshape.dtypes import F32, I64, DType
from anyshape.frontends.onnx.operands import require_ranks
from anyshape.ir import Value

_WINITZKI = 0.147
_NEARLY_ZERO = 1e-7


def as_rows(x: Value, dtype: DType = F32) -> Value:
    """`[rows, features]`. A vector is one row."""
    require_ranks([1, 2], x)
    return b.cast(x if x.rank == 2 else b.unsqueeze(x, 0), dtype)


def _probit(p: Value) -> Value:
    """By Winitzki's approximation of the inverse error function, as ONNX's reference and ONNX Runtime have it."""
    x = p * 2 - 1
    logarithm = b.log((1 - x) * (1 + x))
    middle = logarithm * 0.5 + 2 / (math.pi * _WINITZKI)
    return b.sign(x) * b.sqrt(b.sqrt(middle * middle - logarithm / _WINITZKI) - middle) * math.sqrt(2)


def _softmax_of_nonzeros(scores: Value) -> Value:
    return softmax(b.where(b.absolute(scores) <= _NEARLY_ZERO, -math.inf, scores))


TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": softmax,
    "LOGISTIC": b.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzeros,
    "PROBIT": _probit,
}
"""In the order of the numbers that TreeEnsemble gives them."""


def _require_known(transform: str) -> None:
    if transform not in TRANSFORMS:
        raise b.reject(f"has the post_transform {transform!r}, which is not one of {', '.join(TRANSFORMS)}")


def transformed(scores: Value, transform: str) -> Value:
    """`[rows, targets]` after a `post_transform`. As in ONNX Runtime, only PROBIT changes a lone target."""
    _require_known(transform)
    return scores if scores.shape[1] == 1 and transform != "PROBIT" else TRANSFORMS[transform](scores)


def both_classes(score: Value, transform: str, is_probability: bool) -> Value:
    """`[rows, 2]` from the second class's score, `[rows, 1]`, which is either a probability or a margin."""
    _require_known(transform)
    if transform == "LOGISTIC":
        return b.sigmoid(b.concat([-score, score], 1))
    score = _probit(score) if transform == "PROBIT" else score
    return b.concat([1 - score if is_probability and transform != "PROBIT" else -score, score], 1)


def best_class(scores: Value) -> Value:
    """The first of the greatest scores in each row. NaN wins only in the first place, where nothing can beat it."""
    beaten = b.isnan(scores) & (b.iota(scores.shape[1]) > 0)
    return b.arg_reduce("max", b.where(beaten, -math.inf, scores), 1)


def entries(table: Value | Strings, positions: Value) -> Value | Strings:
    """The elements of a vector at positions that are known to be in it."""
    return table.moved(lambda spans: at(spans, positions)) if isinstance(table, Strings) else at(table, positions)


class Labels:
    """A classifier's labels, which are integers or strings."""

    def __init__(self, integers: Sequence[int], texts: Sequence[str]) -> None:
        if bool(integers) == bool(texts):
            raise b.reject("needs its class labels either as integers or as strings")
        self._integers, self._strings = integers, texts

    def __len__(self) -> int:
        return len(self._integers or self._strings)

    def vector(self) -> Value | Strings:
        return strings.constant(self._strings) if self._strings else b.constant(self._integers, I64)

    def of(self, classes: Value) -> Value | Strings:
        """The label of each class number. A bool counts as 0 or 1."""
        classes = b.cast(classes, I64)
        return classes if list(self._integers) == list(range(len(self))) else entries(self.vector(), classes)

    def of_decision(self, positive: Value) -> Value | Strings:
        """The labels for a classifier with one score. Without a label for each outcome, they are 0 and 1."""
        if len(self) == 2:
            return self.of(positive)
        return (Labels((), ["0", "1"]) if self._strings else Labels([0, 1], ())).of(positive)


def require_features(rows: Value, count: int) -> None:
    b.require(dims.eq(rows.shape[-1], count), f"has parameters for {count} features, and is given ", rows.shape[-1])
