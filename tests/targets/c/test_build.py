"""Building a long program in several files, on the cores that the process may use."""

import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from anyshape import builder as b
from anyshape.compilation import Compilation, Options
from anyshape.targets.c import files, program
from anyshape.targets.c.toolchain import toolchain_for
from anyshape.targets.cpu import discovery
from tests.compiled import agree, compiled
from tests.graphs import trace


@pytest.fixture
def in_several_files(monkeypatch):
    monkeypatch.setattr(program, "_WORTH_SPLITTING", 0)
    monkeypatch.setattr(files, "_KERNEL_CHARACTERS", 100)


def layers(x):
    hidden = b.tanh(b.matmul(x, b.constant(np.linspace(-1, 1, 6 * 20, dtype=np.float32).reshape(6, 20))))
    return [b.reduce("max", hidden, 0), b.reduce("add", hidden * hidden, 1), b.exp(x)]


def test_a_program_in_several_files(in_several_files):
    graph = trace(layers, "float32[n,6]")
    with Compilation(graph, Options()) as compilation:
        assert len(compilation.emit(compilation.optimize(), compilation.targets()[0]).files) > 3
    model = compiled(graph)
    for n in (0, 1, 9):
        agree(model, graph, [np.random.default_rng(n).standard_normal((n, 6), np.float32)])


@pytest.mark.parametrize("cores", [1, 2])
def test_as_many_compilers_run_as_there_are_usable_cores(cores, in_several_files, monkeypatch):
    toolchain, running, counts = toolchain_for(discovery.host().platform), set(), []
    compile_file = toolchain.compile

    def counted(*arguments, **options):
        running.add(threading.get_ident())
        time.sleep(0.05)
        counts.append(len(running))
        compile_file(*arguments, **options)
        running.remove(threading.get_ident())

    monkeypatch.setattr(toolchain, "compile", counted)
    monkeypatch.setattr(discovery, "usable_cores", lambda: cores)
    unseen = 2 + int.from_bytes(os.urandom(6)) / 2**48  # so that the cache holds none of the kernels
    compiled(
        trace(lambda x: [x * unseen, b.reduce("add", x + unseen, 0), b.reduce("max", x - unseen, 1)], "float64[n,6]")
    )
    assert max(counts) == cores


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it needs Linux's affinity")
def test_the_usable_cores_follow_the_affinity():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from anyshape.targets.registry import build_threads; print(build_threads())"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "1\n"
