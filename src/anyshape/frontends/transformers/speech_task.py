"""The recipes of the task `transcribe`: for models with Whisper's prompts, and for CTC models."""

from __future__ import annotations

from typing import Any

import torch
import transformers
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from anyshape.errors import InvalidModel, Unsupported
from anyshape.frontends.transformers import encoders
from anyshape.frontends.transformers.checkpoint import Checkpoint
from anyshape.frontends.transformers.decoders import Decoder
from anyshape.frontends.transformers.generation_task import decoding_settings
from anyshape.frontends.transformers.method import BATCH, Input, Method, Tensors
from anyshape.frontends.transformers.recipe import Recipe


def transcribe(checkpoint: Checkpoint) -> Recipe:
    if checkpoint.architecture.endswith("ForCTC"):
        return _ctc(checkpoint)
    if not checkpoint.has_class("AutoModelForSpeechSeq2Seq"):
        raise InvalidModel(f"{checkpoint.architecture or 'it'} is not a model that transcribes speech")
    return _prompted(checkpoint)


def _log_mel(samples: torch.Tensor, extractor: Any) -> torch.Tensor:
    """Whisper's features: the power in each mel band, over the eight decades below a window's greatest."""
    window = torch.hann_window(extractor.n_fft)
    spectrum = torch.stft(samples, extractor.n_fft, extractor.hop_length, window=window, return_complex=True)
    power = spectrum.real.square() + spectrum.imag.square()
    bands = power.transpose(1, 2)[:, :-1] @ torch.tensor(extractor.mel_filters, dtype=torch.float32)
    decades = bands.clamp(min=1e-10).log10().transpose(1, 2)
    return (torch.maximum(decades, decades.amax((1, 2), keepdim=True) - 8) + 4) / 4


def _prompted(checkpoint: Checkpoint) -> Recipe:
    extractor = checkpoint.load(transformers.AutoFeatureExtractor, "feature extractor")
    if not isinstance(extractor, transformers.WhisperFeatureExtractor):
        raise Unsupported(f"its features come from {type(extractor).__name__}, and only Whisper's are compiled")
    tokenizer, model = checkpoint.tokenizer(), checkpoint.model("AutoModelForSpeechSeq2Seq")
    decoder, vocabulary = Decoder(model, for_pipeline=True), tokenizer.get_vocab()
    if "<|notimestamps|>" not in vocabulary:
        raise Unsupported("its tokenizer lacks the tokens of Whisper's prompts")
    codes = {code: vocabulary[f"<|{code}|>"] for code in TO_LANGUAGE_CODE.values() if f"<|{code}|>" in vocabulary}
    language, task = _own_prompt(model, tokenizer)
    is_multilingual = getattr(model.generation_config, "is_multilingual", language != "<|notimestamps|>")
    settings = decoding_settings(decoder, tokenizer) | {
        "kind": "whisper",
        "rate": extractor.sampling_rate,
        "window": extractor.n_samples,
        "samples_per_timestamp": extractor.n_samples // model.config.max_source_positions,
        "languages": codes if is_multilingual else {},
        "language_names": TO_LANGUAGE_CODE,
        "language": language if is_multilingual else None,
        "transcribe": vocabulary.get("<|translate|>" if task in ("translate", "<|translate|>") else "<|transcribe|>"),
        "no_timestamps": vocabulary["<|notimestamps|>"],
        "no_speech": vocabulary.get("<|nospeech|>", vocabulary.get("<|nocaptions|>")),
    }
    inputs = {"samples": Input(torch.zeros(BATCH, extractor.n_samples), {0: "batch"})}
    methods = decoder.methods((inputs, lambda given: {"input_features": _log_mel(given["samples"], extractor)}))
    return Recipe(methods, settings, tokenizer.backend_tokenizer)


def _own_prompt(model: Any, tokenizer: Any) -> tuple[str | None, str | None]:
    """The language and the task that a model was tuned for. Older configurations give their tokens, by position."""
    defaults = model.generation_config
    language, task = getattr(defaults, "language", None), getattr(defaults, "task", None)
    if language or task:
        return language, task
    forced = getattr(defaults, "forced_decoder_ids", None) or getattr(model.config, "forced_decoder_ids", None) or ()
    tokens = {place: tokenizer.convert_ids_to_tokens(token) for place, token in forced if token is not None}
    return tokens.get(1), tokens.get(2)


def _ctc(checkpoint: Checkpoint) -> Recipe:
    extractor = checkpoint.load(transformers.AutoFeatureExtractor, "feature extractor")
    tokenizer = checkpoint.load(transformers.AutoTokenizer, "tokenizer")
    if not isinstance(extractor, transformers.Wav2Vec2FeatureExtractor) or not hasattr(
        tokenizer, "word_delimiter_token"
    ):
        raise Unsupported("a CTC model is supported only if it reads the waveform, and gives characters")
    model = checkpoint.model("AutoModelForCTC", unused="masked_spec_embed")

    def likeliest(given: Tensors) -> Tensors:
        samples = given["input_values"]
        if extractor.do_normalize:
            centred = samples - samples.mean(1, keepdim=True)
            samples = centred / (centred.square().mean(1, keepdim=True) + 1e-7).sqrt()
        return {"tokens": encoders.run(model, {"input_values": samples})["logits"].argmax(-1)}

    spelling = {tokenizer.word_delimiter_token: " ", tokenizer.pad_token: ""}
    characters = [spelling.get(x, x) for x in tokenizer.convert_ids_to_tokens(range(model.config.vocab_size))]
    settings = {
        "kind": "ctc",
        "rate": extractor.sampling_rate,
        "samples_per_frame": model.config.inputs_to_logits_ratio,
        "characters": [x.lower() if tokenizer.do_lower_case else x for x in characters],
    }
    return Recipe({"forward": Method(model, likeliest, encoders.main_inputs(model))}, settings)
