"""A wheel and a git install each do the main job outside the checkout, with no C compiler on the path."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_install_compiles_and_runs(kind, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    tools = tmp_path / "venv" / "bin"
    package = f"git+{ROOT.as_uri()}"
    if kind == "wheel":
        subprocess.run([tools / "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([tools / "pip", "install", "-q", package], check=True, cwd=tmp_path)
    np.savez(tmp_path / "in.npz", tokens=np.array([[2]]))
    for arguments in (
        ["compile", ROOT / "examples" / "demo.onnxtxt", "-o", "demo.anyshape"],
        ["run", "demo.anyshape", "--input", "in.npz", "-o", "out.npz"],
    ):
        subprocess.run(
            [tools / "anyshape", *arguments], check=True, cwd=tmp_path, env={"PATH": str(tools), "HOME": str(tmp_path)}
        )
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["summary"], [[-1, 0.6]], rtol=1e-6)
