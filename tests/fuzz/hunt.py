"""Compares compiled code with the interpreter and ONNX Runtime on random graphs.

python -m tests.fuzz.hunt FIRST COUNT      prints each failure, shrunk
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import onnxruntime

from anyshape import builder as b
from anyshape.frontends.onnx import load
from anyshape.interpreter import interpret
from anyshape.passes.decompose import decompose
from anyshape.targets.cpu import discovery
from anyshape.targets.cpu.machine import named
from tests.compiled import before_a_guard_page, compiled
from tests.fuzz.generator import Generator
from tests.fuzz.moves import MOVES

# One for each width of vector that this machine can run.
TARGETS = ["host", *(level for level in ("x86-64-v3", "x86-64-v2") if named(level).lanes < discovery.host().lanes)]


def generate(seed):
    """A generator with its graph, and the values to check: the last, those that nothing uses, and a few others."""
    g = Generator(seed)
    g.target = TARGETS[seed % len(TARGETS)]
    g.grow(MOVES, g.randint(5, 40))
    used = {name for node in g.nodes for name in node.input} - {g.values[-1].name}
    return g, [x for x in dict.fromkeys(g.values) if x.name not in used or g.random() < 0.1]


def _peer(model):
    """ONNX Runtime lacks kernels for some types, and then only the interpreter checks the graph."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options)
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        return None


def check(g, outputs):
    model = g.model(outputs)
    run = compiled(model, g.target, progress=False)
    graph, peer = decompose(load(model, b.ImportOptions())), _peer(model)
    for point, feeds in enumerate(g.feeds):
        results = run(*map(before_a_guard_page, feeds.values()))
        oracles = {"the interpreter": interpret(graph, list(feeds.values()))}
        # ONNX Runtime mishandles empty tensors in several operators.
        if peer and all(x.size[point] for x in g.made):
            oracles["ONNX Runtime"] = peer.run(None, feeds)
        for oracle, expected in oracles.items():
            for x, got, want in zip(outputs, results, expected, strict=True):
                label = f"{x.name} against {oracle}, at {[v.shape for v in feeds.values()]}"
                assert got.shape == want.shape == tuple(n[point] for n in x.shape) and got.dtype == x.dtype, label
                np.testing.assert_allclose(
                    got.astype(float), want.astype(float), rtol=0, atol=2 * x.error, err_msg=label
                )


def _failure(g, outputs):
    try:
        check(g, outputs)
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:700]}"


def hunt(seed):
    """None, or a report on the smallest failing part that dropping outputs, or taking an earlier one, leads to."""
    g, outputs = generate(seed)
    if not (failure := _failure(g, outputs)):
        return None
    for x in list(outputs):
        fewer = [y for y in outputs if y is not x]
        if fewer and (still := _failure(g, fewer)):
            outputs, failure = fewer, still
    needed = {name for node in g.model(outputs).graph.node for name in node.output}
    for x in (x for x in g.values if x.name in needed):
        if still := _failure(g, [x]):
            outputs, failure = [x], still
            break
    return f"seed {seed}, for {g.target}: {failure}\n{onnx.printer.to_text(g.model(outputs).graph)}"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    workers = int(os.environ.get("JOBS", os.cpu_count()))
    seeds, batch, failed = range(first, first + count), 500 * workers, []
    # Each batch gets new workers. The pool's own max_tasks_per_child hangs once its first ones retire.
    for start in range(0, count, batch):
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            failed += [print(report, flush=True) for report in pool.map(hunt, seeds[start : start + batch]) if report]
    print(f"{count - len(failed)} passed, {len(failed)} failed")
    sys.exit(bool(failed))
