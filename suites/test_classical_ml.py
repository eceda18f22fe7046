"""Models trained by scikit-learn, LightGBM and XGBoost, as their converters write them, against ONNX Runtime."""

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pandas as pd
import pytest
import xgboost
from onnxmltools.convert.common import data_types as tools_types
from skl2onnx import to_onnx
from skl2onnx.common import data_types
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    feature_selection,
    impute,
    linear_model,
    mixture,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import anyshape

pytestmark = pytest.mark.filterwarnings("ignore")
FEATURES = 6


def table(rows, seed, missing=False):
    """Halves, so that the thresholds which fall between them are quarters, and can be met exactly."""
    rng = np.random.default_rng(seed)
    x = (rng.standard_normal((rows, FEATURES)) * 4).round().astype(np.float32) / 2
    y = x[:, 0] - x[:, 1] * x[:, 2] / 2 + rng.standard_normal(rows)
    return np.where(missing & (rng.random(x.shape) < 0.1), np.nan, x), y


def target(kind, y):
    thirds = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    return {
        "number": y,
        "positive": np.exp(y / 4),
        "numbers": np.stack([y, y * y], 1),
        "two": (y > 0).astype(np.int64),
        "three": thirds,
        "labelled": np.array([30, -1, 7])[thirds],
        "two words": np.where(y > 0, "ja", "nö"),
        "three words": np.array(["low", "mid", "高"])[thirds],
        "flags": np.stack([y > 0, thirds == 1], 1).astype(np.int64),
    }[kind]


def thresholds(model):
    lists = [a for node in model.graph.node for a in node.attribute if a.name == "nodes_values"]
    return [value for attribute in lists for value in attribute.floats]


def trial_rows(model, missing, dtype=np.float32):
    """New rows, and for trees as many again that lie on thresholds and on their neighbours."""
    x, _ = table(300, 1, missing)
    if bars := thresholds(model):
        rng = np.random.default_rng(2)
        on = rng.choice(np.float32(bars), x.shape)
        beside = np.nextafter(on, on + rng.integers(-1, 2, x.shape).astype(np.float32))
        x = np.concatenate([x, np.where(np.isnan(x), x, beside)])
    else:
        # Equal distances and scores would leave a label to rounding.
        x = x + np.random.default_rng(3).uniform(-0.2, 0.2, x.shape)
    return x.astype(dtype)


def assert_close(got, wanted):
    if isinstance(wanted, list):
        assert len(got) == len(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_close(*pair)
    elif isinstance(wanted, dict):
        assert got == pytest.approx(wanted, rel=1e-4, abs=1e-4)
    elif wanted.dtype.kind == "f":
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


def check(model: onnx.ModelProto, *calls):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    peer, compiled = onnxruntime.InferenceSession(model.SerializeToString(), options), anyshape.compile(model)
    for feeds in calls:
        assert_close(list(compiled(**feeds)), peer.run(None, feeds))


def check_rows(model, x):
    check(model, *({model.graph.input[0].name: x[:count]} for count in (1, 3, len(x))))


def forests(suffix, **options):
    kinds = [(ensemble, "RandomForest"), (ensemble, "ExtraTrees"), (ensemble, "GradientBoosting")]
    return [getattr(module, name + suffix)(n_estimators=10, **options) for module, name in kinds]


CLASSIFIERS = [
    *forests("Classifier"),
    tree.DecisionTreeClassifier(),
    linear_model.LogisticRegression(),
    linear_model.SGDClassifier(loss="log_loss"),
    linear_model.RidgeClassifier(),
    svm.LinearSVC(),
    svm.SVC(),
    svm.SVC(probability=True),
    svm.NuSVC(kernel="poly", probability=True),
    svm.SVC(kernel="sigmoid", gamma=0.01),
    neural_network.MLPClassifier(16, max_iter=40),
    ensemble.AdaBoostClassifier(n_estimators=4),
    ensemble.BaggingClassifier(n_estimators=3),
    naive_bayes.GaussianNB(),
    naive_bayes.BernoulliNB(),
    discriminant_analysis.LinearDiscriminantAnalysis(),
    neighbors.KNeighborsClassifier(),
    multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
    calibration.CalibratedClassifierCV(linear_model.LogisticRegression(), cv=2),
    ensemble.StackingClassifier(
        [("t", tree.DecisionTreeClassifier(max_depth=3)), ("l", linear_model.LogisticRegression())]
    ),
]
REGRESSORS = [
    *forests("Regressor"),
    tree.DecisionTreeRegressor(),
    linear_model.LinearRegression(),
    linear_model.BayesianRidge(),
    svm.SVR(),
    svm.SVR(kernel="linear"),
    svm.LinearSVR(),
    neural_network.MLPRegressor(hidden_layer_sizes=16, max_iter=40),
    neighbors.KNeighborsRegressor(),
    ensemble.AdaBoostRegressor(n_estimators=4),
]
TRANSFORMERS = [
    preprocessing.StandardScaler(),
    preprocessing.MinMaxScaler(),
    preprocessing.MaxAbsScaler(),
    preprocessing.RobustScaler(),
    preprocessing.Binarizer(threshold=0.5),
    preprocessing.KBinsDiscretizer(3, encode="onehot-dense"),
    preprocessing.PolynomialFeatures(2),
    preprocessing.PowerTransformer(),
    *(preprocessing.Normalizer(norm) for norm in ("l1", "l2", "max")),
    feature_selection.SelectKBest(k=3),
    decomposition.PCA(3),
    cluster.KMeans(3),
    mixture.GaussianMixture(2),
    svm.OneClassSVM(),
    ensemble.IsolationForest(n_estimators=3),
]
WITH_MISSING = [
    (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler(), svm.SVC()), "three words"),
    (impute.SimpleImputer(strategy="median"), "two"),
    (ensemble.RandomForestClassifier(10), "two"),
    (ensemble.RandomForestRegressor(10), "number"),
    (ensemble.HistGradientBoostingClassifier(max_iter=20), "two"),
    (ensemble.HistGradientBoostingClassifier(max_iter=20), "three words"),
    (ensemble.HistGradientBoostingRegressor(max_iter=20), "number"),
]
SCIKIT = [
    *((model, kind, False, np.float32) for model in CLASSIFIERS for kind in ("two", "three words")),
    *((model, kind, False, np.float32) for model in CLASSIFIERS[:10:2] for kind in ("two words", "labelled")),
    *((model, "number", False, np.float32) for model in REGRESSORS),
    *((model, "two", False, np.float32) for model in TRANSFORMERS),
    *((model, kind, True, np.float32) for model, kind in WITH_MISSING),
    (ensemble.RandomForestRegressor(5), "numbers", False, np.float32),
    (linear_model.Ridge(), "numbers", False, np.float32),
    (linear_model.PoissonRegressor(), "positive", False, np.float32),
    (ensemble.RandomForestClassifier(5), "flags", False, np.float32),
    (multioutput.MultiOutputClassifier(linear_model.LogisticRegression()), "flags", False, np.float32),
    (make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()), "three", False, np.float64),
    (ensemble.RandomForestClassifier(5), "three", False, np.int64),
]


def named(item):
    return " ".join(str(item).split())[:60]


@pytest.mark.parametrize(("estimator", "kind", "missing", "dtype"), SCIKIT, ids=named)
def test_scikit_learn(estimator, kind, missing, dtype):
    np.random.seed(0)
    x, y = table(200, 0, missing)
    fitted = clone(estimator).fit(x.astype(dtype), target(kind, y))
    # ZipMap takes only a float32 matrix, and the converter would give it these too.
    options = {"zipmap": False} if kind == "flags" or dtype is np.float64 else None
    model = to_onnx(fitted, x[:1].astype(dtype), options=options, target_opset={"": 21, "ai.onnx.ml": 3})
    check_rows(model, trial_rows(model, missing, dtype))


def people(rows, seed, cities):
    rng = np.random.default_rng(seed)
    age = np.where(rng.random(rows) < 0.1, np.nan, rng.integers(18, 80, rows)).astype(np.float32)
    columns = {"age": age, "floor": rng.integers(0, len(cities), rows), "city": rng.choice(cities, rows).astype(object)}
    return columns | {"plan": rng.choice(["basic", "plus", ""], rows).astype(object)}


@pytest.mark.parametrize("last", [linear_model.LogisticRegression(), ensemble.RandomForestClassifier(10)], ids=named)
def test_a_table_with_columns_of_strings(last):
    cities = ["Oslo", "São Paulo", "東京", "Zürich"]
    columns = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), ["age"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["city", "plan"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["floor"]),
        (preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), ["city"]),
        (preprocessing.TargetEncoder(), ["plan"]),
    )
    data = pd.DataFrame(people(200, 0, cities))
    fitted = make_pipeline(columns, last).fit(
        data, np.where((data.age > 40) ^ (data.city == "Oslo"), "stays", "leaves")
    )
    kinds = data_types.FloatTensorType, data_types.Int64TensorType, *[data_types.StringTensorType] * 2
    model = to_onnx(fitted, initial_types=[(name, kind([None, 1])) for name, kind in zip(data, kinds, strict=True)])
    check(model, *({name: x[:, None] for name, x in people(rows, 1, [*cities, "Lima"]).items()} for rows in (1, 90)))


def test_a_dictionary_of_features():
    records = [{"a": i % 3, "é": i / 7, f"k{i % 5}": 1.0} for i in range(40)]
    fitted = make_pipeline(feature_extraction.DictVectorizer(), linear_model.Ridge()).fit(records, range(40))
    kind = data_types.DictionaryType(data_types.StringTensorType([1]), data_types.FloatTensorType([1]))
    check(to_onnx(fitted, initial_types=[("x", kind)]), {"x": {"é": 2.0, "k3": 1.0, "new": 4.0}}, {"x": {"a": 1.0}})


def test_hashed_features():
    x = np.array([["Oslo", "basic"], ["東京", ""], ["São Paulo", "plus"]], object)
    fitted = feature_extraction.FeatureHasher(8, input_type="string", dtype=np.float32).fit(x)
    inputs, outputs = [("x", data_types.StringTensorType([None, 2]))], [("y", data_types.FloatTensorType([None, 8]))]
    check_rows(to_onnx(fitted, initial_types=inputs, final_types=outputs), x)


def test_a_label_encoder():
    fitted = preprocessing.LabelEncoder().fit(["b", "ä", "c"])
    model = to_onnx(fitted, initial_types=[("x", data_types.StringTensorType([None]))])
    check(model, {"x": np.array(["c", "ä", "?"], object)})


LIGHT = {"n_estimators": 20, "min_child_samples": 3, "verbose": -1, "n_jobs": 1}
EXTREME = {"n_estimators": 20, "n_jobs": 1}
BOOSTED = [
    *((lightgbm.LGBMClassifier(**LIGHT), kind, {}) for kind in ("two", "labelled", "two words", "three words")),
    (lightgbm.LGBMClassifier(**LIGHT), "three", {"zipmap": False}),
    (lightgbm.LGBMClassifier(boosting_type="rf", subsample=0.5, subsample_freq=1, **LIGHT), "two", {}),
    (lightgbm.LGBMRegressor(**LIGHT), "number", {}),
    (lightgbm.LGBMRegressor(**LIGHT), "number", {"split": 7}),
    (lightgbm.LGBMRegressor(zero_as_missing=True, boosting_type="dart", **LIGHT), "number", {}),
    (lightgbm.LGBMRegressor(objective="poisson", **LIGHT), "positive", {}),
    *((xgboost.XGBClassifier(**EXTREME), kind, {}) for kind in ("two", "three")),
    (xgboost.XGBClassifier(objective="multi:softmax", **EXTREME), "three", {}),
    (xgboost.XGBRFClassifier(**EXTREME), "two", {}),
    (xgboost.XGBRegressor(**EXTREME), "number", {}),
    (xgboost.XGBRegressor(grow_policy="lossguide", max_depth=0, max_leaves=80, **EXTREME), "number", {}),
    (xgboost.XGBRegressor(objective="count:poisson", **EXTREME), "positive", {}),
    (xgboost.XGBRegressor(objective="reg:logistic", **EXTREME), "two", {}),
]


def converted(fitted, **options):
    convert = getattr(onnxmltools, f"convert_{type(fitted).__module__.partition('.')[0]}")
    return convert(fitted, initial_types=[("x", tools_types.FloatTensorType([None, FEATURES]))], **options)


@pytest.mark.parametrize(("estimator", "kind", "options"), BOOSTED, ids=named)
def test_boosting(estimator, kind, options):
    x, y = table(400, 0, missing=True)
    model = converted(clone(estimator).fit(x, target(kind, y)), **options)
    check_rows(model, trial_rows(model, missing=True))


def test_lightgbm_with_categorical_splits():
    x, y = table(2000, 0, missing=True)
    codes = np.abs(x * 2)
    fitted = lightgbm.LGBMRegressor(min_data_per_group=5, **LIGHT).fit(codes, y, categorical_feature=[0, 1])
    model = converted(fitted)
    assert b"BRANCH_EQ" in model.SerializeToString()
    check_rows(model, np.concatenate([codes[:300], trial_rows(model, missing=True)]))


@pytest.mark.parametrize(
    "estimator",
    [
        xgboost.XGBClassifier(objective="multi:softprob", num_class=2, **EXTREME),
        lightgbm.LGBMClassifier(objective="multiclass", num_class=2, **LIGHT),
    ],
    ids=["xgboost", "lightgbm"],
)
def test_two_classes_with_a_score_each_match_their_library(estimator):
    """ONNX Runtime takes these for models of one score, and gives other labels."""
    x, y = table(400, 0, missing=True)
    fitted = clone(estimator).fit(x, (y > 1).astype(np.int64))
    options = {"zipmap": False} if isinstance(fitted, lightgbm.LGBMClassifier) else {}
    chances = fitted.predict_proba(x).astype(np.float32)
    assert_close(list(anyshape.compile(converted(fitted, **options))(x)), [chances.argmax(1), chances])


def test_the_paths_and_leaves_that_rows_take():
    x, y = table(200, 0)
    fitted = ensemble.RandomForestClassifier(5, random_state=0).fit(x, target("three", y))
    model = to_onnx(fitted, x[:1], options={"zipmap": False, "decision_path": True, "decision_leaf": True})
    check_rows(model, trial_rows(model, missing=False))


def test_missing_values_as_a_category():
    x = np.float32([[1], [2], [np.nan]])
    check_rows(to_onnx(preprocessing.OrdinalEncoder().fit(x), x), x)


def test_words_of_a_text():
    texts = np.array(["the cat sat", "a dog ran far", "Cats and dogs", "ran the cat"], object)
    counter = feature_extraction.text.TfidfVectorizer()
    fitted = make_pipeline(counter, naive_bayes.MultinomialNB()).fit(texts, list("abab"))
    inputs = [("x", data_types.StringTensorType([None, 1]))]
    check_rows(to_onnx(fitted, initial_types=inputs, options={id(counter): {"locale": "C"}}), texts[:, None])
