import pytest

from anyshape.frontends.onnx import load
from tests.cases.replay import folders, interpreted, replay


@pytest.mark.parametrize("folder", folders("onnx"))
def test_interpreted(folder):
    replay(interpreted(load(folder / "model.onnxtxt")), folder)
