"""From C text to native libraries, compiling only what the cache does not hold."""

from __future__ import annotations

import functools
import os
import re
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from anyshape import cache
from anyshape.artifact import this_platform
from anyshape.errors import Unsupported
from anyshape.runtime import native
from anyshape.targets.cpu.machine import Machine, best, named
from anyshape.targets.cpu.toolchain import CSRC, abandoned, toolchain_for

RUNTIME = [
    CSRC / "runtime" / f"{name}.c" for name in ("call", "cpu", "memory", "model", "os_posix", "os_windows", "pool")
]
HIDDEN = "-fvisibility=hidden"
INCLUDE = re.compile(r'^#\s*include\s+"([^"]+)"', re.MULTILINE)
_LIBRARY_SUFFIXES = {"linux": ".so", "macos": ".dylib", "windows": ".dll"}


@functools.cache
def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def locate(name: str, folder: Path) -> Path:
    """The file that `#include "name"` means in this folder."""
    return Path(os.path.normpath(folder / name if (folder / name).exists() else CSRC / name))


def included(text: str, folder: Path = CSRC) -> set[Path]:
    """The files that some C text includes, directly or not."""
    direct = {locate(name, folder) for name in INCLUDE.findall(text)}
    return direct.union(*map(includes_of, direct))


@functools.cache
def includes_of(path: Path) -> frozenset[Path]:
    return frozenset(included(_text(path), path.parent))


@functools.cache
def _definitions(header: Path) -> list[Path]:
    return [*CSRC.glob(f"{header.stem}.c"), *CSRC.glob(f"{header.stem}_*.c")] if header.parent == CSRC else []


def routine_sources(text: str) -> list[Path]:
    """What generated code links with: NAME.c and NAME_*.c for each NAME.h that it reaches, and the runtime's shim."""
    needed: set[Path] = set()
    headers = included(text)
    while more := {source for header in headers for source in _definitions(header)} - needed:
        needed |= more
        headers = set().union(*map(includes_of, more))
    return [*sorted(needed), CSRC / "runtime" / "services.c"]


@dataclass(frozen=True)
class Unit:
    """One object file to be: a file of `csrc/`, or generated text."""

    machine: Machine
    source: Path | str
    hosted: bool = False
    flags: tuple[str, ...] = ()

    @functools.cached_property
    def key(self) -> str:
        source = self.source
        own, files = (_text(source), includes_of(source)) if isinstance(source, Path) else (source, included(source))
        return cache.digest(toolchain_for(self.machine).identity, *self.flags, own, *map(_text, sorted(files))) + ".o"

    def object(self) -> Path:
        return cache.CODE.get(self.key, self._compile)

    def _compile(self, output: Path) -> None:
        source = self.source
        if isinstance(source, str):
            text, source = source, output.with_name("model.c")
            source.write_text(text, encoding="utf-8")
        toolchain_for(self.machine).compile(source, output, *self.flags, hosted=self.hosted)


def objects(units: Sequence[Unit]) -> list[Path]:
    missing = [unit for unit in units if not cache.CODE.find(unit.key)]
    if len(missing) > 1:
        over = threading.Event()
        with ThreadPoolExecutor(os.cpu_count(), initializer=abandoned.set, initargs=(over,)) as pool:
            try:
                list(pool.map(Unit.object, missing))
            finally:
                over.set()
                pool.shutdown(cancel_futures=True)
    return [unit.object() for unit in units]


def library_suffix(machine: Machine) -> str:
    return _LIBRARY_SUFFIXES[machine.system]


def shared_library(units: Sequence[Unit], *, resident: bool = False) -> bytes:
    machine = units[0].machine
    key = cache.digest(str(resident), *(unit.key for unit in units)) + library_suffix(machine)
    toolchain = toolchain_for(machine)
    return cache.CODE.read(
        cache.CODE.get(key, lambda output: toolchain.link(objects(units), output, resident=resident))
    )


def model_units(source: str, machine: Machine, flags: Sequence[str] = ()) -> list[Unit]:
    """Generated code and the routines that it calls. Only what the source marks is visible outside their library."""
    sources: list[str | Path] = [source, *routine_sources(source)]
    return [Unit(machine, each, flags=(HIDDEN, *flags)) for each in sources]


def runtime_units(machine: Machine, *others: Path, flags: Iterable[str] = ()) -> list[Unit]:
    unused = "os_posix" if machine.system == "windows" else "os_windows"
    return [Unit(machine.baseline, path, True, tuple(flags)) for path in (*RUNTIME, *others) if path.stem != unused]


def model_library(source: str, machine: Machine) -> bytes:
    """An artifact's library for one target. It reaches the runtime through its context."""
    return shared_library(model_units(source, machine))


def runtime_library(machine: Machine) -> bytes:
    """An artifact's other library, which is the same for every model."""
    return shared_library(runtime_units(machine, CSRC / "runtime" / "python.c"), resident=True)


@functools.cache
def host() -> Machine:
    """This machine, as the runtime's own check of the processor sees it."""
    system, architecture = this_platform()
    least = best(architecture, lambda _: False)
    if system not in _LIBRARY_SUFFIXES:
        raise Unsupported(f"anyshape cannot compile for this machine's system, {system}")
    return best(architecture, native.runtime(runtime_library(least)).cpu_has)


def machines(target: str) -> list[Machine]:
    """The machines that a `target=` lists, the most capable first."""
    listed = [host() if name.strip() == "host" else named(name) for name in target.split(",")]
    if len({machine.baseline for machine in listed}) > 1:
        raise Unsupported(f"the targets '{target}' differ in architecture or system, so they need an artifact each")
    distinct = {machine.features: machine for machine in listed}
    return sorted(distinct.values(), key=lambda machine: -len(machine.features))
