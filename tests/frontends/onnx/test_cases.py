import pytest

import anyshape
from anyshape.frontends.onnx import load
from tests.agreement import check_agreement
from tests.cases.replay import folders, interpreted, replay


@pytest.mark.parametrize("folder", folders("onnx"))
def test_interpreted(folder):
    replay(interpreted(load(folder / "model.onnxtxt")), folder)


@pytest.mark.parametrize("folder", folders("onnx"))
def test_compiled_and_its_contract(folder):
    compiled = anyshape.compile(folder / "model.onnxtxt")
    replay(compiled, folder)
    assert check_agreement(compiled, load(folder / "model.onnxtxt"), 9, [0, 1, 2, 3, 7, 20])["refused"] >= 1
