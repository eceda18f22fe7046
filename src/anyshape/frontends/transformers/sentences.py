"""Reads a sentence-transformers configuration, as layers that follow the model."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from typing import Any, NamedTuple

import safetensors.torch
import torch

from anyshape.errors import InvalidModel, Unsupported
from anyshape.support.repository import Repository

_Pool = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""From hidden states [batch, seq, width], and 1 or 0 for each token [batch, seq, 1]."""


def _mean(hidden: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (hidden * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def _places(hidden: torch.Tensor) -> torch.Tensor:
    return torch.arange(1, hidden.shape[1] + 1)[:, None]


def _token_at(hidden: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
    return hidden[torch.arange(hidden.shape[0]), place[:, 0]]


_POOLS: dict[str, _Pool] = {
    "cls": lambda hidden, mask: _token_at(hidden, mask.argmax(1)),
    "max": lambda hidden, mask: hidden.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda hidden, mask: (hidden * mask).sum(1) / mask.sum(1).clamp(min=1e-9).sqrt(),
    "weightedmean": lambda hidden, mask: _mean(hidden, mask * _places(hidden)),
    "lasttoken": lambda hidden, mask: _token_at(hidden, (mask * _places(hidden)).argmax(1)),
}
_OLDER_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_VECTOR = "sentence_embedding"
_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
"""Older versions named the transformer's configuration after its family."""
_ARGUMENTS = ("model_args", "model_kwargs", "tokenizer_args", "processor_kwargs", "config_args", "config_kwargs")
_WITHOUT_EFFECT = {
    *("backend", "unpad_inputs", "attn_implementation", "dtype", "torch_dtype", "use_cache", "use_fast"),
    *("trust_remote_code", "add_pooling_layer", "padding_side", "query_length", "document_length", "query_expansion"),
}
"""On what `encode` and `predict` give in float32."""
_TASKS = {
    "feature-extraction": ("last_hidden_state", "token_embeddings"),
    "sequence-classification": ("logits", "scores"),
}
"""The result of the model that each takes, and the name that it gives that."""


def activation(path: str) -> torch.nn.Module:
    """A configuration names a class. Only PyTorch's own are looked up, so that it cannot have code imported."""
    found = getattr(torch.nn, path.rpartition(".")[2], None) if path.startswith("torch.nn.") else None
    if not (isinstance(found, type) and issubclass(found, torch.nn.Module)):
        raise Unsupported(f"its activation '{path}' is not one of torch.nn")
    return found()


def modules(repository: Repository) -> list[tuple[str, str]]:
    """The kind and the folder of each module, or nothing for a model that sentence-transformers did not save."""
    listed = repository.json("modules.json", list) or []
    for module in listed:
        if not (isinstance(module, dict) and all(isinstance(module.get(key), str) for key in ("type", "path"))):
            raise InvalidModel(f"each entry of its modules.json needs a 'type' and a 'path', unlike {module!r:.80}")
        if not module["type"].startswith("sentence_transformers."):
            raise Unsupported(f"its module {module['type']} is not one of sentence-transformers' own")
    if listed and listed[0]["path"] not in ("", "."):
        raise Unsupported(f"its transformer is in the folder {listed[0]['path']}, and not beside its modules.json")
    return [(module["type"].rpartition(".")[2], module["path"]) for module in listed]


class Reading(NamedTuple):
    """How the transformer is given a text."""

    limit: int | None
    lowercases: bool


def reading(repository: Repository, task: str) -> Reading:
    """`task` is as sentence-transformers names it. Any other setting that could change the result is refused."""
    files = (repository.json(f"sentence_{family}_config.json") for family in _FAMILIES)
    config: dict[str, Any] = next(filter(None, files), {}) if modules(repository) else {}
    if "message" in (modalities := config.get("modality_config") or {}):
        raise Unsupported("its sentence-transformers configuration puts texts through a chat template")
    config["modality_config"] = modalities.get("text")
    for name in _ARGUMENTS:
        config |= config.pop(name, None) or {}
    stated, lowercases = config.pop("max_seq_length", None), bool(config.pop("do_lower_case", False))
    limit = config.pop("model_max_length", stated) or None
    if limit is not None and not (isinstance(limit, int) and limit > 0):
        raise InvalidModel(f"its sentence-transformers configuration has the length limit {limit!r}, not a number")
    result, renamed = _TASKS[task]
    of_text = {"method": "forward", "method_output_name": result}
    usual = {"transformer_task": task, "modality_config": of_text, "module_output_name": renamed}
    for name, value in config.items():
        if name not in _WITHOUT_EFFECT and value not in (None, {}, usual.get(name)):
            raise Unsupported(
                f"its sentence-transformers configuration sets {name} to {value!r}, which is not followed"
            )
    return Reading(limit, lowercases)


class _Normalize(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x / (x * x).sum(-1, keepdim=True).sqrt().clamp(min=1e-12)


class Head(torch.nn.Module):  # type: ignore[misc]
    """Turns hidden states into one vector for each text. With no configuration, it pools by `default`."""

    def __init__(self, repository: Repository, default: str) -> None:
        super().__init__()
        self.modes, self.pools_prompt, self.layers = [default], True, torch.nn.Sequential()
        listed = modules(repository)
        if listed and [kind for kind, _ in listed[:2]] != ["Transformer", "Pooling"]:
            kinds = ", ".join(kind for kind, _ in listed)
            raise Unsupported(f"its modules ({kinds}) do not pool a transformer's tokens into one vector")
        for index, (kind, folder) in enumerate(listed[1:]):
            if kind == "Normalize":
                _require_on_vector(repository.json(posixpath.join(folder, "config.json")) or {}, folder)
                self.layers.append(_Normalize())
            elif kind == "Pooling" and index == 0:
                self._read_pooling(_config(repository, folder))
            elif kind == "Dense":
                self.layers.extend(_dense(repository, folder))
            elif kind != "Dropout":
                raise Unsupported(f"its sentence-transformers module {kind} is not supported")

    def _read_pooling(self, config: dict[str, Any]) -> None:
        modes = config.get("pooling_mode") or [mode for flag, mode in _OLDER_FLAGS.items() if config.get(flag)]
        self.modes = [modes] if isinstance(modes, str) else list(modes) or ["mean"]
        self.pools_prompt = config.get("include_prompt", True)
        for mode in set(self.modes) - _POOLS.keys():
            raise Unsupported(f"its pooling mode '{mode}' is not supported")

    def forward(self, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        weights = mask[:, :, None].to(hidden.dtype)
        return self.layers(torch.cat([_POOLS[mode](hidden, weights) for mode in self.modes], -1))


def _config(repository: Repository, folder: str) -> dict[str, Any]:
    if (config := repository.json(name := posixpath.join(folder, "config.json"))) is None:
        raise InvalidModel(f"its modules.json lists {folder}, but there is no {name}")
    return config


def _require_on_vector(config: dict[str, Any], folder: str) -> None:
    for key in ("module_input_name", "module_output_name"):
        if config.get(key) not in (None, _VECTOR):
            raise Unsupported(f"its module {folder} has the {key} '{config[key]}', which is not the pooled vector")


def _dense(repository: Repository, folder: str) -> list[torch.nn.Module]:
    config = _config(repository, folder)
    _require_on_vector(config, folder)
    if config.get("use_residual"):
        raise Unsupported(f"its module {folder} is a dense layer with a residual")
    if path := repository.file(posixpath.join(folder, "model.safetensors")):
        weights = safetensors.torch.load_file(path)
    elif path := repository.file(posixpath.join(folder, "pytorch_model.bin")):
        weights = torch.load(path, map_location="cpu", weights_only=True)
    else:
        raise InvalidModel(f"its module {folder} has no weights")
    linear = torch.nn.Linear(config["in_features"], config["out_features"], bias=config.get("bias", True))
    linear.load_state_dict({name.removeprefix("linear."): x for name, x in weights.items()})
    return [linear.requires_grad_(False), activation(config.get("activation_function", "torch.nn.Tanh"))]
