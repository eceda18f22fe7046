"""Threads, forks, signals and long runs. Whatever measures the process runs in a fresh one."""

import multiprocessing
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anyshape import AnyshapeError
from anyshape.runtime import native
from tests.models import model

PRELUDE = """
import os, resource, signal, sys, threading, time
import numpy as np
import anyshape

path = sys.argv[1]
model = anyshape.load(path, threads=2)

def megabytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def in_fresh_process(name, script, tmp_path):
    model(name).save(tmp_path / "m.anyshape")
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), tmp_path / "m.anyshape"]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, done.stderr


def rows(seed):
    generator = np.random.default_rng(seed)
    return generator.standard_normal(generator.integers(1, 400, 2), np.float32)


def test_eight_threads_match_serial_calls_bit_for_bit():
    inputs = list(map(rows, range(64)))
    expected = [model("rows").with_threads(1)(x)[0] for x in inputs]
    models = [model("rows").with_threads(n) for n in (2, 3, 7)]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda i: models[i % 3](inputs[i % 64])[0], range(256))
        for i, result in enumerate(results):
            np.testing.assert_array_equal(result, expected[i % 64])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_calls_works():
    x, stop = np.tile(rows(1), (2, 2)), threading.Event()
    (expected,) = model("rows")(x)

    def keep_calling():
        while not stop.is_set():
            model("rows")(x)

    def child():
        same = np.array_equal(model("rows")(x)[0], expected)
        os._exit(0 if same and len(os.listdir("/proc/self/task")) == 2 else 1)

    caller = threading.Thread(target=keep_calling)
    caller.start()
    try:
        for _ in range(10):
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(60)
            assert process.exitcode == 0
    finally:
        stop.set()
        caller.join()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_session_that_was_in_use_at_a_fork_says_so():
    busy, idle = model("decoder").session(), model("decoder").session()

    def child():
        idle.reset()
        with pytest.raises(AnyshapeError, match="forked"):
            busy.reset()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    with busy._store.lock:
        process.start()
    process.join(60)
    assert process.exitcode == 0
    busy.reset()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_model_goes_to_worker_processes(method):
    inputs = list(map(rows, range(3)))
    with multiprocessing.get_context(method).Pool(1) as pool:
        for x, (result,) in zip(inputs, pool.map(model("rows"), inputs), strict=True):
            np.testing.assert_array_equal(result, model("rows")(x)[0])


@pytest.mark.footprint
def test_memory_is_flat_over_100_000_calls(tmp_path):
    script = """
        ids, mask = np.ones((1, 4000), np.int64), np.ones((1, 4000), np.float32)
        bad = ids * 9
        for i in range(100_000):
            n = 1 + i * 7919 % 4000
            try:
                model((bad if i % 7 == 0 else ids)[:, :n], mask[:, : n + (i % 11 == 0)])
            except anyshape.InvalidInput:
                pass
            if i == 5000:
                before = megabytes()
        assert megabytes() - before < 1, megabytes() - before
    """
    in_fresh_process("lookup", script, tmp_path)


@pytest.mark.footprint
def test_memory_is_flat_over_1000_loads_and_sessions(tmp_path):
    script = """
        def held():
            return megabytes(), len(os.listdir("/proc/self/fd")), len(open("/proc/self/maps").readlines())

        keys = np.ones((1, 2, 1000, 3), np.float32)
        for i in range(1050):
            anyshape.load(path).session()(keys, 0)
            if i == 50:
                before = held()
        assert np.all(np.subtract(held(), before) < [2, 1, 10]), (before, held())
    """
    in_fresh_process("decoder", script, tmp_path)


def test_a_second_import_of_the_package_loads_the_right_code(tmp_path):
    model("count").save(tmp_path / "m.anyshape.other")
    script = """
        for name in [name for name in sys.modules if name.startswith("anyshape")]:
            del sys.modules[name]
        import anyshape
        assert anyshape.load(path + ".other")(1, 0)[0] == 1
    """
    in_fresh_process("rows", script, tmp_path)


@pytest.mark.footprint
def test_steady_calls_cause_no_page_faults_and_workspace_is_released(tmp_path):
    script = """
        x = np.ones((4000, 2000), np.float32)
        before = megabytes()
        for warm in range(2):
            faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for n in (10, 4000, 500, 2000):
                model(x[:n])
        assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 20
        assert megabytes() - before > 25
        assert model.release_workspace() > 25e6
        assert megabytes() - before < 3
    """
    in_fresh_process("rows", script, tmp_path)


def test_a_failed_allocation_leaves_the_model_usable(tmp_path):
    script = """
        with open("/proc/self/statm") as file:
            mapped = int(file.read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**28,) * 2)
        try:
            model([1], [1024, 1024, 1024])
        except anyshape.OutOfMemory as error:
            assert str(2**32) in str(error), error
        else:
            raise AssertionError("it fitted")
        assert model([3], [1, 1024, 1024])[0].sum() == 3 * 2**20
    """
    in_fresh_process("grow", script, tmp_path)


def test_all_models_share_one_pool_which_sleeps_when_idle(tmp_path):
    script = """
        for each in (model, anyshape.load(path, threads=2)):
            each(np.ones((500, 500), np.float32))
        assert len(os.listdir("/proc/self/task")) == 2
        time.sleep(0.1)
        before = time.process_time()
        time.sleep(0.3)
        assert time.process_time() - before < 0.02
    """
    in_fresh_process("rows", script, tmp_path)


def test_the_default_thread_count_follows_affinity(tmp_path):
    script = """
        os.environ.pop("ANYSHAPE_THREADS", None)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        assert anyshape.load(path).threads == 1
        os.environ["ANYSHAPE_THREADS"] = "3"
        assert anyshape.load(path).threads == 3
    """
    in_fresh_process("rows", script, tmp_path)


def test_ctrl_c_ends_an_endless_loop(tmp_path):
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            model(2**62, 0)
        except KeyboardInterrupt:
            assert model(1, 0)[0] == 1
        else:
            raise AssertionError("it ended")
    """
    in_fresh_process("count", script, tmp_path)


def test_threads_that_load_at_once_get_one_runtime(monkeypatch):
    """A second runtime would have threads and memory of its own, and a session's methods could straddle the two."""
    both_loading = threading.Barrier(2)

    def slow_runtime(code):
        both_loading.wait(10)
        return object()

    monkeypatch.setattr(native, "Runtime", slow_runtime)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(native.runtime, [os.urandom(8)] * 2)
    assert first is second
