"""Runs a page's examples as they are written, in order, in the current folder.

A `console` block is commands with what they print, in which `...` stands for anything. A `c` block is saved under the
name in its first comment. `pip` does nothing, since `suites/test_install.py` checks the extras, and `make` only checks
that its target exists.
"""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = sorted(page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md"))
MANUAL = [page for page in PAGES if "contributing" not in page and "architecture" not in page]
_STAND_INS = f'pip() {{ :; }}; make() {{ command make -n -C {shlex.quote(str(ROOT))} "$1" > /dev/null; }}\n'


def examples(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def needs_downloads(page):
    """Of models, or of packages that `make test` does not install."""
    return any(re.search(r"hf://|hf download|skl2onnx", code) for _, code in examples(page))


def _shell(script):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(["bash", "-ec", _STAND_INS + script], env=os.environ | {"PATH": path}, **output)


def run(page):
    Path("examples").symlink_to(ROOT / "examples")
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        elif language == "sh":
            done = _shell(code)
            assert done.returncode == 0, code + done.stdout
        elif language == "console":
            command, _, shown = code.removeprefix("$ ").partition("\n")
            printed = re.sub(r"(?m)^anyshape: .*\n", "", _shell(command).stdout)  # without its progress
            assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed
        elif language == "js":
            subprocess.run(["node", "--input-type=module", "--eval", code], check=True)
        else:
            assert language == "c", f"nothing runs this example:\n{code}"
            Path(re.match(r"/\* (\S+) \*/", code)[1]).write_text(code)
