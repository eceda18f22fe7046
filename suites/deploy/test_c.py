"""C programs, on this machine and on others under qemu-user. It needs make, gcc and qemu-user, on x86-64 Linux."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import anyshape
from anyshape.formats.artifact import Artifact
from suites.deploy.driver import Driver
from suites.deploy.other_cpus import ARM_CORES, ModelOn
from tests import models

HERE = Path(__file__).parent
ZIG = [sys.executable, "-m", "ziglang"]
STRICT = ["-Wall", "-Wextra", "-Werror"]
RANDOM = np.random.default_rng(0)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.fixture(scope="module")
def network():
    """A model that needs each family of routines, and calls to it."""
    proto = models.parse("""
        network (float[n, 8, h, w] image)
            => (float[n, places, 24] attended, int32[n, places, 20] counts, int64[n, places, 2] best)
        <int64[3] flat = {0, 24, -1}, int64[1] two = {2}, float step = {0.5}, int64[3] rows = {0, -1, 8}>
        {
          features = Conv<pads = [1, 1, 1, 1]>(image, filters)
          smooth = Gelu(features)
          pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(smooth)
          keys = Reshape(pooled, flat)
          tokens = Transpose<perm = [0, 2, 1]>(keys)
          queries = MatMul(tokens, mix)
          scores = MatMul(queries, keys)
          weights = Softmax(scores)
          attended = MatMul(weights, tokens)
          largest = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(image)
          channels_last = Transpose<perm = [0, 2, 3, 1]>(largest)
          pixels = Reshape(channels_last, rows)
          bytes = QuantizeLinear(pixels, step)
          counts = MatMulInteger(bytes, table)
          values, best = TopK(pixels, two)
        }""")
    weights = {
        "filters": normal(24, 8, 3, 3) / 8,
        "mix": normal(24, 24) / 24,
        "table": RANDOM.integers(-128, 128, (8, 20), np.int8),
    }
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return proto, [[normal(*shape)] for shape in [(1, 8, 2, 2), (2, 8, 21, 34), (1, 7, 4, 4), (3, 8, 9, 5)]]


def check_calls(model, reference, calls):
    """The model must give, call by call, what `reference` gives in Python."""
    for call in calls:
        try:
            expected = reference(*call)
        except anyshape.InvalidInput as error:
            with pytest.raises(anyshape.InvalidInput) as refusal:
                model(*call)
            assert (refusal.type, str(refusal.value)) == (type(error), str(error))
            continue
        for got, want in zip(model(*call), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4 * (want.dtype.kind == "f"), atol=1e-5, strict=True)


def check_driver(command, folder, reference, calls, *mode):
    with Driver(command, folder, *mode) as model:
        check_calls(model, reference, calls)


@pytest.mark.parametrize("form", ["static", "shared", "sources"])
def test_the_example(form, tmp_path):
    example = HERE.parents[1] / "examples" / "c"
    out = run("make", "-sC", example, form, f"BUILD={tmp_path}", f"ANYSHAPE={sys.executable} -m anyshape").stdout
    demo = anyshape.compile(example.parent / "demo.onnxtxt")
    summaries = np.concatenate([demo([[0, 1, 2, 3, 2, 1, 0][:n]])[0] for n in (1, 3, 5, 7)])
    assert "summary {:.4f} {:.4f}, mean so far {:.4f} {:.4f}".format(*summaries[-1], *summaries.mean(0)) in out
    assert "length 9 is refused: length is 9" in out


@pytest.mark.parametrize("compiler", [["gcc"], [*ZIG, "cc"]], ids=["gcc", "clang"])
def test_sources_build_without_warnings(network, compiler, tmp_path):
    proto, calls = network
    anyshape.export_c(proto, tmp_path, name="model", library=False, target="x86-64-v3")
    flags = (tmp_path / "model.flags").read_text().replace("-march=x86-64 ", "").split()
    sources = [HERE / "driver.c", *tmp_path.glob("*.c")]
    built = run(
        *compiler, "-std=gnu11", *STRICT, *flags, "-I", tmp_path, *sources, "-lm", "-pthread", "-o", tmp_path / "driver"
    )
    assert not built.stderr
    check_driver([tmp_path / "driver"], tmp_path, anyshape.compile(proto), calls)


def test_state_through_the_c_interface_under_sanitizers(tmp_path):
    anyshape.export_c(models.parse(models.TEXTS["decoder"]), tmp_path, name="model", library=False, state=models.STATE)
    sanitizers = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    run("gcc", *sanitizers, "-I", tmp_path, HERE / "driver.c", *tmp_path.glob("*.c"), "-lm", "-o", tmp_path / "driver")
    decoder = models.model("decoder")
    steps = [[normal(2, 2, length, 3), pick] for length, pick in [(3, 1), (1, 9), (1, -1), (40, 2), (0, 3)]]
    check_driver([tmp_path / "driver"], tmp_path, decoder.session(), steps, "handover")
    check_driver(
        [tmp_path / "driver"], tmp_path, decoder, [[*step, normal(2, 2, 5, 3), normal(2, 1)] for step in steps]
    )


@pytest.mark.parametrize("library", [False, True], ids=["sources under sanitizers", "library"])
def test_methods_share_a_session(library, tmp_path):
    odd = {'*/ "x\\': models.parse(models.TEXTS["grow"])}
    anyshape.export_c(models.methods() | odd, tmp_path, name="model", library=library, state=models.METHODS_STATE)
    sanitized = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", *tmp_path.glob("*.c")]
    code = [tmp_path / "libmodel.a"] if library else sanitized
    run("gcc", *STRICT, "-I", tmp_path, HERE / "methods.c", *code, "-lm", "-pthread", "-o", tmp_path / "main")
    session = anyshape.compile(models.methods(), state=models.METHODS_STATE).session()
    x = np.arange(1, 9, dtype=np.float32).reshape(2, 2, 2)
    session(x)
    session.methods["prefill"](x)
    assert run(tmp_path / "main", tmp_path / "model.weights").stdout.splitlines() == [
        *("encode takes 1", "prefill takes 1", "decode takes 3", '*/ "x\\ takes 2'),
        "there is no method 'absent'",
        "the state 'memory' has no value yet; call the method that writes it first",
        *(" ".join(f"{n:g}" for n in session.methods["decode"](x)[0].flat) for _ in range(3)),
        "8 positions",
    ]


@pytest.mark.parametrize("target", ARM_CORES)
def test_aarch64_under_qemu(network, target):
    proto, calls = network
    with ModelOn(target, proto) as model:
        check_calls(model, anyshape.compile(proto), calls)


def test_an_older_arm_core_is_refused():
    refusal = pytest.raises(AssertionError, match=r"status 1: .* lacks dotprod")
    with refusal, ModelOn("aarch64+dotprod", models.parse(models.TEXTS["rows"]), core="cortex-a53") as model:
        model(normal(1, 4))


def test_one_artifact_serves_several_x86_levels(tmp_path):
    proto = models.parse(models.TEXTS["rows"])
    anyshape.compile(proto, target="x86-64-v2,x86-64-v4,x86-64-v3").save(tmp_path / "any.anyshape")
    anyshape.compile(proto, target="x86-64-v4").save(tmp_path / "v4.anyshape")
    script = """if True:
        import anyshape
        model = anyshape.load("any.anyshape")
        print(model.target, model([[0] * 4])[0])
        try:
            anyshape.load("v4.anyshape")
        except anyshape.Unsupported as error:
            print(error)
    """
    for cpu, level in [("Nehalem", "x86-64-v2"), ("Haswell", "x86-64-v3")]:
        out = run("qemu-x86_64", "-cpu", cpu, sys.executable, "-c", script, cwd=tmp_path).stdout
        assert f"{level} [[0.25 0.25 0.25 0.25]]" in out
        assert "v4.anyshape is compiled for x86-64-v4, but this CPU lacks" in out


def test_models_for_different_targets_link_together(tmp_path):
    for name, target in [("old", "x86-64-v2"), ("newer", "x86-64-v3")]:
        anyshape.export_c(models.parse(models.TEXTS["rows"]), tmp_path, name=name, target=target)
    symbols = [
        {
            line.split()[-1]
            for line in run("nm", "-g", "--defined-only", tmp_path / f"lib{name}.a").stdout.splitlines()
            if " " in line
        }
        for name in ("old", "newer")
    ]
    runtime = "".join(path.read_text() for path in (Path(anyshape.__file__).parent / "runtime/csrc").glob("*.c"))
    assert "anyshape_run" in symbols[0] & symbols[1]
    assert [symbol for symbol in symbols[0] & symbols[1] if symbol not in runtime] == []


@pytest.mark.parametrize(
    ("target", "library", "magic"),
    [("aarch64-macos", "libmodel.dylib", b"\xcf\xfa\xed\xfe"), ("x86-64-v3-windows", "model.dll", b"MZ")],
)
def test_other_systems_compile_and_link(network, target, library, magic, tmp_path):
    proto, _ = network
    anyshape.export_c(proto, tmp_path, name="model", target=target)
    assert (tmp_path / library).read_bytes().startswith(magic)
    foreign = anyshape.compile(proto, target=target)
    foreign.save(tmp_path / "foreign.anyshape")
    assert Artifact.open(tmp_path / "foreign.anyshape").manifest["system"] == target.split("-")[-1]
    with pytest.raises(anyshape.Unsupported, match="but this machine is"):
        foreign(normal(1, 8, 2, 2))


def test_the_wrong_weights_are_refused(tmp_path):
    text = models.TEXTS["lookup"]
    anyshape.export_c(models.parse(text), tmp_path, name="model")
    anyshape.export_c(models.parse(text.replace("6, 7", "8, 9")), tmp_path, name="other")
    run("gcc", "-I", tmp_path, HERE / "driver.c", tmp_path / "libmodel.a", "-lm", "-pthread", "-o", tmp_path / "driver")
    (tmp_path / "cut.weights").write_bytes((tmp_path / "model.weights").read_bytes()[:-1])
    for name, words in [("other", "does not hold the weights"), ("cut", "but should have"), ("absent", "No such file")]:
        done = subprocess.run([tmp_path / "driver", tmp_path / f"{name}.weights"], capture_output=True, text=True)
        assert done.returncode == 1
        assert words in done.stderr
