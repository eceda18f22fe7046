import pytest

from anyshape.compilation import Compilation
from anyshape.support import cache


@pytest.fixture(autouse=True)
def compiles(tmp_path, monkeypatch):
    """The compiles that a test causes. It has a cache of models to itself, and shares that of code."""
    monkeypatch.setattr(cache, "MODELS", cache.Cache(str(tmp_path / "models"), 100, 0))
    made, artifact = [], Compilation.artifact
    monkeypatch.setattr(Compilation, "artifact", lambda self: (made.append(self), artifact(self))[1])
    return made
