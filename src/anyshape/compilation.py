"""The compiler's options, and the order of its stages."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

from anyshape import builder as b
from anyshape.analysis import slow_paths
from anyshape.analysis.contract import conflict, signature_of
from anyshape.builder.inputs import Bounds
from anyshape.errors import AnyshapeError, InternalError, InvalidModel, OutOfMemory, Unsupported
from anyshape.formats.artifact import Artifact, Contents, Method, Pieces, Variant, WeightPool, writing
from anyshape.frontends import transformers
from anyshape.frontends.methods import Module, naming, read_module
from anyshape.frontends.sources import companions, is_pretrained, method_readers
from anyshape.ir import Array, Graph, Sharing, format_graph
from anyshape.passes.assume_valid import drop_inessential_guards
from anyshape.passes.pipeline import optimize, run_passes
from anyshape.passes.quantization.quantizer import MODES, Quantizer, Savings
from anyshape.plan import Plan, format_kernels, format_plan, make_plan
from anyshape.plan.cost_summary import constant_bytes, cost_summary, weights
from anyshape.plan.state_layout import with_common_orders
from anyshape.runtime.model import Model
from anyshape.support import hub, jobs
from anyshape.support.progress import Progress
from anyshape.targets.base import ExportedMethod, Target, TargetCode
from anyshape.targets.c.export import c_name
from anyshape.targets.c.wasm_export import module_name
from anyshape.targets.registry import build_threads, check_target_names, find_targets, wasm_target
from anyshape.version import __version__

StrPath: TypeAlias = str | os.PathLike[str]
Shapes: TypeAlias = Mapping[str, Sequence[int | str | None]]
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_WORTH_COLLECTING = 1 << 26


@dataclass(frozen=True)
class Options:
    """The options of `compile`."""

    dims: Mapping[str, Bounds] | None = None
    shapes: Shapes | None = None
    state: Mapping[str, str] | None = None
    outputs: Sequence[str] | None = None
    method: str | Sequence[str] | None = None
    target: str | Sequence[str] = "host"
    assume_valid: bool = False
    dump: StrPath | None = None
    progress: bool | None = None
    fed: Sequence[str] = ()
    strict: bool = False
    quantize: str | None = None
    example: Any = None
    trust_remote_code: bool = False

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
        if not (isinstance(self.method, Sequence | None) and all(isinstance(n, str) for n in self.method or ())):
            raise InvalidModel(f"method= takes a name or a list of names, not {self.method!r}")
        if self.quantize is not None and not (isinstance(self.quantize, str) and self.quantize in MODES):
            raise InvalidModel(f"quantize= takes one of {', '.join(map(repr, MODES))}, not {self.quantize!r}")
        if isinstance(self.outputs, str):
            raise InvalidModel(f"outputs= takes a list of names; write outputs=[{self.outputs!r}]")


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Most of a compile's objects live on, and at Python's own pace the collector would scan them again and again."""
    young, *older = gc.get_threshold()
    is_raised = 0 < young < _OBJECTS_BETWEEN_COLLECTIONS
    if is_raised:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
    try:
        yield
    finally:
        if is_raised:
            gc.set_threshold(young, *older)


@dataclass(frozen=True, eq=False)
class _Build:
    """One method's code for one target, while it is being built. Its weights are yet to be packed."""

    target: Target
    library: Callable[[], bytes]
    launches: list[dict[str, Any]]
    weights: Iterator[Array]
    weight_bytes: int


class Compilation:
    """One source on its way through the stages. Within `with`, progress is shown and every error names the source."""

    def __init__(self, source: Any, options: Options) -> None:
        self.source, self.options = source, options
        self.name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        self.progress = Progress(options.progress)
        self.slow_paths: dict[str, slow_paths.SlowPaths] = {}
        """By target, for the method that was planned last."""
        self.slow_path_counts: Counter[str] = Counter()
        """By target, for all the methods."""
        self.runs_on: dict[str, str] = {}
        """By target. The least capable is last."""
        self.left_out: Mapping[str, str] = {}
        self.savings: Savings | None = None
        self.methods: list[str] = []
        self._method = ""

    def __enter__(self) -> Compilation:
        self._within = contextlib.ExitStack()
        self._within.enter_context(self.progress)
        self._within.enter_context(_collecting_seldom())
        self._jobs = self._within.enter_context(jobs.Jobs())
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._within.close()
        prefix = f"{self.name}: " if self.name else ""
        if isinstance(error, AnyshapeError):
            if self.name not in str(error) and not str(error).startswith(str(Path(self.name))):
                error.args = (prefix + str(error),)
        elif isinstance(error, MemoryError):
            raise OutOfMemory(f"{prefix}memory ran out while compiling") from None
        elif isinstance(error, OSError):
            raise AnyshapeError(f"{prefix}{error}") from error
        elif isinstance(error, Exception) and not isinstance(error, Warning):
            raise InternalError(f"{prefix}a fault in anyshape: {type(error).__name__}: {error}") from error

    def read_methods(self) -> Module:
        """The source's methods, as its front end builds them."""
        options = self.options
        self.progress.stage("reading the model")
        shapes = {
            name: [n if isinstance(n, str | None) else int(n) for n in shape]
            for name, shape in (options.shapes or {}).items()
        }
        importing = b.ImportOptions(
            options.dims or {}, shapes, options.outputs, None, options.fed, example=options.example
        )
        given = self.source
        if is_pretrained(given, options.example):
            given = transformers.methods_of(given, options.trust_remote_code)
        chosen = [options.method] if isinstance(options.method, str) else options.method
        if listed := isinstance(given, Mapping):
            source: Any = {name: hub.resolve(each, companions) for name, each in given.items()}
        else:
            source = hub.resolve(given, companions)
            importing = replace(importing, method=options.method) if isinstance(options.method, str) else importing
        readers = {
            name: reader._replace(read=partial(_explaining_conflicts, reader.read))
            for name, reader in method_readers(source, importing).items()
        }
        module = read_module(readers, importing, options.state or {}, chosen, listed=listed)
        self.methods, self.left_out = list(module.graphs), module.left_out
        for name, graph in module.graphs.items():
            with self.within(name):
                module.graphs[name] = graph = replace(graph, strict=bool(options.strict))
                self._dump("1-imported.graph", partial(format_graph, graph))
        return module

    def optimize_methods(self) -> Module:
        """The graphs that every target starts from."""
        module = self.read_methods()
        self.progress.stage("simplifying the graph")
        for name in self.methods:
            with self.within(name):
                module.graphs[name] = self._optimized(module.graphs.pop(name))
        return replace(module, graphs=with_common_orders(self._quantized(module.graphs)))

    def _optimized(self, graph: Graph) -> Graph:
        graph = optimize(graph)
        self._dump("2-optimized.graph", lambda: format_graph(graph))
        return graph

    def _quantized(self, graphs: dict[str, Graph]) -> dict[str, Graph]:
        """The methods are quantised together, so that they still share their weights."""
        if self.options.quantize is None:
            return graphs
        self.progress.stage(f"quantising weights to {self.options.quantize}")
        quantizer, quantized = Quantizer(self.options.quantize, graphs.values()), {}
        for name, graph in graphs.items():
            with self.within(name):
                quantized[name] = run_passes(graph, [quantizer.apply])
                self._dump("2-quantized.graph", partial(format_graph, quantized[name]))
        self.savings = quantizer.savings(graphs.values(), quantized.values())
        return quantized

    def read(self) -> Graph:
        """The main method alone."""
        return self.read_methods().main_graph()

    def optimize(self) -> Graph:
        """The main method alone."""
        return self._quantized({"": self._optimized(self.read())})[""]

    @contextlib.contextmanager
    def within(self, method: str) -> Iterator[None]:
        """If there are several methods, errors and dumps say which this is about."""
        self._method = method if len(self.methods) > 1 else ""
        with naming(method, self.methods):
            yield
        self._method = ""

    def targets(self) -> list[Target]:
        self.progress.stage("preparing the C toolchain")
        return find_targets(self.options.target)

    def plan(self, graph: Graph, target: Target) -> Plan:
        self.progress.stage(f"planning kernels for {target.name}")
        self.runs_on[target.name] = target.runs_on
        if self.options.assume_valid:
            graph = drop_inessential_guards(graph)
        with slow_paths.collecting() as self.slow_paths[target.name]:
            legal = run_passes(graph, target.passes())
            self._dump(f"3-{target.name}.graph", lambda: format_graph(legal))
            plan = make_plan(legal, target.routine)
        self.slow_path_counts[target.name] += len(self.slow_paths[target.name].nodes)
        self._dump(f"4-{target.name}.kernels", lambda: format_kernels(plan))
        self._dump(f"5-{target.name}.plan", lambda: format_plan(plan))
        return plan

    def emit(self, graph: Graph, target: Target) -> TargetCode:
        plan = self.plan(graph, target)
        self.progress.stage(f"writing code for {target.name}")
        code = target.emit(graph, plan)
        self._dump(f"6-{target.name}{target.source_suffix}", lambda: code.source)
        return code

    def artifact(self, files: Mapping[str, bytes] | None = None) -> Pieces:
        """C is built on other threads from the start, and weights are packed while the last of it is.

        It lets go of the source, so that each weight is freed once it is packed.
        """
        first, main, started = self._start_methods()
        self.progress.stage("compiling code and packing weights")
        self.source = None
        if any(each.weight_bytes >= _WORTH_COLLECTING for _, builds in started for each in builds):
            gc.collect()  # The graphs are cycles, and hold every weight.
        pool, methods = WeightPool(), []
        directories = {each: pool.add(each.weights) for _, builds in started for each in builds}
        for method, builds in started:
            variants = [
                Variant(x.target.name, sorted(x.target.features), x.library(), directories[x], x.launches)
                for x in builds
            ]
            methods.append(method._replace(variants=variants))
        self.progress.stage("writing the artifact")
        machine = first.system, first.architecture, first.runtime()
        return writing.lay_out(Contents(*machine, methods, main, self.left_out, pool.take(), files or {}))

    def _start_methods(self) -> tuple[Target, str | None, list[tuple[Method, list[_Build]]]]:
        """The first target, the main method's name, and each method without its variants. None holds a graph."""
        check_target_names(self.options.target)
        finding = jobs.start(lambda: (find_targets(self.options.target), build_threads()))
        module = self.optimize_methods()
        self.progress.stage("preparing the C toolchain")
        targets, self._jobs.threads = finding.result()
        _require_native(targets[0])
        for target, graph in product(targets, module.graphs.values()):
            target.prepare(graph)
        started = []
        for name, graph in module.graphs.items():
            codes, builds = {}, []
            with self.within(name):
                for target in targets:
                    codes[target.name] = code = self.emit(graph, target)
                    size = constant_bytes(code.plan)
                    builds.append(_Build(target, target.start_build(code), code.launches, code.weights(), size))
            code = codes[targets[0].name]
            signature = replace(signature_of(graph), cost_summary=cost_summary(code.plan)).to_json()
            method = Method(name, code.inputs, code.outputs, signature, self.description(graph, codes), ())
            started.append((method, builds))
        return targets[0], module.main, started

    def model(self, threads: int | None) -> Model:
        name = f"the model from {self.name}" if self.name else "the model"
        return Model(Artifact.copied(self.artifact(), name), threads)

    def export_c(self, folder: Path, name: str | None, *, library: bool) -> None:
        name = c_name(name, self.name)
        target, *others = self.targets()
        if others:
            raise InvalidModel("a C library is for one target; only an artifact can hold several")
        _require_native(target)
        self._export(target, folder, name, library=library)

    def export_wasm(self, folder: Path, name: str | None) -> None:
        if self.options.target != "host" and self.targets()[0].is_native:
            raise InvalidModel("a WebAssembly module runs on any CPU, so it takes no target")
        self._export(wasm_target(), folder, module_name(name, self.name), library=True)

    def export_pte(self, path: Path, max_extent: int | None) -> None:
        exporter = importlib.import_module("anyshape.targets.executorch")
        graph = self.optimize()
        method = self.options.method
        are_listed = isinstance(self.source, Mapping) or method is not None or graph.sharing != Sharing()
        if are_listed and len(self.methods) > 1:
            raise Unsupported("an ExecuTorch program is written with one method; choose it with method= (or --method)")
        for name, held in graph.containers.values():
            raise Unsupported(f"'{name}' is of type {held}, and an ExecuTorch program takes and gives only numbers")
        exporter.write(graph, path, method if isinstance(method, str) else "forward", max_extent)

    def _export(self, target: Target, folder: Path, name: str, *, library: bool) -> None:
        methods = {}
        for method, graph in self.optimize_methods().graphs.items():
            with self.within(method):
                methods[method] = ExportedMethod(self.emit(graph, target), signature_of(graph))
        self.progress.stage("building the libraries" if library else "writing the sources")
        self._jobs.threads = build_threads() if library else 1
        target.export(methods, name, folder, library=library)

    def description(self, graph: Graph, emitted: Mapping[str, TargetCode]) -> dict[str, Any]:
        """What an artifact records for people to read, with the plan of each target. Running it needs none of this."""
        return {
            "compiler": f"anyshape {__version__}",
            "source": os.path.basename(self.name),
            "assume_valid": bool(self.options.assume_valid),
            "strict": graph.strict,
            "quantization": self.savings and self.savings._asdict(),
            "metadata": graph.metadata,
            "plans": {
                name: {
                    "runs_on": self.runs_on[name],
                    "text": format_plan(code.plan),
                    "weights": weights(code.plan),
                    "slow_paths": self.slow_paths[name].to_json(),
                }
                for name, code in emitted.items()
            },
        }

    def _dump(self, name: str, text: Callable[[], str]) -> None:
        if self.options.dump is not None:
            os.makedirs(self.options.dump, exist_ok=True)
            name = f"{quote(self._method, safe='')}-{name}" if self._method else name
            Path(self.options.dump, name).write_text(text(), encoding="utf-8", errors="backslashreplace")


def _require_native(target: Target) -> None:
    if not target.is_native:
        raise Unsupported(f"{target.name} is not native code; write a module for it with export_wasm (or --emit wasm)")


def _explaining_conflicts(read: Callable[[b.ImportOptions], Graph], options: b.ImportOptions) -> Graph:
    try:
        return read(options)
    except b.Contradiction as error:
        # A fixed dimension is a plain number in the error. Without dims=, its name and its limits can be seen.
        with contextlib.suppress(AnyshapeError):
            if options.dims:
                unbounded = signature_of(optimize(read(replace(options, dims={}))))
                error.args = (f"{error}\n{conflict(unbounded, options.dims)}",)
        raise
