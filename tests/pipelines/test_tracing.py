"""The graphs of transformers models, in the interpreter."""

import numpy as np
import pytest
import torch
import transformers

from anyshape import builder as b
from anyshape.frontends.transformers import tasks
from anyshape.support.repository import Repository
from tests.cases.replay import interpreted
from tests.pipelines import tiny

ONE_LAYER = tiny.GROUPED | {"num_hidden_layers": 1}


def imported(source):
    return interpreted(tasks.tensor_methods(source, trust_remote_code=False)["forward"].graph(b.ImportOptions()))


def from_an_empty_cache(model, length):
    """The tokens, and their logits."""
    ids, empty = np.arange(3, 3 + length)[None], np.zeros((1, 2, 0, 8), np.float32)
    return torch.tensor(ids), model(ids, np.ones_like(ids), ids - 3, empty, empty)[0]


def test_a_model_that_was_loaded_in_bfloat16_is_read_in_float32(tmp_path):
    theirs = tiny.save(tmp_path, "AutoModelForCausalLM", "llama", ONE_LAYER)[0].bfloat16()
    ids, logits = from_an_empty_cache(imported(theirs), 6)
    assert theirs.dtype is torch.bfloat16
    np.testing.assert_allclose(logits, theirs.float()(ids).logits.detach(), atol=1e-4)


def test_longrope_is_no_input_and_ends_a_pipelines_context(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
    options = ONE_LAYER | {"original_max_position_embeddings": 20, "rope_parameters": rope}
    theirs, _ = tiny.save(tmp_path, "AutoModelForCausalLM", "phi3", options)
    model = imported(theirs)
    for length in (20, 21):
        ids, logits = from_an_empty_cache(model, length)
        np.testing.assert_allclose(logits, theirs(ids).logits.detach(), atol=1e-4)
    assert tasks.prepare(Repository.open(tmp_path), None, trust_remote_code=False).settings["context"] == 20


@pytest.mark.filterwarnings("ignore:.*trace narrows.*It needs. .height .. 14. . .width .. 14. != 1$")  # One patch.
def test_images_of_the_trained_size_and_of_others_share_a_trace():
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=70)
    theirs = transformers.Dinov2Model(config).eval()
    model = imported(theirs)
    for image in (torch.randn(1, 3, 70, 70), torch.randn(2, 3, 56, 100)):
        np.testing.assert_allclose(model(image.numpy())[0], theirs(image)[0].detach(), atol=1e-4)
