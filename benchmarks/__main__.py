"""python -m benchmarks [WORKLOAD, MODEL or GROUP ...]: times each beside the peers, on a machine that is idle."""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np

import anyshape
from benchmarks import avx2, engines, report, turns, workloads, zoo


def _distance(outputs, expected):
    pairs = zip(outputs, expected, strict=True)
    return max(np.linalg.norm(x - y) / (np.linalg.norm(y) or 1) if x.shape == y.shape else np.inf for x, y in pairs)


def measure(workload, names, rounds, seconds):
    """For each engine, its lowest median over interleaved rounds, or why it has none."""
    pipes, outputs, results = {}, {}, {}
    for name in names:
        turns.pause()
        pipes[name] = turns.start(engines.serve, name, workload)
        outputs[name] = pipes[name].recv()
    running = {name: pipe for name, pipe in pipes.items() if not isinstance(outputs[name], str)}
    medians = turns.take(running, rounds, seconds)
    for name in running:
        distance = float(_distance(outputs[name], outputs["onnxruntime"]))
        results[name] = {"seconds": min(medians[name]), "rounds": medians[name], "distance": distance}
        pipes[name].send(None)
        results[name] |= pipes[name].recv()
        if not distance <= workloads.tolerance(workload):
            results[name] = {"failure": f"differs by {distance:.1g}"}
    return {name: results.get(name, {"failure": "refuses it"}) for name in names}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", default=list(workloads.GROUPS))
    parser.add_argument(
        "--engines", nargs="+", default=["anyshape", "one-thread", "onnxruntime", "openvino"], choices=engines.ENGINES
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.4, help="of each engine in each round")
    parser.add_argument("--reuse", action="store_true", help="keep the artifacts of an earlier run")
    parser.add_argument("--compile-only", action="store_true", help="make the artifacts, and time nothing")
    parser.add_argument("--avx2", action="store_true", help=f"compile for {avx2.TARGET}, and hold the peers to that")
    parser.add_argument("--json", type=Path, default=Path("build/bench/results.json"))
    options = parser.parse_args()
    if options.avx2:
        os.environ["ANYSHAPE_BENCH_TARGET"] = avx2.TARGET
    chosen = [
        workload
        for group, members in workloads.GROUPS.items()
        for workload in members
        if {group, workload, workload.partition("/")[0]} & set(options.chosen)
    ]
    compiled, results = {}, {}
    if not options.compile_only:
        print(report.header(options.engines))
    for workload in chosen:
        model = workload.partition("/")[0]
        if model not in compiled and not (options.reuse and engines.artifact(model).exists()):
            source, start = zoo.path(model), time.perf_counter()
            engines.artifact(model).parent.mkdir(parents=True, exist_ok=True)
            anyshape.compile(source, target=engines.target()).save(engines.artifact(model))
            compiled[model] = time.perf_counter() - start
        if options.compile_only:
            continue
        measured = measure(workload, options.engines, options.rounds, options.seconds)
        results[workload] = {"compile_seconds": compiled.get(model), "engines": measured}
        print(report.row(workload, results[workload]), flush=True)
    if options.compile_only:
        return
    print(report.pairs(results, options.engines))
    print(report.summary(results))
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps(results, indent=1))
    options.json.with_suffix(".svg").write_text(report.chart(results))


if __name__ == "__main__":
    main()
