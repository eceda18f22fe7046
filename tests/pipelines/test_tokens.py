"""From logits to tokens, and from tokens to text."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import anyshape
from anyshape.pipelines import chat
from anyshape.pipelines.chat import ChatTemplate
from anyshape.pipelines.new_text import NewText
from anyshape.pipelines.sampling import Rules, Sampling, candidates, draw
from tests.pipelines import tiny

LOGITS = np.random.default_rng(0).normal(0, 2, 3000).astype(np.float32)
TOKENIZER = tiny.backend()


@pytest.mark.parametrize(
    ("top_k", "top_p", "min_p"), [(3000, 1, 0), (7, 1, 0), (200, 0.6, 0), (9, 0.8, 0), (50, 1, 0.2)]
)
def test_the_distribution_is_that_of_transformers(top_k, top_p, min_p):
    scores = torch.tensor(LOGITS)[None] / 0.7
    for warper in (transformers.TopKLogitsWarper(top_k), transformers.TopPLogitsWarper(top_p)):
        scores = warper(None, scores)
    expected = transformers.MinPLogitsWarper(min_p)(None, scores).softmax(-1)[0].numpy()
    tokens, weights = candidates(LOGITS, Sampling(temperature=0.7, top_k=top_k, top_p=top_p, min_p=min_p))
    assert tokens.tolist() == np.flatnonzero(expected).tolist()
    np.testing.assert_allclose(weights / weights.sum(), expected[tokens], rtol=1e-4)


def test_ties_with_the_last_of_the_top_k_are_kept_at_any_temperature():
    logits = LOGITS.copy()
    logits[[5, 2500, 2900]] = 20, 21, 20
    for temperature in (1, 1e30):
        assert candidates(logits, Sampling(temperature=temperature, top_k=2))[0].tolist() == [5, 2500, 2900]


@pytest.mark.parametrize("place", [3, 2999, slice(None)])
@pytest.mark.parametrize("top_k", [0, 1, 50])
def test_a_nan_is_never_sampled_past(place, top_k):
    logits = LOGITS.copy()
    logits[place] = np.nan
    with pytest.raises(anyshape.AnyshapeError, match="logits are NaN"):
        candidates(logits, Sampling(top_k=top_k))


def test_tokens_are_drawn_as_often_as_they_weigh():
    logits, random = np.float32([np.log(0.2), -np.inf, np.log(0.8)]), np.random.default_rng(0)
    counts = np.bincount([draw(logits, Sampling(), random) for _ in range(2000)])
    assert counts[1] == 0
    assert counts[0] == pytest.approx(400, abs=60)


@pytest.mark.parametrize(
    ("options", "tokens", "banned"),
    [
        ({"no_repeat_ngram_size": 2}, [5, 6, 5, 7, 5], {6, 7}),
        ({"bad_words_ids": [[9], [4, 8], [5, 3]]}, [1, 4], {9, 8}),
        ({"min_new_tokens": 2, "eos_token_id": [2, 3]}, [1, 4], {2, 3}),
        ({"min_new_tokens": 2, "eos_token_id": 2}, [1, 4, 4], set()),
        ({"suppress_tokens": [4], "begin_suppress_tokens": [6]}, [1], {4, 6}),
        ({"suppress_tokens": [4], "begin_suppress_tokens": [6]}, [1, 1], {4}),
        ({"forced_bos_token_id": 0}, [1], set(range(1, 3000))),
        ({"forced_eos_token_id": 0, "max_new_tokens": 2}, [1, 1], set(range(1, 3000))),
    ],
)
def test_the_models_rules_ban_tokens(options, tokens, banned):
    logits = LOGITS.copy()
    Rules(Sampling(**options), 1, None).apply(logits, tokens)
    assert set(np.flatnonzero(logits == -np.inf)) == banned


def test_a_caller_overrides_the_models_defaults():
    defaults = {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "num_beams": 4}
    assert Sampling.of(defaults, {"top_k": None}) == Sampling(**defaults)
    assert Sampling.of(defaults, {"top_k": 5}) == Sampling(**defaults | {"top_k": 5, "num_beams": 1})
    greedy = Sampling.of(defaults, {"temperature": 0})
    assert (greedy.do_sample, greedy.num_beams) == (False, 1)


@settings(max_examples=100)
@given(st.text("ab .é語🙂", max_size=16), st.lists(st.text("ab🙂", min_size=1, max_size=3), max_size=2), st.booleans())
def test_what_is_settled_is_never_taken_back(text, stops, tidies):
    new, shown = NewText(TOKENIZER, TOKENIZER.encode("é").ids, stops, tidies), [""]
    for token in TOKENIZER.encode(text).ids:
        if not new.is_whole:
            new.add(token)
        shown.append(new.settled)
    new.finish()
    whole = text.replace(" .", ".") if tidies else text
    ends = (end for end in range(len(whole) + 1) if any(stop in whole[:end] for stop in stops))
    seen = whole[: next(ends, len(whole))]
    assert new.settled == seen[: min([seen.find(stop) for stop in stops if stop in seen], default=len(seen))]
    assert all(new.settled.startswith(part) for part in shown)


def test_a_template_has_the_helpers_of_transformers():
    source = (
        "{% for m in messages %}{% generation %}{{ m | tojson }}{% endgeneration %}{% break %}{% endfor %}{{ eos }}"
    )
    assert ChatTemplate(source, {"eos": "."}).render([{"a": "<é>"}, {}]) == '{"a": "<é>"}.'


def test_loops_mean_what_they_do_in_transformers():
    source = (
        "{% macro each(xs) %}{% for x in xs if x != 'b' %}{{ loop.index }}/{{ loop.length }}{{ x }}"
        "{% else %}none{% endfor %}{% endmacro %}"
        "{% for m in messages %}{{ each(m.content) }}{{ '.' if loop.last else loop.nextitem.role }}{% endfor %}"
    )
    messages = [{"role": "user", "content": "abc"}, {"role": "assistant", "content": ""}]
    expected = tiny.tokenizer(wraps=False).apply_chat_template(messages, chat_template=source, tokenize=False)
    assert ChatTemplate(source, {}).render(messages) == expected == "1/2a2/2cassistantnone."


def test_a_key_that_is_none_is_absent_from_a_message():
    source = "{% for m in messages %}{{ m.content }}{{ 'call' if 'tool_calls' in m }};{% endfor %}"
    messages = [{"role": "assistant", "content": "a", "tool_calls": None}]
    messages += [{"role": "assistant", "content": None, "tool_calls": []}]
    expected = tiny.tokenizer(wraps=False).apply_chat_template(messages, chat_template=source, tokenize=False)
    assert ChatTemplate(source, {}).render(messages) == expected == "a;call;"


@pytest.mark.parametrize(
    "source",
    [
        "{% set all = range(99999) %}{% for i in all %}{% for j in all %}{% endfor %}{% endfor %}",
        "{% set all = range(99999) %}{% for i in all %}{% for j in all if j < 0 %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    ],
)
def test_a_template_cannot_run_for_ever(monkeypatch, source):
    monkeypatch.setattr(chat, "_MOST_SECONDS", 0.05)
    with pytest.raises(anyshape.InvalidModel, match="chat template does not finish"):
        ChatTemplate(source, {}).render([])


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ messages.__class__.__name__ }}", "something unsafe"),
        ("{{ messages.append(1) }}", "something unsafe"),
        ("{{ raise_exception('no system role') }}", "refuses these messages: no system role"),
        ("{% if %}", "is malformed"),
    ],
)
def test_a_template_is_confined(source, words):
    with pytest.raises(anyshape.AnyshapeError, match=words):
        ChatTemplate(source, {}).render([])
