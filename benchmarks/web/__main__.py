"""python -m benchmarks.web [MODEL ...]: times WebAssembly modules in Chromium, beside onnxruntime-web."""

import argparse
import shutil
import statistics
import time
from pathlib import Path

import onnxruntime

import anyshape
from benchmarks import turns, workloads, zoo
from benchmarks.web.browser import PACKAGES, chromium, serving

WORKLOADS = [
    "minilm/1x128",
    "minilm_int8/1x128",
    "silero/chunk",
    "ocr_det/736x960",
    "ocr_rec/48x320",
    "ocr_cls/6x48x192",
]
OURS, PLAIN, PEER = "anyshape", "plain-simd", "onnxruntime-web"
SITE = Path("build/bench/web")


def _listed(model, tensors):
    """Writes each tensor to a file, and describes them for the page."""
    described = []
    for name, array in tensors.items():
        array.tofile(SITE / (file := f"{model}-{name.encode().hex()}.bin"))
        described.append({"name": name, "file": file, "dtype": array.dtype.name, "dims": list(array.shape)})
    return described


def _link(name, target):
    (SITE / name).unlink(missing_ok=True)
    (SITE / name).symlink_to(target)


def prepare(workload, reuse):
    """The page's job. The expected outputs are those of the native ONNX Runtime."""
    model, (feeds,) = workload.partition("/")[0], workloads.WORKLOADS[workload]()
    if not (reuse and (SITE / f"{model}.mjs").exists()):
        anyshape.export_wasm(zoo.path(model), SITE, name=model)
    _link(f"{model}.onnx", zoo.path(model))
    session = onnxruntime.InferenceSession(zoo.path(model))
    expected = dict(zip([port.name for port in session.get_outputs()], session.run(None, feeds), strict=True))
    return {"model": model, "inputs": _listed(model, feeds), "outputs": _listed(model, expected)}


def _start(browser, address, workload, job):
    """A page with its own process and an empty cache, and the time to its first result."""
    page = browser.new_page()
    page.goto(address)
    time.sleep(0.36)  # The page's process is still starting.
    first, distance = page.evaluate("async (job) => (await import('./page.mjs')).start(job)", job)
    assert distance <= workloads.tolerance(workload), f"{job['engine']} differs by {distance:.1g} on {workload}"
    return page, first


def measure(browser, address, workload, job, options):
    """For each engine: its lowest median over interleaved rounds, and the median time to a first result."""
    pages, firsts, medians = {}, {name: [] for name in options.engines}, {name: [] for name in options.engines}
    for name in options.engines * options.starts:
        if name in pages:
            pages[name].close()
        pages[name], first = _start(browser, address, workload, job | {"engine": name})
        firsts[name].append(first)
    for name in options.engines * options.rounds:
        turns.pause()
        medians[name].append(pages[name].evaluate("async (ms) => (await import('./page.mjs')).time(ms)", options.ms))
    for page in pages.values():
        page.close()
    return {name: (min(medians[name]), statistics.median(firsts[name])) for name in options.engines}


def _code_bytes(model):
    """What a browser fetches: the ES module, and the larger of the two WebAssembly files."""
    mjs, *either = ((SITE / f"{model}.{suffix}").stat().st_size for suffix in ("mjs", "wasm", "relaxed.wasm"))
    return mjs + max(either)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--engines", nargs="+", default=[OURS, PLAIN, PEER], choices=[OURS, PLAIN, PEER])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--starts", type=int, default=3, help="fresh pages, for the time to a first result")
    parser.add_argument("--ms", type=float, default=400, help="of each engine in each round")
    parser.add_argument("--reuse", action="store_true", help="keep the modules of an earlier run")
    parser.add_argument("--compile-only", action="store_true", help="make the modules, and time nothing")
    options = parser.parse_args()
    SITE.mkdir(parents=True, exist_ok=True)
    (SITE / "index.html").write_text("<!doctype html><title>anyshape</title>")
    shutil.copy(Path(__file__).with_name("page.mjs"), SITE)
    _link("ort", PACKAGES / "onnxruntime-web" / "dist")
    chosen = [name for name in WORKLOADS if not options.models or name.partition("/")[0] in options.models]
    jobs = {workload: prepare(workload, options.reuse) for workload in chosen}
    if options.compile_only:
        return
    titles = [
        "Workload",
        "Threads",
        *(f"{name}, ms" for name in options.engines),
        "Ratio",
        "First result, ms",
        "Code, KB",
    ]
    print(f"| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}")
    ratios = []
    with serving(SITE) as address, chromium() as browser:
        for workload, job in jobs.items():
            for threads in options.threads:
                results = measure(browser, address, workload, job | {"threads": threads}, options)
                (ours, our_first), (theirs, their_first) = results[OURS], results.get(PEER, results[OURS])
                ratios.append(theirs / ours)
                cells = [workload, threads, *(f"{ms:.3g}" if ms < 100 else f"{ms:.0f}" for ms, _ in results.values())]
                cells += [f"**{ratios[-1]:.2f}x**", f"{our_first:.0f} / {their_first:.0f}"]
                print(f"| {' | '.join(map(str, cells))} | {_code_bytes(job['model']) / 1e3:.0f} |", flush=True)
        mean = statistics.geometric_mean(ratios)
        print(f"\ngeometric mean {mean:.2f}x, least {min(ratios):.2f}x, in Chromium {browser.version}")


if __name__ == "__main__":
    main()
