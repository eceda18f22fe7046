"""Runs a model that gives a row of numbers for each text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape.errors import InvalidInput
from anyshape.pipelines import long_texts
from anyshape.pipelines.base import Pipeline
from anyshape.pipelines.grouping import by_length
from anyshape.support.progress import Progress

_LEAST_TOKENS = 4
"""A model's trace may refuse fewer, where it takes a slice of them."""


class Encoder(Pipeline):
    def _prompt(self, name: str | None) -> str:
        prompts = self._settings.get("prompts", {})
        if name is None:
            return prompts.get(self._settings.get("default_prompt")) or ""
        if name not in prompts:
            known = ", ".join(map(repr, prompts)) or "none"
            raise InvalidInput(f"the model has no prompt {name!r}; the known ones are: {known}")
        return prompts[name] or ""

    def _rows(self, texts: Sequence[long_texts.Text], prompt_length: int = 0) -> NDArray[np.float32]:
        """A row for each text or pair, in their order. A text with no tokens at all gets zeros."""
        rows = np.zeros((len(texts), self._settings["width"]), np.float32)
        done = 0
        with Progress(self._progress) as progress:
            for batch in long_texts.batches(self.tokenizer, texts):
                start, encodings = done, self.tokenizer.encode_batch_fast(batch)
                for group in by_length(list(map(len, encodings)), pads=self._settings["pads"]):
                    progress.stage(f"{done:,} of {len(texts):,} texts")
                    done += len(group)
                    if group := [index for index in group if len(encodings[index])]:
                        rows[np.add(group, start)] = self._run([encodings[index] for index in group], prompt_length)
        return rows

    def _run(self, encodings: list[Any], prompt_length: int) -> NDArray[np.float32]:
        """A model may refuse a mix of texts that it takes one by one, as with unequal numbers of end tokens."""
        try:
            return self._run_together(encodings, prompt_length)
        except InvalidInput:
            if len(encodings) == 1:
                raise
        return np.concatenate([self._run_together([encoding], prompt_length) for encoding in encodings])

    def _run_together(self, encodings: list[Any], prompt_length: int) -> NDArray[np.float32]:
        """The first encoding is the longest."""
        length = max(len(encodings[0]), _LEAST_TOKENS if self._settings["pads"] else 0)
        ids = np.full((len(encodings), length), self._settings["pad"], np.int64)
        mask, types = np.zeros_like(ids), np.zeros_like(ids)
        for row, encoding in enumerate(encodings):
            end = len(encoding)
            ids[row, :end], mask[row, :end], types[row, :end] = encoding.ids, 1, encoding.type_ids
        inputs: dict[str, NDArray[np.int64]] = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        inputs["prompt_length"] = np.full(len(ids), prompt_length, np.int64)
        return self.model(*(inputs[name] for name in self.model.input_names))[0]
