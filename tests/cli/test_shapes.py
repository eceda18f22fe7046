"""The contract, as Python and as the commands `shapes`, `inspect` and `verify`."""

import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import anyshape
from anyshape import builder as b
from anyshape import verification
from anyshape.cli import main
from anyshape.frontends.onnx import registry
from anyshape.runtime.sampling import random_inputs
from anyshape.targets.c import build
from tests.frontends.onnx.models import model

PYRAMID = """(float[n,1,h,w] x) => (y) <float[4] twice = {1,1,2,2}> {
    [down] small = AveragePool<kernel_shape=[4,4], strides=[4,4]>(x)
    half = Resize(small, "", twice) whole = Resize(half, "", twice)
    [join] y = Concat<axis=1>(x, whole)
}"""
ENCODER = """(int64[n,seq] ids, bool[n,seq] mask, int64 rate) => (y, hits)
    <float[8,2] table = {0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15}, int64[1] zero = {0}, int64 usual = {16000}> {
    [lookup] e = Gather(table, ids) s = Shape<start=1>(ids) p = Slice(table, zero, s)
    [position] h = Add(e, p) t = Transpose<perm=[0,2,1]>(h) g = MatMul(h, t) [squash] u = Tanh(g) c = Equal(rate, usual)
    y = If(c) <
        then_branch = a () => (o) { [wide] o = MaxPool<kernel_shape=[4]>(u) },
        else_branch = b () => (q) { [narrow] q = MaxPool<kernel_shape=[3]>(u) }>
    hits = NonZero(mask)
}"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for name, text in (("pyramid", PYRAMID), ("encoder", ENCODER)):
        onnx.save(model(text), folder / f"{name}.onnx")
        anyshape.compile(folder / f"{name}.onnx").save(folder / f"{name}.anyshape")
    return folder


@pytest.fixture
def run(capsys, files, monkeypatch):
    monkeypatch.chdir(files)

    def run(line, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        output = capsys.readouterr()
        assert stopped.value.code == status, output.err
        return re.sub(" +", " ", output.out + output.err)

    return run


def encoder_shapes(n, seq):
    return {"ids": (n, seq), "mask": (n, seq), "rate": ()}


def test_a_source_and_its_artifact_state_one_contract_with_no_c_compiled(run, monkeypatch):
    monkeypatch.setattr(build, "runtime_library", None)
    monkeypatch.setattr(build, "start_model_library", None)
    text = run("shapes encoder.onnx")
    assert text == run("shapes encoder.anyshape")
    for statement in (
        "ids: int64[n, seq] (indexes 8 rows)",
        "hits: int64[2, count] (depends on values)",
        "seq <= 8 (Add 'position')",
        "if rate == 16000: seq >= 3 (MaxPool 'wide'; depends on values)",
        "ids.max <= 7 (Gather 'lookup'; depends on values)",
        "count <= n * seq",
    ):
        assert statement in text
    assert "out y: float32[1, 2, 8, 4]" in run("shapes pyramid.onnx --at h=8")


def test_every_violation_is_listed_with_the_nearest_sizes(files, run):
    signature = anyshape.load(files / "pyramid.anyshape").signature
    assert sorted(map(str, signature.requirements)) == ["h % 4 == 0", "h >= 1", "w % 4 == 0", "w >= 1"]
    assert signature.output_shapes({"x": (3, 1, 8, 12)}) == {"y": (3, 2, 8, 12)}
    with pytest.raises(anyshape.ShapeError) as raised:
        signature.output_shapes({"x": (1, 3, 10, 2)})
    for part in ("axis 1 of input 'x' is 3", "h is 10", "w is 2", "valid h is 8 or 12.", "valid w is 4."):
        assert part in str(raised.value)
    assert "The nearest valid seq is 8." in run("shapes encoder.anyshape --at seq=600", 1)
    assert "the known ones are: 'n', 'seq'" in run("shapes encoder.anyshape --at sq=6", 1)


def test_a_branch_that_data_picks_refuses_a_shape_only_if_the_other_does(files):
    signature = anyshape.load(files / "encoder.anyshape").signature
    assert signature.output_shapes(encoder_shapes(3, 2)) == {"y": (3, 2, None), "hits": (2, None)}
    with pytest.raises(anyshape.ShapeError, match=r"(?s)If rate == 16000.*If rate != 16000"):
        signature.output_shapes(encoder_shapes(3, 1))


def test_costs_and_their_worst_case():
    chain = model("(float[m,k] x, float[k,k] w) => (y) { h = MatMul(x, w) y = MatMul(h, w) }")
    signature = anyshape.compile(chain, dims={"m": (1, 100), "k": 32}).signature
    assert signature.output_shapes({"x": (10, 32), "w": (32, 32)}).cost == (1280, 1280, 2 * 2 * 10 * 32 * 32, True)
    assert signature.worst_case() == (12800, 12800, 2 * 2 * 100 * 32 * 32, False)
    assert anyshape.compile(chain).signature.worst_case()[:3] == (None, None, None)


def test_a_counted_loop_has_bounded_costs():
    scan = model("""(float[t,32,32] x, float[32,32] h) => (y) {
        last, rows = Scan(h, x) <num_scan_inputs=1, body = b (old, item) => (new, row) {
            new = MatMul(old, item) row = Identity(new)
        }>
        y = Transpose(rows)
    }""")
    cost = anyshape.compile(scan).signature.output_shapes({"x": (100, 32, 32), "h": (32, 32)}).cost
    assert cost.flops == 100 * 2 * 32**3 and not cost.exact
    assert 100 * 4096 <= cost.workspace_bytes <= 4 * 100 * 4096


def test_a_loaded_artifact_needs_no_compiler_to_evaluate_shapes(files):
    script = (
        "import sys, anyshape; s = anyshape.load(sys.argv[1]).signature.output_shapes({'x': (1, 1, 4, 4)});"
        "print(s['y'], s.flops > 0, [m for m in ('onnx', 'anyshape.ir', 'anyshape.compilation') if m in sys.modules])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, files / "pyramid.anyshape"], text=True)
    assert printed.strip() == "(1, 2, 4, 4) True []"


def test_bounds_remove_what_they_prove_and_contradictions_give_their_reasons(run):
    assert "position" not in run("shapes encoder.onnx --dim seq=3:8")
    assert "worst case:\n workspace: at most" in run("shapes encoder.onnx --dim seq=3:8 --dim n=1:4")
    assert "dims= asks for seq = 9.\n Add 'position' needs seq <= 8." in run("shapes encoder.onnx --dim seq=9", 1)
    assert "Concat 'join' needs h % 4 == 0" in run("shapes pyramid.onnx --dim h=9:11", 1)


def test_made_up_inputs_suit_their_use(files):
    feeds = random_inputs(anyshape.load(files / "encoder.anyshape").signature, {"n": 40})
    assert set(feeds["ids"].ravel()) == set(range(8))
    assert feeds["mask"].all() and feeds["rate"] == 16000 and feeds["ids"].shape == (40, 3)


@pytest.mark.parametrize("file", ["encoder.onnx", "encoder.anyshape"])
def test_inspect(run, file):
    report = json.loads(run(f"inspect {file} --json"))
    keys = "format kind compiler source assume_valid metadata quantization signature targets left_out"
    assert list(report) == [*keys.split(), "weights_bytes", "files", "methods"]
    assert report["signature"]["inputs"][0] == {"name": "ids", "dtype": "int64", "shape": ["n", "seq"]}
    (target,) = report["targets"]
    assert any("Tanh 'squash'" in kernel["nodes"] for kernel in target["kernels"])
    assert all(weight["name"] in "".join(target["plan"]) for weight in target["weights"]) and target["weights"]
    assert re.search(r"(?s)requires:.*target .*weights:.*kernels \(.*plan:.*if rate == 16000:", run(f"inspect {file}"))


def test_slow_paths_come_first(run, files):
    (slow := model("(int64[n, n] x) => (int64[n, n] y) { y = MatMul(x, x) }")).graph.node[0].name = "square"
    onnx.save(slow, files / "slow.onnx")
    assert "1 slow path; `anyshape inspect slow.anyshape`" in run("compile slow.onnx").splitlines()[-1]
    for file in ("slow.onnx", "slow.anyshape"):
        (path,) = json.loads(run(f"inspect {file} --json"))["targets"][0]["slow_paths"]
        assert path["nodes"] == ["MatMul 'square'"] and "int64" in path["reason"]
        assert run(f"inspect {file}").splitlines()[2:5] == [
            "slow paths:",
            f" {path['reason']}",
            " at MatMul 'square'",
        ]
    assert "slow" not in run("compile encoder.onnx -o again.anyshape")
    assert json.loads(run("inspect again.anyshape --json"))["targets"][0]["slow_paths"] == []


def test_the_page_loads_nothing_and_keeps_names_as_text(run, files):
    proto = model(ENCODER)
    proto.graph.node[0].name = proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "<script>$plan"
    onnx.save(proto, files / "odd.onnx")
    run("inspect odd.onnx --html odd.html")
    page = (files / "odd.html").read_text()
    assert "&lt;script&gt;$plan" in page and "<rect" in page
    assert not re.search(r"<script|https?:|src=|url\(", page)


def test_verify_covers_edge_sizes(run):
    text = run("verify encoder.anyshape --source encoder.onnx")
    assert "n=1, seq=8: matches ONNX Runtime" in text
    assert re.search(r"n=0, seq=\d: matches the interpreter", text)
    assert "--source" in run("verify encoder.anyshape", 1)


def test_verify_names_a_node_that_is_translated_wrongly(run, monkeypatch):
    monkeypatch.setitem(registry.registered()["", "Tanh"], 1, registry.Operator(b.sin, 1))
    assert "first node that diverges is Tanh 'squash', which ONNX Runtime" in run("verify encoder.onnx", 1)


def test_verify_names_a_node_that_is_compiled_wrongly(run, monkeypatch):
    tanh = verification.prims.FUNCTIONS["tanh"]
    monkeypatch.setitem(verification.prims.FUNCTIONS, "tanh", type(tanh)(1, "f", np.sin))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "first node that diverges is Tanh 'squash', where compiled code" in run("verify encoder.onnx", 1)
