import os

import pytest
from hypothesis import settings

from anyshape.support import cache

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_models_from_other_runs(tmp_path_factory):
    """A run, with its subprocesses, has a cache of models to itself. It shares that of code, which is slow to fill."""
    root = tmp_path_factory.mktemp("cache")
    (root / cache.CODE.name).symlink_to(cache.CODE.folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANYSHAPE_CACHE", str(root))
        yield
