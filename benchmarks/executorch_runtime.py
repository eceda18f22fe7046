"""MiniLM, exported by ExecuTorch with a dynamic length, on anyshape and on the ExecuTorch runtime.

    python -m benchmarks.executorch_runtime [--threads 2] [--lengths 16 128] [--seconds 2]

anyshape compiles the portable program. The runtime runs that program, and one lowered to XNNPACK.
Needs torch, transformers and executorch. The two programs are exported once, to the zoo's folder.
"""

import argparse
from functools import partial

import numpy as np
import torch

import anyshape
from benchmarks import turns
from benchmarks.zoo import HOME

PROGRAMS = {"portable": HOME / "minilm.pte", "xnnpack": HOME / "minilm_xnnpack.pte"}
LONGEST = 256


class Encoder(torch.nn.Module):
    def __init__(self):
        import transformers

        super().__init__()
        self.model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state


def sentence(length):
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return ids, np.ones_like(ids)


def export_programs():
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    HOME.mkdir(parents=True, exist_ok=True)
    axes = {1: torch.export.Dim("seq", min=2, max=LONGEST)}
    example = tuple(map(torch.from_numpy, sentence(LONGEST)))
    for name, partitioners in (("portable", []), ("xnnpack", [XnnpackPartitioner()])):
        if not PROGRAMS[name].exists():
            with torch.no_grad():
                exported = torch.export.export(Encoder(), example, dynamic_shapes=(axes, axes))
            lowered = to_edge_transform_and_lower(exported, partitioner=partitioners)
            PROGRAMS[name].write_bytes(lowered.to_executorch().buffer)


def engines(threads):
    from executorch.extension.pybindings import portable_lib

    portable_lib._unsafe_reset_threadpool(threads)

    def runtime(path):
        module = portable_lib._load_for_executorch(str(path))
        return lambda *arrays: module.forward([torch.from_numpy(x) for x in arrays])[0].numpy()

    artifact = HOME / "minilm_pte.anyshape"
    anyshape.compile(PROGRAMS["portable"]).save(artifact)
    model = anyshape.load(artifact, threads=threads)
    return {"anyshape": lambda *arrays: model(*arrays)[0], **{name: runtime(p) for name, p in PROGRAMS.items()}}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--lengths", type=int, nargs="+", default=[16, 128])
    parser.add_argument("--seconds", type=float, default=0.4, help="of each engine in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if not all(path.exists() for path in PROGRAMS.values()):
        export_programs()
    runs = engines(options.threads)
    print(f"| Length | {' | '.join(f'{name} (ms)' for name in runs)} | Largest difference |\n{'|---' * 5}|")
    for length in options.lengths:
        inputs = sentence(length)
        ours, *theirs = (run(*inputs) for run in runs.values())
        for other in theirs:
            np.testing.assert_allclose(ours, other, rtol=1e-3, atol=1e-4)
        calls = [partial(run, *inputs) for run in runs.values()]
        figures = [f"{seconds * 1e3:.2f}" for seconds in turns.lowest_medians(calls, options.rounds, options.seconds)]
        print(f"| {length} | {' | '.join(figures)} | {max(np.abs(ours - other).max() for other in theirs):.1e} |")


if __name__ == "__main__":
    main()
