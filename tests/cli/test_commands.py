import json

import numpy as np
import pytest

import anyshape
from anyshape.cli import main
from anyshape.support import cache
from tests.models import looked_up, model, save

IDS, MASK = np.array([[0, 3]]), np.array([[1, 2]], np.float32)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save("lookup", "lookup.onnx")
    model("lookup").save("ready.anyshape")
    np.savez("in.npz", ids=IDS, mask=MASK)
    np.save("ids.npy", IDS.astype(np.int32))
    np.save("a=b.npy", MASK)
    (tmp_path / "empty.npz").touch()

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "line",
    [
        "ready.anyshape --input in.npz",
        "lookup.onnx --input in.npz --threads 1",
        "ready.anyshape --input ids=ids.npy --input mask=a=b.npy",
    ],
)
def test_run(cli, line):
    status, out, _ = cli(f"run {line} -o out.npz")
    assert status == 0
    assert "vectors: float32[1, 2, 2]" in out
    np.testing.assert_array_equal(np.load("out.npz")["vectors"], looked_up(IDS, MASK)[0])


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("--random seq=5", "[1, 5, 2]"),
        ("--random seq=5,batch=3", "[3, 5, 2]"),
        ("--random= --input ids=ids.npy", "[1, 2, 2]"),
    ],
)
def test_run_on_random_inputs(cli, options, shape):
    assert f"vectors: float32{shape}" in cli(f"run ready.anyshape {options}")[1]


def test_compile_takes_its_options(cli, tmp_path):
    save("decoder", "my_décodeur.ONNX")
    options = "--dim new=1:4 --dim batch=2 --shape past.1=2,1 --state past.*=present.* --dump forms"
    assert cli(f"compile my_décodeur.ONNX {options}")[0] == 0
    compiled = anyshape.load("my_décodeur.anyshape")
    assert compiled.signature.state == {"past.0": "present.0", "past.1": "present.1"}
    with pytest.raises(anyshape.ShapeError, match="new <= 4"):
        compiled.session()(np.zeros((2, 2, 5, 3), np.float32), 0)
    assert {path.suffix for path in (tmp_path / "forms").iterdir()} >= {".graph", ".kernels", ".plan", ".c"}
    np.savez("step.npz", keys=np.ones((2, 2, 3, 3), np.float32), pick=0)
    assert "present.0: float32[2, 2, 3, 3]" in cli("run my_décodeur.anyshape --input step.npz")[1]


def test_bench(cli):
    status, out, _ = cli("bench lookup.onnx --at seq=9 --seconds 0.01 --profile --against onnxruntime")
    assert status == 0
    for words in ("ids[1, 9]", "median", "onnxruntime", "GFLOP/s", "Gather 'rows'", "outputs: 0.0e+00"):
        assert words in out


def test_a_sweep_with_several_callers_as_json(cli):
    report = json.loads(cli("bench ready.anyshape --at seq=3,70,batch=1,2 --callers 3 --seconds 0 --profile --json")[1])
    assert [run["inputs"]["ids"] for run in report["runs"]] == [[1, 3], [2, 3], [1, 70], [2, 70]]
    for run in report["runs"]:
        ours = run["engines"]["anyshape"]
        assert ours["calls"] % report["callers"] == 0 and 0 < ours["seconds"]["min"] <= ours["seconds"]["p99"]
        assert any("Gather 'rows'" in launch["origins"] for launch in run["profile"])


def test_the_page_with_timings(cli, tmp_path):
    assert "wrote report.html" in cli("bench ready.anyshape --at seq=3,70 --seconds 0 --html report.html")[1]
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("ids[1, 3]", "ids[1, 70]", "GFLOP/s", "Gather &#x27;rows&#x27;", "Contract"))


@pytest.mark.parametrize(
    ("target", "words"),
    [("x86-64-v2-linux,x86-64-v3-linux", "Linux, on x86-64 CPUs with SSE4.2"), ("host", "--target chooses others")],
)
def test_compile_says_where_the_file_runs(cli, target, words):
    assert words in cli(f"compile lookup.onnx --target {target}")[1]


def test_inspect_names_weights_as_the_source_does(cli):
    assert " 'table': float32[4, 2], read by" in cli("inspect ready.anyshape")[1]
    (table,) = json.loads(cli("inspect lookup.onnx --json")[1])["targets"][0]["weights"]
    assert (table["source_name"], table["shape"]) == ("table", [4, 2])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compile absent.onnx", "cannot read absent.onnx"),
        ("compile in.npz", "in.npz is not in a format"),
        ("compile ready.anyshape -o x", "ready.anyshape is a compiled artifact"),
        ("compile lookup.onnx --dim sq=1", "lookup.onnx: there is no dimension 'sq'"),
        ("compile lookup.onnx --target z80", "no target 'z80'"),
        ("compile lookup.onnx --target x86-64-v3,aarch64", "an artifact each"),
        ("compile lookup.onnx -o lookup.onnx", "overwritten"),
        ("compile lookup.onnx -o no/folder.anyshape", "no folder no"),
        ("compile lookup.onnx --emit c --name 2x", "C identifier"),
        ("compile lookup.onnx --emit c --name float", "would hide the system's header"),
        ("compile hf://owner/a/..", "hf://owner/a/.. does not name a file"),
        ("run ready.anyshape --input ids=ids.npy", "ready.anyshape: input 'mask' is missing"),
        ("run ready.anyshape --input ids.npy", "--input NAME=ids.npy"),
        ("run ready.anyshape --input empty.npz", "empty.npz is empty"),
        ("run ready.anyshape --input absent.npz", "cannot read absent.npz"),
        ("run ready.anyshape --random sq=1", "no dimension 'sq'"),
        ("run ready.anyshape --random seq=1 --dim seq=1", "already compiled"),
        ("run ready.anyshape --input in.npz -o one.npy", "one array"),
        ("bench ready.anyshape --against onnxruntime", ".onnx file"),
    ],
)
def test_an_error_is_one_message(cli, line, words):
    status, _, err = cli(line)
    assert status == 1
    assert words in err
    assert "Traceback" not in err


@pytest.mark.parametrize(
    "line",
    ["compile", "compile lookup.onnx --dim seq", "compile lookup.onnx --dim seq=1:2:3", "run ready.anyshape", "sing"],
)
def test_wrong_usage(cli, line):
    assert cli(line)[0] == 2


def test_cache(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path / "cache"))
    cache.MODELS.get(cache.digest("entry"), lambda path: path.write_bytes(bytes(2**20)))
    assert "1 files        1.0 MB" in cli("cache")[1]
    assert "1 files" not in cli("cache clear")[1]
