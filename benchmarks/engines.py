"""One engine on one model, in a process of its own that answers requests over a pipe."""

import os
import statistics
import time
from functools import partial
from pathlib import Path

from benchmarks import avx2, turns, workloads, zoo

THREADS = 2


def target():
    """It is kept in the environment, which each engine's process inherits."""
    return os.environ.get("ANYSHAPE_BENCH_TARGET", "host")


def artifact(model):
    return Path(os.environ.get("ANYSHAPE_BENCH", "build/bench")) / target() / f"{model}.anyshape"


def _anyshape(threads=THREADS):
    import anyshape

    def load(model):
        loaded = anyshape.load(artifact(model), threads=threads)
        return lambda feeds: loaded(**feeds)

    return load


def _onnxruntime():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    def load(model):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = THREADS, 3
        session = onnxruntime.InferenceSession(zoo.path(model), options, providers=["CPUExecutionProvider"])
        return lambda feeds: session.run(None, feeds)

    return load


def _openvino():
    import openvino

    def load(model):
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
        request = openvino.Core().compile_model(zoo.path(model), "CPU", options).create_infer_request()
        return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()

    return load


def _anyshape_from(source):
    import anyshape
    from benchmarks import torch_models

    def load(model):
        compiled = anyshape.compile(getattr(torch_models, source)(model), threads=THREADS)
        return lambda feeds: compiled(*feeds.values())

    return load


def _pytorch(backend):
    """Eager, or with a backend under `torch.compile`, whose dimensions stay dynamic as every other engine's do."""
    import torch

    from benchmarks import torch_models

    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)

    def load(model):
        module = torch_models.module(model)
        function = module if backend is None else torch.compile(module, backend=backend, dynamic=True)
        return lambda feeds: [x.numpy() for x in function(*torch_models.tensors(feeds))]

    return load


# Each does its imports, which are not timed, and gives a function that loads a model.
ENGINES = {"anyshape": _anyshape, "onnxruntime": _onnxruntime, "openvino": _openvino}
ENGINES |= {
    "one-thread": partial(_anyshape, 1),
    "anyshape-export": partial(_anyshape_from, "program"),
    "anyshape-tosa": partial(_anyshape_from, "tosa"),
    "anyshape-dynamo": partial(_pytorch, "anyshape"),
    "eager": partial(_pytorch, None),
    "torch.compile": partial(_pytorch, "inductor"),
}


def _seconds(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def _peak_bytes():
    """Unlike getrusage, this starts afresh in a new program, instead of at its parent's peak."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def serve(pipe, engine, workload):
    """Sends the first call's outputs, a median for each duration received, and last the start-up cost and memory."""
    calls = workloads.WORKLOADS[workload]()
    if target() == avx2.TARGET:
        avx2.hold_this_process()
    try:
        loading, run = _seconds(ENGINES[engine](), workload.partition("/")[0])
        first, outputs = _seconds(run, calls[0])
    except Exception as error:
        pipe.send(error.__class__.__name__)
        return
    pipe.send(list(outputs))
    del outputs

    def one_pass():
        for feeds in calls:
            run(feeds)

    turns.answer(pipe, lambda seconds: turns.median(one_pass, seconds) / len(calls))
    pipe.recv()  # The other engines have finished.
    steady = statistics.median(_seconds(run, calls[0])[0] for _ in range(3))
    pipe.send({"start_up": loading + max(0, first - steady), "peak_bytes": _peak_bytes()})
