"""Small untrained models of many architectures, through each of PyTorch's exporters, against eager PyTorch."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import transformers
from torch.export import Dim

import anyshape
from benchmarks.exports import Wrapped


def text(batch, length):
    mask = torch.arange(length) < torch.clamp(length - 2 * torch.arange(batch), min=2)[:, None]
    return torch.randint(3, 99, (batch, length)), mask.long()


@dataclass(frozen=True)
class Kind:
    """`inputs` makes tensors from sizes. The first sizes are the exporter's example, and `axes` are where they go."""

    inputs: Callable
    axes: tuple
    sizes: list
    call: Callable


TEXT = Kind(text, (0, 1), [(2, 9), (1, 3), (3, 40)], lambda m, ids, mask: m(ids, attention_mask=mask)[0])
DECODER = Kind(text, (0, 1), TEXT.sizes, lambda m, ids, mask: m(ids, attention_mask=mask, use_cache=False)[0])
TRANSLATOR = Kind(
    text, (0, 1), TEXT.sizes, lambda m, ids, mask: m(ids, mask, decoder_input_ids=ids[:, 1:], use_cache=False)[0]
)
PICTURE = Kind(
    lambda n, h, w: (torch.randn(n, 3, h, w),),
    (0, 2, 3),
    [(2, 96, 128), (1, 64, 96), (3, 160, 96)],
    lambda m, x: m(x)[0],
)
SQUARE = Kind(lambda n: (torch.randn(n, 3, 64, 64),), (0,), [(2,), (1,), (5,)], PICTURE.call)
SOUND = Kind(lambda n, t: (torch.randn(n, t),), (0, 1), [(2, 4000), (1, 2100), (3, 7001)], PICTURE.call)

WIDE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
WORDS = WIDE | {"vocab_size": 100, "pad_token_id": 0}
GROUPED = WORDS | {"num_key_value_heads": 2, "head_dim": 8}
STAGES = {"depths": [1, 2], "image_size": 64}
WAVES = WIDE | {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
ARCHITECTURES = {
    "deberta-v2": (TEXT, WORDS | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}),
    "xlm-roberta": (TEXT, WORDS),
    "modernbert": (TEXT, WORDS | {"local_attention": 8}),
    "convbert": (TEXT, WORDS | {"embedding_size": 32}),
    "bloom": (DECODER, {"hidden_size": 32, "n_layer": 2, "n_head": 4, "vocab_size": 100}),
    "gptj": (DECODER, {"n_embd": 32, "n_layer": 2, "n_head": 4, "rotary_dim": 4, "vocab_size": 100}),
    "gemma2": (DECODER, GROUPED | {"sliding_window": 8}),
    "phi3": (DECODER, GROUPED),
    "qwen3": (DECODER, GROUPED),
    "t5": (TRANSLATOR, {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4, "vocab_size": 100}),
    "mobilenet_v2": (PICTURE, {"depth_multiplier": 0.25, "tf_padding": False}),
    "segformer": (PICTURE, {"depths": [1] * 4, "hidden_sizes": [8, 16, 20, 32]}),
    "dinov2": (PICTURE, WIDE | {"image_size": 64, "patch_size": 16}),
    "bit": (PICTURE, {"depths": [1, 1], "hidden_sizes": [32, 64], "embedding_size": 16, "num_groups": 4}),
    "swin": (SQUARE, STAGES | {"embed_dim": 16, "num_heads": [2, 4], "window_size": 4}),
    "focalnet": (SQUARE, STAGES | {"embed_dim": 16, "hidden_sizes": [16, 32]}),
    "wavlm": (SOUND, WAVES),
    "wav2vec2-conformer": (SOUND, WAVES),
}


@functools.lru_cache(1)
def module(name):
    torch.manual_seed(0)
    kind, options = ARCHITECTURES[name]
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **options))
    return Wrapped(model, kind.call).eval().requires_grad_(False)


@functools.lru_cache(1)
def program(name):
    kind = ARCHITECTURES[name][0]
    example = kind.inputs(*kind.sizes[0])
    axes = tuple(dict.fromkeys(kind.axes, Dim.AUTO) for _ in example)
    return torch.export.export(module(name), example, dynamic_shapes=(axes,))


def exported(name, path):
    torch.onnx.export(program(name), (), path, verbose=False)
    return path


def traced(name, path):
    """The older exporter, whose shape arithmetic is in most published files."""
    kind = ARCHITECTURES[name][0]
    example = kind.inputs(*kind.sizes[0])
    axes = {f"x{i}": {axis: f"n{axis}" for axis in kind.axes} for i in range(len(example))}
    torch.onnx.export(module(name), example, path, dynamo=False, input_names=list(axes), dynamic_axes=axes)
    return path


@pytest.mark.parametrize("route", [lambda name, _: program(name), exported, traced], ids=["torch", "onnx", "traced"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_matches_eager(name, route, tmp_path):
    model, kind = anyshape.compile(route(name, tmp_path / "model.onnx")), ARCHITECTURES[name][0]
    for sizes in kind.sizes:
        inputs = kind.inputs(*sizes)
        (ours,), theirs = model(*(x.numpy() for x in inputs)), module(name)(*inputs).numpy()
        assert ours.shape == theirs.shape
        assert np.linalg.norm((ours - theirs).astype(float)) <= 1e-4 * np.linalg.norm(theirs.astype(float)), sizes
