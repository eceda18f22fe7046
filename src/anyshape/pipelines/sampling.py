"""The options of a generation, and how they turn logits into the next token."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape.errors import AnyshapeError, InvalidInput
from anyshape.pipelines.batch import Logits

_NEW_TOKENS = 256
_LEAST_TEMPERATURE = 1e-100
_COMMON_TOKENS = 2048
"""A vocabulary starts with its commonest tokens, so the best of those rule out nearly all the rest."""
_NUMBERS: dict[str, tuple[type, float, float]] = {
    "max_new_tokens": (numbers.Integral, 0, math.inf),
    "min_new_tokens": (numbers.Integral, 0, math.inf),
    "temperature": (numbers.Real, 0, 1e30),
    "top_k": (numbers.Integral, 0, math.inf),
    "top_p": (numbers.Real, 0, 1),
    "repetition_penalty": (numbers.Real, 1e-30, 1e30),
    "num_beams": (numbers.Integral, 1, 1024),
    "seed": (numbers.Integral, 0, math.inf),
    "batch_size": (numbers.Integral, 1, math.inf),
}
"""The options that a caller can give, with the type and the range of each."""
IGNORED = {
    "typical_p": 1.0,
    "top_h": None,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "sequence_bias": None,
    "guidance_scale": 1.0,
    "penalty_alpha": 0.0,
    "num_beam_groups": 1,
    "encoder_repetition_penalty": 1.0,
    "encoder_no_repeat_ngram_size": 0,
    "exponential_decay_length_penalty": None,
    "watermarking_config": None,
    "token_healing": False,
    "dola_layers": None,
    "force_words_ids": None,
    "max_time": None,
    "sanitize_control_tokens": False,
}
"""Defaults of a model that are not followed, each with the value that asks for nothing."""


@dataclass(frozen=True)
class Sampling:
    """The names and the defaults are those of `transformers.GenerationConfig`."""

    max_new_tokens: int | None = None
    min_new_tokens: int | None = None
    max_length: int | None = None
    min_length: int = 0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    bad_words_ids: Sequence[list[int]] = ()
    suppress_tokens: Sequence[int] = ()
    begin_suppress_tokens: Sequence[int] = ()
    forced_bos_token_id: int | None = None
    forced_eos_token_id: int | list[int] | None = None
    eos_token_id: int | list[int] | None = None
    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False
    renormalize_logits: bool = False

    @classmethod
    def of(cls, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Sampling:
        """A temperature of 0 means the likeliest token. Any other, or a `top_k` or `top_p`, means sampling."""
        given = {name: value for name, value in given.items() if value is not None}
        for name, value in given.items():
            _check(name, value)
        if given.get("min_new_tokens", 0) > given.get("max_new_tokens", math.inf):
            raise InvalidInput("min_new_tokens is greater than max_new_tokens")
        chosen = {name: value for name, value in defaults.items() if value is not None}
        if given.keys() & {"temperature", "top_k", "top_p"}:
            chosen |= {"do_sample": given.get("temperature") != 0, "num_beams": 1}
            chosen["temperature"] = chosen.get("temperature") or 1.0
            if chosen["do_sample"] and given.get("num_beams", 1) > 1:
                raise InvalidInput("a beam search does not sample, so it takes no temperature, top_k or top_p")
        chosen |= given
        return cls(**{field.name: chosen[field.name] for field in fields(cls) if field.name in chosen})

    @property
    def end_tokens(self) -> list[int]:
        return [] if self.eos_token_id is None else np.ravel(self.eos_token_id).tolist()


def _check(name: str, value: Any) -> None:
    if name not in _NUMBERS:
        raise InvalidInput(f"there is no option '{name}'; the known ones are: {', '.join(_NUMBERS)}, stop")
    kind, least, most = _NUMBERS[name]
    if not isinstance(value, kind) or isinstance(value, bool) or not least <= value <= most:  # type: ignore[operator]
        what = "a whole number" if kind is numbers.Integral else "a number"
        bounds = "above 0" if 0 < least < 1 else f"from {least} to {most}" if most < 1e30 else f"of at least {least}"
        raise InvalidInput(f"{name} must be {what} {bounds}, not {value!r}")


class Rules:
    """Which tokens may follow in one sequence, and when it ends. Lengths count its prompt's `start` tokens."""

    def __init__(self, sampling: Sampling, start: int, context: int | None) -> None:
        self._sampling, self.start, self.end_tokens = sampling, start, sampling.end_tokens
        self._least = sampling.min_length if sampling.min_new_tokens is None else start + sampling.min_new_tokens
        if sampling.max_new_tokens is not None:
            most = start + sampling.max_new_tokens
        elif sampling.max_length is not None and sampling.max_length > start:
            most = max(sampling.max_length, self._least)
        else:
            most = max(start + _NEW_TOKENS, self._least)
        self.most = most if context is None else min(most, context + 1)  # The last token is never fed.

    def ends(self, tokens: list[int]) -> bool:
        return len(tokens) >= self.most or (len(tokens) > self.start and tokens[-1] in self.end_tokens)

    def apply(self, logits: Logits, tokens: list[int]) -> None:
        """Changes the logits of the token that is to follow these."""
        sampling, length = self._sampling, len(tokens)
        if sampling.repetition_penalty != 1:
            seen, penalty = logits[tokens], sampling.repetition_penalty
            logits[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
        if sampling.no_repeat_ngram_size or sampling.bad_words_ids:
            sequences = self._banned_sequences(tokens)
            _ban(logits, [words[-1] for words in sequences if tokens[length + 1 - len(words) :] == words[:-1]])
        if length < self._least:
            _ban(logits, self.end_tokens)
        forced = sampling.forced_bos_token_id if length == 1 else None
        if length == self.most - 1 and sampling.forced_eos_token_id is not None:
            forced = sampling.forced_eos_token_id  # type: ignore[assignment]
        if forced is not None:
            logits[:] = -np.inf
            logits[forced] = 0
        _ban(logits, sampling.suppress_tokens)
        if length == self.start + (self.start == 1 and sampling.forced_bos_token_id is not None):
            _ban(logits, sampling.begin_suppress_tokens)

    def _banned_sequences(self, tokens: list[int]) -> list[list[int]]:
        size = self._sampling.no_repeat_ngram_size
        repeats = [tokens[first : first + size] for first in range(len(tokens) - size + 1)] if size else []
        return repeats + [
            words for words in self._sampling.bad_words_ids if words[1:] or words[0] not in self.end_tokens
        ]


def _ban(logits: Logits, tokens: Sequence[int]) -> None:
    for token in tokens:
        if token < len(logits):
            logits[token] = -np.inf


def _checked(greatest: float) -> float:
    if math.isnan(greatest):
        raise AnyshapeError("the model's logits are NaN, so its weights are damaged or its activations overflow")
    return greatest


def likeliest(logits: Logits) -> int:
    token = int(logits.argmax())
    _checked(logits.item(token))
    return token


def log_softmax(logits: Logits) -> Logits:
    shifted = logits - logits[likeliest(logits)]
    return shifted - np.log(np.exp(shifted).sum())


def _sorted(logits: Logits) -> Logits:
    rising = logits.copy()
    rising.sort()
    return rising


def _contenders(logits: Logits, count: int) -> NDArray[np.intp]:
    """Tokens among which are the `count` likeliest, and any whose logit is NaN. A count of 0 is no limit."""
    common = logits[:_COMMON_TOKENS]
    if not 0 < count < len(common):
        return np.arange(len(logits))
    return (~(logits < _sorted(common)[-count])).nonzero()[0]


def candidates(logits: Logits, sampling: Sampling) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The tokens that can be drawn, and their weights.

    A step leaves the caches cold, so the time goes by how many of NumPy's functions are called, more than by sizes.
    """
    tokens = _contenders(logits, sampling.top_k)
    own = logits[tokens]
    rising, temperature = _sorted(own), max(sampling.temperature, _LEAST_TEMPERATURE)
    greatest = _checked(rising.item(-1))

    def weights(chosen: Logits) -> NDArray[np.float64]:
        return np.exp((chosen.astype(np.float64) - greatest) / temperature)

    if 0 < sampling.top_k < len(rising):
        rising = rising[rising.searchsorted(rising[-sampling.top_k]) :]
    least = rising.item(0)
    if sampling.top_p < 1:
        totals = np.add.accumulate(weights(rising[::-1]))
        least = rising.item(-1 - totals.searchsorted(sampling.top_p * totals.item(-1)))
    if sampling.min_p:
        least = max(least, greatest + temperature * math.log(sampling.min_p))
    kept = (own >= least).nonzero()[0]
    return tokens[kept], weights(own[kept])


def draw(logits: Logits, sampling: Sampling, random: np.random.Generator) -> int:
    tokens, weights = candidates(logits, sampling)
    totals = np.add.accumulate(weights)
    return tokens.item(totals.searchsorted(random.random() * totals.item(-1), "right"))
