"""The linear models and support vector machines of `ai.onnx.ml`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anyshape import builder as b
from anyshape.composites.strings import Strings
from anyshape.dims import Dim
from anyshape.dtypes import F32, I32, I64
from anyshape.frontends.onnx.predictions import (
    Labels,
    as_rows,
    best_class,
    both_classes,
    require_features,
    transformed,
)
from anyshape.frontends.onnx.registry import ML, operator
from anyshape.ir import Array, Value

# LIBSVM's limits on a pair's probability, and on the search that couples the pairs.
_LEAST_PROBABILITY = 1e-7
_COUPLING_SWEEPS = 100
_COUPLING_TOLERANCE = 0.005


def _matrix(name: str, numbers: Sequence[float], rows: int) -> Array:
    if rows < 1 or len(numbers) % rows:
        raise b.reject(f"has {len(numbers)} numbers in '{name}', which do not make {rows} equal rows")
    return np.array(numbers, np.float32).reshape(rows, -1)


def _vector(name: str, numbers: Sequence[float], length: int) -> Value:
    if len(numbers) != length:
        raise b.reject(f"has {len(numbers)} numbers in '{name}', and needs {length}")
    return b.constant(numbers, F32)


def _products(rows: Value, vectors: Array) -> Value:
    require_features(rows, vectors.shape[1])
    return b.matmul(rows, b.constant(vectors.T))


def _linear_scores(x: Value, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Value:
    scores = _products(as_rows(x), _matrix("coefficients", coefficients, count))
    return scores + _vector("intercepts", intercepts, count) if intercepts else scores


@operator("LinearRegressor", domain=ML)
def linear_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Value:
    return transformed(_linear_scores(x, coefficients, intercepts, targets), post_transform)


@operator("LinearClassifier", domain=ML)
def linear_classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Value | Strings, Value]:
    labels = Labels(classlabels_ints, classlabels_strings)
    is_lone_score = len(labels) == 2 and (
        len(intercepts) == 1 or (not intercepts and x.shape[-1:] == (len(coefficients),))
    )
    scores = _linear_scores(x, coefficients, intercepts, 1 if is_lone_score else len(labels))
    label = labels.of_decision(scores[:, 0] > 0) if scores.shape[1] == 1 else labels.of(best_class(scores))
    if is_lone_score:
        return label, both_classes(scores, post_transform, is_probability=True)
    return label, transformed(scores, post_transform)


def _kernel(rows: Value, vectors: Array, kind: str, parameters: Sequence[float]) -> Value:
    """`[rows, vectors]`."""
    if len(parameters) not in (0, 3):
        raise b.reject(f"has {len(parameters)} 'kernel_params', and needs gamma, coef0 and degree")
    gamma, coef0, degree = parameters or (0.0, 0.0, 0.0)
    match kind:
        case "LINEAR":
            return _products(rows, vectors)
        case "POLY":
            return _power(_products(rows, vectors) * gamma + coef0, degree)
        case "SIGMOID":
            return b.tanh(_products(rows, vectors) * gamma + coef0)
        case "RBF":
            # Expanding the square into a matrix product would cancel badly for features far from 0.
            require_features(rows, vectors.shape[1])
            offsets = b.unsqueeze(rows, 2) - b.constant(np.ascontiguousarray(vectors.T))
            return b.exp(b.reduce("add", offsets * offsets, 1) * -gamma)
    raise b.reject(f"has the kernel_type {kind!r}, which is not one of LINEAR, POLY, RBF, SIGMOID")


def _power(x: Value, degree: float) -> Value:
    return x * x if degree == 2 else x * x * x if degree == 3 else b.apply("pow", x, degree)


@operator("SVMRegressor", domain=ML)
def svm_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Value:
    rows = as_rows(x)
    if n_supports:
        rows = _kernel(rows, _matrix("support_vectors", support_vectors, n_supports), kernel_type, kernel_params)
    scores = _products(rows, _matrix("coefficients", coefficients, 1)) + _vector("rho", rho, 1)
    return transformed(b.where(scores > 0, 1.0, -1.0) if one_class else scores, post_transform)


@operator("SVMClassifier", domain=ML)
def svm_classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> tuple[Value | Strings, Value]:
    labels = Labels(classlabels_ints, classlabels_strings)
    classes = len(labels)
    if not any(vectors_per_class):
        scores = _linear_scores(x, coefficients, (), classes) + _vector("rho", rho[:1], 1)
        return labels.of(best_class(scores)), transformed(scores, post_transform)
    if len(vectors_per_class) != classes or classes < 2 or min(vectors_per_class) < 0:
        raise b.reject(f"has {classes} classes, and {list(vectors_per_class)} as 'vectors_per_class'")
    vectors = _matrix("support_vectors", support_vectors, sum(vectors_per_class))
    pairs = classes * (classes - 1) // 2
    duals = _matrix("coefficients", coefficients, classes - 1)
    if duals.shape[1] != len(vectors):
        raise b.reject(f"has {duals.size} coefficients for {len(vectors)} support vectors of {classes} classes")
    kernel = _kernel(as_rows(x), vectors, kernel_type, kernel_params)
    margins = _pair_margins(kernel, duals, vectors_per_class) + _vector("rho", rho, pairs)
    wins = b.cast(margins > 0, I32)
    label = labels.of(b.arg_reduce("max", b.reduce("add", _against(wins, classes), 2), 1))
    if prob_a or prob_b:
        odds = margins * _vector("prob_a", prob_a, pairs) + _vector("prob_b", prob_b, pairs)
        chances = b.clamp(b.sigmoid(-odds), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return label, transformed(_coupled(_against(chances, classes)), post_transform)
    if classes == 2:
        return label, both_classes(margins, post_transform, is_probability=post_transform != "NONE")
    return label, transformed(margins, post_transform)


def _pair_margins(kernel: Value, duals: Array, vectors_per_class: Sequence[int]) -> Value:
    """`[rows, pairs]`. A class's support vectors have one row of `duals` for each other class, in order."""
    classes = len(vectors_per_class)
    if classes == 2:
        return b.matmul(kernel, b.constant(duals.T))
    own_duals = np.split(duals.T, np.cumsum(vectors_per_class)[:-1])
    pieces = zip(b.split(kernel, 1, list(vectors_per_class)), own_duals, strict=True)
    halves = b.concat([b.matmul(own, b.constant(weights)) for own, weights in pieces], 1)
    first, second = np.triu_indices(classes, 1)
    places = first * (classes - 1) + second - 1, second * (classes - 1) + first
    of_first, of_second = (b.take(halves, b.constant(place, I64), 1, checked=False) for place in places)
    return of_first + of_second


def _against(chances: Value, classes: int) -> Value:
    """`[rows, i, j]`, the chance that class i beats class j, from each pair's chance that its first class wins."""
    pair_of = np.zeros((classes, classes), np.int64)
    pair_of[np.triu_indices(classes, 1)] = np.arange(classes * (classes - 1) // 2)
    spread = b.take(chances, b.constant(pair_of + pair_of.T), 1, checked=False)
    i, j = b.iota(classes, 0, 2), b.iota(classes, 1, 2)
    return b.where(i < j, spread, b.where(i > j, 1 - spread, 0))


def _coupled(chances: Value) -> Value:
    """Class probabilities from pairwise ones, by the second method of Wu, Lin and Weng, stopping where LIBSVM does."""
    rows, classes, _ = chances.shape
    losses = b.swapaxes(chances, 1, 2)
    diagonal = b.reduce("add", losses * losses, 2)
    on_diagonal = b.equal(b.iota(classes, 0, 2), b.iota(classes, 1, 2))
    q = b.where(on_diagonal, b.unsqueeze(diagonal, 2), -losses * chances)

    def gradient_of(p: Value) -> Value:
        qp = b.reduce("add", q * b.unsqueeze(p, 1), 2)
        return qp - b.reduce("add", p * qp, 1, keepdims=True)

    def unsettled(p: Value) -> Value:
        return b.reduce("max", b.absolute(gradient_of(p)), 1, keepdims=True) >= _COUPLING_TOLERANCE / int(classes)

    def sweep(done: Dim, p: Value, moving: Value) -> list[Value | Dim]:
        def adjust(i: Dim, p: Value) -> list[Value]:
            change = b.where(moving, -b.unsqueeze(gradient_of(p)[:, i] / diagonal[:, i], 1), 0)
            return [b.where(b.equal(b.iota(classes), i), p + change, p) / (1 + change)]

        (p,) = b.for_loop(classes, [p], adjust)
        return [done + 1, p, unsettled(p)]

    def proceed(done: Dim, _: Value, moving: Value) -> Value:
        return b.reduce("max", moving) & (b.from_dims(done) < _COUPLING_SWEEPS)

    uniform = b.full((rows, classes), 1 / int(classes), F32)
    return b.while_loop([0, uniform, unsettled(uniform)], proceed, sweep)[1]
