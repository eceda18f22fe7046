"""Streams greedy text from a decoder that was exported with its key-value cache.

    python examples/generate.py smollm2.onnx "Once upon a time"

The model is an ONNX file, or an artifact that was compiled with --state. This needs the `tokenizers` package.
"""

import argparse
import itertools
import os
from collections.abc import Iterator, Sequence

import numpy as np

import anyshape


def open_decoder(path: str) -> anyshape.Model:
    if path.endswith(".anyshape"):
        return anyshape.load(path)
    import onnx

    inputs = [x.name for x in onnx.load(path, load_external_data=False).graph.input]
    past = "past_key_values" if any(name.startswith("past_key_values.") for name in inputs) else "past"
    return anyshape.compile(path, state={f"{past}.*": "present.*"})


def greedy(model: anyshape.Model, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest next token, again and again. The session keeps the cache, so each step passes only what is new."""
    session, new, seen = model.session(), list(prompt), 0
    while True:
        inputs = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, seen + len(new)), np.int64),
            "position_ids": np.arange(seen, seen + len(new))[None],
        }
        logits = session.run({name: inputs[name] for name in session.input_names})["logits"]
        seen, new = seen + len(new), [int(logits[0, -1].argmax())]
        yield new[0]


def main() -> None:
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("prompt", nargs="?", default="Once upon a time")
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate")
    parser.add_argument(
        "--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a tokenizer.json, or a Hugging Face model"
    )
    options = parser.parse_args()
    open_tokenizer = Tokenizer.from_file if os.path.isfile(options.tokenizer) else Tokenizer.from_pretrained
    tokenizer = open_tokenizer(options.tokenizer)
    prompt, stream = tokenizer.encode(options.prompt).ids, DecodeStream(skip_special_tokens=False)
    if not prompt:
        parser.error("the prompt is empty")
    model = open_decoder(options.model)

    # A token's text can depend on those before it, and a character can span tokens.
    for token in prompt:
        stream.step(tokenizer, token)
    print(options.prompt, end="", flush=True)
    for token in itertools.islice(greedy(model, prompt), options.tokens):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
