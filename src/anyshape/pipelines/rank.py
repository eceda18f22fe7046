"""The task `rank`."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from anyshape.pipelines.base import check_text, check_texts
from anyshape.pipelines.encoding import Encoder


class Ranker(Encoder):
    def rank(self, query: str, documents: Iterable[str]) -> NDArray[np.float32]:
        """How well each document answers the query, in the documents' order. Higher is better."""
        query = self._prompt(None) + check_text(query, "the query")
        return self._rows([(query, document) for document in check_texts(documents, "documents")])[:, 0]
