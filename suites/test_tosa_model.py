"""ResNet-50, converted to TOSA by torch-mlir, against the same network through ONNX."""

import numpy as np

import anyshape
from benchmarks import torch_models, workloads, zoo


def test_resnet50():
    feeds = workloads.picture()
    (expected,) = anyshape.compile(zoo.path("resnet50"))(**feeds)
    (logits,) = anyshape.compile(torch_models.tosa("resnet50"))(*feeds.values())
    assert np.linalg.norm(logits - expected) <= 1e-4 * np.linalg.norm(expected)
