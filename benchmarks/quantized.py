"""Times `quantize=`, and models that are quantised already, beside the peers at the same precision.

python -m benchmarks.quantized [WORKLOAD ...] [--target TARGET]

A decoder keeps its cache inside the engine where it can. `benchmarks.quantization_quality` measures what is lost.
"""

import argparse
import functools
import os
import statistics

import numpy as np

import anyshape
from benchmarks import engines, llama, turns, workloads, zoo

_PROMPT = 128
_STATE = {"past.*": "present.*"}
_DECODERS = ["anyshape", "anyshape int8", "anyshape int4", "anyshape bf16", "onnxruntime _q4"]
_DECODERS += [f"llama.cpp {kind}{attention}" for kind in ("q8_0", "q4_0") for attention in ("", " flash")]
_STATIC = ["anyshape _int8", "onnxruntime _int8", "openvino _int8"]

# An engine is a program and a precision. One that starts with "_" ends the name of another file of the zoo.
ENGINES = {
    "minilm/1x128": ["anyshape", "anyshape int8", "anyshape bf16", "anyshape _int8", "onnxruntime _int8", "openvino"],
    "smollm2/step": _DECODERS,
    "smollm2/prompt": _DECODERS,
    "mobilenetv2/224x224": _STATIC,
    "resnet50/224x224": [*_STATIC, "anyshape bf16", "openvino"],
}


def _file(model, precision):
    return zoo.path(model + precision if precision.startswith("_") else model)


def _artifact(model, precision):
    return engines.artifact(f"quantized-{model}{precision}")


def _compile(model, precision):
    file, mode = _artifact(model, precision), precision if precision.isalnum() else None
    file.parent.mkdir(parents=True, exist_ok=True)
    state = _STATE if model in llama.REPOS else None
    anyshape.compile(_file(model, precision), target=engines.target(), quantize=mode, state=state).save(file)


def _anyshape(model, precision):
    return anyshape.load(_artifact(model, precision), threads=engines.THREADS)


def _onnxruntime(model, precision):
    run = engines.ENGINES["onnxruntime"]()(model + precision)
    return lambda **feeds: run(feeds)


def _openvino(model, precision):
    """At its default precision, which is bfloat16 on a processor that has it."""
    import openvino

    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": engines.THREADS}
    request = openvino.Core().compile_model(_file(model, precision), "CPU", options).create_infer_request()
    return lambda **feeds: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


_PROGRAMS = {"anyshape": _anyshape, "onnxruntime": _onnxruntime, "openvino": _openvino}


def _decoder(program, model, precision, known, new):
    """A function that gives the logits after the `new` tokens, which follow the `known` ones."""
    if program == "llama.cpp":
        return llama.continuation(model, precision.split()[0], known, new, flash_attention="flash" in precision)

    def feeds(ids, start):
        end = start + len(ids)
        positions = np.arange(start, end)[None]
        return {"input_ids": ids[None], "attention_mask": np.ones((1, end), np.int64), "position_ids": positions}

    loaded, later = _PROGRAMS[program](model, precision), feeds(new, len(known))
    cache = {name: x for name, x in workloads.decoder_step(30, 3, 1, 0).items() if name.startswith("past.")}
    if program == "onnxruntime":
        if len(known):
            cache = dict(zip(cache, loaded(**feeds(known, 0), **cache)[1:], strict=True))
        return lambda: loaded(**later, **cache)[0]
    session = loaded.session()
    session.state.update(cache)
    if len(known):
        session(**feeds(known, 0))

    def step():
        session.truncate(len(known))
        return session(**later)[0]

    return step


def _load(workload, engine):
    (model, _, case), (program, _, precision) = workload.partition("/"), engine.partition(" ")
    if model in llama.REPOS:
        from benchmarks import quantization_quality as quality

        ids = np.array(quality.tokenizer(llama.REPOS[model]).encode(quality.passages()[0]).ids)
        start, end = (_PROMPT, _PROMPT + 1) if case == "step" else (0, _PROMPT)
        return _decoder(program, model, precision, ids[:start], ids[start:end])
    feeds = workloads.tokens(1, 128) if model == "minilm" else workloads.picture()
    call = functools.partial(_PROGRAMS[program](model, precision), **feeds)
    return lambda: call()[0]


def _serve(pipe, workload, engine):
    call = _load(workload, engine)
    pipe.send(np.array(call()).ravel())
    turns.answer(pipe, functools.partial(turns.median, call))


def measure(workload, names, rounds, seconds):
    """Each engine's output, and its median in each of the interleaved rounds."""
    pipes = {name: turns.start(_serve, workload, name) for name in names}
    outputs = {name: pipe.recv() for name, pipe in pipes.items()}
    return outputs, turns.take(pipes, rounds, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("chosen", nargs="*", default=list(ENGINES), metavar="WORKLOAD")
    parser.add_argument("--target", default="host")
    parser.add_argument("--without", nargs="+", default=[], metavar="ENGINE")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each engine in each round")
    parser.add_argument("--reuse", action="store_true", help="keep the artifacts of an earlier run")
    parser.add_argument("--compile-only", action="store_true", help="make the artifacts, and time nothing")
    options = parser.parse_args()
    os.environ["ANYSHAPE_BENCH_TARGET"] = options.target
    chosen = {name: [e for e in ENGINES[name] if e not in options.without] for name in options.chosen}
    pairs = [(name.partition("/")[0], *engine.partition(" ")[::2]) for name in chosen for engine in chosen[name]]
    for model, program, precision in dict.fromkeys(pairs):
        if program == "llama.cpp":
            llama.path(model, precision.split()[0])
        elif program != "anyshape":
            _file(model, precision)
        elif not (options.reuse and _artifact(model, precision).exists()):
            _compile(model, precision)
    if options.compile_only:
        return
    print("| Workload | Engine | Lowest median, ms | Middle one, ms | Distance from the first |\n|---|---|--:|--:|--:|")
    for workload, names in chosen.items():
        outputs, medians = measure(workload, names, options.rounds, options.seconds)
        for name in names:
            distance = np.linalg.norm(outputs[name] - outputs[names[0]]) / np.linalg.norm(outputs[names[0]])
            times = (f"{1e3 * statistic(medians[name]):.3g}" for statistic in (min, statistics.median))
            print(f"| {workload} | {name} | {' | '.join(times)} | {distance:.2g} |", flush=True)


if __name__ == "__main__":
    main()
