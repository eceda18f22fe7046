"""`anyshape shapes`."""

from __future__ import annotations

import dataclasses
from typing import Any

from anyshape.cli import options as o
from anyshape.cli.figures import cost_rows
from anyshape.dims import TRUE
from anyshape.formats.artifact import Artifact
from anyshape.runtime import model as loading
from anyshape.runtime.costs import Bounds, Cost
from anyshape.runtime.sampling import choose_extents, input_shapes, spelt
from anyshape.runtime.signature import Signature


def command(
    model: o.ModelArgument,
    at: o.At = None,
    dim: o.Dims = None,
    shape: o.Shapes = None,
    state: o.State = None,
    outputs: o.Outputs = None,
    method: o.Method = None,
) -> None:
    """Say which shapes a model accepts and what it gives for them, without running it."""
    sizes, options = o.sizes(at), o.compile_options(dim, shape, state, outputs, method)
    with o.naming(model):
        path = o.artifact_path(model, options)
        signatures = _of_artifact(path, method, bool(at)) if path else _of_source(model, options, bool(at))
        for name, signature in signatures.items():
            print(f"method {name}\n{signature}" if len(signatures) > 1 else signature, flush=True)
            if at:
                _evaluate(signature, sizes)
            elif _bounded(signature):
                _print_cost("worst case", signature.worst_case())


def _bounded(signature: Signature) -> bool:
    limits = Bounds({}, (clause.holds for clause in signature.stated if clause.when is TRUE))
    return all(limits.most(symbol.dim) is not None for symbol in signature.dimensions.values())


def _of_artifact(path: str, method: str | None, has_sizes: bool) -> dict[str, Signature]:
    """Sizes are for one method."""
    artifact = Artifact.open(path)
    names = [artifact.method(method)["name"]] if method or has_sizes else artifact.methods
    return {name: loading.signature_of(artifact, name) for name in names}


def _of_source(source: str, options: dict[str, Any], has_sizes: bool) -> dict[str, Signature]:
    from anyshape.analysis.contract import signature_of
    from anyshape.compilation import Compilation, Options
    from anyshape.plan.cost_summary import cost_summary
    from anyshape.targets.cpu.machine import foremost
    from anyshape.targets.cpu.target import CpuTarget

    with Compilation(source, Options(**options)) as compilation:
        graphs = {"": compilation.optimize()} if has_sizes else compilation.optimize_methods().graphs
        signatures = {name: signature_of(graph) for name, graph in graphs.items()}
        for name, signature in signatures.items():
            if has_sizes or _bounded(signature):
                plan = compilation.plan(graphs[name], CpuTarget(foremost()))
                signatures[name] = dataclasses.replace(signature, cost_summary=cost_summary(plan))
        return signatures


def _evaluate(signature: Signature, sizes: dict[str, int]) -> None:
    values = choose_extents(signature, sizes)
    shapes = input_shapes(signature, values)
    results = signature.output_shapes(shapes)
    print(f"at {spelt(signature, values)}:")
    for ports, found, arrow in ((signature.inputs, shapes, "in "), (signature.outputs, results, "out")):
        for port in ports:
            extents = ", ".join("?" if extent is None else str(extent) for extent in found[port.name])
            print(f"  {arrow} {port.name}: {port.dtype}[{extents}]")
    _print_cost("cost", results.cost)


def _print_cost(title: str, cost: Cost) -> None:
    print("\n  ".join([f"{title}:", *(f"{name}: {figure}" for name, figure in cost_rows(cost))]))
