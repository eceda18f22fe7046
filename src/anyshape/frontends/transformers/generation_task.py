"""The recipe of the task `generate`."""

from __future__ import annotations

from typing import Any

from anyshape.errors import InvalidModel
from anyshape.frontends.transformers import encoders
from anyshape.frontends.transformers.checkpoint import Checkpoint
from anyshape.frontends.transformers.decoders import Decoder
from anyshape.frontends.transformers.recipe import Recipe


def generate(checkpoint: Checkpoint) -> Recipe:
    auto = "AutoModelForSeq2SeqLM" if checkpoint.config.is_encoder_decoder else "AutoModelForCausalLM"
    if not checkpoint.has_class(auto) or checkpoint.architecture.endswith("ForMaskedLM"):
        raise InvalidModel(f"{checkpoint.architecture or 'it'} is not a model that generates text from text")
    tokenizer, model = checkpoint.tokenizer(), checkpoint.model(auto)
    decoder = Decoder(model, for_pipeline=True)
    template = tokenizer.chat_template
    # transformers never tidies the spaces of a BPE tokenizer, whose text is exact.
    is_exact = type(tokenizer.backend_tokenizer.model).__name__ == "BPE"
    settings: dict[str, Any] = decoding_settings(decoder, tokenizer) | {
        "chat_template": template.get("default") if isinstance(template, dict) else template,
        "special_tokens": {name: str(token) for name, token in tokenizer.special_tokens_map.items()},
        "tidies_spaces": bool(tokenizer.clean_up_tokenization_spaces) and not is_exact,
    }
    if getattr(tokenizer, "sanitize_control_tokens", False):
        settings["defaults"]["sanitize_control_tokens"] = True  # So that the pipeline warns that it does not.
    return Recipe(decoder.methods(), settings, tokenizer.backend_tokenizer)


def decoding_settings(decoder: Decoder, tokenizer: Any) -> dict[str, Any]:
    """What `pipelines/decoding.py` needs to know of the model, and the model's own defaults."""
    model = decoder.model
    defaults = model.generation_config.to_diff_dict()
    pad = encoders.pad_token(defaults.get("pad_token_id"), tokenizer)
    pads = decoder.ignores_padding()
    return {
        "defaults": defaults,
        "context": _context(model),
        "pad": pad,
        "pads_cache": pads,
        "pads_prompts": decoder.ignores_source_padding(pad)
        if decoder.has_encoder
        else pads and not decoder.is_recurrent,
    }


def _context(model: Any) -> int | None:
    """LongRoPE changes its frequencies for all positions once there are more than it was trained on.

    Every key in the cache would then be wrong, so the context ends there.
    """
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    kinds = [kind for kind in (rope, *rope.values()) if isinstance(kind, dict)]  # It may be given by kind of layer.
    limits = [kind["original_max_position_embeddings"] for kind in kinds if kind.get("rope_type") == "longrope"]
    return min(filter(None, [encoders.most_positions(model), *limits]), default=None)
