"""python -m benchmarks.pipelines [generate | transcribe | embed | start ...]: from text or audio to the answer.

Each engine has a process of its own and 2 threads. They take turns for some rounds, and each one's best round counts.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time
from functools import partial

import numpy as np

from benchmarks import engines, llama, speech, turns, zoo

THREADS = engines.THREADS
REPOS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "whisper": "openai/whisper-tiny",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
NEW_TOKENS = 64
# Each starts with another token, so that no engine can reuse a cache.
PROMPTS = [
    "Once upon a time, in a small village by the sea,",
    "The history of the steam engine begins",
    "Here is how to bake a loaf of bread at home, step by step:",
    "Dear Anna,",
    "In mathematics, a prime number is",
    "When the ship finally reached the island, after forty days of storms, the crew",
    "Three reasons to learn a second language:",
    "A good night of sleep",
]


def sentences():
    """A thousand, of 3 to 120 words, with a median of 14."""
    random, words = np.random.default_rng(0), speech.STORY.split()
    lengths = random.lognormal(np.log(14), 0.7, 1000).clip(3, 120).astype(int)
    return [" ".join(random.choice(words, length)) for length in lengths]


def saved(model, quantize=None):
    return engines.artifact(f"pipeline-{model}-{quantize or 'exact'}")


def ours(model, quantize=None):
    import anyshape

    return anyshape.pipeline(saved(model, quantize), threads=THREADS)


def our_generation(quantize, together=False):
    pipe, prompts = ours("smollm2", quantize), itertools.cycle(PROMPTS)
    options = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "temperature": 0}
    return lambda: pipe.generate(PROMPTS, **options)[0] if together else pipe.generate(next(prompts), **options)


def llama_generation(kind, flash_attention):
    model = llama.load("smollm2", kind, flash_attention)
    prompts = itertools.cycle(PROMPTS)

    def run():
        tokens = model.generate(model.tokenize(next(prompts).encode()), temp=0)
        return model.detokenize(list(itertools.islice(tokens, NEW_TOKENS))).decode(errors="replace")

    return run


def our_transcription(quantize):
    return partial(ours("whisper", quantize).transcribe, speech.spoken(speech.SENTENCE))


def converted_whisper():
    """CTranslate2's form of the model, with the mel filters beside it."""
    if not (folder := zoo.HOME / "whisper-tiny-ct2").joinpath("filters.npy").exists():
        import ctranslate2
        import transformers

        ctranslate2.converters.TransformersConverter(REPOS["whisper"]).convert(str(folder), force=True)
        np.save(folder / "filters.npy", transformers.AutoFeatureExtractor.from_pretrained(REPOS["whisper"]).mel_filters)
    return folder


def ctranslate2_transcription(precision):
    """Like ours, it reads and resamples the file, encodes once, detects the language and decodes greedily."""
    sys.modules["torch"] = sys.modules["transformers"] = None  # Only its converters need them.
    import ctranslate2
    import soundfile
    import soxr
    import tokenizers

    folder, path = converted_whisper(), speech.spoken(speech.SENTENCE)
    model = ctranslate2.models.Whisper(str(folder), compute_type=precision, intra_threads=THREADS)
    tokenizer = tokenizers.Tokenizer.from_file(str(zoo.download(REPOS["whisper"], "tokenizer.json")))
    filters, window = np.load(folder / "filters.npy").astype(np.float32), np.hanning(401)[:-1].astype(np.float32)

    def run():
        samples = soxr.resample(*soundfile.read(path, dtype="float32"), 16000)
        samples = np.pad(np.pad(samples, (0, 480000 - len(samples))), 200, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(samples, 400)[::160][:-1]
        decades = np.log10(np.maximum(np.abs(np.fft.rfft(frames * window)) ** 2 @ filters, 1e-10)).T
        features = np.ascontiguousarray((np.maximum(decades, decades.max() - 8) + 4)[None] / 4)
        encoded = model.encode(ctranslate2.StorageView.from_array(features))
        prompt = [
            "<|startoftranscript|>",
            model.detect_language(encoded)[0][0][0],
            "<|transcribe|>",
            "<|notimestamps|>",
        ]
        return tokenizer.decode(model.generate(encoded, [prompt], beam_size=1)[0].sequences_ids[0]).strip()

    return run


def our_embedding(quantize):
    return partial(ours("minilm", quantize).embed, sentences())


def their_embedding(engine):
    """sentence-transformers, with its transformer run by PyTorch, or by another engine from the model's ONNX file."""
    import sentence_transformers
    import torch
    from transformers.modeling_outputs import BaseModelOutput

    torch.set_num_threads(THREADS if engine == "torch" else 1)
    model = sentence_transformers.SentenceTransformer(REPOS["minilm"], device="cpu")
    if engine != "torch":
        run = engines.ENGINES[engine]()("minilm")

        def forward(input_ids, attention_mask, token_type_ids, **_):
            tensors = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": token_type_ids}
            return BaseModelOutput(torch.tensor(run({name: x.numpy() for name, x in tensors.items()})[0]))

        model[0].auto_model.forward = forward
    return partial(model.encode, sentences())


# The answer of each task's first engine is the reference.
TASKS = {
    "generate": {
        "anyshape": partial(our_generation, None),
        "anyshape, 8 prompts": partial(our_generation, None, together=True),
        "anyshape int8": partial(our_generation, "int8"),
        "anyshape int4": partial(our_generation, "int4"),
        **{f"llama.cpp {kind}": partial(llama_generation, kind, False) for kind in llama.KINDS},
        **{f"llama.cpp {kind} flash": partial(llama_generation, kind, True) for kind in llama.KINDS},
    },
    "transcribe": {
        "anyshape": partial(our_transcription, None),
        "anyshape int8": partial(our_transcription, "int8"),
        "CTranslate2 float32": partial(ctranslate2_transcription, "float32"),
        "CTranslate2 int8": partial(ctranslate2_transcription, "int8"),
    },
    "embed": {
        "anyshape": partial(our_embedding, None),
        "anyshape int8": partial(our_embedding, "int8"),
        "sentence-transformers, PyTorch": partial(their_embedding, "torch"),
        "sentence-transformers, ONNX Runtime": partial(their_embedding, "onnxruntime"),
        "sentence-transformers, OpenVINO": partial(their_embedding, "openvino"),
    },
}
CALLS_A_ROUND = {"generate": 1, "transcribe": 3, "embed": 1}


def serve(pipe, task, engine):
    """Answers each request with the median time of a round, and its last result."""
    run = TASKS[task][engine]()

    def one_round(_):
        times = []
        for _ in range(CALLS_A_ROUND[task]):
            start = time.perf_counter()
            answer = run()
            times.append(time.perf_counter() - start)
        return statistics.median(times), answer

    pipe.send(None)
    turns.answer(pipe, one_round)


def likeness(answer, expected):
    if isinstance(answer, str):
        return "the same text" if answer == expected else repr(answer[:80])
    return f"differs by {np.abs(answer - expected).max():.0e}"


def compare(task, rounds):
    pipes = {engine: turns.start(serve, task, engine) for engine in TASKS[task]}
    for pipe in pipes.values():
        pipe.recv()
    measured = turns.take(pipes, rounds, seconds=0)
    for engine, found in measured.items():
        times = [seconds for seconds, _ in found]
        tokens = NEW_TOKENS * (len(PROMPTS) if "prompts" in engine else 1)
        rate = f"{tokens / min(times):.0f} tokens/s" if task == "generate" else ""
        listed = ", ".join(f"{seconds * 1e3:.0f}" for seconds in times)
        answer = likeness(found[0][1], measured["anyshape"][0][1])
        print(f"| {task} | {engine} | {min(times) * 1e3:.0f} | {listed} | {rate} | {answer} |", flush=True)


def share_outside_compiled_code():
    """Of the time that streaming takes, what is not spent in the model's entry point."""
    pipe, inside = ours("smollm2"), []
    program = pipe.model._program
    pipe.generate(PROMPTS[0], max_new_tokens=2, temperature=1)

    def timed(*arguments, call=program.call):
        start = time.perf_counter()
        outputs = call(*arguments)
        inside.append(time.perf_counter() - start)
        return outputs

    program.call = timed
    for name, options in {"greedy": {}, "sampled": {"temperature": 0.8, "top_p": 0.9, "seed": 0}}.items():
        inside.clear()
        start = time.perf_counter()
        list(pipe.stream(PROMPTS[1], max_new_tokens=NEW_TOKENS, min_new_tokens=NEW_TOKENS, **options))
        print(f"outside compiled code, {name}: {1 - sum(inside) / (time.perf_counter() - start):.1%}")


def first_token(rounds):
    """From starting a process to its first piece of a chat's answer, with the file in the page cache."""
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    program = (
        f"import anyshape, sys; print(next(anyshape.pipeline(sys.argv[1]).stream({json.dumps(chat)})), flush=True)"
    )
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        with subprocess.Popen([sys.executable, "-c", program, saved("smollm2")], stdout=subprocess.PIPE) as process:
            assert process.stdout.readline().strip()
            times.append(time.perf_counter() - start)
    print(f"first token: median {statistics.median(times):.2f} s, of {', '.join(f'{t:.2f}' for t in times)}")


def prepare(chosen, reuse):
    import anyshape

    needed = {
        "generate": [("smollm2", quantize) for quantize in (None, "int8", "int4")],
        "transcribe": [("whisper", None), ("whisper", "int8")],
        "embed": [("minilm", None), ("minilm", "int8")],
        "start": [("smollm2", None)],
    }
    for model, quantize in dict.fromkeys(pair for task in chosen for pair in needed[task]):
        if not (reuse and saved(model, quantize).exists()):
            saved(model, quantize).parent.mkdir(parents=True, exist_ok=True)
            anyshape.pipeline(f"hf://{REPOS[model]}", quantize=quantize).save(saved(model, quantize))
    for kind in llama.KINDS if "generate" in chosen else ():
        llama.path("smollm2", kind)
    if "transcribe" in chosen:
        converted_whisper()
        speech.spoken(speech.SENTENCE)
    if "embed" in chosen:
        zoo.path("minilm")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", default=[*TASKS, "start"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--reuse", action="store_true", help="keep the pipelines of an earlier run")
    parser.add_argument("--compile-only", action="store_true", help="make the models, and time nothing")
    options = parser.parse_args()
    prepare(options.chosen, options.reuse)
    if options.compile_only:
        return
    print("| Task | Engine | Best, ms | Rounds | Rate | Answer |\n|---|---|--:|---|--:|---|")
    for task in (task for task in TASKS if task in options.chosen):
        compare(task, options.rounds)
    if "start" in options.chosen:
        share_outside_compiled_code()
        first_token(2 * options.rounds + 1)


if __name__ == "__main__":
    main()
