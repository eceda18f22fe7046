"""One tiny decoder with a sliding window, through everything that generation does."""

import concurrent.futures
import json
import pickle
import subprocess
import sys

import pytest

import anyshape
from anyshape.cli import main
from anyshape.pipelines.batch import Batch
from tests.pipelines import tiny

PROMPTS = ["a", "The quick brown fox", "Zwölf Boxkämpfer " * 4, "日本語", "b", "0123456"]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "{{ 6 * 7 }}?"}]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    model, tokenizer = tiny.save(folder, "AutoModelForCausalLM", "gemma3_text", tiny.WINDOWED)
    anyshape.pipeline(folder).save(folder / "saved.anyshape")
    return folder, lambda prompt, **options: tiny.generated(model, tokenizer, prompt, **options)


@pytest.fixture
def pipe(made):
    return anyshape.pipeline(made[0] / "saved.anyshape")


@pytest.fixture
def fed(monkeypatch):
    """The shape of the tokens of each call."""
    shapes, feed = [], Batch.feed
    monkeypatch.setattr(Batch, "feed", lambda self, ids: shapes.append(ids.shape) or feed(self, ids))
    return shapes


def test_greedy_text_equals_transformers_alone_and_together(made, pipe):
    prompts = [*PROMPTS, CHAT, "x" * 300]
    expected = [made[1](prompt, max_new_tokens=12) for prompt in prompts]
    assert len(set(expected)) == len(prompts)
    assert [pipe.generate(prompt, max_new_tokens=12) for prompt in prompts] == expected
    assert pipe.generate(prompts, max_new_tokens=12) == expected
    assert ["".join(pipe.stream(prompt, max_new_tokens=12)) for prompt in prompts] == expected
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: pipe.generate(prompt, max_new_tokens=12), prompts)) == expected


@pytest.mark.parametrize("options", [{"num_beams": 3}, {"repetition_penalty": 1.8}])
def test_other_searches_equal_transformers(made, pipe, options):
    assert pipe.generate("abc", max_new_tokens=12, **options) == made[1]("abc", max_new_tokens=12, **options)


def test_beams_are_renormalised_if_the_model_says_so(made, pipe):
    options = {"max_new_tokens": 12, "num_beams": 3, "repetition_penalty": 9.0}
    expected = [made[1](prompt, renormalize_logits=True, **options) for prompt in PROMPTS]
    assert pipe.generate(PROMPTS, **options) != expected
    pipe._defaults["renormalize_logits"] = True
    assert pipe.generate(PROMPTS, **options) == expected


@pytest.mark.parametrize("batch_size", [2, 3, 5])
def test_a_finished_row_makes_room_for_the_next(pipe, fed, batch_size):
    options = {"max_new_tokens": 40, "stop": list("abcdefghijklmnopq"), "temperature": 2, "seed": 1}
    prompts = [prompt + end for prompt in PROMPTS for end in ("", "!")]
    alone = [pipe.generate(prompt, **options) for prompt in prompts]
    assert len(set(map(len, alone))) > 4
    steps_alone = sum(length == 1 for _, length in fed)
    fed.clear()
    assert pipe.generate(prompts, batch_size=batch_size, **options) == alone
    steps = [rows for rows, length in fed if length == 1]
    assert max(steps) == batch_size
    assert len(steps) <= steps_alone / batch_size + 40


def test_the_next_turn_feeds_only_what_is_new(made, pipe, fed):
    pipe.generate(CHAT, max_new_tokens=5)
    fed.clear()
    longer = [*CHAT, {"role": "assistant", "content": "42"}, {"role": "user", "content": "Why?"}]
    assert pipe.generate(longer, max_new_tokens=6) == made[1](longer, max_new_tokens=6)
    assert fed[0] == (1, len("42\n_user: Why?\n_assistant: "))


def test_a_stream_that_is_abandoned_or_interrupted_harms_nothing(pipe, monkeypatch):
    expected = pipe.generate(PROMPTS[1], max_new_tokens=20)
    next(pipe.stream(PROMPTS[1], max_new_tokens=20))
    assert pipe.generate(PROMPTS[1], max_new_tokens=20) == expected

    def interrupted(self, ids, feed=Batch.feed):
        feed(self, ids)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Batch, "feed", interrupted)
        pipe.generate(PROMPTS[1], max_new_tokens=20)
    assert pipe.generate(PROMPTS[1], max_new_tokens=20) == expected


def test_a_seed_repeats_a_sample_but_not_within_a_list(pipe):
    first, second = pipe.generate(["abc"] * 2, temperature=3, seed=7, max_new_tokens=16)
    assert first == pipe.generate("abc", temperature=3, seed=7, max_new_tokens=16)
    assert len({first, second, pipe.generate("abc", temperature=3, seed=8, max_new_tokens=16)}) == 3


def test_the_ends_of_the_range(made, pipe, fed):
    assert pipe.generate([]) == []
    assert pipe.generate("abc", max_new_tokens=0) == ""
    assert pipe.generate("", max_new_tokens=4) == made[1]("<s>", max_new_tokens=4)
    fed.clear()
    pipe.generate("x" * 397, min_new_tokens=50)
    assert sum(length for _, length in fed) == 400


@pytest.mark.parametrize(
    ("prompt", "options", "words"),
    [
        (["a", "x" * 401], {}, "prompt 1 is too long: it has 401 tokens, and the model's context is 400"),
        (None, {}, "must be a list, not NoneType"),
        (CHAT[0], {}, "must be a list, not dict"),
        ([1, 2], {}, "prompt 0 must be a string, or a list of chat messages"),
        ([{"text": "a"}], {}, "a 'role' and a 'content'"),
        ("a\ud800", {}, "character 1 is a lone surrogate"),
        ("a", {"temperature": -1}, "temperature must be a number of at least 0"),
        ("a", {"top_p": 1.5}, "top_p must be a number from 0 to 1"),
        ("a", {"max_new_tokens": 2.5}, "max_new_tokens must be a whole number"),
        ("a", {"max_tokens": 2}, "there is no option 'max_tokens'"),
        ("a", {"stop": [""]}, "cannot be empty"),
    ],
)
def test_bad_input_is_named(pipe, prompt, options, words):
    with pytest.raises(anyshape.InvalidInput, match=words):
        pipe.generate(prompt, **options)


def test_a_saved_pipeline_needs_neither_torch_nor_the_compiler(made, pipe):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "huggingface_hub", "onnx", "anyshape.compilation"]))
import anyshape, json
print(json.dumps(anyshape.pipeline(sys.argv[1]).generate({CHAT!r}, max_new_tokens=8)))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, made[0] / "saved.anyshape"])
    assert json.loads(printed) == pickle.loads(pickle.dumps(pipe)).generate(CHAT, max_new_tokens=8)


def test_a_saved_pipeline_keeps_its_task_and_options(made, pipe):
    with pytest.raises(anyshape.InvalidInput, match="task is 'generate', so it cannot embed"):
        pipe.embed(["a"])
    with pytest.raises(anyshape.InvalidModel, match="saved for the task 'generate'"):
        anyshape.pipeline(made[0] / "saved.anyshape", "embed")
    with pytest.raises(anyshape.InvalidModel, match="already compiled, so its strict cannot"):
        anyshape.pipeline(made[0] / "saved.anyshape", strict=True)


def test_the_command(made, capsys):
    def printed(*arguments):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["generate", str(made[0] / "saved.anyshape"), *arguments, "-n", "6"])
        return capsys.readouterr().out

    assert printed(CHAT[1]["content"], "--system", CHAT[0]["content"]) == made[1](CHAT, max_new_tokens=6) + "\n"
    lines = printed("a", "b").removesuffix("\n").split("\n")
    assert list(map(json.loads, lines)) == [made[1](prompt, max_new_tokens=6) for prompt in "ab"]
