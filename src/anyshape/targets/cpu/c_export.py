"""A model for C programs: its sources, or libraries built from them, with a header and a file of weights.

Several models can be linked into one program. They share one runtime. The routines depend on the target, so each
model's are renamed.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from pathlib import Path

from anyshape import cache, files
from anyshape.artifact import writing
from anyshape.errors import InvalidModel
from anyshape.targets.cpu import build
from anyshape.targets.cpu.machine import LEVELS, Machine
from anyshape.targets.cpu.program import Program
from anyshape.targets.cpu.spelling import string
from anyshape.targets.cpu.toolchain import CSRC, SEMANTIC_FLAGS, cpu_flags, toolchain_for

_RUNTIME = CSRC / "runtime"
_HEADERS = "anyshape-include"
_WEIGHTS_HEADER = 64
_SYSTEM_NAMES = re.compile(
    r"[mc]|alloca|assert|complex|ctype|endian|errno|fcntl|features|fenv|float|inttypes|limits|locale|malloc|math|memory"
    r"|pthread|sched|setjmp|signal|std(\w{2,3}|align|atomic|bool)|strings?|threads|time|unistd|wchar|wctype|windows",
    re.IGNORECASE,
)
_DECLARED = re.compile(
    r"^(?!static|typedef|AS_INLINE|enum)\w[\w *]*?\b(as_\w+)(?:\([^{;]*\)|\[[^=;]*\])?;", re.MULTILINE
)


def c_name(asked: str | None, source_name: str) -> str:
    """The name that a model has in files and symbols."""
    if asked is None:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", Path(source_name).stem).strip("_")
        return f"model_{stem}".rstrip("_") if _objection(stem) else stem
    if objection := _objection(asked):
        raise InvalidModel(f"the name '{asked}' {objection}")
    return asked


def _objection(name: str) -> str | None:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or re.fullmatch(r"anyshape.*|as(_.*)?", name, re.IGNORECASE):
        return "must be a C identifier that does not begin with 'anyshape' or 'as_'"
    return "would hide the system's header or library of that name" if _SYSTEM_NAMES.fullmatch(name) else None


class CExport:
    def __init__(self, program: Program, signature: str, name: str, folder: Path) -> None:
        self.machine, self.name, self.folder = program.machine, name, folder
        pieces = writing.weight_pieces(program.weights)
        header = f"anyshape weights {cache.digest(program.code, str(writing.checksum(pieces)))}".ljust(_WEIGHTS_HEADER)
        self._weights = [memoryview(header.encode()), *pieces]
        self._signature = signature
        self._code = program.source(f"{name}_code") + self._description(header)
        self._routines = build.routine_sources(self._code)
        self._headers = sorted(set().union(build.included(self._code), *map(build.includes_of, self._routines)))

    def write_library(self) -> None:
        machine, name = self.machine, self.name
        # A linker takes one copy from archives that hold the same routines, so these are named for what they are built
        # from, and are then compiled once for all models.
        sources = sorted(CSRC.rglob("*.[ch]"))
        tag = "r" + cache.digest(*sorted(machine.features), *map(Path.read_bytes, sources))[:8]
        renaming = [f"-D{symbol}={tag}_{symbol}" for symbol in _declared(sorted(CSRC.glob("*.h")))]
        units = build.model_units(self._code, machine, renaming)
        units += build.runtime_units(machine, _RUNTIME / "interface.c", flags=[build.HIDDEN])
        toolchain = toolchain_for(machine)
        shared = f"{'' if machine.system == 'windows' else 'lib'}{name}{build.library_suffix(machine)}"
        with tempfile.TemporaryDirectory() as scratch:
            (members := Path(scratch, "objects")).mkdir()
            objects = [members / f"{u.source.stem if isinstance(u.source, Path) else f'{name}-code'}.o" for u in units]
            for member, cached in zip(objects, build.objects(units), strict=True):
                member.write_bytes(cache.CODE.read(cached))
            toolchain.link(objects, Path(scratch, shared), resident=True, name=shared)
            toolchain.archive(objects, Path(scratch, f"lib{name}.a"))
            self._write_common()
            for built in Path(scratch).iterdir():
                if built.is_file():
                    with built.open("rb") as source, files.replacing(self.folder / built.name) as copy:
                        shutil.copyfileobj(source, copy)

    def write_sources(self) -> None:
        name = self.name
        self._write_common()
        runtime = [*build.RUNTIME, _RUNTIME / "interface.c"]
        for header in {*self._headers}.union(*map(build.includes_of, runtime)):
            self._write(f"{_HEADERS}/{header.relative_to(CSRC).as_posix()}", header.read_text(encoding="utf-8"))
        whole = ["/* The runtime that all of a program's models share. Compile one copy of this file. */"]
        whole += ["#ifndef _GNU_SOURCE\n#define _GNU_SOURCE\n#endif", *map(_relocated_file, runtime)]
        self._write("anyshape.c", "\n".join(whole))
        prelude = f"{_HEADERS}/{name}-prelude.h"
        self._write(prelude, self._prelude())
        self._write(f"{name}.c", f'#include "{prelude}"\n\n{_relocated(self._code, CSRC)}')
        for routine in self._routines:
            self._write(f"{name}-{routine.name}", f'#include "{prelude}"\n\n{_relocated_file(routine)}')
        self._write(f"{name}.flags", " ".join([*SEMANTIC_FLAGS, *cpu_flags(self.machine), "-Wno-psabi"]) + "\n")

    def _write(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        files.write([text.encode()], self.folder / name)

    def _write_common(self) -> None:
        name = self.name
        self._write("anyshape.h", (_RUNTIME / "anyshape.h").read_text(encoding="utf-8"))
        files.write(self._weights, self.folder / f"{name}.weights")
        # The model's own names must not be able to end the comment, or to continue one of its lines.
        shown = (
            re.sub(r"[^\w .,:()\[\]<>=+\-%'*/]|(?<=\*)/|(?<=/)\*", "_", line, flags=re.ASCII)
            for line in self._signature.splitlines()
        )
        lines = [
            f"/* The model '{name}', compiled for {self.machine.name}. Its weights are in {name}.weights.\n *",
            *(f" * {line}" for line in shown),
            f' */\n#ifndef ANYSHAPE_MODEL_{name}_H\n#define ANYSHAPE_MODEL_{name}_H\n\n#include "anyshape.h"\n',
            '#ifdef __cplusplus\nextern "C"\n#endif',
            f"const anyshape_program *{name}_program(void);\n\n#endif\n",
        ]
        self._write(f"{name}.h", "\n".join(lines))

    def _description(self, weights_header: str) -> str:
        features = ", ".join([*map(string, sorted(self.machine.features)), "0"])
        fields = [
            f"AS_LIBRARY_VERSION, &AS_PROGRAM, {string(self.machine.name)}",
            string(self._signature),
            f"(const char *const[]){{{features}}}",
            f"{string(weights_header)}, {sum(map(len, self._weights))}",
        ]
        return "\n".join(
            [
                "\nstatic const struct anyshape_program described = {",
                *(f"    {field}," for field in fields),
                f"}};\n\nAS_EXPORT const struct anyshape_program *{self.name}_program(void) {{ return &described; }}\n",
            ]
        )

    def _prelude(self) -> str:
        return "\n".join(
            [
                f"/* Begins each source file of the model '{self.name}'. */",
                *_target_checks(self.machine, f"{self.name}.flags"),
                *(f"#define {symbol} {self.name}_{symbol}" for symbol in _declared(self._headers)),
                "",
            ]
        )


def _declared(headers: list[Path]) -> list[str]:
    """The external functions and tables that these headers declare."""
    return sorted({symbol for header in headers for symbol in _DECLARED.findall(header.read_text(encoding="utf-8"))})


def _target_checks(machine: Machine, flags_file: str) -> list[str]:
    """Weights are packed for one instruction set, so the code must be built for that one. gcc can be told here."""
    x86 = machine.architecture == "x86_64"
    wanted = ",".join(["arch=x86-64", *sorted(machine.features)]) if x86 else cpu_flags(machine)[0].removeprefix("-m")
    decisive = {
        extension
        for architecture, _, more in LEVELS.values()
        if architecture == machine.architecture
        for extension in more
    }
    decisive |= {"avx2", "avx512f"} if x86 else set()
    macro = "__{}__" if x86 else "__ARM_FEATURE_{}"
    wrong = [f"{'!' * (f in machine.features)}defined({macro.format(f.upper())})" for f in sorted(decisive)]
    return [
        "#if defined(__GNUC__) && !defined(__clang__)",
        f'#pragma GCC target("{wanted}")',
        '#pragma GCC optimize("wrapv", "no-strict-aliasing")',
        "#endif",
        f"#if {' || '.join([f'!defined(__{machine.architecture}__)', *wrong])}",
        f'#error "this model is for {machine.name}: compile it with @{flags_file}"',
        "#endif",
    ]


def _relocated_file(source: Path) -> str:
    return _relocated(source.read_text(encoding="utf-8"), source.parent)


def _relocated(text: str, folder: Path) -> str:
    """The text, including each header from where the export puts it."""

    def moved(match: re.Match[str]) -> str:
        header = Path(os.path.relpath(build.locate(match[1], folder), CSRC))
        return f'#include "{_HEADERS}/{header.as_posix()}"'

    return build.INCLUDE.sub(moved, text)
