"""Models for CPUs that this machine may not be, called as compiled models are. It needs x86-64 or aarch64 Linux.

Code runs on the processor itself where that is possible, and otherwise under qemu-user. qemu has none of x86's
extensions for dot products, so where the processor lacks one too, `emulated_extensions.h` stands in for it.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from anyshape.compiler import Compilation, Options
from anyshape.runtime import native
from anyshape.runtime.encoding import decode, encode
from anyshape.runtime.interface import fields, visible
from anyshape.support import cache
from anyshape.targets.c import build
from anyshape.targets.cpu import discovery
from anyshape.targets.cpu.machine import Machine, named
from anyshape.targets.cpu.target import CpuTarget
from suites.deploy.driver import SOURCE, Driver

ARM_CORES = {"aarch64": "cortex-a53", "aarch64+dotprod": "neoverse-n1", "aarch64+i8mm+bf16": "max"}
"""For each target, the least of qemu's cores that runs it, so that any newer instruction is a fault."""

EXTENSIONS = Path(__file__).with_name("emulated_extensions.h")
_LIBC_PACKAGES = {"aarch64": "libc6-arm64-cross", "x86_64": "libc6-amd64-cross"}


def this_cpu_runs(machine, host=None):
    """`host` is a Machine to answer for, in place of this one."""
    if host:
        return machine.architecture == host.architecture and machine.features <= host.features
    # The host's own features list only its widest extensions.
    has = native.runtime(build.runtime_library(discovery.host().platform)).cpu_has
    return machine.architecture == discovery.host().architecture and all(map(has, machine.features))


def _level(machine):
    return named(machine.name.partition("+")[0])


class _WithEmulatedExtensions(Machine):
    """The compiler is told only of the level, so that it cannot use an extension of its own accord."""

    @property
    def platform(self):
        macros = [f"-D{macro}" for macro, is_on in self.macros.items() if is_on and not _level(self).macros[macro]]
        # The cache knows this header only through the flags.
        header = ["-include", str(EXTENSIONS), f"-DEMULATED_VERSION={cache.digest(EXTENSIONS.read_bytes())}"]
        return replace(super().platform, flags=(*_level(self).flags, *macros, *header))


def _target(machine, host):
    if machine.architecture != "x86_64" or this_cpu_runs(machine, host):
        return CpuTarget(machine)
    target = CpuTarget(_WithEmulatedExtensions(**vars(machine)))
    target.features = _level(machine).features
    return target


class _Export(Compilation):
    """An export for a Target rather than a name. It keeps each method's ports, which say how containers are passed."""

    def __init__(self, source, target, options):
        super().__init__(source, Options(**options))
        self._target, self.ports = target, []

    def targets(self):
        return [self._target]

    def emit(self, graph, target):
        code = super().emit(graph, target)
        self.ports.append((fields(code.inputs), fields(code.outputs)))
        return code


def _driver(architecture, folder):
    """One program serves every model, as it finds `libmodel.so` when it starts."""

    def link(output):
        # Without the compiler's own library, the program cannot supply a symbol that a model should not need.
        flags = ["-target", f"{architecture}-linux-gnu.2.17", "-O2", "-s", "-rtlib=none", "-I", folder]
        library = shutil.copy(folder / "libmodel.so", output.parent)
        subprocess.run([sys.executable, "-m", "ziglang", "cc", *flags, SOURCE, library, "-o", output], check=True)

    key = cache.digest(SOURCE.read_bytes(), (folder / "anyshape.h").read_bytes())
    return cache.CODE.get_once(f"driver-{architecture}-{key}", link)


def _launcher(machine, core, host, folder):
    """What comes before the program in the command."""
    settings = ["LD_BIND_NOW=1", f"LD_LIBRARY_PATH={folder}"]
    if core is None and this_cpu_runs(machine, host):
        return ["env", *settings]
    architecture = machine.architecture
    qemu, root = f"qemu-{architecture}", "/"
    missing = [] if shutil.which(qemu) else ["qemu-user"]
    if architecture != (host or discovery.host()).architecture:
        root = f"/usr/{architecture}-linux-gnu"
        settings[-1] += f"{os.pathsep}{root}/lib"
        missing += [] if Path(root, "lib/libc.so.6").exists() else [_LIBC_PACKAGES[architecture]]
    if missing:
        raise RuntimeError(f"running {machine.name} code on this machine needs: apt-get install {' '.join(missing)}")
    return [qemu, "-L", root, "-cpu", core or "max", *(word for setting in settings for word in ("-E", setting))]


class ModelOn:
    """A model that is compiled for `target`, and stays loaded within `with`. `method` may be changed.

    `core` is one of qemu's. `host` is a Machine whose way of running the code to take, in place of this one's.
    The other options are those of `export_c`.
    """

    def __init__(self, target, source, *, in_session=False, core=None, host=None, **options):
        self.method, self._in_session = None, in_session
        self._within = contextlib.ExitStack()
        folder = Path(self._within.enter_context(tempfile.TemporaryDirectory()))
        machine = named(target)
        built_for = _target(machine, host)
        launcher = _launcher(replace(machine, features=built_for.features), core or ARM_CORES.get(target), host, folder)
        with _Export(source, built_for, options) as export:
            export.export_c(folder, "model", library=True)
        self._methods, self._ports = export.methods, export.ports
        command = [*launcher, _driver(machine.architecture, folder)]
        self._driver = self._within.enter_context(Driver(command, folder, *(["session"] if in_session else [])))

    def __call__(self, *inputs):
        """In a session, the state is neither given nor returned."""
        index = 0 if self.method is None else self._methods.index(self.method)
        taken, given = (visible(side, in_session=self._in_session) for side in self._ports[index])
        arrays = [x for f, value in zip(taken, inputs, strict=True) for x in encode(value, f.name, f.type, f.slots)]
        results = iter(self._driver(*arrays, method=index))
        return tuple(decode(results, field.type) for field in given)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self._within.__exit__(*failure)
