"""What a model takes and gives, and which shapes it accepts."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from anyshape.containers import Container, Whole, type_from_json, type_to_json
from anyshape.dims import MAX_EXTENT, TRUE, ZERO, Dim, Shape, Symbol, bind_inputs, evaluate, format_shape, product
from anyshape.dims.clauses import Clause
from anyshape.dims.serial import DimReader, DimWriter
from anyshape.dtypes import DType
from anyshape.errors import InvalidInput, ShapeError
from anyshape.runtime import costs, sizes
from anyshape.runtime.arguments import check_names


@dataclass(frozen=True)
class Port:
    """`elements` stand for an input's values where they size or steer. Where they index, `rows` is their limit.

    A container is made of the tensors `parts`. The shape of a sequence or a map is its length.
    """

    name: str
    dtype: DType | Container
    shape: Shape
    elements: tuple[Symbol, ...] = ()
    rows: Dim | None = None
    parts: tuple[Port, ...] = ()

    @staticmethod
    def of_container(whole: Whole, parts: tuple[Port, ...]) -> Port:
        held = whole.type.holds[0] if whole.type.kind == "optional" else whole.type
        shape = parts[0].shape
        if isinstance(held, Container) and held.kind != "string":
            shape = shape[:-1] if held.kind == "complex" else shape[:1]
        return Port(whole.name, whole.type, shape, parts=parts)

    @property
    def bytes(self) -> Dim:
        if isinstance(self.dtype, Container):
            return sum((part.bytes for part in self.parts), ZERO)
        return product(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{format_shape(self.shape)}"


class OutputShapes(dict[str, tuple[int | None, ...]]):
    """Each output's shape by name, and what the call would cost."""

    def __init__(self, shapes: Mapping[str, tuple[int | None, ...]], cost: Callable[[], costs.Cost]) -> None:
        super().__init__(shapes)
        self._cost = cost

    @functools.cached_property
    def cost(self) -> costs.Cost:
        return self._cost()

    @property
    def workspace_bytes(self) -> int | None:
        return self.cost.workspace_bytes

    @property
    def flops(self) -> int | None:
        return self.cost.flops

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


@dataclass(frozen=True)
class Signature:
    """`state` maps each input that a session supplies to the output that feeds it. `cost_summary` is the Plan's.

    Of the state that a method shares with others, it `reads` some inputs without feeding them, and it `writes` some
    from its outputs without taking them.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    requirements: tuple[Clause, ...]
    state: Mapping[str, str] = field(default_factory=dict)
    cost_summary: Sequence[costs.Step] = ()
    reads: Sequence[str] = ()
    writes: Mapping[str, str] = field(default_factory=dict)

    @functools.cached_property
    def dimensions(self) -> dict[str, Symbol]:
        """The named extents of the inputs."""
        return {s.name: s for port in self.inputs for e in port.shape for s in _in_order(e.symbols)}

    @property
    def stated(self) -> list[Clause]:
        """The requirements without anyshape's own limits, those on shapes first."""
        return sorted((c for c in self.requirements if c.kind != "limit"), key=lambda c: c.from_data)

    @property
    def from_data(self) -> list[Symbol]:
        """The symbols of the outputs and the requirements that only a run decides."""
        mentioned = [e for port in self.outputs for e in port.shape] + [
            e for c in self.stated for e in (c.when, c.holds)
        ]
        found = list(dict.fromkeys(s for e in mentioned for s in _in_order(e.symbols) if s.from_data))
        for symbol in found:
            bounding = () if symbol.at_most is None else _in_order(symbol.at_most.symbols)
            found += [s for s in bounding if s.from_data and s not in found]
        return found

    def sections(self) -> dict[str, list[tuple[str, str]]]:
        """The contract as titled lists of statements, each with a remark."""
        return {
            "inputs": [(str(p), "" if p.rows is None else f"indexes {p.rows} rows") for p in self.inputs],
            "outputs": [
                (str(p), "depends on values" if any(e.from_data for e in p.shape) else "") for p in self.outputs
            ],
            "state": [(f"{name} <- {output}", "") for name, output in self.state.items()]
            + [(name, "only read") for name in self.reads]
            + [(f"{name} <- {output}", "only written") for name, output in self.writes.items()],
            "requires": [(bounds, "declared") for bounds in map(_declared_range, self.dimensions.values()) if bounds]
            + [
                (str(c), c.origin + ("; depends on values" if c.from_data or c.when.from_data else ""))
                for c in self.stated
            ],
            "where": [(s.name if s.at_most is None else f"{s.name} <= {s.at_most}", s.meaning) for s in self.from_data],
        }

    def __str__(self) -> str:
        lines = []
        for title, rows in self.sections().items():
            width = min(max((len(statement) for statement, remark in rows if remark), default=0), 56)
            lines += [f"{title}:"] if rows else []
            lines += [
                f"  {statement:{width}}  ({remark})" if remark else f"  {statement}" for statement, remark in rows
            ]
        return "\n".join(lines)

    __repr__ = __str__

    def output_shapes(self, shapes: Mapping[str, Sequence[int]]) -> OutputShapes:
        """The outputs' shapes for inputs of these shapes, with None for an extent that data decides.

        One ShapeError lists every requirement that they break, and the nearest valid sizes.
        """
        values = self._checked(shapes)
        found = {p.name: tuple(sizes.partly_evaluated(e, values).value for e in p.shape) for p in self.outputs}
        return OutputShapes(found, functools.partial(self._cost, values))

    def worst_case(self) -> costs.Cost:
        """The most that any valid call costs. Its figures are None unless the dimensions that matter are bounded."""
        return self._cost({})

    def _cost(self, values: Mapping[Symbol, int]) -> costs.Cost:
        bounds = costs.Bounds(values, (clause.holds for clause in self.stated if clause.when is TRUE))
        return costs.cost_of(self.cost_summary, (port.bytes for port in self.outputs), bounds)

    def _checked(self, shapes: Mapping[str, Sequence[int]]) -> dict[Symbol, int]:
        check_names([port.name for port in self.inputs], shapes)
        given = {port: _as_shape(port.name, shapes[port.name]) for port in self.inputs}
        faults = [
            f"input '{port.name}' has rank {len(shape)} and shape {list(shape)}, but this model needs {port}."
            for port, shape in given.items()
            if len(shape) != len(port.shape)
        ]
        given = {port: shape for port, shape in given.items() if len(shape) == len(port.shape)}
        binding = bind_inputs([(port.name, port.shape) for port in given])
        values = binding.values(list(given.values()))
        unmet = [r for r in binding.checks if r.symbols <= values.keys() and not evaluate(r.holds, values)]
        broken = sizes.broken(self.requirements, values)
        faults += [str(r.error(values)) for r in unmet] + [_explained(clause, values) for clause in broken]
        if not faults:
            return values
        culprits = {s for clause in broken for s in clause.holds.symbols}
        for symbol in self.dimensions.values():
            if symbol in values and (symbol in culprits or not symbol.lo <= values[symbol] <= symbol.hi):
                near = sizes.neighbours(self.requirements, values, symbol)
                advice = " or ".join(map(str, sorted(near)))
                faults += [f"The nearest valid {symbol.name} is {advice}."] if near else []
        raise ShapeError("\n".join(dict.fromkeys(faults)))

    def to_json(self) -> dict[str, Any]:
        write = DimWriter(frozenset(self.dimensions.values()))

        def port(p: Port) -> dict[str, Any]:
            entry = {"name": p.name, "dtype": type_to_json(p.dtype), "shape": list(map(write, p.shape))}
            entry |= {"parts": list(map(port, p.parts))} if p.parts else {}
            entry |= {"elements": [write(symbol.dim) for symbol in p.elements]} if p.elements else {}
            return entry | ({} if p.rows is None else {"rows": write(p.rows)})

        def clause(c: Clause) -> dict[str, Any]:
            reason = [write(part) if isinstance(part, Dim) else part for part in c.reason]
            return {
                "holds": write(c.holds),
                "when": write(c.when),
                "reason": reason,
                "origin": c.origin,
                "kind": c.kind,
            }

        return {
            "inputs": list(map(port, self.inputs)),
            "outputs": list(map(port, self.outputs)),
            "requirements": list(map(clause, self.requirements)),
            "state": dict(self.state),
            "reads": list(self.reads),
            "writes": dict(self.writes),
            "outline": costs.write_steps(self.cost_summary, write),
            "atoms": write.table,
        }

    @staticmethod
    def from_json(data: dict[str, Any]) -> Signature:
        read = DimReader(data["atoms"])

        def port(p: dict[str, Any]) -> Port:
            elements = tuple(symbol for e in p.get("elements", ()) for symbol in read(e).symbols)
            rows = read(p["rows"]) if "rows" in p else None
            parts = tuple(map(port, p.get("parts", ())))
            return Port(p["name"], type_from_json(p["dtype"]), tuple(map(read, p["shape"])), elements, rows, parts)

        def clause(c: dict[str, Any]) -> Clause:
            reason = tuple(part if isinstance(part, str) else read(part) for part in c["reason"])
            return Clause(read(c["holds"]), reason, c["origin"], c["kind"], when=read(c.get("when", 1)))

        inputs, outputs = tuple(map(port, data["inputs"])), tuple(map(port, data["outputs"]))
        cost_summary = costs.read_steps(data.get("outline", ()), read)
        shared = tuple(data.get("reads", ())), data.get("writes", {})
        return Signature(
            inputs, outputs, tuple(map(clause, data["requirements"])), data["state"], cost_summary, *shared
        )


def _in_order(symbols: Iterable[Symbol]) -> list[Symbol]:
    return sorted(symbols, key=lambda symbol: symbol.serial)


def _declared_range(symbol: Symbol) -> str:
    if symbol.hi >= MAX_EXTENT:
        return f"{symbol.name} >= {symbol.lo}" if symbol.lo else ""
    return (f"{symbol.lo} <= " if symbol.lo else "") + f"{symbol.name} <= {symbol.hi}"


def _as_shape(name: str, given: Any) -> tuple[int, ...]:
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        raise InvalidInput(f"the shape of input '{name}' must be a sequence of integers, not {given!r}") from None
    if min(shape, default=0) < 0:
        raise InvalidInput(f"input '{name}' has shape {list(shape)}, with a negative extent")
    return shape


def _explained(clause: Clause, values: Mapping[Symbol, int]) -> str:
    text = "".join(p if isinstance(p, str) else str(sizes.partly_evaluated(p, values)) for p in clause.message())
    return text if clause.when is TRUE else f"If {clause.when}: {text}"
