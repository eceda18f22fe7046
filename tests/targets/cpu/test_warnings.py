"""Users build exported sources with their own compiler and flags, so no routine may draw a warning."""

import subprocess

import pytest

from anyshape.formats.artifact import this_platform
from anyshape.targets.cpu import machine

TARGETS = {
    "x86_64": ["x86-64", "x86-64-v3+avxvnni", "x86-64-v4+amx"],
    "aarch64": ["aarch64", "aarch64+i8mm+bf16"],
}


@pytest.mark.parametrize("target", TARGETS[this_platform()[1]])
def test_every_routine_passes_a_strict_gcc(target):
    cpu = machine.named(target)
    platform = cpu.platform
    sources = [
        path for path in platform.routines.glob("*.c") if cpu.multiplies_bfloat16 or "word_conv" not in path.name
    ]
    strict = ["gcc", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", *platform.flags]
    includes = [f"-I{folder}" for folder in platform.folders]
    done = subprocess.run([*strict, *includes, *sources], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
