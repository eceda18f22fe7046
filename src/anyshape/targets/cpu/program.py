"""Completes generated code with the table that describes its ports to the runtime (`csrc/runtime/program.h`)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from anyshape.dims import format_shape
from anyshape.errors import InternalError
from anyshape.ir import Array, Graph
from anyshape.passes.state import Start, starting_shapes
from anyshape.plan import Plan, Port
from anyshape.runtime.arguments import HIDDEN, PLAIN, STATE
from anyshape.targets.cpu.emit import emit
from anyshape.targets.cpu.machine import Machine
from anyshape.targets.cpu.spelling import string

_ALIGNMENT = 64


@dataclass
class Program:
    """A model as C for one machine. `inputs` and `outputs` are the manifest's entries."""

    machine: Machine
    plan: Plan
    code: str
    weights: list[tuple[int, Array]]
    launches: list[dict[str, Any]]
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]

    def source(self, symbol: str) -> str:
        """A C file that defines the `as_program` called `symbol`. Its one other global begins with that."""
        return f"#define AS_PROGRAM {symbol}\n#define AS_ENTRY {symbol}_entry\n{self.code}"


def write_program(graph: Graph, plan: Plan, machine: Machine) -> Program:
    """`graph` is the target-independent one that the plan was made from."""
    emitted = emit(plan, machine)
    weights = list(emitted.weights)
    starts = starting_shapes(graph)
    fed = {name: graph.output_names.index(output) for name, output in graph.state.items()}
    input_roles = {name: HIDDEN if name in graph.initial else STATE for name in graph.state}
    output_roles = {output: input_roles[name] for name, output in graph.state.items()}
    inputs = [_entry(port, input_roles.get(port.name, PLAIN)) for port in plan.inputs]
    outputs = [_entry(port, output_roles.get(port.name, PLAIN)) for port in plan.outputs]
    rows = []
    for port, entry in zip(plan.inputs, inputs, strict=True):
        if port.name in fed and plan.outputs[fed[port.name]].order != port.order:
            raise InternalError(f"the state '{port.name}' is read and written in different memory orders")
        initial = _store(weights, graph.initial[port.name].transpose(port.order)) if port.name in graph.initial else -1
        rows.append(_row(port, entry["role"], starts.get(port.name), fed.get(port.name, -1), initial))
    rows += [_row(port, entry["role"], None, -1, -1) for port, entry in zip(plan.outputs, outputs, strict=True)]
    table = [
        '#include "runtime/program.h"\n',
        "static const as_port ports[] = {",
        *(f"    {row}," for row in rows or ["{0}"]),
        "};\n",
        "AS_EXPORT const as_program AS_PROGRAM = "
        f"{{AS_ENTRY, {len(inputs)}, {len(outputs)}, ports, ports + {len(inputs)}}};",
    ]
    return Program(machine, plan, "\n".join([emitted.source, *table, ""]), weights, emitted.launches, inputs, outputs)


def _store(weights: list[tuple[int, Array]], array: Array) -> int:
    end = max((offset + placed.nbytes for offset, placed in weights), default=0)
    weights.append((end + -end % _ALIGNMENT, np.ascontiguousarray(array)))
    return weights[-1][0]


def _entry(port: Port, role: str) -> dict[str, Any]:
    return {
        "name": port.name,
        "dtype": port.type.dtype.label,
        "shape": format_shape(port.type.shape),
        "fixed": [extent.value for extent in port.type.shape],
        "order": list(port.order),
        "role": role,
    }


def _row(port: Port, role: str, starts: list[Start] | None, fed_by: int, initial: int) -> str:
    axes = []
    for extent, start in zip(port.type.shape, starts or [Start(0)] * port.type.rank, strict=True):
        fields = [string(str(extent)), -1 if extent.value is None else extent.value, *(start.source or (-1, 0))]
        axes.append(f"{{{', '.join(map(str, fields))}, {start.extent}}}")
    tables = f"(const as_axis[]){{{', '.join(axes)}}}, (const int[]){{{', '.join(map(str, port.order))}}}"
    dtype = port.type.dtype
    named = f"{string(port.name)}, {string(dtype.label)}, {dtype.itemsize}, {port.type.rank}, AS_{role.upper()}"
    return f"{{{named}, {tables if axes else '0, 0'}, {fed_by}, {initial}}}"
