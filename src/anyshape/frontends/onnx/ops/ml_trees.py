"""The tree ensembles of `ai.onnx.ml`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anyshape import builder as b
from anyshape import prims
from anyshape.composites.strings import Strings
from anyshape.dtypes import F32, I32, I64
from anyshape.frontends.onnx import forests
from anyshape.frontends.onnx.forests import Branches, Votes
from anyshape.frontends.onnx.functions import attribute_types, schema_of
from anyshape.frontends.onnx.predictions import TRANSFORMS, Labels, as_rows, best_class, both_classes, transformed
from anyshape.frontends.onnx.registry import ML, operator, require_known
from anyshape.ir import Value

# In the order of the numbers that TreeEnsemble gives them.
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


def _scores(x: Value, branches: Branches, votes: Votes, aggregate: str = "SUM") -> tuple[Value, Value]:
    """`[rows, targets]`, in the type in which the trees compare; and where a target got no vote, and so has 0."""
    if aggregate not in _AGGREGATES:
        raise b.reject(f"has the aggregate_function {aggregate!r}, which is not one of {', '.join(_AGGREGATES)}")
    rows = as_rows(x, forests.arithmetic_for(x.dtype, branches))
    combine = "max" if aggregate in ("MIN", "MAX") else "add"
    if aggregate == "MIN":
        votes = dataclasses.replace(votes, weights=-votes.weights)
    scores = b.emit(prims.TreeEnsemble(forests.forest_of(branches, votes, rows.dtype, combine), combine), rows)
    unvoted = b.isnan(scores) if combine == "max" else _is_negative_zero(scores)
    scores = b.where(unvoted, 0, -scores if aggregate == "MIN" else scores)
    return scores / len(branches.roots) if aggregate == "AVERAGE" else scores, unvoted


def _is_negative_zero(x: Value) -> Value:
    bits = b.bitcast(x, I32 if x.dtype is F32 else I64)
    return b.equal(bits, bits.dtype.limits[0])


def _numbered(names: Sequence[str], number: int, attribute: str) -> str:
    if not 0 <= number < len(names):
        raise b.reject(f"has the {attribute} {number}, which is not between 0 and {len(names) - 1}")
    return names[number]


@operator("TreeEnsemble", since=5, domain=ML)
def tree_ensemble(x: Value, *, aggregate_function: int = 1, post_transform: int = 0, **trees: Any) -> Value:
    require_known(trees, attribute_types(schema_of(ML, "TreeEnsemble", 5)))
    aggregate = _numbered(_AGGREGATES, aggregate_function, "aggregate_function")
    scores, _ = _scores(x, *forests.read_by_positions(trees), aggregate)
    return b.cast(TRANSFORMS[_numbered(list(TRANSFORMS), post_transform, "post_transform")](scores), x.dtype)


@operator("TreeEnsembleRegressor", domain=ML)
def tree_regressor(
    x: Value,
    *,
    n_targets: int | None = None,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **trees: Any,
) -> Value:
    require_known(trees, attribute_types(schema_of(ML, "TreeEnsembleRegressor", 3)))
    branches, votes = forests.read_by_ids(trees, "target", n_targets)
    is_lone_target = votes.target_count == 1
    if is_lone_target:
        # Only a leaf's first vote counts. skl2onnx relies on that, and repeats the vote that names a forest's leaf.
        votes = votes.selected(np.unique(votes.leaves, return_index=True)[1])
    scores, unvoted = _scores(x, branches, votes, aggregate_function)
    if len(base := forests.float_attribute(trees, "base_values")):
        if len(base) != scores.shape[1]:
            raise b.reject(f"has {len(base)} base values for {scores.shape[1]} targets")
        scores = scores + b.constant(base, scores.dtype)
        scores = scores if is_lone_target else b.where(unvoted, 0, scores)
    return b.cast(transformed(scores, post_transform), F32)


@operator("TreeEnsembleClassifier", domain=ML)
def tree_classifier(
    x: Value,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **trees: Any,
) -> tuple[Value | Strings, Value]:
    require_known(trees, attribute_types(schema_of(ML, "TreeEnsembleClassifier", 3)))
    labels = Labels(classlabels_int64s, classlabels_strings)
    branches, votes = forests.read_by_ids(trees, "class", len(labels))
    base = forests.float_attribute(trees, "base_values")
    if len(base) > max(len(labels), 2):
        raise b.reject(f"has {len(base)} base values for {len(labels)} classes")
    voted = np.unique(votes.targets).tolist()
    is_probability = len(labels) == 2 and bool(np.all(votes.weights >= 0))
    # Converters give two classes one score, the second's, as votes for the first.
    is_lone_score = len(labels) == 1 or (len(labels) == 2 and voted == [0] and len(base) < 2)
    votes = dataclasses.replace(_without_idle_votes(votes), target_count=1 if is_lone_score else len(labels))
    scores, unvoted = _scores(x, branches, votes)
    if len(base):
        offsets = np.pad(base, (0, len(labels)))[: votes.target_count]
        if len(labels) == 2:
            # Of two classes, one that no leaf votes for stays at 0.
            offsets = np.where(np.isin(np.arange(len(offsets)), voted), offsets, 0)
        scores = scores + b.constant(offsets, scores.dtype)

    if len(labels) > 2 or len(voted) == 2:
        # A class with neither a vote nor a base value cannot win.
        label = labels.of(best_class(scores if len(base) else b.where(unvoted, -math.inf, scores)))
    else:
        label = labels.of_decision(scores[:, max(voted, default=0)] > (0.5 if is_probability else 0))
    if is_lone_score and len(labels) == 2:
        return label, b.cast(both_classes(scores, post_transform, is_probability), F32)
    return label, b.cast(transformed(scores, post_transform), F32)


def _without_idle_votes(votes: Votes) -> Votes:
    """Where no weight is negative, a vote of 0 changes no score and no label. Random forests are mostly those."""
    return votes if np.any(votes.weights < 0) else votes.selected(votes.weights != 0)
