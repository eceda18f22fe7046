"""python -m benchmarks.trees [FOREST ...]: times tree ensembles beside ONNX Runtime, on a machine that is idle.

Each forest is trained on a made-up table, converted by its usual converter and compiled, once, into build/bench/trees.
"""

import argparse
import itertools
import os
import time
from pathlib import Path

import numpy as np

import anyshape
from benchmarks import turns
from benchmarks.engines import THREADS

FOLDER = Path(os.environ.get("ANYSHAPE_BENCH", "build/bench")) / "trees"
FEATURES = 30
BATCHES = (1, 100, 10_000)


def table(rows, seed=0, missing=0.0):
    """Features, and a noisy target that depends on all of them."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, FEATURES), np.float32)
    y = np.sin(2 * x) @ np.linspace(1, 0.1, FEATURES) + x[:, 0] * x[:, 1] + rng.standard_normal(rows)
    return np.where(rng.random(x.shape) < missing, np.nan, x), y


def _classes(y, count):
    return np.digitize(y, np.quantile(y, np.arange(1, count) / count))


def _boosted(library, model, classes=0, **options):
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    x, y = table(20_000, missing=0.02)
    model.fit(x, _classes(y, classes) if classes else y)
    convert = getattr(onnxmltools, f"convert_{library}")
    return convert(model, initial_types=[("x", FloatTensorType([None, FEATURES]))], **options)


def xgboost_300_by_6():
    from xgboost import XGBRegressor

    return _boosted("xgboost", XGBRegressor(n_estimators=300, max_depth=6, learning_rate=0.05, n_jobs=1))


def xgboost_300_by_6_classes():
    from xgboost import XGBClassifier

    return _boosted("xgboost", XGBClassifier(n_estimators=100, max_depth=6, n_jobs=1), classes=3)


def lightgbm_255_leaves():
    from lightgbm import LGBMClassifier

    model = LGBMClassifier(n_estimators=200, num_leaves=255, n_jobs=1, verbose=-1)
    return _boosted("lightgbm", model, classes=2, zipmap=False)


def _scikit(model, rows, classes):
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType

    x, y = table(rows)
    model.fit(x, _classes(y, classes))
    return to_onnx(model, initial_types=[("x", FloatTensorType([None, FEATURES]))], options={"zipmap": False})


def random_forest_million_nodes():
    from sklearn.ensemble import RandomForestClassifier

    return _scikit(RandomForestClassifier(100, max_features=2, random_state=0), rows=16_000, classes=3)


def random_forest_10_classes():
    from sklearn.ensemble import RandomForestClassifier

    return _scikit(RandomForestClassifier(100, min_samples_leaf=10, random_state=0), rows=5_000, classes=10)


def one_tree():
    from sklearn.tree import DecisionTreeClassifier

    return _scikit(DecisionTreeClassifier(random_state=0), rows=5_000, classes=2)


FORESTS = {
    forest.__name__: forest
    for forest in (
        xgboost_300_by_6,
        xgboost_300_by_6_classes,
        lightgbm_255_leaves,
        random_forest_million_nodes,
        random_forest_10_classes,
        one_tree,
    )
}


def prepare(name):
    source = FOLDER / f"{name}.onnx"
    if not source.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        source.write_bytes(FORESTS[name]().SerializeToString())
    start = time.process_time()
    anyshape.compile(source).save(source.with_suffix(".anyshape"))
    print(f"{name}: compiled in {time.process_time() - start:.1f} s of CPU time, apart from the C compiler's")


def _engines(name):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(FOLDER / f"{name}.onnx", options, providers=["CPUExecutionProvider"])
    return anyshape.load(FOLDER / f"{name}.anyshape", threads=THREADS), lambda x: session.run(None, {"x": x})


def _on_each(run, batches):
    """A service sees new rows in each call, so the batches take turns."""
    following = itertools.cycle(batches)
    return lambda: run(next(following))


def measure(name, rounds, seconds):
    """Prints each engine's lowest median over interleaved rounds."""
    ours, theirs = _engines(name)
    x, _ = table(max(BATCHES), seed=1, missing=0.02)
    np.testing.assert_allclose(ours(x)[-1], theirs(x)[-1], rtol=1e-3, atol=1e-4)
    cases = {str(rows): np.split(x, len(x) // rows) for rows in BATCHES} | {"1, repeated": [x[:1]]}
    for case, batches in cases.items():
        mine, peer = turns.lowest_medians([_on_each(ours, batches), _on_each(theirs, batches)], rounds, seconds)
        print(f"| {name} | {case} | {mine * 1e6:,.1f} | {peer * 1e6:,.1f} | {peer / mine:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", default=list(FORESTS), metavar="FOREST", help=", ".join(FORESTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.1, help="of each engine in each round")
    parser.add_argument("--compile-only", action="store_true")
    parser.add_argument("--reuse", action="store_true", help="keep the artifacts of an earlier run")
    options = parser.parse_args()
    for name in () if options.reuse else options.chosen:
        prepare(name)
    if not options.compile_only:
        print("| Forest | Rows | anyshape, us | ONNX Runtime, us | Ratio |\n|---|---|--:|--:|--:|")
        for name in options.chosen:
            measure(name, options.rounds, options.seconds)


if __name__ == "__main__":
    main()
