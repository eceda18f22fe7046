import pytest

import anyshape
from anyshape.frontends.onnx import load
from tests.cases.replay import folders, interpreted, replay


@pytest.mark.parametrize("folder", folders("onnx"))
def test_interpreted(folder):
    replay(interpreted(load(folder / "model.onnxtxt")), folder)


@pytest.mark.parametrize("folder", folders("onnx"))
def test_compiled(folder):
    replay(anyshape.compile(folder / "model.onnxtxt"), folder)
