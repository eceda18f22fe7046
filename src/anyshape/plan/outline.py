"""The part of a Plan that an artifact keeps, to state its memory, work and weights without the compiler."""

from __future__ import annotations

from typing import Any

from anyshape.dims import ZERO
from anyshape.kernels.buffers import Buffer, Home
from anyshape.plan import steps as s
from anyshape.plan.costs import flops
from anyshape.plan.printer import buffer_names, launches
from anyshape.runtime import costs


def outline(plan: s.Plan) -> list[costs.Step]:
    name, ports = buffer_names(plan), {port.buffer for port in plan.inputs + plan.outputs}
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    launched = 0
    for step in plan.walk():
        at = launched - isinstance(step, s.Read | s.Assign)
        for buffer in () if step.bodies else step.reads() + step.writes():
            first.setdefault(buffer, at)
            last[buffer] = at
        launched += isinstance(step, s.Launch | s.Call)

    def hold(owner: Buffer | s.Reserve, above: dict[Buffer, list[Buffer]]) -> costs.Hold:
        number = {buffer: i for i, buffer in enumerate(above)}
        places = [
            costs.Place(name(b), b.size * b.dtype.itemsize, first[b], last[b], [number[other] for other in below])
            for b, below in above.items()
        ]
        return costs.Hold(name(owner), places)

    def of(steps: list[s.Step]) -> list[costs.Step]:
        found: list[costs.Step] = []
        for step in steps:
            match step:
                case s.Launch() | s.Call():
                    earlier = found.pop() if found and isinstance(found[-1], costs.Work) else costs.Work(ZERO)
                    assert isinstance(earlier, costs.Work)
                    found.append(costs.Work(earlier.flops + flops(step)))
                case s.Reserve():
                    found.append(hold(step, step.above))
                case s.Allocate() | s.Append():
                    found += [] if step.buffer in ports else [hold(step.buffer, {step.buffer: []})]
                case s.Assign():
                    found += [hold(buffer, {buffer: []}) for buffer in step.buffers if buffer not in ports]
                case s.Release():
                    found.append(costs.Free(name(step.owner)))
                case s.Control():
                    found.append(costs.Control(step.condition, list(map(of, step.bodies))))
        return found

    return of(plan.steps)


def weights(plan: s.Plan) -> list[dict[str, Any]]:
    """Each constant under its name in the printed Plan, with the launches that read it."""
    name = buffer_names(plan)
    readers: dict[Buffer, list[int]] = {}
    for number, step in enumerate(launches(plan)):
        for buffer in dict.fromkeys(step.reads()):
            if buffer.home is Home.CONSTANT:
                readers.setdefault(buffer, []).append(number)
    return [
        {"name": name(buffer), "dtype": buffer.dtype.label, "elements": buffer.size.value, "kernels": numbers}
        for buffer, numbers in readers.items()
    ]
