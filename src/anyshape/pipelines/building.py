"""Compiles a pipeline's model, or finds it in the cache. Only this module of the package needs the compiler."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import json
from typing import Any

from anyshape.compilation import Compilation, Options
from anyshape.errors import InvalidModel
from anyshape.formats.artifact import Artifact
from anyshape.frontends import transformers
from anyshape.pipelines.base import SETTINGS_FILE, TOKENIZER_FILE
from anyshape.runtime import cached
from anyshape.runtime.model import Model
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

        def make() -> Model:
            return Model(_artifact(repository, task, compilation), threads)

        if compilation.options.dump is not None:
            return make()
        return cached.found_or_made(_keys(repository, task, compilation), make, threads)


def _keys(repository: Repository, task: str | None, compilation: Compilation) -> list[str]:
    options = dataclasses.replace(compilation.options, progress=None)
    packages = list(map(importlib.metadata.version, transformers.PACKAGES))
    machines = [target.name for target in compilation.targets()]
    return [cached.key_of(version, str(task), repr(options), *packages, *machines) for version in repository.versions()]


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
