"""The README's examples and each extra, installed from a wheel and from git, outside the checkout, with no C compiler.

It needs Debian's espeak-ng and sox. With HF_HUB_OFFLINE=1, models come from the hub's cache and only pip has a network.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks import speech
from tests import models

ROOT = Path(__file__).parents[1]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
# Naming this version keeps pip from taking a CUDA build.
CONSTRAINTS = "torch==2.13.0\n"
LOOPBACK_ONLY = [shutil.which("unshare"), "-rn", sys.executable, ROOT / "suites/deploy/loopback.py"]
# What the hub's client needs to find its cache, and to reach the hub from behind a proxy.
PASSED_ON = re.compile(r"HF_\w+|SSL_CERT_\w+|\w+_CA_BUNDLE|\w+_proxy", re.IGNORECASE)


class Script(NamedTuple):
    """`extra` is empty for a plain install."""

    extra: str
    language: str
    text: str


def readme_examples():
    """Every block of Python or of commands but that for `make`. Its first line says what to install."""
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S):
        if language in ("python", "sh") and not re.search(r"^make ", text, re.M):
            first, _, rest = text.partition("\n")
            install = re.fullmatch(r"(?:# )?pip install (?:\.|'\.\[([\w,]+)\]')(?: +#.*)?", first)
            assert install, f"this example of the README does not begin by naming its extra:\n{text}"
            yield Script(install[1] or "", language, rest)


def includes(extra, other):
    """Whether one extra is, or names, another."""
    named = [name for each in EXTRAS.get(extra, []) if each.startswith("anyshape[") for name in each[9:-1].split(",")]
    return other in [*extra.split(","), *named]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def packages_of(venv):
    return Path(sysconfig.get_path("purelib", "venv", {"base": venv}))


class Installs:
    """A virtual environment for each kind of install and each extra, and one folder in which they all work."""

    def __init__(self, home):
        self.home, self.folder = home, home / "work"
        self.venv = functools.cache(self._install)
        shutil.copytree(ROOT / "examples", self.folder / "examples")
        models.save("rows", self.folder / "rows.onnx")
        call("sox", "-G", speech.spoken(speech.SENTENCE), "-r", "44100", self.folder / "talk.mp3")
        (home / "constraints.txt").write_text(CONSTRAINTS)
        self._pip(sys.executable, "wheel", "--no-deps", "-w", home, ROOT)
        (wheel,) = home.glob("*.whl")
        # Beside an extra, older releases of pip take a URL only if it has a host.
        self._urls = {"wheel": wheel.as_uri(), "git": f"git+file://localhost{self._repository()}"}

    def _repository(self):
        """One commit of the files that git tracks, as they are now."""
        repository = self.home / "repository"
        for name in filter(None, call("git", "ls-files", "-z", cwd=ROOT).split("\0")):
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init"], ["add", "--force", "."], ["commit", "--no-gpg-sign", "-m", "Install"]):
            call(*git, *arguments)
        return repository

    def _pip(self, python, *arguments):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        call(python, "-m", "pip", *arguments, cwd=self.home, env=environment)

    def _install(self, kind, extra):
        """It starts with links to the packages of a smaller install, as unpacking those again would take minutes."""
        venv = self.home / f"{kind}-{extra or 'plain'}"
        if (kind, extra) == ("wheel", ""):
            call(sys.executable, "-m", "venv", venv)
        else:
            call(sys.executable, "-m", "venv", "--without-pip", venv)
            smaller = next((other for other in ("torch", "mlir") if other != extra and includes(extra, other)), "")
            source, target = packages_of(self.venv("wheel", smaller)), packages_of(venv)
            call("cp", "-al", *(path for path in source.iterdir() if not path.name.startswith("anyshape")), target)
        package = f"anyshape[{extra}] @ {self._urls[kind]}" if extra else self._urls[kind]
        self._pip(venv / "bin/python", "install", "--no-compile", "-c", self.home / "constraints.txt", package)
        return venv

    def run(self, kind, script, *, offline=True):
        tools = self.venv(kind, script.extra) / "bin"
        environment = {name: value for name, value in os.environ.items() if PASSED_ON.fullmatch(name)}
        environment.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        environment |= {"PATH": str(tools), "HOME": str(self.home)}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0"}
        shell = [tools / "python", "-c"] if script.language == "python" else ["/bin/sh", "-ec"]
        command = [*(LOOPBACK_ONLY if offline else []), *shell, script.text]
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)

    def output(self, kind, script):
        """What a script prints. It may reach the hub if it names a model there."""
        done = self.run(kind, script, offline="hf://" not in script.text or os.environ.get("HF_HUB_OFFLINE") == "1")
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    yield Installs(home)
    shutil.rmtree(home)  # It holds gigabytes.


def test_both_kinds_install_the_same_files(installs):
    def installed(kind):
        packages = packages_of(installs.venv(kind, ""))
        files = [*packages.glob("anyshape/**/*"), *packages.glob("anyshape-*/METADATA")]
        files += packages.glob("anyshape-*/entry_points.txt")
        return {x.relative_to(packages): x.read_bytes() for x in files if x.is_file() and x.suffix != ".pyc"}

    wheel, git = installed("wheel"), installed("git")
    assert Path("anyshape/runtime/csrc/abi.h") in wheel
    assert [name for name in wheel | git if wheel.get(name) != git.get(name)] == []


# As the files are the same, the slow examples run in one kind only. Each may read what those before it wrote.
EXAMPLES = [
    pytest.param(kind, example, id=f"{kind}-{number}-{example.extra or 'plain'}")
    for kind in ("wheel", "git")
    for number, example in enumerate(readme_examples(), 1)
    if kind == "wheel" or not includes(example.extra, "torch")
]
HEARD = "so we will walk"
ANSWERS = {"capital of France": "Paris", "talk.mp3": HEARD}
"""What an example that holds these words must print."""


@pytest.mark.parametrize(("kind", "example"), EXAMPLES)
def test_an_example_of_the_readme(installs, kind, example):
    printed = installs.output(kind, example)
    print(printed)
    for words, answer in ANSWERS.items():
        assert words not in example.text or answer in printed


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_onnx_needs_no_extra(installs, kind):
    commands = f"""
        python -c "import numpy; numpy.savez('tokens.npz', tokens=[[2]])"
        anyshape compile examples/demo.onnxtxt -o {kind}.anyshape
        anyshape run {kind}.anyshape --input tokens.npz -o {kind}.npz
        python -c "import numpy; print(numpy.load('{kind}.npz')['summary'].round(5))"
    """
    assert "[[-1.   0.6]]" in installs.output(kind, Script("", "sh", commands))


class Job(NamedTuple):
    """`use` prints `answer` with its own extra, and names that extra with any of those in `lacking`."""

    use: Script
    answer: str
    lacking: tuple[str, ...] = ("",)
    preparation: Script | None = None


MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
WHISPER = "hf://openai/whisper-tiny"
SMOLLM = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
EXPORT_TORCH = """
import torch
program = torch.export.export(torch.nn.Linear(3, 2), (torch.ones(4, 3),), dynamic_shapes=[{0: torch.export.Dim("n")}])
torch.export.save(program, "linear.pt2")
"""
EXPORT_JAX = """
import jax
argument = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), "float32")
open("sums.jax", "wb").write(jax.export.export(jax.jit(lambda x: x.sum(1)))(argument).serialize())
"""
WRITE_MLIR = """
open("magnitudes.mlir", "w").write('''
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = tosa.abs %x : (tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}''')
"""
MAP_BATCHES = """
import anyshape.ray, numpy
model = anyshape.compile("rows.onnx")
anyshape.ray.Predictor(model)
import ray
ray.init(num_cpus=2, include_dashboard=False, object_store_memory=200 << 20, _node_ip_address="127.0.0.1")
dataset = ray.data.from_items([{"x": numpy.zeros(4, "float32")}])
print(anyshape.ray.map_batches(dataset, model, compute=ray.data.ActorPoolStrategy(size=1)).take_all()[0]["y"])
"""


def calling(extra, file, inputs):
    return Script(extra, "python", f"import anyshape; y, = anyshape.compile({file!r})({inputs}); print(y.shape, y)")


JOBS = {
    "hub": Job(Script("hub", "sh", f"anyshape shapes {MINILM}"), "sequence_length <= 512"),
    "torch": Job(
        calling("torch", "linear.pt2", [[1.0] * 3] * 5), "(5, 2)", preparation=Script("torch", "python", EXPORT_TORCH)
    ),
    "transformers": Job(
        Script("transformers", "sh", f"anyshape transcribe {WHISPER} talk.mp3"),
        HEARD,
        lacking=("", "hub"),
    ),
    "saved speech": Job(
        Script("pipelines", "sh", "anyshape transcribe listener.anyshape talk.mp3"),
        HEARD,
        preparation=Script("transformers", "sh", f"anyshape transcribe {WHISPER} --save listener.anyshape"),
    ),
    "saved chat": Job(
        Script("pipelines", "sh", "anyshape generate talker.anyshape -n 12 --chat 'What is the capital of France?'"),
        "Paris",
        preparation=Script(
            "transformers", "python", f"import anyshape; anyshape.pipeline({SMOLLM!r}).save('talker.anyshape')"
        ),
    ),
    "mlir": Job(
        calling("mlir", "magnitudes.mlir", [-1.0, 2.0]), "[1. 2.]", preparation=Script("", "python", WRITE_MLIR)
    ),
    "jax": Job(
        calling("jax", "sums.jax", [[1.0, 2.0, 4.0]]), "[7.]", ("", "mlir"), Script("jax", "python", EXPORT_JAX)
    ),
    "ray": Job(Script("ray", "python", MAP_BATCHES), "[0.25 0.25 0.25 0.25]"),
}


def test_every_extra_has_a_job():
    assert {job.use.extra for job in JOBS.values()} == EXTRAS.keys() - {"dev"}


@pytest.mark.parametrize("name", JOBS)
def test_an_extra_is_enough_and_is_asked_for(installs, name):
    job = JOBS[name]
    if job.preparation:
        installs.output("wheel", job.preparation)
    assert job.answer in installs.output("wheel", job.use)
    for other in job.lacking:
        done = installs.run("wheel", job.use._replace(extra=other))
        assert done.returncode == 1
        assert f"pip install 'anyshape[{job.use.extra}]'" in done.stderr.splitlines()[-1], done.stderr
        assert not re.search("ImportError|ModuleNotFoundError", done.stderr), done.stderr
        assert job.use.language == "python" or "Traceback" not in done.stderr, done.stderr


def test_saved_pipelines_come_without_torch(installs):
    names = {path.name for path in packages_of(installs.venv("wheel", "pipelines")).iterdir()}
    assert "tokenizers" in names
    assert not names & {"torch", "transformers"}
