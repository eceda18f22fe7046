import pytest

import anyshape
from tests.cases.replay import folders, replay


@pytest.mark.parametrize("folder", folders("mlir"))
def test_case(folder):
    replay(anyshape.compile(folder / "model.mlir"), folder)
