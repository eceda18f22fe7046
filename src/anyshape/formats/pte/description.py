"""A program as plain data, in which every reference is given both as stored and as what it means."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from typing import Any

from anyshape.formats.pte import schema
from anyshape.formats.pte.aliases import find_aliases
from anyshape.formats.pte.calls import Call, Step, steps_of, writes
from anyshape.formats.pte.container import IDENTIFIER, ProgramFile, as_array

_ELEMENTS_SHOWN = 8
_DYNAMISMS = ("static", "bounded", "unbounded")


def describe(file: ProgramFile) -> dict[str, Any]:
    """What `anyshape inspect --json` prints. docs/reference/executorch.md lists the keys."""
    return {
        "format": "executorch",
        "identifier": IDENTIFIER.decode(),
        "version": file.program.version,
        "bytes": file.size,
        "segments": [{"offset": span.offset, "bytes": span.size} for span in file.program.segments],
        "named_data": [{"key": d.key, "bytes": len(file.segments[d.segment])} for d in file.program.named_data],
        "methods": [_MethodDescriber(file, method).describe() for method in file.program.methods],
    }


def _plain(item: Any) -> Any:
    """JSON has no infinity or NaN, so those are spelt as strings."""
    return repr(item) if isinstance(item, float) and not math.isfinite(item) else item


class _MethodDescriber:
    def __init__(self, file: ProgramFile, method: schema.Method) -> None:
        self.file, self.method, self.steps = file, method, steps_of(method)
        self.writers: dict[int, list[int]] = defaultdict(list)
        for position, step in enumerate(self.steps):
            for index in writes(step):
                self.writers[index].append(position)
        self.aliases = find_aliases(method, self.steps)
        self.resolved = [self.resolve(index) for index in range(len(method.values))]

    def describe(self) -> dict[str, Any]:
        method = self.method
        tensors = [r for r, x in zip(self.resolved, method.values, strict=True) if isinstance(x, schema.Tensor)]
        return {
            "name": method.name,
            "inputs": [self.reference(index) for index in method.inputs],
            "outputs": [self.reference(index) for index in method.outputs],
            "memory": [
                {
                    "arena": arena,
                    "bytes": size,
                    "tensors": [t["value"] for t in tensors if t.get("arena") == arena],
                }
                for arena, size in enumerate(method.arena_sizes)
                if arena or size
            ],
            "constants": [t["value"] for t in tensors if t["storage"] in ("constant", "external")],
            "delegates": [
                {
                    "backend": delegate.backend,
                    "bytes": len(self.file.delegate_bytes(delegate)),
                    "compile_specs": {spec.key: bytes(spec.value).hex() for spec in delegate.compile_specs},
                }
                for delegate in method.delegates
            ],
            "operators": list(map(str, method.operators)),
            "values": [{**self.reference(i), "stored": _stored(x)} for i, x in enumerate(method.values)],
            "instructions": [{"index": i, **self.instruction(step)} for i, step in enumerate(self.steps)],
        }

    def reference(self, index: int) -> dict[str, Any]:
        return {"index": index, "kind": type(self.method.values[index]).__name__, "resolved": self.resolved[index]}

    def resolve(self, index: int) -> Any:
        value = self.method.values[index]
        if isinstance(value, schema.Tensor):
            return self.tensor(index, value)
        if isinstance(value, schema.ReferenceList):
            return [None if item < 0 else self.resolve(item) for item in value.items]
        if index in self.method.inputs and not isinstance(value, schema.Null):
            return {"value": index, "input": self.method.inputs.index(index)}
        if positions := self.writers.get(index):
            expression = " | ".join(self.expression(self.steps[position]) for position in positions)
            return {"value": index, "computed_by": positions, "expression": expression}
        return _stored(value)

    def expression(self, step: Step) -> str:
        def operand(index: int) -> str:
            value = self.method.values[index]
            fixed = isinstance(value, schema.Literal) and index not in self.writers and index not in self.method.inputs
            return json.dumps(_stored(value)) if fixed else f"%{index}"

        if isinstance(step, Call):
            name = step.name.rpartition("::")[2].partition(".")[0]
            return f"{name}({', '.join(map(operand, step.arguments.values()))})"
        assert isinstance(step, schema.Move)
        return f"move({operand(step.source)})"

    def tensor(self, index: int, tensor: schema.Tensor) -> dict[str, Any]:
        if index in self.aliases.state:
            storage = "state"
        elif tensor.has_data:
            storage = "external" if tensor.is_external else "constant"
        else:
            storage = "unplanned" if tensor.allocation is None else "planned"
        found: dict[str, Any] = {
            "value": index,
            "dtype": schema.ELEMENT_TYPES[tensor.scalar_type][0],
            "sizes": list(tensor.sizes),
            "dynamism": _DYNAMISMS[tensor.dynamism],
            "dim_order": list(tensor.dim_order),
            "bytes": tensor.nbytes,
            "storage": storage,
        }
        if tensor.name:
            found["name"] = tensor.name
        if tensor.allocation is not None:
            found |= {"arena": tensor.allocation.memory_id, "offset": tensor.allocation.offset}
        if index in self.aliases.views:
            found["view_of"] = self.aliases.views[index]
        readable = tensor.has_data and not tensor.is_external and tensor.scalar_type in schema.DTYPES
        if readable and 0 < math.prod(tensor.sizes) <= _ELEMENTS_SHOWN:
            elements = as_array(tensor, self.file.tensor_bytes(tensor)).ravel()
            found["elements"] = [_plain(float(x) if tensor.dtype.is_float else x) for x in elements.tolist()]
        return found

    def instruction(self, step: Step) -> dict[str, Any]:
        match step:
            case schema.Move(source, target):
                return {"kind": "move", "source": self.reference(source), "results": [self.reference(target)]}
            case schema.JumpFalse(condition, destination):
                return {"kind": "jump_false", "condition": self.reference(condition), "target": destination}
            case schema.Free(value):
                return {"kind": "free", "value": self.reference(value)}
        callee = {"kind": "kernel", "operator": step.name}
        return {
            **(
                callee
                if step.delegate is None
                else {"kind": "delegate", "backend": step.name, "delegate": step.delegate}
            ),
            "arguments": {name: self.reference(index) for name, index in step.arguments.items()},
            "results": [self.reference(index) for index in writes(step)],
        }


def _stored(value: schema.Entry) -> Any:
    if isinstance(value, schema.Null):
        return None
    if isinstance(value, schema.Literal):
        return _plain(value.value)
    if not isinstance(value, schema.Tensor):
        return [_plain(item) for item in value.items]
    place = value.allocation
    return {
        "scalar_type": value.scalar_type,
        "sizes": list(value.sizes),
        "dim_order": list(value.dim_order),
        "shape_dynamism": value.dynamism,
        "data_buffer_idx": value.data_buffer_idx,
        "allocation_info": None if place is None else {"memory_id": place.memory_id, "offset": place.offset},
    }
