"""Whisper's conventions: its prompt, its windows of 30 seconds, and the timestamps that join them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape.errors import InvalidInput
from anyshape.pipelines.audio import Samples
from anyshape.pipelines.batch import Logits
from anyshape.pipelines.decoding import Decoder
from anyshape.pipelines.sampling import likeliest, log_softmax
from anyshape.pipelines.transcribe import Transcriber, is_silent
from anyshape.runtime.model import Model

_NO_SPEECH, _UNSURE = 0.6, -1.0
"""Whisper's own test for a window without words: the probability of that token, and the text's mean log-probability."""


class _Window:
    """The row of one window. Its prompt is chosen a token at a time, since the language is the model's first answer."""

    def __init__(self, settings: dict[str, Any], samples: Samples, language: int | None, timed: bool) -> None:
        self._settings, self._defaults, self._timed = settings, settings["defaults"], timed
        self._first_time, self._end = settings["no_timestamps"] + 1, int(np.ravel(self._defaults["eos_token_id"])[0])
        self.length, self.language, self.finished = len(samples), language, is_silent(samples)
        self.source: NDArray[Any] | None = np.pad(samples, (0, settings["window"] - len(samples)))
        self.tokens = [self._defaults["decoder_start_token_id"]]
        self._prompt = list(self.tokens)
        self._doubted, self._log_probabilities = False, list[float]()

    def advance(self, logits: Logits) -> None:
        if len(self.tokens) == 1:
            self._begin(logits)
        if len(self.tokens) < len(self._prompt):
            self.tokens.append(self._prompt[len(self.tokens)])
            return
        new = self.tokens[len(self._prompt) :]
        logits[self._defaults.get("suppress_tokens") or []] = -np.inf
        if not new:
            logits[self._defaults.get("begin_suppress_tokens") or []] = -np.inf
        if self._timed:
            self._order_timestamps(logits, new)
        self.tokens.append(token := likeliest(logits))
        if self._doubted:
            self._log_probabilities.append(float(log_softmax(logits)[token]))
        self.finished = token == self._end or len(self.tokens) >= self._settings["context"]

    def _begin(self, logits: Logits) -> None:
        settings = self._settings
        if languages := list(settings["languages"].values()):
            self.language = self.language or languages[likeliest(logits[languages])]
            self._prompt += [self.language, settings["transcribe"]]
        if not self._timed:
            self._prompt.append(settings["no_timestamps"])
        if settings["no_speech"] is not None:
            self._doubted = bool(log_softmax(logits)[settings["no_speech"]] > np.log(_NO_SPEECH))

    def _order_timestamps(self, logits: Logits, new: list[int]) -> None:
        """A segment is a timestamp, words and a later timestamp. A timestamp is due once they are likelier together."""
        first = self._first_time
        logits[self._settings["no_timestamps"]] = -np.inf
        times = [token for token in new if token >= first]
        if not new:
            logits[:first] = -np.inf
            if (latest := self._defaults.get("max_initial_timestamp_index")) is not None:
                logits[first + latest + 1 :] = -np.inf
        elif new[-1] < first:
            logits[first : times[-1] + 1] = -np.inf
        elif len(times) % 2:
            logits[first:] = -np.inf
        else:
            logits[: self._end] = logits[first : times[-1]] = -np.inf
        if np.logaddexp.reduce(logits[first:]) > logits[:first].max():
            logits[:first] = -np.inf

    @property
    def has_speech(self) -> bool:
        return len(self.tokens) > 1 and not (self._doubted and np.mean(self._log_probabilities) < _UNSURE)

    def result(self) -> tuple[list[int], int]:
        """Its words, and the samples that they cover. A segment that the window's end cuts is left to the next."""
        new = [token for token in self.tokens[len(self._prompt) :] if token != self._end] if self.has_speech else []
        is_time = [token >= self._first_time for token in new]
        joins = [index for index in range(1, len(new)) if is_time[index - 1] and is_time[index]]
        covered = self.length
        if self._timed and joins and is_time[-2:] != [False, True]:
            new = new[: joins[-1]]
            covered = (new[-1] - self._first_time) * self._settings["samples_per_timestamp"]
        return [token for token in new if token < self._end], covered


class WhisperTranscriber(Transcriber):
    def __init__(self, model: Model, settings: dict[str, Any], progress: bool | None = None) -> None:
        super().__init__(model, settings, progress)
        self._decoder = Decoder(model, settings)

    def _texts(self, recordings: list[Samples], language: str | None, report: Callable[[int], None]) -> list[str]:
        """Each round takes the next window of every recording. The first one with speech decides the language."""
        size = self._settings["window"]
        languages = [self._language_token(self._settings.get("language") if language is None else language)] * len(
            recordings
        )
        starts, words = [0] * len(recordings), [list[int]() for _ in recordings]
        while windows := {
            index: _Window(self._settings, samples[starts[index] :][:size], languages[index], len(samples) > size)
            for index, samples in enumerate(recordings)
            if starts[index] < len(samples)
        }:
            report(sum(starts) // self._settings["rate"])
            for _ in self._decoder.run(list(windows.values())):
                pass
            for index, window in windows.items():
                new, covered = window.result()
                words[index] += new
                starts[index] += covered
                languages[index] = window.language if window.has_speech else languages[index]
        return [self.tokenizer.decode(tokens).strip() for tokens in words]

    def _language_token(self, language: str | None) -> int | None:
        if language is None:
            return None
        known = self._settings["languages"] or {"en": None}
        name = str(language).lower().strip("<|>")
        for code in (self._settings["language_names"].get(name), name.replace("_", "-").partition("-")[0]):
            if code in known:
                return known[code]
        raise InvalidInput(f"the model does not know the language {language!r}; it knows: {', '.join(sorted(known))}")
