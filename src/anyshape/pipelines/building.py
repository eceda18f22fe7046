"""Compiles a pipeline's model, or finds it in the cache. Only this module of the package needs the compiler."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
import json
import os
from typing import Any

from anyshape.compilation import Compilation, Options
from anyshape.errors import InvalidModel
from anyshape.formats.artifact import Artifact
from anyshape.frontends import transformers
from anyshape.pipelines.base import SETTINGS_FILE, TOKENIZER_FILE
from anyshape.runtime.model import Model, load
from anyshape.support import cache
from anyshape.support.repository import Repository

_FIXED = {"shapes", "state", "outputs", "method", "fed", "example", "progress"}
"""The options of a compile that a pipeline sets itself."""


def compiled(
    repository: Repository, task: str | None, given: dict[str, Any], threads: int | None, progress: bool | None
) -> Model:
    known = [field.name for field in dataclasses.fields(Options) if field.name not in _FIXED]
    for name in given.keys() - known:
        raise InvalidModel(f"a pipeline has no option '{name}'; the known ones are: {', '.join(known)}, threads")
    transformers.check_installed()
    with Compilation(repository.name, Options(**given, progress=progress)) as compilation:
        key = _key(repository, task, compilation)
        if compilation.options.dump is None and (found := cache.MODELS.find(key)):
            with contextlib.suppress(InvalidModel, OSError):  # It is damaged, or has just been evicted.
                return load(found, threads)
        model = Model(_artifact(repository, task, compilation), threads)
        with contextlib.suppress(cache.CannotStore):
            cache.MODELS.put(key, lambda path: path.write_bytes(model._artifact.memory))
    return model


def _key(repository: Repository, task: str | None, compilation: Compilation) -> str:
    options = dataclasses.replace(compilation.options, progress=None, dump=None)
    tools = [
        cache.release(),
        os.environ.get("ANYSHAPE_CC", ""),
        *map(importlib.metadata.version, transformers.PACKAGES),
    ]
    machines = [target.name for target in compilation.targets()]
    return cache.digest(repository.version(), str(task), repr(options), *tools, *machines) + ".anyshape"


def _artifact(repository: Repository, task: str | None, compilation: Compilation) -> Artifact:
    compilation.progress.stage("loading the model")
    from anyshape.frontends.transformers.tasks import prepare

    recipe = prepare(repository, task, compilation.options.trust_remote_code)
    files = {SETTINGS_FILE: json.dumps(recipe.settings).encode()}
    if recipe.tokenizer is not None:
        files[TOKENIZER_FILE] = recipe.tokenizer.to_str().encode()
    compilation.source = recipe.methods
    del recipe  # The compilation frees the model's weights as it packs them.
    return Artifact.copied(compilation.artifact(files), f"the model from {repository.name}")
