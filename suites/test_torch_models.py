"""Real models straight from transformers: against eager PyTorch at several shapes, and against the route by ONNX."""

import functools
from collections import Counter

import numpy as np
import pytest
import torch

import anyshape
from anyshape.compilation import Compilation, Options
from benchmarks import torch_models, zoo
from benchmarks.workloads import decoder_step, noise
from suites.test_models import padded_tokens

CALLS = {
    "minilm": lambda: [padded_tokens(*shape) for shape in ((1, 1), (1, 16), (3, 47), (2, 1), (1, 512))],
    "resnet50": lambda: [{"x": noise(n, 3, h, w)} for n, h, w in ((1, 224, 224), (2, 64, 64), (1, 97, 131))],
    "whisper_encoder": lambda: [{"x": noise(batch, 80, 3000)} for batch in (1, 2)],
    "smollm2": lambda: [decoder_step(30, 3, *step) for step in ((4, 0), (9, 0), (1, 5), (3, 17))],
}


@functools.lru_cache(1)
def graph_of(name):
    return Compilation(torch_models.program(name), Options()).read()


def assert_matches_eager(run, name):
    """Eager runs in float64: in float32 its own error, 4e-5 on SmolLM2, would use up much of the tolerance."""
    eager = torch_models.module(name).double()
    for feeds in CALLS[name]():
        wide = [x.double() if x.is_floating_point() else x for x in torch_models.tensors(feeds)]
        with torch.no_grad():
            pairs = list(zip(run(feeds), eager(*wide), strict=True))
        for ours, theirs in (map(np.asarray, pair) for pair in pairs):
            assert (ours.dtype, ours.shape) == (np.float32, theirs.shape)
            assert np.linalg.norm(ours - theirs) <= 1e-4 * np.linalg.norm(theirs), ours.shape


@pytest.fixture(scope="module", params=CALLS)
def name(request):
    return request.param


def test_matches_eager(name):
    model = anyshape.compile(graph_of(name))
    assert_matches_eager(lambda feeds: model(*feeds.values()), name)


def launches(source):
    compilation = Compilation(source, Options())
    code = compilation.emit(compilation.optimize(), compilation.targets()[0])
    return Counter(launch["name"] for launch in code.launches)


def test_reaches_the_same_routines_as_onnx(name):
    ours, theirs = launches(graph_of(name)), launches(zoo.path(name))
    print(name, ours, theirs, sep="\n")
    routines = [key for key in ours | theirs if key.startswith(("matmul", "conv", "attention"))]
    assert routines
    assert [ours[key] for key in routines] == [theirs[key] for key in routines], routines


@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_as_a_backend_of_torch_compile(name):
    from anyshape.dynamo import backend

    function = torch.compile(torch_models.module(name), backend=backend, dynamic=True)
    assert_matches_eager(lambda feeds: function(*torch_models.tensors(feeds)), name)
