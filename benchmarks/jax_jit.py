"""python -m benchmarks.jax_jit [NETWORK ...]: times Flax and Keras models beside `jax.jit`, on a machine that is idle.

Each is timed at its usual size, and then from its function to one answer at each of its sizes, compiles included.
"""

import argparse
import os
import time
from functools import partial

import numpy as np

import anyshape
from benchmarks import turns
from benchmarks.engines import THREADS


def _ours(network):
    model = anyshape.compile(network.exported(), threads=THREADS)
    return lambda x: model(x)[0]


def _theirs(network):
    import jax

    jitted = jax.jit(network.function)
    return lambda x: np.asarray(jitted(x))


def measure(name, network, rounds, seconds):
    """Prints each engine's lowest median over interleaved rounds, and its time for all the sizes."""
    inputs, engines, answers, totals = [network.sample(size) for size in network.sizes], [], [], []
    for prepare in (_ours, _theirs):
        start = time.perf_counter()
        engines.append(prepare(network))
        answers.append([engines[-1](x) for x in inputs])
        totals.append(time.perf_counter() - start)
    for got, wanted in zip(*answers, strict=True):
        assert np.linalg.norm(got - wanted) <= 1e-3 * np.linalg.norm(wanted)
    mine, peer = turns.lowest_medians([partial(run, inputs[0]) for run in engines], rounds, seconds)
    times = f"{mine * 1e3:.1f} | {peer * 1e3:.1f} | {peer / mine:.2f}"
    print(f"| {name} | {times} | {len(inputs)} | {totals[0]:.1f} | {totals[1]:.1f} |", flush=True)


def main():
    # XLA sizes its pool by the processors that it may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    from benchmarks.jax_models import NETWORKS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", default=list(NETWORKS), metavar="NETWORK", help=", ".join(NETWORKS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each engine in each round")
    options = parser.parse_args()
    print("| Network | anyshape, ms | `jax.jit`, ms | Ratio | Sizes | All sizes: anyshape, s | `jax.jit`, s |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in options.chosen:
        measure(name, NETWORKS[name](), options.rounds, options.seconds)


if __name__ == "__main__":
    main()
