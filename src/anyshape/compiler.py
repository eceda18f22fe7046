"""The compiler's options, and the order of its stages."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from anyshape import builder as b
from anyshape import hub
from anyshape.artifact import Artifact, Contents, Variant, writing
from anyshape.builder.inputs import Bounds
from anyshape.errors import AnyshapeError, InternalError, InvalidModel, OutOfMemory
from anyshape.frontends.sources import companions, read_source
from anyshape.ir import Graph, Node, format_graph
from anyshape.kernels.routine import Routine
from anyshape.passes.assume_valid import drop_inessential_guards
from anyshape.passes.contract import conflict, signature_of
from anyshape.passes.pipeline import optimize
from anyshape.passes.state import declare_state
from anyshape.plan import Plan, format_kernels, format_plan, make_plan
from anyshape.plan.outline import outline, weights
from anyshape.progress import Progress
from anyshape.runtime.model import Model
from anyshape.runtime.program import PROGRAM_SYMBOL, check_threads
from anyshape.targets.cpu import build
from anyshape.targets.cpu.c_export import CExport, c_name
from anyshape.targets.cpu.legalize import legalize
from anyshape.targets.cpu.machine import Machine
from anyshape.targets.cpu.program import Program, write_program
from anyshape.targets.cpu.routines import routine_for
from anyshape.version import __version__

StrPath: TypeAlias = str | os.PathLike[str]
Shapes: TypeAlias = Mapping[str, Sequence[int | str | None]]


@dataclass(frozen=True)
class Options:
    """The options of `compile`."""

    dims: Mapping[str, Bounds] | None = None
    shapes: Shapes | None = None
    state: Mapping[str, str] | None = None
    outputs: Sequence[str] | None = None
    method: str | None = None
    target: str | Sequence[str] = "host"
    assume_valid: bool = False
    dump: StrPath | None = None
    progress: bool | None = None
    fed: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("dims", "shapes", "state"):
            if not isinstance(given := getattr(self, name), Mapping | None):
                raise InvalidModel(f"{name}= takes a mapping from names, not {given!r}")
        for name, shape in (self.shapes or {}).items():
            extents = isinstance(shape, Sequence) and not isinstance(shape, str)
            if not (extents and all(isinstance(n, str | None) or hasattr(n, "__index__") for n in shape)):
                raise InvalidModel(f"the shape of '{name}' must be a sequence of sizes and names, not {shape!r}")
        if not all(isinstance(name, str) for pair in (self.state or {}).items() for name in pair):
            raise InvalidModel(f"state= maps input names to output names, not {self.state!r}")
        if isinstance(self.outputs, str):
            raise InvalidModel(f"outputs= takes a list of names; write outputs=[{self.outputs!r}]")


class Compilation:
    """One source on its way through the stages. Within `with`, progress is shown and every error names the source."""

    def __init__(self, source: Any, options: Options) -> None:
        self.source, self.options = source, options
        self.name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        self.progress = Progress(options.progress)

    def __enter__(self) -> Compilation:
        self.progress.__enter__()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.progress.__exit__()
        prefix = f"{self.name}: " if self.name else ""
        if isinstance(error, AnyshapeError):
            if self.name not in str(error) and not str(error).startswith(str(Path(self.name))):
                error.args = (prefix + str(error),)
        elif isinstance(error, MemoryError):
            raise OutOfMemory(f"{prefix}memory ran out while compiling") from None
        elif isinstance(error, OSError):
            raise AnyshapeError(f"{prefix}{error}") from error
        elif isinstance(error, Exception):
            raise InternalError(f"{prefix}a fault in anyshape: {type(error).__name__}: {error}") from error

    def read(self) -> Graph:
        """The source's graph, as its front end builds it."""
        options = self.options
        self.progress.stage("reading the model")
        shapes = {
            name: [n if isinstance(n, str | None) else int(n) for n in shape]
            for name, shape in (options.shapes or {}).items()
        }
        importing = b.ImportOptions(options.dims or {}, shapes, options.outputs, options.method, options.fed)
        source = hub.resolve(self.source, companions)
        try:
            graph = declare_state(read_source(source, importing), options.state or {})
        except b.Contradiction as error:
            # A fixed dimension is a plain number in the error. Without dims=, its name and its limits can be seen.
            with contextlib.suppress(AnyshapeError):
                if options.dims:
                    unbounded = signature_of(optimize(read_source(source, replace(importing, dims={}))))
                    error.args = (f"{error}\n{conflict(unbounded, options.dims)}",)
            raise
        self._dump("1-imported.graph", lambda: format_graph(graph))
        return graph

    def optimize(self) -> Graph:
        """The graph that every target starts from."""
        graph = self.read()
        self.progress.stage("simplifying the graph")
        graph = optimize(graph)
        self._dump("2-optimized.graph", lambda: format_graph(graph))
        return graph

    def machines(self) -> list[Machine]:
        target = self.options.target
        self.progress.stage("preparing the C toolchain")
        return build.machines(target if isinstance(target, str) else ",".join(target))

    def plan(self, graph: Graph, machine: Machine) -> Plan:
        def choose(node: Node) -> Routine | None:
            routine = routine_for(node)
            return routine(node, machine) if routine else None

        self.progress.stage(f"planning kernels for {machine.name}")
        legal = legalize(drop_inessential_guards(graph) if self.options.assume_valid else graph, machine)
        self._dump(f"3-{machine.name}.graph", lambda: format_graph(legal))
        plan = make_plan(legal, choose)
        self._dump(f"4-{machine.name}.kernels", lambda: format_kernels(plan))
        self._dump(f"5-{machine.name}.plan", lambda: format_plan(plan))
        return plan

    def program(self, graph: Graph, machine: Machine) -> Program:
        plan = self.plan(graph, machine)
        self.progress.stage(f"writing C and packing weights for {machine.name}")
        program = write_program(graph, plan, machine)
        self._dump(f"6-{machine.name}.c", lambda: program.source(PROGRAM_SYMBOL))
        return program

    def artifact(self) -> writing.Pieces:
        machines = self.machines()
        graph = self.optimize()
        signature = signature_of(graph)
        programs, variants = [], []
        for machine in machines:
            programs.append(program := self.program(graph, machine))
            self.progress.stage(f"compiling C for {machine.name}")
            library = build.model_library(program.source(PROGRAM_SYMBOL), machine)
            variants.append(Variant(machine.name, sorted(machine.features), library, program.weights, program.launches))
        self.progress.stage("writing the artifact")
        described = replace(signature, outline=outline(programs[0].plan)).to_json(), self.description(graph, programs)
        ports, runtime = (program.inputs, program.outputs), build.runtime_library(machine)
        return writing.lay_out(Contents(machine.system, machine.architecture, *ports, *described, runtime, variants))

    def description(self, graph: Graph, programs: Sequence[Program]) -> dict[str, Any]:
        """What an artifact records for people to read. Running it needs none of this."""
        return {
            "compiler": f"anyshape {__version__}",
            "source": os.path.basename(self.name),
            "assume_valid": bool(self.options.assume_valid),
            "metadata": graph.metadata,
            "plans": {p.machine.name: {"text": format_plan(p.plan), "weights": weights(p.plan)} for p in programs},
        }

    def _dump(self, name: str, text: Callable[[], str]) -> None:
        if self.options.dump is not None:
            os.makedirs(self.options.dump, exist_ok=True)
            Path(self.options.dump, name).write_text(text(), encoding="utf-8", errors="backslashreplace")


def compile(
    source: Any,
    *,
    dims: Mapping[str, Bounds] | None = None,
    shapes: Shapes | None = None,
    state: Mapping[str, str] | None = None,
    outputs: Sequence[str] | None = None,
    method: str | None = None,
    target: str | Sequence[str] = "host",
    assume_valid: bool = False,
    threads: int | None = None,
    dump: StrPath | None = None,
    progress: bool | None = None,
) -> Model:
    """Compiles a model to native code that runs at every valid shape.

    Args:
        source: a path (.onnx, .onnxtxt, .pt2, .pte, .mlir), `hf://owner/repo/file`, a ModelProto or an ExportedProgram.
        dims: a size, or inclusive bounds, for named dimensions.
        shapes: a new declaration of an input's shape, as sizes and names.
        state: for each input that a session supplies, the output that feeds it. `*` is a wildcard.
        outputs: the tensors to return in place of the model's outputs.
        method: which method of a .pte or .mlir file to compile.
        target: `host`, a name such as `x86-64-v3` or `aarch64-linux`, or several x86 levels with commas between.
        assume_valid: whether to drop the shape checks that memory safety does not need.
        threads: the most threads that a call uses; by default, every available core.
        dump: a folder that receives each form of the model.
        progress: whether a long compile reports its stages; by default, if standard error is a terminal.
    """
    options = Options(dims, shapes, state, outputs, method, target, assume_valid, dump, progress)
    threads = None if threads is None else check_threads(threads)
    with Compilation(source, options) as compilation:
        name = f"the model from {compilation.name}" if compilation.name else "the model"
        return Model(Artifact.copied(compilation.artifact(), name), threads)


def export_c(source: Any, folder: StrPath, *, name: str | None = None, library: bool = True, **options: Any) -> None:
    """Writes a model for C programs: a header and weights, with libraries or else sources.

    It takes the options of `compile`. `name` is the model's name in files and symbols (by default, the file's).
    """
    with Compilation(source, Options(**options)) as compilation:
        name = c_name(name, compilation.name)
        machine, *others = compilation.machines()
        if others:
            raise InvalidModel("a C library is for one target; only an artifact can hold several")
        graph = compilation.optimize()
        signature = str(signature_of(graph))
        export = CExport(compilation.program(graph, machine), signature, name, Path(folder))
        compilation.progress.stage("building the libraries" if library else "writing the sources")
        export.write_library() if library else export.write_sources()


def export_pte(source: Any, path: StrPath, *, max_extent: int | None = None, **options: Any) -> None:
    """Writes a model as an ExecuTorch program. It takes the options of `compile`.

    `max_extent` bounds each extent that tensor values decide, where the model implies no bound of its own.
    """
    with Compilation(source, Options(**options)) as compilation:
        exporter = importlib.import_module("anyshape.exporters.pte")
        exporter.write(compilation.optimize(), Path(path), options.get("method") or "forward", max_extent)
