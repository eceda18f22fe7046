"""Models that keep no state: their inputs, and their one method."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch

from anyshape.errors import Unsupported
from anyshape.frontends.transformers.method import BATCH, SOURCE, Input, Method, Tensors, agree

_IMAGE_SIZE, _SAMPLES = 224, 8000


def parameters(model: Any) -> list[str]:
    return list(inspect.signature(model.forward).parameters)


def some_tokens(model: Any, rows: int, length: int) -> torch.Tensor:
    """Ordinary tokens, which are the same on each call."""
    config = model.config.get_text_config()
    special = [getattr(config, f"{name}_token_id", None) for name in ("pad", "bos", "eos")]
    ordinary = torch.tensor([n for n in range(min(config.vocab_size, 1000)) if n not in special])
    return ordinary[torch.randint(len(ordinary), (rows, length), generator=torch.Generator().manual_seed(length))]


def text_inputs(model: Any, token_types: bool) -> dict[str, Input]:
    ids = some_tokens(model, BATCH, SOURCE)
    examples = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}
    taken = [name for name in examples if name in parameters(model) and (token_types or name != "token_type_ids")]
    return {name: Input(examples[name], {0: "batch", 1: "seq"}) for name in taken}


def main_inputs(model: Any, image_size: tuple[int, int] | None = None) -> dict[str, Input]:
    """By the name of the model's first input, which transformers chooses by the kind of data.

    A model may branch on the size of its images, so the example has the size that it will be given, if that is known.
    """
    name, config = model.main_input_name, getattr(model.config, "encoder", model.config)
    if name == "input_ids":
        return text_inputs(model, getattr(config, "type_vocab_size", 0) > 1)
    if name == "pixel_values":
        size = image_size or getattr(config, "image_size", None) or _IMAGE_SIZE
        shape = (getattr(config, "num_channels", 3), *((size, size) if isinstance(size, int) else size))
        return {name: Input(torch.zeros(BATCH, *shape), {0: "batch", 2: "height", 3: "width"})}
    if name == "input_values":
        return {name: Input(torch.zeros(BATCH, _SAMPLES), {0: "batch", 1: "samples"})}
    if name == "input_features" and hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        return {name: Input(torch.zeros(BATCH, config.num_mel_bins, 2 * config.max_source_positions), {0: "batch"})}
    raise Unsupported(f"its input '{name}' is of a kind that cannot be made up; load the model, and pass example=")


def run(model: Any, inputs: Tensors) -> Tensors:
    """The model's results that are tensors, by name."""
    options = {"use_cache": False} if "use_cache" in parameters(model) else {}
    return {name: x for name, x in model(**inputs, **options, return_dict=True).items() if torch.is_tensor(x)}


def forward(model: Any, image_size: tuple[int, int] | None) -> Method:
    return Method(model, lambda inputs: run(model, inputs), main_inputs(model, image_size))


def pad_token(stated: int | None, tokenizer: Any) -> int:
    """Some configurations state -1 for none."""
    return next(n for n in (stated, tokenizer.pad_token_id, 0) if n is not None and n >= 0)


def padded(inputs: Tensors, pad: int) -> Tensors:
    """Text inputs with masked tokens at their end."""
    return {
        name: torch.nn.functional.pad(x, (0, 3), value=pad if name == "input_ids" else 0) if x.ndim == 2 else x
        for name, x in inputs.items()
    }


def ignores_padding(function: Callable[[Tensors], torch.Tensor], inputs: Tensors, pad: int) -> bool:
    """Whether texts of different lengths can share a call. A mask does not stop a convolution or an FFT."""
    return "attention_mask" in inputs and agree(function(padded(inputs, pad)), function(inputs))


def most_positions(model: Any) -> int | None:
    """How many tokens the model takes. Some tables of positions start after a row for padding."""
    config = model.config.get_text_config()
    limit = getattr(config, "max_position_embeddings", None) or getattr(config, "max_target_positions", None)
    if limit is None or limit < 0:
        return None
    tables = (table for name, table in model.named_modules() if name.endswith("position_embeddings"))
    padding = next((getattr(table, "padding_idx", None) for table in tables), None)
    return int(limit if padding is None else limit - padding - 1)
