"""One tiny encoder, and what is said of a model that cannot be a pipeline."""

import json
import shutil

import httpx2
import huggingface_hub
import numpy as np
import pytest
import torch
from huggingface_hub import errors

import anyshape
from anyshape.cli import main
from anyshape.frontends.transformers import tasks
from anyshape.frontends.transformers.checkpoint import Checkpoint
from anyshape.pipelines import building
from anyshape.pipelines.grouping import by_length
from anyshape.support.repository import Repository
from tests.capped import needs_caps, said_under_caps
from tests.pipelines import tiny

TEXTS = ["a longer text, which is cut at its limit", "", "short", "日本語", "Short"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    model, tokenizer = tiny.save(folder, "AutoModel", "bert", tiny.WIDE | {"num_hidden_layers": 1})
    kinds = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    files = {
        "modules.json": [{"type": f"sentence_transformers.models.{kind}", "path": at} for kind, at in kinds.items()],
        "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": 24, "do_lower_case": True},
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    expected = []
    for text in TEXTS:
        hidden = model(**tokenizer(text.lower(), truncation=True, max_length=24, return_tensors="pt"))[0][0].detach()
        expected.append(torch.nn.functional.normalize(torch.cat([hidden[0], hidden.mean(0)]), dim=0).numpy())
    return folder, anyshape.pipeline(folder), np.stack(expected)


def test_embeddings_follow_the_configuration(made):
    _, pipe, expected = made
    found = pipe.embed(iter(TEXTS))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(pipe.embed(TEXTS[2]), expected[2], atol=1e-5)
    assert pipe.embed([]).shape == (0, 64)
    with pytest.raises(anyshape.InvalidInput, match=r"texts\[1\] must be a string, not float"):
        pipe.embed(["a", np.nan])


def test_a_model_is_compiled_again_only_if_its_files_change(made, monkeypatch):
    monkeypatch.setattr(tasks, "prepare", lambda *_: pytest.fail("compiled"))
    np.testing.assert_allclose(anyshape.pipeline(made[0]).embed(TEXTS), made[2], atol=1e-5)
    (made[0] / "1_Pooling/config.json").touch()
    with pytest.raises(pytest.fail.Exception):
        anyshape.pipeline(made[0])


def test_what_was_compiled_offline_is_not_used_once_missing_files_can_be_fetched(made, monkeypatch, tmp_path):
    snapshot = shutil.copytree(made[0], tmp_path / ("0" * 40))
    (snapshot / "modules.json").unlink()
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name, **__: snapshot / name)
    compiles = []
    monkeypatch.setattr(building, "_artifact", lambda *_: compiles.append(1) or made[1].model._artifact)

    def is_compiled(offline):
        compiles.clear()
        monkeypatch.setattr(huggingface_hub, "is_offline_mode", lambda: offline)
        anyshape.pipeline(f"hf://us/{tmp_path.name}")
        return bool(compiles)

    assert [is_compiled(offline=True), is_compiled(offline=True)] == [True, False]
    shutil.copy(made[0] / "modules.json", snapshot)
    assert is_compiled(offline=True)
    assert [is_compiled(offline=False), is_compiled(offline=False)] == [True, False]
    (snapshot / "README.md").touch()
    assert not is_compiled(offline=True)


def test_short_texts_do_not_share_a_call_with_a_long_one():
    assert by_length([8] * 15 + [256], pads=True) == [[15], list(range(15))]
    assert by_length([8, 9, 8], pads=True) == [[1, 0, 2]]
    assert by_length([8, 9, 8], pads=False) == [[1], [0, 2]]


@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_the_command(made, tmp_path, capsys, start, ending):
    made[1].save(tmp_path / "m.anyshape")
    (tmp_path / "texts").write_bytes((start + ending.join([*TEXTS, " ", ""])).encode())
    for arguments in (TEXTS, ["-f", str(tmp_path / "texts"), "-o", str(tmp_path / "out.npy")]):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["embed", str(tmp_path / "m.anyshape"), *arguments])
    printed = np.float32(list(map(json.loads, capsys.readouterr().out.splitlines())))
    np.testing.assert_array_equal(printed, np.load(tmp_path / "out.npy"))
    np.testing.assert_allclose(printed, made[2], atol=1e-5)


@needs_caps
def test_a_huge_text_and_damaged_files_under_caps(made, tmp_path):
    made[1].save(tmp_path / "whole.anyshape")
    saved = (tmp_path / "whole.anyshape").read_bytes()
    (tmp_path / "cut.anyshape").write_bytes(saved[: len(saved) // 2])
    (tmp_path / "changed.anyshape").write_bytes(saved.replace(b'"vocab"', b'"vocaB"'))
    (tmp_path / "huge").write_text(TEXTS[0] * 1_000_000)
    commands = [["embed", f"{name}.anyshape", "-f", "huge", "--threads", "1"] for name in ("whole", "cut", "changed")]
    whole, cut, changed = said_under_caps(tmp_path, commands)
    np.testing.assert_allclose(json.loads(whole.splitlines()[0]), made[2][0], atol=1e-5)
    assert "cut.anyshape is truncated" in cut
    assert "the checksum of its file 'tokenizer.json' is wrong" in changed


def halved(content):
    return content[: len(content) // 2]


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("model.safetensors", halved, "model.safetensors is truncated or damaged"),
        ("model.safetensors", lambda _: b"version https://git-lfs.github.com/spec/v1", "safetensors is a Git LFS"),
        ("tokenizer.json", halved, "tokenizer.json is not valid JSON"),
        ("tokenizer_config.json", lambda _: b"[]", "tokenizer_config.json does not hold a JSON object"),
        ("config.json", lambda x: x.replace(b'"hidden_size": 32', b'"hidden_size": 64'), "not those of its weights"),
        ("config.json", lambda _: b"[" * 100_000, "config.json of .* is not valid JSON"),
        ("modules.json", lambda _: b"[1]", "each entry of its modules.json"),
        ("1_Pooling/config.json", lambda _: b"[]", "1_Pooling/config.json of .* does not hold a JSON object"),
    ],
)
def test_a_damaged_file_is_named(made, tmp_path, name, damage, words):
    path = shutil.copytree(made[0], tmp_path / "model") / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(anyshape.InvalidModel, match=words):
        anyshape.pipeline(tmp_path / "model")


def test_defaults_of_generation_are_never_silently_dropped(tmp_path):
    tiny.save(tmp_path, "AutoModelForCausalLM", "llama", tiny.GROUPED | {"num_hidden_layers": 1})
    checkpoint = Checkpoint(Repository.open(tmp_path), trust_remote_code=False)
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "top_k": 7}', "utf-8-sig")
    assert checkpoint.model().generation_config.top_k == 7
    (tmp_path / "generation_config.json").write_text('{"do_sample": tr')
    with pytest.raises(anyshape.InvalidModel, match=r"generation_config\.json of .* is not valid JSON"):
        checkpoint.model()


OWN_CODE = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}


@pytest.mark.parametrize(
    ("removed", "config", "task", "words"),
    [
        ("config.json", {}, None, "has no config.json"),
        ("model.safetensors", {}, None, "cannot load its weights"),
        ("tokenizer*", {}, None, "tokenizer"),
        ("1_Pooling/*", {}, None, "there is no 1_Pooling/config.json"),
        ("", {}, "classify", "lacks weights that BertForSequenceClassification needs: classifier.bias"),
        ("", {}, "generate", "lacks weights that BertLMHeadModel needs"),
        ("", {}, "transcribe", "BertModel is not a model that transcribes"),
        ("", {}, "translate", "there is no task 'translate'"),
        ("modules.json", {"architectures": ["BertForQuestionAnswering"]}, None, "for none of the tasks"),
        ("", {"model_type": "unheard"}, None, "does not know the model type 'unheard'"),
        ("", {"quantization_config": {"quant_method": "gptq"}}, None, "already quantised"),
        ("", OWN_CODE, None, "pass trust_remote_code=True"),
    ],
)
def test_an_unsuitable_model_is_refused_with_the_cause(made, tmp_path, removed, config, task, words):
    folder = shutil.copytree(made[0], tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    for path in folder.glob(removed) if removed else ():
        path.unlink()
    with pytest.raises((anyshape.InvalidModel, anyshape.Unsupported), match=words):
        anyshape.pipeline(folder, task)
    assert not (tmp_path / "ran").exists()


def test_a_head_for_tokens_does_not_classify_texts(tmp_path):
    tiny.save(tmp_path, "AutoModelForSequenceClassification", "bert", tiny.WIDE | {"num_hidden_layers": 1})
    saved = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(saved | {"architectures": ["BertForTokenClassification"]}))
    with pytest.raises(anyshape.InvalidModel, match="BertForTokenClassification, whose head does not label a whole"):
        anyshape.pipeline(tmp_path, "classify")


def refusal(kind, status):
    return kind("refused", response=httpx2.Response(status, request=httpx2.Request("GET", "http://localhost")))


@pytest.mark.parametrize("make", [anyshape.pipeline, anyshape.compile])
@pytest.mark.parametrize(
    ("error", "words"),
    [
        (refusal(errors.GatedRepoError, 403), "hf://us/model is gated"),
        (refusal(errors.RepositoryNotFoundError, 401), "it does not exist, or it is private"),
        (refusal(errors.HfHubHTTPError, 403), "not found on the hub, or your login may not read it"),
        (refusal(errors.RemoteEntryNotFoundError, 404), "has no config.json"),
        (
            errors.LocalEntryNotFoundError("no connection"),
            "cannot fetch 'config.json' for hf://us/model: no connection",
        ),
    ],
)
def test_the_hubs_refusals_are_told_apart(monkeypatch, make, error, words):
    def download(*_, **__):
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(anyshape.InvalidModel, match=words):
        make("hf://us/model")


def test_a_name_without_its_scheme_is_not_fetched():
    with pytest.raises(anyshape.InvalidModel, match="is written hf://owner/name"):
        anyshape.pipeline("us/model")
