"""The recipes of the tasks that give one result for each text: embed, rank and classify."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import transformers
from tokenizers import normalizers

from anyshape.errors import InvalidModel, Unsupported
from anyshape.frontends.transformers import encoders, sentences
from anyshape.frontends.transformers.checkpoint import Checkpoint
from anyshape.frontends.transformers.method import BATCH, Input, Method, Tensors
from anyshape.frontends.transformers.recipe import Recipe

_NO_LIMIT = 1 << 30
"""A tokenizer without a limit states a huge one."""
_GENERAL = "config_sentence_transformers.json"
_AS_IT_IS = sentences.Reading(limit=None, lowercases=False)


def embed(checkpoint: Checkpoint) -> Recipe:
    repository, config = checkpoint.repository, checkpoint.config
    is_causal = checkpoint.architecture.endswith("ForCausalLM") and getattr(config, "is_causal", True)
    head = sentences.Head(repository, "lasttoken" if is_causal else "mean")
    reading, tokenizer = sentences.reading(repository, "feature-extraction"), checkpoint.tokenizer()
    encoder_only = config.is_encoder_decoder or checkpoint.architecture.endswith("EncoderModel")
    auto = "AutoModelForTextEncoding" if encoder_only and checkpoint.has_class("AutoModelForTextEncoding") else None
    model = checkpoint.model(auto or "AutoModel", unused="pooler")
    general = repository.json(_GENERAL) or {}
    inputs = _inputs(model, tokenizer)
    taken = list(inputs)
    inputs.setdefault("attention_mask", Input(torch.ones_like(inputs["input_ids"].example), inputs["input_ids"].axes))
    if not head.pools_prompt:
        inputs["prompt_length"] = Input(torch.zeros(BATCH, dtype=torch.int64), {0: "batch"})

    def embeddings(given: Tensors) -> torch.Tensor:
        hidden = encoders.run(model, {name: given[name] for name in taken})["last_hidden_state"]
        mask = given["attention_mask"]
        if not head.pools_prompt:
            mask = mask * (torch.arange(mask.shape[1]) >= given["prompt_length"][:, None])
        vectors = head(hidden, mask)
        return vectors[:, : general["truncate_dim"]] if general.get("truncate_dim") else vectors

    return _recipe(model, head, tokenizer, inputs, "embeddings", embeddings, _prompts(general), reading)


def rank(checkpoint: Checkpoint) -> Recipe:
    """A score is the model's logit, through the activation that its configuration names."""
    config, model = checkpoint.config, _classifier(checkpoint)
    if config.num_labels != 1:
        raise InvalidModel(f"it has {config.num_labels} labels, and a model that ranks has one; use it to classify")
    general = checkpoint.repository.json(_GENERAL) or {}
    kinds = [kind for kind, _ in sentences.modules(checkpoint.repository)]
    if general.get("model_type") == "CrossEncoder" and len(kinds) > 1:
        raise Unsupported(f"its modules ({', '.join(kinds)}) go on from the classifier's logit, which is not supported")
    named = (
        general.get("activation_fn")
        or getattr(config, "sentence_transformers", {}).get("activation_fn")
        or getattr(config, "sbert_ce_default_activation_function", None)
    )
    head, tokenizer = sentences.activation(named or "torch.nn.Identity"), checkpoint.tokenizer()
    reading = sentences.reading(checkpoint.repository, "sequence-classification")

    def scores(given: Tensors) -> torch.Tensor:
        return head(encoders.run(model, given)["logits"])

    return _recipe(model, head, tokenizer, _inputs(model, tokenizer), "scores", scores, _prompts(general), reading)


def classify(checkpoint: Checkpoint) -> Recipe:
    config, model, tokenizer = checkpoint.config, _classifier(checkpoint), checkpoint.tokenizer()
    if config.problem_type == "regression":
        head = torch.nn.Identity()
    elif config.problem_type == "multi_label_classification" or config.num_labels == 1:
        head = torch.nn.Sigmoid()
    else:
        head = torch.nn.Softmax(-1)

    def probabilities(given: Tensors) -> torch.Tensor:
        return head(encoders.run(model, given)["logits"])

    labels = {"labels": [config.id2label[n] for n in range(config.num_labels)]}
    return _recipe(model, head, tokenizer, _inputs(model, tokenizer), "probabilities", probabilities, labels)


def _prompts(general: dict[str, Any]) -> dict[str, Any]:
    return {"prompts": general.get("prompts") or {}, "default_prompt": general.get("default_prompt_name")}


def _classifier(checkpoint: Checkpoint) -> Any:
    """A head for tokens or for choices has weights of the same names, which would load, and mean something else."""
    model, saved = checkpoint.model("AutoModelForSequenceClassification"), checkpoint.architecture
    if hasattr(transformers, saved) and not saved.endswith("ForSequenceClassification"):
        raise InvalidModel(
            f"it was saved as {saved}, whose head does not label a whole text; use anyshape.compile for its own outputs"
        )
    if getattr(text := model.config.get_text_config(), "pad_token_id", None) is None:
        text.pad_token_id = -1  # A decoder takes no batch without one, and this one matches no token.
    return model


def _inputs(model: Any, tokenizer: Any) -> dict[str, Input]:
    """The example ends as the tokenizer ends a text, since some classifiers look for that token."""
    if model.main_input_name != "input_ids":
        raise InvalidModel(f"it takes {model.main_input_name}, and not text")
    inputs = encoders.text_inputs(model, "token_type_ids" in tokenizer.model_input_names)
    for last in tokenizer("")["input_ids"][-1:]:
        inputs["input_ids"].example[:, -1] = last
    return inputs


def _recipe(
    model: Any,
    head: torch.nn.Module,
    tokenizer: Any,
    inputs: dict[str, Input],
    output: str,
    function: Callable[[Tensors], torch.Tensor],
    settings: dict[str, Any],
    reading: sentences.Reading = _AS_IT_IS,
) -> Recipe:
    """`function` gives a row for each text. `settings` are the task's own."""
    backend = tokenizer.backend_tokenizer
    if reading.lowercases:
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [backend.normalizer])])
    limit = min(reading.limit or tokenizer.model_max_length, encoders.most_positions(model) or _NO_LIMIT)
    if limit < _NO_LIMIT:
        backend.enable_truncation(limit, direction=tokenizer.truncation_side)
    pad = encoders.pad_token(getattr(model.config, "pad_token_id", None), tokenizer)
    example = {name: x.example for name, x in inputs.items()}
    settings = settings | {
        "pad": pad,
        "pads": encoders.ignores_padding(function, example, pad),
        "width": function(example).shape[1],
    }
    method = Method(torch.nn.ModuleList([model, head]), lambda given: {output: function(given)}, inputs)
    return Recipe({"forward": method}, settings, backend)
