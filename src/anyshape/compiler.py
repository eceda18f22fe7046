"""The public functions that compile a model, to run here or for export."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from anyshape.builder.inputs import Bounds
from anyshape.compilation import Compilation, Options, Shapes, StrPath
from anyshape.runtime.model import Model
from anyshape.runtime.program import check_threads


def compile(
    source: Any,
    *,
    example: Any = None,
    dims: Mapping[str, Bounds] | None = None,
    shapes: Shapes | None = None,
    state: Mapping[str, str] | None = None,
    outputs: Sequence[str] | None = None,
    method: str | Sequence[str] | None = None,
    target: str | Sequence[str] = "host",
    assume_valid: bool = False,
    strict: bool = False,
    quantize: str | None = None,
    trust_remote_code: bool = False,
    threads: int | None = None,
    dump: StrPath | None = None,
    progress: bool | None = None,
) -> Model:
    """Compiles a model to native code that runs at every valid shape.

    Args:
        source: a path (.onnx, .onnxtxt, .pt2, .pte, .mlir), `hf://owner/repo/file`, a ModelProto or an ExportedProgram;
            a mapping from the names of methods to such sources; a torch.nn.Module; or a transformers model, which
            may be named by its folder or as `hf://owner/name`.
        example: for a torch.nn.Module, the arguments to trace it on: a tensor, a tuple, or a dict by name.
        dims: a size, or inclusive bounds, for named dimensions.
        shapes: a new declaration of an input's shape, as sizes and names.
        state: for each input that a session supplies, the output that feeds it. `*` is a wildcard.
        outputs: the tensors to return in place of the model's outputs.
        method: the method, or the methods, to compile; by default, all of them.
        target: `host`, a name such as `x86-64-v3` or `aarch64-linux`, or several x86 levels with commas between.
        assume_valid: whether to drop the shape checks that memory safety does not need.
        strict: whether to turn off every rewrite and algorithm that rounds otherwise than the graph says.
        quantize: `bf16`, `int8` or `int4`, to round float weights to that type. By default nothing is lost.
        trust_remote_code: whether a transformers model may run Python code from its own repository.
        threads: the most threads that a call uses; by default, every available core.
        dump: a folder that receives each form of the model.
        progress: whether a long compile reports its stages; by default, if standard error is a terminal.
    """
    options = Options(dims, shapes, state, outputs, method, target, assume_valid, dump, progress, strict=strict)
    options = replace(options, quantize=quantize, example=example, trust_remote_code=trust_remote_code)
    threads = None if threads is None else check_threads(threads)
    with Compilation(source, options) as compilation:
        return compilation.model(threads)


def export_c(source: Any, folder: StrPath, *, name: str | None = None, library: bool = True, **options: Any) -> None:
    """Writes a model for C programs: a header and weights, with libraries or else sources.

    It takes the options of `compile`. `name` is the model's name in files and symbols (by default, the file's).
    """
    with Compilation(source, Options(**options)) as compilation:
        compilation.export_c(Path(folder), name, library=library)


def export_wasm(source: Any, folder: StrPath, *, name: str | None = None, **options: Any) -> None:
    """Writes a model for browsers and Node: WebAssembly, weights, an ES module and its TypeScript declarations.

    It takes the options of `compile`. `name` is the stem of the files (by default, that of the source's file).
    """
    with Compilation(source, Options(**options)) as compilation:
        compilation.export_wasm(Path(folder), name)


def export_pte(source: Any, path: StrPath, *, max_extent: int | None = None, **options: Any) -> None:
    """Writes a model as an ExecuTorch program. It takes the options of `compile`.

    `max_extent` bounds each extent that tensor values decide, where the model implies no bound of its own.
    """
    with Compilation(source, Options(**options)) as compilation:
        compilation.export_pte(Path(path), max_extent)
