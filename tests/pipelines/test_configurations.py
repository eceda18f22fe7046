"""A setting in a model's files is followed or refused, and never dropped."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import anyshape
from anyshape.frontends.transformers import tasks
from anyshape.pipelines.decoding import Decoder
from anyshape.pipelines.whisper import WhisperTranscriber
from anyshape.support.repository import Repository
from tests.pipelines import tiny

ONE_LAYER = tiny.WIDE | {"num_hidden_layers": 1}
TEXT = "A text that is Long enough to be cut"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def modules(**folders):
    return [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in folders.items()]


POOLED = {"modules.json": modules(Transformer="", Pooling="1", Normalize="2"), "1/config.json": {"pooling_mode": "cls"}}


def first_token(model, tokenizer, text, **options):
    hidden = model(**tokenizer(text, return_tensors="pt", **options))[0][0, 0].detach()
    return hidden / hidden.norm()


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("sentence_roberta_config.json", {"max_seq_length": 9}),
        ("sentence_bert_config.json", {"max_seq_length": 20, "tokenizer_args": {"model_max_length": 9}}),
        ("sentence_bert_config.json", {"max_seq_length": 9, "model_args": {"torch_dtype": "bfloat16"}}),
    ],
)
def test_a_length_limit_is_found_wherever_it_is_written(tmp_path, name, config):
    model, tokenizer = tiny.save(tmp_path, "AutoModel", "bert", ONE_LAYER)
    write(tmp_path, POOLED | {name: config})
    expected = first_token(model, tokenizer, TEXT, truncation=True, max_length=9)
    np.testing.assert_allclose(tiny.uncompiled(tmp_path).embed(TEXT), expected, atol=1e-5)


def test_special_tokens_in_a_text_are_split_if_the_tokenizer_says_so(tmp_path):
    model, _ = tiny.save(tmp_path, "AutoModel", "bert", ONE_LAYER)
    saved = json.loads((tmp_path / "tokenizer_config.json").read_text())
    write(tmp_path, POOLED | {"tokenizer_config.json": saved | {"split_special_tokens": True}})
    expected = first_token(model, transformers.AutoTokenizer.from_pretrained(tmp_path), "<s>a</s>")
    np.testing.assert_allclose(tiny.uncompiled(tmp_path).embed("<s>a</s>"), expected, atol=1e-5)


EARLIER_LAYER = {"text": {"method": "forward", "method_output_name": ["hidden_states", 0]}}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("sentence_bert_config.json", {"modality_config": EARLIER_LAYER}, "modality_config"),
        ("sentence_bert_config.json", {"modality_config": EARLIER_LAYER | {"message": {}}}, "chat template"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "transformer_task"),
        ("sentence_bert_config.json", {"config_args": {"is_decoder": True}}, "is_decoder"),
        ("sentence_bert_config.json", {"tokenizer_name_or_path": "us/other"}, "tokenizer_name_or_path"),
        ("2/config.json", {"module_input_name": "token_embeddings"}, "module 2 .* 'token_embeddings'"),
        ("2/config.json", {"module_output_name": "scores"}, "module 2 .* 'scores'"),
        ("modules.json", modules(Transformer="0", Pooling="1"), "transformer is in the folder 0"),
    ],
)
def test_what_would_change_an_embedding_is_refused(tmp_path, name, content, words):
    tiny.save(tmp_path, "AutoModel", "bert", ONE_LAYER)
    write(tmp_path, POOLED | {name: content})
    with pytest.raises(anyshape.Unsupported, match=words):
        tiny.uncompiled(tmp_path)


def test_a_cross_encoder_has_its_prompt_its_case_and_no_further_modules(tmp_path):
    model, tokenizer = tiny.save(tmp_path, "AutoModelForSequenceClassification", "bert", ONE_LAYER | {"num_labels": 1})
    general = {"model_type": "CrossEncoder", "prompts": {"ask": "Q: "}, "default_prompt_name": "ask"}
    files = {"config_sentence_transformers.json": general, "sentence_bert_config.json": {"do_lower_case": True}}
    write(tmp_path, files | {"modules.json": modules(Transformer="")})
    expected = model(**tokenizer("q: why?", TEXT.lower(), return_tensors="pt")).logits[0].detach()
    np.testing.assert_allclose(tiny.uncompiled(tmp_path).rank("Why?", [TEXT]), expected, atol=1e-5)
    write(tmp_path, {"modules.json": modules(Transformer="", Dense="1")})
    with pytest.raises(anyshape.Unsupported, match="Transformer, Dense"):
        tiny.uncompiled(tmp_path)


def test_a_decoder_with_no_pad_token_classifies(tmp_path):
    options = tiny.GROUPED | {"num_hidden_layers": 1, "pad_token_id": None}
    model, tokenizer = tiny.save(tmp_path, "AutoModelForSequenceClassification", "llama", options)
    texts = ["a", "b", TEXT]
    for text, found in zip(texts, tiny.uncompiled(tmp_path).classify(texts), strict=True):
        expected = torch.softmax(model(**tokenizer(text, return_tensors="pt")).logits[0], 0).tolist()
        assert list(found.values()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("defaults", "language", "prompt"),
    [
        ({}, None, [None, "transcribe"]),
        ({"language": "german", "task": "transcribe"}, None, ["de", "transcribe"]),
        ({"language": "german"}, "en", ["en", "transcribe"]),
        ({"task": "translate"}, None, [None, "translate"]),
        ({"forced_decoder_ids": [[1, 5], [2, 6]]}, None, ["de", "translate"]),
        ({"forced_decoder_ids": [[1, None], [2, 7]]}, None, [None, "transcribe"]),
    ],
)
def test_whisper_is_prompted_as_it_was_tuned(tmp_path, monkeypatch, defaults, language, prompt):
    names = [*tiny.SPECIAL, "<|startoftranscript|>", "en", "de", "translate", "transcribe", "notimestamps"]
    backend = tiny.backend([name if "<" in name else f"<|{name}|>" for name in names])
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(tmp_path)
    sizes = {"decoder_layers": 1, "max_source_positions": 50, "decoder_start_token_id": 3}
    sizes |= {name: value for name, value in tiny.BART.items() if name not in (*sizes, "max_position_embeddings")}
    transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes)).save_pretrained(tmp_path)
    transformers.WhisperFeatureExtractor(chunk_length=1).save_pretrained(tmp_path)
    write(tmp_path, {"generation_config.json": {"decoder_start_token_id": 3, "eos_token_id": tiny.EOS} | defaults})
    settings = tasks.prepare(Repository.open(tmp_path), None, trust_remote_code=False).settings

    windows = []
    monkeypatch.setattr(Decoder, "run", lambda _, rows: windows.extend(rows) or ())
    model = SimpleNamespace(methods=["encode"], files={"tokenizer.json": backend.to_str().encode()})
    WhisperTranscriber(model, settings).transcribe(np.float32([0, 1] * 99), language, rate=16000)
    assert [token and names[token] for token in (windows[0].language, settings["transcribe"])] == prompt
