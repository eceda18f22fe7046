"""Running the C compiler and the linker: those of the ziglang wheel, or the compiler that ANYSHAPE_CC names."""

from __future__ import annotations

import contextlib
import errno
import functools
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from anyshape.errors import AnyshapeError, InternalError, Unsupported
from anyshape.support import cache, jobs
from anyshape.targets.c.platform import Platform

SEMANTIC_FLAGS = ("-O2", "-fwrapv", "-fsigned-char", "-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=on")
_OBJECT_FLAGS = ("-g0", "-ffunction-sections", "-fdata-sections", "-fno-stack-protector")
_SYSTEM_LIBRARIES = ("libm.so.6", "libpthread.so.0", "libc.so.6")
_VERSIONED = {("x86_64", "libc.so.6"): {"memcpy": "GLIBC_2.14"}}
"""A symbol without a version binds to glibc's oldest. For these, only a later one is tuned to the processor."""
_WASM_FEATURES = ("-matomics", "-mbulk-memory")
_WASM_LINKER_FLAGS = (
    *("-O2", "-s", "-mexec-model=reactor"),
    f"-Wl,--import-memory,--shared-memory,--max-memory={65535 << 16}",
    f"-Wl,--export=__stack_pointer,-z,stack-size={1 << 20}",
)
_DISK_FULL = re.compile("No space left|NoSpaceLeft|Disk quota exceeded|DiskQuota")
_SHOWN_CHARACTERS = 3000


def _run(command: Sequence[str | Path], environment: dict[str, str] | None = None) -> None:
    arguments = list(map(str, command))
    try:
        process = subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment
        )
    except OSError as error:
        raise AnyshapeError(f"cannot run the C compiler {arguments[0]}: {error.strerror}") from None
    with process:
        try:
            while process.returncode is None:
                jobs.stop_if_abandoned()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output = process.communicate(timeout=0.1)[0].decode(errors="replace")
        finally:
            process.kill()
    if process.returncode == 0:
        return
    if _DISK_FULL.search(output):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if process.returncode == -9:
        raise AnyshapeError("the C compiler was killed, most likely because memory ran out")
    raise InternalError(f"the C compiler failed: {shlex.join(arguments)}\n{output[:_SHOWN_CHARACTERS]}")


def _elf_flags(resident: bool, name: str) -> list[str]:
    return [
        "--gc-sections",
        "-Bsymbolic",
        *(["-znodelete"] if resident else []),
        *([f"-soname={name}"] if name else []),
    ]


class Toolchain:
    """A compiler with gcc's command line. It is trusted to produce code for the platform that it is given."""

    def __init__(self, command: Sequence[str], platform: Platform) -> None:
        self.command, self.platform = list(command), platform
        self.flags = [*SEMANTIC_FLAGS, *_OBJECT_FLAGS, *(["-fPIC"] if platform.system != "windows" else [])]
        self._includes = [f"-I{folder}" for folder in platform.folders]
        program = shutil.which(self.command[0])
        if program is None:
            raise AnyshapeError(f"ANYSHAPE_CC names the compiler '{self.command[0]}', which is not installed")
        commands = Path(__file__).read_bytes()
        self.identity = cache.digest(*self._version(Path(program)), commands, *platform.flags, self.triple)
        """A hash of everything but the sources that decides what comes out. This file holds the other flags."""

    def _version(self, program: Path) -> list[str]:
        return [*self.command, str(program.resolve()), str(program.stat().st_mtime_ns)]

    @property
    def triple(self) -> str:
        abi = "" if self.platform.system == "macos" else "-gnu"
        return f"{self.platform.architecture}-{self.platform.system}{abi}"

    def compile(self, source: Path, output: Path, *flags: str, hosted: bool = False) -> None:
        """`hosted` source includes libc's headers, and is compiled for the baseline of the architecture."""
        _run([*self.command, *self.flags, *self.platform.flags, *flags, *self._includes, "-c", source, "-o", output])

    def link(self, objects: Sequence[Path], output: Path, *, resident: bool = False, name: str = "") -> None:
        """A shared library. A `resident` one is never unloaded, as threads run in it. Programs record its `name`."""
        _run([*self.command, "-shared", *self._linker_flags(resident, name), *objects, "-o", output, "-lm", "-pthread"])

    def archive(self, objects: Sequence[Path], output: Path) -> None:
        zig = _zig_if_installed()
        flags = ["--format=darwin"] if zig and self.platform.system == "macos" else []
        _run([*zig, "ar", *flags, "rcs", output, *objects])

    def _linker_flags(self, resident: bool, name: str) -> list[str]:
        if self.platform.system == "linux":
            return [f"-Wl,{flag}" for flag in _elf_flags(resident, name)]
        return [f"-Wl,-install_name,@rpath/{name}"] if self.platform.system == "macos" and name else []


class Zig(Toolchain):
    """clang and lld, called directly where that is possible: the `zig cc` driver takes far longer than they do."""

    def _version(self, program: Path) -> list[str]:
        return ["zig", str(program.stat().st_size)]

    def _driver(self, store: Path, *arguments: str | Path) -> None:
        """`zig cc`, which knows each system's headers and libraries."""
        folders = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(store / "zig"))
        triple = self.triple + (".2.17" if self.platform.system == "linux" else "")
        _run([*self.command, "cc", "-target", triple, "-mcpu=baseline", *arguments], {**os.environ, **folders})

    def compile(self, source: Path, output: Path, *flags: str, hosted: bool = False) -> None:
        common: list[str | Path] = [*self.flags, *flags, *self._includes, "-c", source, "-o", output]
        if hosted:
            self._driver(output.parent, *common)
        else:
            _run([*self.command, "clang", f"--target={self.triple}", "-nostdinc", *self.platform.flags, *common])

    def link(self, objects: Sequence[Path], output: Path, *, resident: bool = False, name: str = "") -> None:
        if self.platform.system == "linux":
            inputs = [*objects, *map(self._stand_in, _SYSTEM_LIBRARIES)]
            self._lld(*_elf_flags(resident, name), "--eh-frame-hdr", *inputs, "-o", output)
        else:
            # The driver first builds that system's start-up code, which takes long enough to be worth keeping.
            self._driver(
                cache.CODE.folder, "-shared", "-O2", *self._linker_flags(resident, name), *objects, "-o", output
            )

    def _lld(self, *arguments: str | Path) -> None:
        # Writing to a mapped file on a full disk is a crash, with no word of the cause.
        _run([*self.command, "ld.lld", "-shared", "--threads=1", "--no-mmap-output-file", "-znoexecstack", *arguments])

    def _stand_in(self, soname: str) -> Path:
        """A library with a system library's name. Linking to it records the need, and the versions in `_VERSIONED`."""
        versions = _VERSIONED.get((self.platform.architecture, soname), {})

        def produce(output: Path) -> None:
            source, script = output.with_name("symbols.c"), output.with_name("versions")
            source.write_text("".join(f"void {symbol}(void) {{}}\n" for symbol in versions))
            script.write_text("".join(f"{version} {{ {symbol}; }};\n" for symbol, version in versions.items()))
            self.compile(source, source.with_suffix(".o"), "-fno-builtin")
            versioning = [f"--version-script={script}"] if versions else []
            self._lld("-soname", soname, *versioning, source.with_suffix(".o"), "-o", output)

        return cache.CODE.get(cache.digest(self.identity, soname) + ".so", produce)


class Wasm(Zig):
    """Its libraries are WebAssembly modules, which import a memory that threads can share."""

    def __init__(self, command: Sequence[str], platform: Platform) -> None:
        super().__init__(command, platform)
        self.flags = [*SEMANTIC_FLAGS, *_OBJECT_FLAGS, *_WASM_FEATURES]

    @property
    def triple(self) -> str:
        return "wasm32-wasi"

    def link(self, objects: Sequence[Path], output: Path, *, resident: bool = False, name: str = "") -> None:
        """The driver first builds a libc, of which a module takes only snprintf and some mathematics."""
        # The cache ends each file with a checksum, which this linker would take for a section.
        copies = [output.with_name(f"{i}.o") for i in range(len(objects))]
        for copy, cached in zip(copies, objects, strict=True):
            copy.write_bytes(cache.CODE.read(cached))
        self._driver(cache.CODE.folder, *_WASM_FEATURES, *_WASM_LINKER_FLAGS, *copies, "-o", output)


def _zig_if_installed() -> list[str]:
    spec = importlib.util.find_spec("ziglang")
    folders = spec.submodule_search_locations if spec else None
    program = shutil.which("zig", path=os.pathsep.join(folders)) if folders else None
    return [program] if program else []


def toolchain_for(platform: Platform) -> Toolchain:
    return _toolchain(platform, os.environ.get("ANYSHAPE_CC", "").strip())


@functools.cache
def _toolchain(platform: Platform, override: str) -> Toolchain:
    is_wasm = platform.system == "wasi"
    if override and not is_wasm:
        return Toolchain(shlex.split(override), platform)
    if zig := _zig_if_installed():
        return Wasm(zig, platform) if is_wasm else Zig(zig, platform)
    if is_wasm:
        raise Unsupported("compiling to WebAssembly needs the package ziglang")
    raise Unsupported("compiling needs a C compiler: install the package ziglang, or set ANYSHAPE_CC")
