"""An artifact runs where only NumPy and this package are installed."""

import subprocess
import sys
from pathlib import Path

from tests import models

SCRIPT = """
import anyshape
print(anyshape.load("m.anyshape")([[3]], [[2]])[0].tolist())
try:
    anyshape.compile("m.onnx")
except anyshape.Unsupported as error:
    print(error)
"""


def test_numpy_is_enough(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    tools, bare = tmp_path / "venv" / "bin", {"cwd": tmp_path, "env": {}, "capture_output": True, "text": True}
    subprocess.run([tools / "pip", "install", "-q", "--no-deps", "numpy", Path(__file__).parents[2]], check=True)
    models.model("lookup").save(tmp_path / "m.anyshape")
    models.save("lookup", tmp_path / "m.onnx")
    done = subprocess.run([tools / "python", "-c", SCRIPT], **bare)
    assert done.stdout.startswith("[[[12.0, 14.0]]]\ncompiling needs the package"), done.stderr
    done = subprocess.run([tools / "anyshape", "--help"], **bare)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
