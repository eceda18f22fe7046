"""Tree ensembles: every test that a node can make, ties, missing values, and trees that are malformed."""

import itertools

import numpy as np
import pytest
from onnx import helper, numpy_helper

import anyshape
from anyshape.errors import InvalidInput, InvalidModel, Unsupported
from anyshape.frontends.onnx import load
from tests.cases.replay import assert_same, interpreted
from tests.compiled import before_a_guard_page
from tests.frontends.onnx.classical import (
    FEATURES,
    LEVELS,
    for_all,
    for_some,
    forest,
    in_turn,
    matches,
    ml_model,
    node,
    peer,
    rows,
)

COUNTS = [1, 2, 4, 5, 8, 9, 131, 700]


def regressor(trees, depth, votes, targets, *, lopsided=False, **attributes):
    listed = forest(trees, depth, votes(targets), lopsided=lopsided)
    return node("TreeEnsembleRegressor", n_targets=targets, **listed, **attributes)


def with_votes_repeated(listed):
    return listed | {name: items * 2 for name, items in listed.items() if name.startswith("target")}


def regressors():
    return [
        regressor(1, 0, in_turn, 1),
        regressor(19, 4, in_turn, 1, base_values=[0.5]),
        regressor(150, 2, in_turn, 3, base_values=[1.0, 2.0, 3.0]),
        regressor(3, 12, in_turn, 1),
        regressor(11, 60, in_turn, 2, lopsided=True),
        regressor(9, 4, for_all, 6),
        regressor(3, 3, for_some, 21),
        regressor(2, 3, for_some, 3, base_values=[1.0, 2.0, 3.0]),
        regressor(2, 3, for_some, 3, base_values=[1.0, 2.0, 3.0], aggregate_function="AVERAGE"),
        regressor(2, 3, for_some, 3, base_values=[1.0, 2.0, 3.0], aggregate_function="MAX"),
        node("TreeEnsembleRegressor", n_targets=1, **with_votes_repeated(forest(3, 3, in_turn(1)))),
        regressor(2, 3, for_some, 5, aggregate_function="MIN"),
        regressor(4, 3, for_some, 5, aggregate_function="MAX"),
        regressor(4, 3, in_turn, 1, aggregate_function="MIN"),
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_regressors_give_the_same_bits_as_onnx_runtime_on_any_number_of_threads(dtype, tmp_path):
    model = ml_model(regressors(), x=(dtype, "n", "f"))
    anyshape.compile(model).save(tmp_path / "trees.anyshape")
    ours = [interpreted(load(model)), *(anyshape.load(tmp_path / "trees.anyshape", threads=n) for n in (1, 2, 5))]
    theirs = peer(model)
    for run, count in itertools.product(ours, COUNTS):
        assert_same(run(before_a_guard_page(rows(count, dtype))), theirs(rows(count, dtype)), rtol=0, atol=0)
    assert [y.shape[0] for y in ours[1](rows(0, dtype))] == [0] * len(model.graph.output)
    with pytest.raises(InvalidInput, match="reads feature 4 of rows that have 4 features"):
        ours[1](rows(3, dtype)[:, :4])


def test_a_few_rows_share_a_large_forest_between_threads():
    model = ml_model([regressor(1500, 12, in_turn, 2, lopsided=True)], x=(np.float32, "n", FEATURES))
    ours, theirs = anyshape.compile(model, threads=3), peer(model)
    for count in (2, 4):
        assert_same(ours(rows(count)), theirs(rows(count)), rtol=0, atol=0)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_transforms_of_averages(transform):
    nodes = [
        regressor(5, 2, lambda n: lambda rng, _: dict(enumerate(rng.uniform(0.1, 0.9, min(n, 2)))), targets, **options)
        for targets in (1, 3)
        for options in [{"aggregate_function": "AVERAGE", "post_transform": transform}]
    ]
    matches(ml_model(nodes, x=(np.float32, "n", FEATURES)), [rows(40)], compiled=False)


def classifier(labels, votes, trees=6, **attributes):
    return node(
        "TreeEnsembleClassifier", classlabels_int64s=labels, **forest(trees, 3, votes, prefix="class"), **attributes
    )


def classifiers():
    def share(target):
        return lambda rng, _: {target: rng.integers(2) / 6}

    for transform, base in itertools.product(["NONE", "LOGISTIC", "SOFTMAX"], [None, [0.25]]):
        options = {"post_transform": transform, "base_values": base}
        yield classifier([5, 7], in_turn(1), **options)
        yield classifier([5, 7], share(0), **options)
        yield classifier([0, 1], share(1), **options)
        yield classifier([5], in_turn(1), **options)
        options["base_values"] = base and [0.5, -1.0, 0.0]
        yield classifier([4, 2, 9], in_turn(3), **options)
        yield classifier([4, 2, 9], for_all(3), **options)
    yield classifier([5, 7], in_turn(1), base_values=[0.25, 0.5])
    yield classifier([3, 2, 1, 0], lambda rng, _: {int(rng.integers(4)): -rng.integers(3)}, trees=2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int32])
def test_classifiers(dtype):
    model = ml_model(list(classifiers()), x=(dtype, "n", FEATURES))
    matches(model, [rows(1, dtype), rows(60, dtype)], compiled=dtype is np.float32)


def test_a_vector_is_one_row():
    vector, matrix = (ml_model([regressor(3, 3, for_all, 3)], x=(np.float32, *n, FEATURES)) for n in ([], [1]))
    assert_same(interpreted(load(vector))(rows(1)[0]), peer(matrix)(rows(1)))


def test_two_classes_that_both_get_votes_are_decided_by_the_greater():
    model = ml_model([classifier([5, 7], in_turn(2))], x=(np.float32, "n", FEATURES))
    labels, scores = interpreted(load(model))(rows(50))
    assert_same([labels, scores], [np.array([5, 7])[scores.argmax(1)], peer(model)(rows(50))[1]])


def test_float64_thresholds_are_not_rounded():
    listed = forest(4, 3, in_turn(1))
    tensors = {
        f"{name}_as_tensor": np.array(listed.pop(name)) * (1 + 2.0**-40) for name in ("nodes_values", "target_weights")
    }
    nodes = [node("TreeEnsembleRegressor", n_targets=1, base_values_as_tensor=np.array([0.1]), **listed, **tensors)]
    wide, narrow = (ml_model(nodes, x=(dtype, "n", FEATURES)) for dtype in (np.float64, np.float32))
    assert_same(interpreted(load(narrow))(rows(99)), peer(wide)(rows(99).astype(np.float64)), rtol=0, atol=0)


def by_positions(dtype=np.float32, seed=0, **changes):
    """Three trees of seven branches, which share their leaves, with every mode and sets of 1 to 6 members."""
    rng = np.random.default_rng(seed)
    modes = rng.permutation([*range(6), *range(6), *[6] * 9]).astype(np.uint8)
    sets = [[*rng.choice(LEVELS, rng.integers(1, 7)), np.nan] for _ in range(9)]
    attributes = {
        "tree_roots": [0, 7, 14],
        "nodes_modes": modes,
        "nodes_splits": rng.choice(LEVELS, 21).astype(dtype),
        "nodes_featureids": rng.integers(0, FEATURES, 21).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, 21).tolist(),
        "membership_values": np.concatenate(sets).astype(dtype),
        "leaf_weights": rng.normal(size=8).astype(dtype),
        "leaf_targetids": rng.integers(0, 3, 8).tolist(),
        "n_targets": 3,
    }
    for side, name in enumerate(["true", "false"], 1):
        below = [(root, 2 * i + side) for root in (0, 7, 14) for i in range(7)]
        attributes[f"nodes_{name}leafs"] = [int(child >= 7) for _, child in below]
        attributes[f"nodes_{name}nodeids"] = [child - 7 if child >= 7 else root + child for root, child in below]
    return node("TreeEnsemble", **attributes | changes)


def walked(ensemble, x):
    """TreeEnsemble's sum as its specification words it, a row and a node at a time."""
    a = {
        each.name: numpy_helper.to_array(each.t) if each.HasField("t") else helper.get_attribute_value(each)
        for each in ensemble.attribute
    }
    members = a["membership_values"]
    sets = dict(
        zip(
            np.flatnonzero(a["nodes_modes"] == 6),
            np.split(members, np.flatnonzero(np.isnan(members)) + 1),
            strict=False,
        )
    )
    y = np.zeros((len(x), a["n_targets"]), np.promote_types(x.dtype, np.float32))
    for (r, row), at in itertools.product(enumerate(x), a["tree_roots"]):
        is_leaf = False
        while not is_leaf:
            v, split = row[a["nodes_featureids"][at]], a["nodes_splits"][at]
            tests = [v <= split, v < split, v >= split, v > split, v == split, v != split, v in sets.get(at, ())]
            side = (
                "true"
                if tests[a["nodes_modes"][at]] or (np.isnan(v) and a["nodes_missing_value_tracks_true"][at])
                else "false"
            )
            is_leaf, at = a[f"nodes_{side}leafs"][at], a[f"nodes_{side}nodeids"][at]
        y[r, a["leaf_targetids"][at]] += a["leaf_weights"][at]
    return y.astype(x.dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_tree_ensemble_with_sets(dtype):
    nodes = [by_positions(dtype, seed) for seed in range(6)]
    model = ml_model(nodes, 5, x=(dtype, "n", FEATURES))
    for run, count in itertools.product([interpreted(load(model)), anyshape.compile(model)], [1, 150]):
        x = rows(count, dtype)
        assert_same(run(x), [walked(each, x) for each in nodes], rtol=0, atol=0)


def test_tree_ensemble_numbers_its_transforms_as_the_specification_does():
    model = ml_model([by_positions(post_transform=n) for n in range(3)], 5, x=(np.float32, "n", FEATURES))
    scores, softmax, logistic = interpreted(load(model))(rows(9))
    assert_same([softmax, logistic], [np.exp(scores) / np.exp(scores).sum(1, keepdims=True), 1 / (1 + np.exp(-scores))])


def by_ids(**changes):
    attributes = {
        "nodes_treeids": [3] * 5,
        "nodes_nodeids": [10, 11, 12, 13, 14],
        "nodes_modes": ["BRANCH_LEQ", "BRANCH_LEQ", "LEAF", "LEAF", "LEAF"],
        "nodes_featureids": [0, 1, 0, 0, 0],
        "nodes_values": [0.0] * 5,
        "nodes_truenodeids": [11, 13, 0, 0, 0],
        "nodes_falsenodeids": [12, 14, 0, 0, 0],
        "target_treeids": [3] * 3,
        "target_nodeids": [12, 13, 14],
        "target_ids": [0] * 3,
        "target_weights": [1.0, 2.0, 3.0],
        "n_targets": 1,
    }
    return node("TreeEnsembleRegressor", **attributes | changes)


MALFORMED = [
    (by_ids(nodes_truenodeids=[11, 10, 0, 0, 0]), "has a cycle: node 10 of tree 3 is its own descendant"),
    (by_ids(nodes_falsenodeids=[12, 11, 0, 0, 0]), "has a cycle: node 11 of tree 3"),
    (by_ids(nodes_falsenodeids=[12, 99, 0, 0, 0]), "names node 99 of tree 3 in 'nodes_falsenodeids'"),
    (by_ids(nodes_truenodeids=[-1, 13, 0, 0, 0]), "names node -1 of tree 3 in 'nodes_truenodeids'"),
    (by_ids(nodes_nodeids=[10, 11, 12, 13, 13]), "lists node 13 of tree 3 twice"),
    (by_ids(target_treeids=[3, 3, 4]), "names node 14 of tree 4 in 'target_nodeids'"),
    (by_ids(target_ids=[0, 0, 1]), "has 1 in 'target_ids', which is not one of its 1 targets"),
    (by_ids(nodes_featureids=[0, -2, 0, 0, 0]), "reads feature -2 at node 11 of tree 3"),
    (by_ids(nodes_featureids=[0, 5, 0, 0, 0]), "reads feature 5 of rows that have 5 features"),
    (by_ids(nodes_values=[0.0]), "has 1 entries in 'nodes_values', and 5 in 'nodes_modes'"),
    (by_ids(nodes_modes=["BRANCH"] * 5), "unknown mode 'BRANCH'"),
    (by_ids(base_values=[1.0, 2.0]), "has 2 base values for 1 targets"),
    (by_ids(aggregate_function="MEDIAN"), "aggregate_function 'MEDIAN'"),
    (by_ids(post_transform="TANH"), "post_transform 'TANH'"),
    (by_positions(tree_roots=[21]), "has 21 in 'tree_roots', which is not one of its 21 branches"),
    (by_positions(nodes_truenodeids=[8] * 21), "has 8 in 'nodes_truenodeids', which is not one of its 8 leaves"),
    (by_positions(nodes_trueleafs=[0] * 21), "has a cycle: node"),
    (by_positions(membership_values=np.float32([1, np.nan])), "has 1 sets in 'membership_values', and 9 nodes"),
    (by_positions(membership_values=np.array(["a"], object)), "has strings in 'membership_values'"),
    (by_positions(nodes_modes=np.uint8([9] * 21)), "has 9 in 'nodes_modes'"),
]


@pytest.mark.parametrize(("ensemble", "message"), MALFORMED, ids=[message for _, message in MALFORMED])
def test_malformed_trees_are_refused(ensemble, message):
    with pytest.raises(InvalidModel, match=message):
        load(ml_model([ensemble], 5, x=(np.float32, "n", FEATURES)))


@pytest.mark.parametrize(
    "misspelt",
    [
        by_ids(base_value=[1.0]),
        by_positions(base_value=[1.0]),
        node("LabelEncoder", keys_floats=[1.0], values_floats=[2.0], base_value=[1.0]),
    ],
    ids=lambda each: each.op_type,
)
def test_an_unknown_attribute_is_not_ignored(misspelt):
    with pytest.raises(Unsupported, match="has the attribute 'base_value'"):
        load(ml_model([misspelt], 5, x=(np.float32, "n", FEATURES)))


def test_a_chain_deeper_than_any_stack():
    depth = 20_000
    chain = by_positions(
        tree_roots=[0],
        nodes_modes=np.zeros(depth, np.uint8),
        nodes_splits=np.arange(depth, dtype=np.float32),
        nodes_featureids=[0] * depth,
        nodes_missing_value_tracks_true=None,
        membership_values=None,
        nodes_trueleafs=[1] * depth,
        nodes_truenodeids=list(range(depth)),
        nodes_falseleafs=[0] * (depth - 1) + [1],
        nodes_falsenodeids=list(range(1, depth + 1)),
        leaf_weights=np.arange(depth + 1, dtype=np.float32),
        leaf_targetids=[0] * (depth + 1),
        n_targets=1,
    )
    x = np.float32([[-4], [0.5], [7], [12_345.5], [19_999], [1e9]])
    (y,) = anyshape.compile(ml_model([chain], 5, x=(np.float32, "n", 1)))(x)
    np.testing.assert_array_equal(y, np.clip(np.ceil(x), 0, depth))


def test_executorch_has_no_kernel_for_trees(tmp_path):
    with pytest.raises(Unsupported, match="TreeEnsembleRegressor 'y0' needs a tree_ensemble"):
        anyshape.export_pte(ml_model([by_ids()], x=(np.float32, 3, FEATURES)), tmp_path / "trees.pte")
