"""What a model takes and gives, and which shapes it accepts."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from anyshape.dims import Dim, Requirement, Shape, bind_inputs, evaluate, format_shape
from anyshape.dims.serial import DimReader, DimWriter
from anyshape.dtypes import DType
from anyshape.errors import InvalidInput, ShapeError
from anyshape.runtime.arguments import check_names


@dataclass(frozen=True)
class Port:
    name: str
    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{format_shape(self.shape)}"


@dataclass(frozen=True)
class Signature:
    """`state` maps each input that a session supplies to the output that feeds it."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    requirements: tuple[Requirement, ...]
    state: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        sections = {
            "inputs": list(map(str, self.inputs)),
            "outputs": list(map(str, self.outputs)),
            "state": [f"{name} <- {output}" for name, output in self.state.items()],
            "requires": [f"{r.holds}  ({r.origin})" for r in self.requirements if r.kind != "limit"],
        }
        return "\n".join("\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines)

    def output_shapes(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int | None, ...]]:
        """The outputs' shapes for inputs of these shapes, with None for an extent that data decides."""
        check_names([port.name for port in self.inputs], shapes)
        given = [tuple(map(operator.index, shapes[port.name])) for port in self.inputs]
        for port, shape in zip(self.inputs, given, strict=True):
            if len(shape) != len(port.shape):
                raise ShapeError(f"input '{port.name}' has shape {list(shape)}, but this model needs {port}")
            if min(shape, default=0) < 0:
                raise InvalidInput(f"input '{port.name}' has shape {list(shape)}, with a negative extent")
        binding = bind_inputs([(port.name, port.shape) for port in self.inputs])
        values = binding.values(given)
        checks = [r for r in (*binding.checks, *self.requirements) if r.symbols <= values.keys()]
        if broken := [str(r.error(values)) for r in checks if not evaluate(r.holds, values)]:
            raise ShapeError("\n".join(dict.fromkeys(broken)))
        return {
            port.name: tuple(evaluate(e, values) if e.symbols <= values.keys() else None for e in port.shape)
            for port in self.outputs
        }

    def to_json(self) -> dict[str, Any]:
        write = DimWriter(frozenset(s for port in self.inputs for e in port.shape for s in e.symbols))

        def port(p: Port) -> dict[str, Any]:
            return {"name": p.name, "dtype": p.dtype.label, "shape": list(map(write, p.shape))}

        def requirement(r: Requirement) -> dict[str, Any]:
            reason = [write(part) if isinstance(part, Dim) else part for part in r.reason]
            return {"holds": write(r.holds), "reason": reason, "origin": r.origin, "kind": r.kind}

        return {
            "inputs": list(map(port, self.inputs)),
            "outputs": list(map(port, self.outputs)),
            "requirements": list(map(requirement, self.requirements)),
            "state": dict(self.state),
            "atoms": write.table,
        }

    @staticmethod
    def from_json(data: dict[str, Any]) -> Signature:
        read = DimReader(data["atoms"])

        def port(p: dict[str, Any]) -> Port:
            return Port(p["name"], DType.of(p["dtype"]), tuple(map(read, p["shape"])))

        def requirement(r: dict[str, Any]) -> Requirement:
            reason = tuple(part if isinstance(part, str) else read(part) for part in r["reason"])
            return Requirement(read(r["holds"]), reason, r["origin"], r["kind"])

        inputs, outputs = tuple(map(port, data["inputs"])), tuple(map(port, data["outputs"]))
        return Signature(inputs, outputs, tuple(map(requirement, data["requirements"])), data["state"])
