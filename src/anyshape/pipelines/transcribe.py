"""The task `transcribe`."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.pipelines import audio as recordings
from anyshape.pipelines.audio import Samples
from anyshape.pipelines.base import Pipeline
from anyshape.support.progress import Progress

_RECORDINGS_AT_ONCE = 8
_SILENT = 1e-4
"""A few steps of 16-bit audio, as dither has. Models make up words for silence, so it is not shown to them."""


def is_silent(samples: Samples) -> bool:
    return len(samples) == 0 or bool(np.ptp(samples) < 2 * _SILENT)


class Transcriber(Pipeline):
    """A subclass holds the conventions of one kind of model."""

    def transcribe(self, audio: Any, language: str | None = None, *, rate: float | None = None) -> Any:
        """The words of a recording, or a list of texts for a list of recordings.

        Args:
            audio: a file (a path, its bytes, or an open file), or an array of samples.
            language: a code or a name, such as "de" or "German". By default it is the model's own, or is detected.
            rate: the samples a second of an array. A file states its own.
        """
        is_one = recordings.is_one_recording(audio)
        given = [audio] if is_one else list(audio)
        texts: list[str] = []
        with Progress(self._progress) as progress:
            for start in range(0, len(given), _RECORDINGS_AT_ONCE):
                some = [recordings.read(x, rate, self._settings["rate"]) for x in given[start:][:_RECORDINGS_AT_ONCE]]
                done = "" if is_one else f"{start:,} of {len(given):,} recordings, and "
                texts += self._texts(
                    some, language, lambda seconds, done=done: progress.stage(f"{done}{seconds} s of audio")
                )
        return texts[0] if is_one else texts

    def _texts(self, recordings: list[Samples], language: str | None, report: Any) -> list[str]:
        """`report` takes the seconds of audio that are done."""
        raise NotImplementedError
