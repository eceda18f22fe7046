"""python -m benchmarks.callers [WORKLOAD ...]: throughput and latency of one model under several callers at once.

Each caller is a thread that calls again as soon as it has its answer. Engines take turns in rounds, each in a process
of its own, and every call of every round counts.
"""

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import anyshape
from benchmarks import engines, turns, workloads, zoo

CHOSEN = ["minilm/1x16", "minilm/1x128", "resnet50/224x224"]


def _serve(pipe, engine, folder, workload, callers):
    """For each duration received, sends the latency of every call and the time that they all took."""
    if folder:
        os.environ["ANYSHAPE_BENCH"] = folder
    calls = workloads.WORKLOADS[workload]()
    run = engines.ENGINES[engine]()(workload.partition("/")[0])

    def call_until(end):
        latencies = []
        while (start := time.perf_counter()) < end:
            run(calls[len(latencies) % len(calls)])
            latencies.append(time.perf_counter() - start)
        return latencies

    def one_round(seconds):
        start = time.perf_counter()
        latencies = np.concatenate(list(threads.map(call_until, [start + seconds] * callers)))
        return latencies, time.perf_counter() - start

    with ThreadPoolExecutor(callers) as threads:
        list(threads.map(run, calls[:1] * 2 * callers))
        pipe.send(None)
        turns.answer(pipe, one_round)


def measure(workload, contenders, callers, rounds, seconds):
    """For each contender: calls a second, the median and the 99th percentile in seconds, and the number of calls."""
    pipes = {name: turns.start(_serve, *contender, workload, callers) for name, contender in contenders.items()}
    for pipe in pipes.values():
        pipe.recv()
    results = {}
    for name, answers in turns.take(pipes, rounds, seconds).items():
        latencies, durations = zip(*answers, strict=True)
        latencies = np.concatenate(latencies)
        results[name] = (len(latencies) / sum(durations), *np.percentile(latencies, [50, 99]), len(latencies))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", default=CHOSEN)
    parser.add_argument("--callers", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=1, help="of each engine in each round")
    parser.add_argument("--reuse", action="store_true", help="keep the artifacts of an earlier run")
    parser.add_argument("--baseline", metavar="FOLDER", help="also time the artifacts that another version made there")
    options = parser.parse_args()
    contenders = {"anyshape": ("anyshape", None), "onnxruntime": ("onnxruntime", None)}
    contenders |= {"baseline": ("anyshape", options.baseline)} if options.baseline else {}
    for model in {workload.partition("/")[0] for workload in options.chosen}:
        if not (options.reuse and engines.artifact(model).exists()):
            engines.artifact(model).parent.mkdir(parents=True, exist_ok=True)
            anyshape.compile(zoo.path(model), target=engines.target()).save(engines.artifact(model))
    print("| Workload | Engine | Calls a second | Median, ms | p99, ms | Calls |\n|---|---|--:|--:|--:|--:|")
    for workload in options.chosen:
        results = measure(workload, contenders, options.callers, options.rounds, options.seconds)
        for name, (rate, median, p99, count) in results.items():
            print(f"| {workload} | {name} | {rate:.1f} | {median * 1e3:.1f} | {p99 * 1e3:.1f} | {count} |", flush=True)


if __name__ == "__main__":
    main()
