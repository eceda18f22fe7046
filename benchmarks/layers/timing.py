"""Times saved layers, with each engine in a process of its own."""

import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import turns
from benchmarks.engines import THREADS

# In an engine's process: a call of the layer that is being timed.
_call = None


def _anyshape(stem, feeds):
    import anyshape

    model = anyshape.load(stem.with_suffix(".anyshape"), threads=THREADS)
    return lambda: model(**feeds)


def _onnxruntime(stem, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(stem.with_suffix(".onnx"), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def saved_feeds(stem):
    return dict(np.load(stem.with_suffix(".npz")))


def _let_threads_sleep():
    """Workers spin for a while after a call, on cores that the other engine needs next."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            break


def _load(engine, stem):
    global _call
    _call = engine(stem, saved_feeds(stem))
    outputs = list(_call())
    _let_threads_sleep()
    return outputs


def _median(seconds):
    median = turns.median(_call, seconds)
    _let_threads_sleep()
    return median


def _error(actual, expected):
    """The relative L2 error of floats, or the share of integers that are wrong."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    if expected.dtype.kind != "f":
        return np.mean(actual != expected)
    # np.linalg.norm would leave BLAS's threads spinning.
    return math.sqrt(np.square(actual - expected, dtype=float).sum() / np.square(expected, dtype=float).sum())


class Engines:
    """anyshape and ONNX Runtime, which take turns."""

    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self._processes = {engine: ProcessPoolExecutor(1, context) for engine in (_anyshape, _onnxruntime)}

    def seconds(self, stem, tolerance, rounds, round_seconds):
        """The lowest median of each. It raises ValueError if their results differ."""
        ours, theirs = (process.submit(_load, engine, stem).result() for engine, process in self._processes.items())
        for actual, expected in zip(ours, theirs, strict=True):
            if not (error := _error(actual, expected)) <= tolerance:
                raise ValueError(f"an output differs from ONNX Runtime's by {error:.2g}")
        medians = [
            [process.submit(_median, round_seconds).result() for process in self._processes.values()]
            for _ in range(rounds)
        ]
        return np.min(medians, axis=0)
