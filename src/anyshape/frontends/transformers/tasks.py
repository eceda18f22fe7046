"""Tells which task a checkpoint is for, and prepares it for that task."""

from __future__ import annotations

import copy
from typing import Any

import torch

from anyshape.errors import Unsupported
from anyshape.frontends.torch.modules import inferring
from anyshape.frontends.transformers import decoders, encoders, generation_task, sentences, speech_task, text_tasks
from anyshape.frontends.transformers.checkpoint import Checkpoint, explaining, quietly
from anyshape.frontends.transformers.method import Method
from anyshape.frontends.transformers.recipe import Recipe
from anyshape.support.repository import Repository

_RECIPES = {
    "embed": text_tasks.embed,
    "rank": text_tasks.rank,
    "classify": text_tasks.classify,
    "generate": generation_task.generate,
    "transcribe": speech_task.transcribe,
}


def tensor_methods(source: Any, trust_remote_code: bool) -> dict[str, Method]:
    """The methods of a repository's model, or of a loaded one, with no task: they take and give its own tensors."""
    with quietly(), explaining("transformers cannot run it"):
        if isinstance(source, Repository):
            checkpoint = Checkpoint(source, trust_remote_code)
            model, image_size = checkpoint.model(), checkpoint.image_size()
        else:
            model, image_size = _in_float32(source), None
        with inferring(model):
            if decoders.generates(model):
                return decoders.Decoder(model, for_pipeline=False).methods()
            return {"forward": encoders.forward(model, image_size)}


def _in_float32(model: Any) -> Any:
    """transformers loads weights in the type that they were saved in. The caller's model keeps that."""
    if all(x.dtype is torch.float32 for x in model.parameters() if x.is_floating_point()):
        return model
    widened = copy.deepcopy(model).float()
    widened.config.dtype = torch.float32
    return widened


def prepare(repository: Repository, task: str | None, trust_remote_code: bool) -> Recipe:
    with quietly(), torch.no_grad(), explaining("transformers cannot run it"):
        checkpoint = Checkpoint(repository, trust_remote_code)
        task = task or _own_task(checkpoint)
        recipe = _RECIPES[task](checkpoint)
    splits = recipe.tokenizer is not None and recipe.tokenizer.encode_special_tokens  # Its JSON leaves this out.
    return recipe._replace(settings={"task": task, "splits_special_tokens": splits, **recipe.settings})


def _own_task(checkpoint: Checkpoint) -> str:
    """By the head that it was saved with, which transformers puts in the name of its class."""
    name = checkpoint.architecture
    if name.endswith("ForSequenceClassification"):
        return "rank" if checkpoint.config.num_labels == 1 else "classify"
    if sentences.modules(checkpoint.repository):
        return "embed"
    if name.endswith("ForCTC") or checkpoint.has_class("AutoModelForSpeechSeq2Seq"):
        return "transcribe"
    if name.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "MTModel")):
        return "generate"
    if name.endswith(("Model", "ForMaskedLM", "ForPreTraining")) and hasattr(checkpoint.config, "vocab_size"):
        return "embed"
    raise Unsupported(
        f"{name or 'it'} is for none of the tasks of a pipeline ({', '.join(_RECIPES)}); "
        "name one with task=, or use anyshape.compile for a model that takes and gives tensors"
    )
