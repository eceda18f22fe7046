"""What transformers does otherwise while it is traced, so that the trace holds at every size and keeps no state."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS


@contextlib.contextmanager
def adjusted(model: torch.nn.Module) -> Iterator[None]:
    """The model is left as it was."""
    with contextlib.ExitStack() as undone:
        undone.enter_context(_spelling_masks_out())
        for part in model.modules():
            if callable(getattr(part, "interpolate_pos_encoding", None)):
                undone.enter_context(_always_interpolating(part))
            if hasattr(part, "rope_type"):
                undone.enter_context(_writing_to_copies(part))
        yield


@contextlib.contextmanager
def _spelling_masks_out() -> Iterator[None]:
    """A trace never leaves a mask out, but transformers compares sizes before it says so, which constrains them."""
    usual = ALL_MASK_ATTENTION_FUNCTIONS["sdpa"]
    ALL_MASK_ATTENTION_FUNCTIONS["sdpa"] = lambda **given: usual(**given | {"allow_is_causal_skip": False})
    try:
        yield
    finally:
        del ALL_MASK_ATTENTION_FUNCTIONS["sdpa"]


def _always_interpolating(embeddings: torch.nn.Module) -> Any:
    """An image of the trained size skips the interpolation of positions, which changes nothing there.

    That branch would shut one size out of the trace, or all the others. transformers leaves it out for `torch.jit`.
    """
    as_for_jit = mock.patch.object(torch.jit, "is_tracing", lambda: True)
    return mock.patch.object(embeddings, "interpolate_pos_encoding", as_for_jit(embeddings.interpolate_pos_encoding))


def _writing_to_copies(rotary: torch.nn.Module) -> Any:
    """LongRoPE writes the frequencies that it chooses for a call to a buffer, which would become an input."""
    return mock.patch.dict(rotary._buffers, {name: x.clone() for name, x in rotary.named_buffers(recurse=False)})
