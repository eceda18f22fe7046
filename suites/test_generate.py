"""examples/generate.py on SmolLM2, against the same file under ONNX Runtime."""

import itertools
import subprocess
import sys

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from benchmarks import zoo
from examples import generate

PROMPT, COUNT = "The three laws of motion are", 64


def reference_tokens(path, prompt):
    session = onnxruntime.InferenceSession(path)
    cache = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in session.get_inputs()[3:]}
    tokens, seen = list(prompt), 0
    for _ in range(COUNT):
        positions = np.arange(len(tokens))[None]
        step = {
            "input_ids": [tokens[seen:]],
            "attention_mask": np.ones_like(positions),
            "position_ids": positions[:, seen:],
        }
        logits, *present = session.run(None, step | cache)
        cache, seen = dict(zip(cache, present, strict=True)), len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def test_greedy_tokens_equal_onnx_runtimes(tmp_path):
    path, tokenizer = str(zoo.path("smollm2")), Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    prompt = tokenizer.encode(PROMPT).ids
    expected = reference_tokens(path, prompt)
    model = generate.open_decoder(path)
    assert list(itertools.islice(generate.greedy(model, prompt), COUNT)) == expected

    model.save(tmp_path / "smollm2.anyshape")
    command = [sys.executable, generate.__file__, tmp_path / "smollm2.anyshape", PROMPT]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed == tokenizer.decode(prompt + expected, skip_special_tokens=False) + "\n"
