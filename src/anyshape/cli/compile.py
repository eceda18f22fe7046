"""`anyshape compile`."""

from __future__ import annotations

import enum
import os
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

import anyshape
from anyshape.cli import options as o
from anyshape.errors import InvalidModel
from anyshape.support.files import write
from anyshape.support.repository import names_repository


class Emit(enum.StrEnum):
    artifact = "artifact"
    library = "library"
    c = "c"
    pte = "pte"
    wasm = "wasm"


_SUFFIXES = {Emit.artifact: ".anyshape", Emit.library: "-library", Emit.c: "-c", Emit.pte: ".pte", Emit.wasm: "-wasm"}


def _source(models: list[str]) -> str | dict[str, str]:
    """With several, each is a method, which is named after its file unless it is given a name."""
    if len(models) == 1:
        return models[0]
    methods: dict[str, str] = {}
    for text in models:
        named = re.fullmatch(r"([^=/]+)=(.+)", text) if not os.path.exists(text) else None
        name, path = named.groups() if named else (Path(text).stem, text)
        if name in methods:
            raise InvalidModel(f"two methods are named {name!r}; name each one, as in METHOD={path}")
        methods[name] = path
    return methods


def command(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...", help="A source file or folder, or its hf:// address; or METHOD=SOURCE for each method."
        ),
    ],
    out: Annotated[
        str | None, typer.Option("-o", "--output", metavar="OUT", help="By default, named after MODEL, in this folder.")
    ] = None,
    dim: o.Dims = None,
    shape: o.Shapes = None,
    state: o.State = None,
    outputs: o.Outputs = None,
    method: o.Method = None,
    assume_valid: o.AssumeValid = False,
    strict: o.Strict = False,
    quantize: o.Quantize = None,
    trust_remote_code: o.TrustRemoteCode = False,
    target: Annotated[
        str, typer.Option(metavar="T", help="host, x86-64-v2, -v3, -v4, aarch64-linux, or a list of x86 levels.")
    ] = "host",
    emit: Annotated[
        Emit, typer.Option(help="An artifact, a C library, C sources, an ExecuTorch program, or WebAssembly.")
    ] = Emit.artifact,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="For C and wasm: the model's name in files and symbols."),
    ] = None,
    max_extent: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="For pte: a bound on each extent that data decides.")
    ] = None,
    dump: Annotated[str | None, typer.Option(metavar="DIR", help="Write each form of the model here.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print nothing but errors.")] = False,
) -> None:
    """Compile a model once, for every valid shape."""
    options = o.compile_options(dim, shape, state, outputs, method, assume_valid, strict, quantize)
    options |= {"target": target, "dump": dump, "progress": not quiet, "trust_remote_code": trust_remote_code}
    source = _source(models)
    paths = [source] if isinstance(source, str) else list(source.values())
    model = paths[0]
    default = (Path(os.path.abspath(model)).name if names_repository(model) else Path(model).stem) + _SUFFIXES[emit]
    folder = emit in (Emit.library, Emit.c, Emit.wasm)
    out = default if out is None else os.path.join(out, default) if os.path.isdir(out) and not folder else out
    for path in filter(os.path.exists, paths):
        if os.path.exists(out) and os.path.samefile(out, path):
            raise InvalidModel(f"{path} would be overwritten by its own result; name another file with -o")
    if not folder and not Path(out).parent.is_dir():
        raise InvalidModel(f"cannot write {out} for {model}: there is no folder {Path(out).parent}")
    slow, runs_on = 0, ""
    if emit is Emit.pte:
        anyshape.export_pte(source, out, max_extent=max_extent, **options)
    else:
        from anyshape.compilation import Compilation, Options

        with Compilation(source, Options(**options)) as compilation:
            if emit is Emit.wasm:
                compilation.export_wasm(Path(out), name)
            elif folder:
                compilation.export_c(Path(out), name, library=emit is Emit.library)
            else:
                write(compilation.artifact(), out)
        if compilation.savings and not quiet:
            print(compilation.savings)
        slow, runs_on = max(compilation.slow_path_counts.values()), list(compilation.runs_on.values())[-1]
        for left_out, reason in compilation.left_out.items() if not quiet else ():
            print(f"method {left_out!r} is left out: {reason}")
    if not quiet and os.path.isfile(out):
        print(f"wrote {out} ({os.path.getsize(out) / 1e6:.2f} MB)")
    elif not quiet and folder:
        print(f"wrote {out}")
    if not quiet and runs_on:
        is_for_host = target == "host" and emit is not Emit.wasm
        print(f"it runs on {runs_on}{'; --target chooses others' if is_for_host else ''}")
    if not quiet and slow:
        inspected = shlex.quote(model if folder else out) + (" --target wasm32" if emit is Emit.wasm else "")
        print(f"{slow} slow path{'s' if slow > 1 else ''}; `anyshape inspect {inspected}` says where and why")
