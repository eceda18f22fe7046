"""Keeps a compiled model in the cache, for other processes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from anyshape.errors import InvalidModel
from anyshape.runtime.model import Model, load
from anyshape.support import cache


def key_of(*parts: str) -> str:
    """`parts` tell apart the sources, the options and the machines. This adds the compilers."""
    return cache.digest(cache.release(), os.environ.get("ANYSHAPE_CC", ""), *parts) + ".anyshape"


def found_or_made(keys: Sequence[str], make: Callable[[], Model], threads: int | None) -> Model:
    """The model under any of the keys, or else a new one, which is kept under the last if the cache has room."""
    for found in filter(None, map(cache.MODELS.find, keys)):
        with contextlib.suppress(InvalidModel, OSError):  # It is damaged, or has just been evicted.
            return load(found, threads)
    model = make()
    with contextlib.suppress(cache.CannotStore):
        cache.MODELS.put(keys[-1], lambda path: _store(model, path))
    return model


def _store(model: Model, path: Path) -> None:
    """Loading does not check the weights, so they must reach the disk before the file gets its name."""
    with path.open("wb") as file:
        file.write(model._artifact.memory)
        file.flush()
        os.fsync(file.fileno())
