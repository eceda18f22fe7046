"""The task `embed`."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from anyshape.pipelines.base import check_text, check_texts
from anyshape.pipelines.encoding import Encoder


class Embedder(Encoder):
    def embed(self, texts: str | Iterable[str], *, prompt_name: str | None = None) -> NDArray[np.float32]:
        """A vector for each text, as float32[n, d]; or float32[d] for one string.

        A long text is cut to the model's limit. `prompt_name` chooses one of the model's own prefixes, such as "query".
        """
        if isinstance(texts, str):
            return self.embed([check_text(texts, "the text")], prompt_name=prompt_name)[0]
        prompt = self._prompt(prompt_name)
        return self._rows([prompt + text for text in check_texts(texts, "texts")], self._length(prompt))

    def _length(self, prompt: str) -> int:
        """The prompt's tokens, with those that start a text but not the one that ends it."""
        if not prompt:
            return 0
        encoding = self.tokenizer.encode(prompt)
        return len(encoding) - sum(encoding.special_tokens_mask[-1:])
