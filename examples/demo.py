"""Compiles a small model once, runs it at several shapes, and shows what it says about invalid inputs."""

from pathlib import Path

import numpy as np

import anyshape

model = anyshape.compile(Path(__file__).with_name("demo.onnxtxt"))
print(model.signature, end="\n\n")

for batch, length in [(1, 1), (2, 5), (3, 8)]:
    (summary,) = model(np.arange(batch * length).reshape(batch, length) % 4)
    print(f"{batch} x {length} tokens -> {summary.round(3).astype(str).astype(float).tolist()}")

for tokens in ([[0] * 9], [[1, 7]]):
    try:
        model(tokens)
    except anyshape.InvalidInput as error:
        print(f"\n{type(error).__name__}: {error}")
