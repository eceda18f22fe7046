import json

import pytest

from anyshape import builder as b
from anyshape.frontends import executorch
from tests.cases.replay import check_run, folders, interpreted, runs


@pytest.mark.parametrize("folder", [f for f in folders("pte") if f.id != "xnnpack_delegated"])
def test_case(folder):
    meta = json.loads((folder / "meta.json").read_text())
    for method, (inputs, outputs) in zip(meta["run_methods"], runs(folder), strict=True):
        if not meta["stateful"]:
            check_run(
                interpreted(executorch.load(folder / "model.pte", b.ImportOptions(method=method))), inputs, outputs
            )
