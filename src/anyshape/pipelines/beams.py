"""Beam search, with the scores and the stopping rules of transformers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anyshape.pipelines.batch import Batch
from anyshape.pipelines.decoding import Decoder, Row
from anyshape.pipelines.sampling import Rules, Sampling, log_softmax

_Beam = tuple[float, list[int]]
"""A score, and tokens that start with the prompt."""


def search(decoder: Decoder, prompt: Row, sampling: Sampling, rules: Rules) -> list[int]:
    """The new tokens of the best sequence that is found."""
    width = sampling.num_beams
    first, logits = decoder.start([prompt])
    batch = Batch.of([(first, 0)] * width)
    beams: dict[int, _Beam] = {0: (0.0, list(prompt.tokens))}  # By their rows in the batch.
    finished: list[_Beam] = []
    while True:
        rows, scores = list(beams), []
        for row, (score, tokens) in beams.items():
            rules.apply(own := log_softmax(logits[row]), tokens)
            own = log_softmax(own) if sampling.renormalize_logits else own
            scores.append(own + np.float32(score))
        flat = np.concatenate(scores)
        count = min(max(2, 1 + len(rules.end_tokens)) * width, len(flat))  # Enough that `width` of them go on.
        best = np.argpartition(-flat, count - 1)[:count]
        continued: list[tuple[int, _Beam]] = []
        for rank, index in enumerate(best[np.argsort(-flat[best], kind="stable")].tolist()):
            parent, token = rows[index // logits.shape[1]], index % logits.shape[1]
            score, tokens = float(flat[index]), [*beams[parent][1], token]
            if not rules.ends(tokens):
                continued.append((parent, (score, tokens)))
            elif rank < width:
                finished.append((score / (len(tokens) - rules.start) ** sampling.length_penalty, tokens))
        finished = sorted(finished, key=lambda beam: -beam[0])[:width]
        if not continued or (len(finished) == width and not _may_improve(continued[0][1], finished, sampling, rules)):
            return finished[0][1][rules.start :]
        beams = _placed(batch, continued[:width])
        logits = batch.feed(np.array([beams.get(row, continued[0][1])[1][-1:] for row in range(width)], np.int64))


def _may_improve(best: _Beam, finished: list[_Beam], sampling: Sampling, rules: Rules) -> bool:
    if sampling.early_stopping is True:
        return False
    length = rules.most if sampling.early_stopping == "never" and sampling.length_penalty > 0 else len(best[1])
    return bool(best[0] / (length - rules.start) ** sampling.length_penalty > finished[-1][0])


def _placed(batch: Batch, continued: Sequence[tuple[int, _Beam]]) -> dict[int, _Beam]:
    """A beam's first child keeps its row. Each other is copied to a row that has no child."""
    free = sorted(set(range(len(batch))) - {parent for parent, _ in continued})
    beams: dict[int, _Beam] = {}
    for parent, beam in continued:
        row = free.pop() if parent in beams else parent
        if row != parent:
            batch.put(row, batch, parent, with_source=False)
        beams[row] = beam
    return beams
