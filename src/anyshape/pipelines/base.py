"""What the pipelines of all tasks have in common."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from anyshape.errors import InvalidInput, Unsupported
from anyshape.runtime.model import Model

if TYPE_CHECKING:
    from tokenizers import Tokenizer

SETTINGS_FILE, TOKENIZER_FILE = "pipeline.json", "tokenizer.json"


class Pipeline:
    """A compiled model with its tokenizer. Any number of threads may use it at once.

    The class of each task overrides the methods that it has.
    """

    def __init__(self, model: Model, settings: dict[str, Any], progress: bool | None = None) -> None:
        self.model, self.task = model, str(settings["task"])
        self._settings, self._progress = settings, progress

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        if TOKENIZER_FILE not in self.model.files:
            raise AttributeError("this pipeline's model gives characters, and has no tokenizer")
        tokenizer = imported("tokenizers").Tokenizer.from_buffer(self.model.files[TOKENIZER_FILE])
        tokenizer.encode_special_tokens = self._settings.get("splits_special_tokens", False)
        return tokenizer

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which `anyshape.pipeline` opens with no torch, transformers or network."""
        self.model.save(path)

    def embed(self, texts: str | Iterable[str], *, prompt_name: str | None = None) -> NDArray[np.float32]:
        raise self._cannot("embed")

    def rank(self, query: str, documents: Iterable[str]) -> NDArray[np.float32]:
        raise self._cannot("rank")

    def classify(self, texts: str | Iterable[str]) -> Any:
        raise self._cannot("classify")

    def generate(self, prompt: Any, **options: Any) -> Any:
        raise self._cannot("generate")

    def stream(self, prompt: Any, **options: Any) -> Iterator[str]:
        raise self._cannot("generate")

    def transcribe(self, audio: Any, language: str | None = None, *, rate: float | None = None) -> Any:
        raise self._cannot("transcribe")

    def _cannot(self, task: str) -> InvalidInput:
        return InvalidInput(
            f"this pipeline's task is '{self.task}', so it cannot {task}; "
            f"if the model can, make a pipeline from it with task='{task}'"
        )

    def __reduce__(self) -> Any:
        return type(self), (self.model, self._settings, self._progress)

    def __repr__(self) -> str:
        return f"<anyshape.Pipeline {self.task}>"


def imported(module: str) -> Any:
    """Each package is imported when it is first needed, so that a pipeline starts quickly."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Unsupported(f"this needs the package {error.name}: pip install 'anyshape[pipelines]'") from None


def check_text(text: Any, name: str) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"{name} must be a string, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidInput(f"{name} is not valid Unicode: character {error.start} is a lone surrogate") from None
    return str(text)


def listed(items: Any, name: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InvalidInput(f"{name} must be a list, not {type(items).__name__}")
    return list(items)


def check_texts(texts: Any, name: str) -> list[str]:
    return [check_text(text, f"{name}[{index}]") for index, text in enumerate(listed(texts, name))]
