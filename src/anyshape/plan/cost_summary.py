"""The part of a Plan that an artifact keeps, to state its memory, work and weights without the compiler."""

from __future__ import annotations

from typing import Any

from anyshape import dims
from anyshape.dims import ZERO, Dim, Symbol
from anyshape.kernels.buffers import Buffer, Home
from anyshape.plan import steps as s
from anyshape.plan.costs import flops
from anyshape.plan.printer import buffer_names
from anyshape.plan.steps import launches
from anyshape.runtime import costs


def _counted_loops(plan: s.Plan) -> tuple[dict[s.Step, Dim], dict[Symbol, Dim]]:
    """The most trips of each loop, and for each symbol that grows steadily in one, a twin that has an upper bound."""
    initial: dict[Symbol, Dim] = {}
    trips: dict[s.Step, Dim] = {}
    caps: dict[Symbol, Dim] = {}
    for step in plan.walk():
        if isinstance(step, s.Assign):
            initial = step.symbols | initial
        if not isinstance(step, s.Loop):
            continue
        inner = {symbol for part in s.walk(step.bodies[0]) for symbol in part.defines}
        following = next(part for part in reversed(step.bodies[0]) if isinstance(part, s.Assign)).symbols
        growth = {k: e - k.dim for k, e in following.items() if k in initial and not (e - k.dim).symbols & inner}
        tests = [c.atom.args[0] for c in dims.operands_of("and", step.condition) if c.atom and c.atom.op == "ge"]
        limits = [e + k.dim + 1 - initial[k] for e in tests for k in e.symbols if growth.get(k) == 1]
        known = [limit for limit in limits if not limit.symbols & inner]
        trips[step] = dims.maximum(dims.minimum(*known), 0) if known else Symbol("trips", from_data=True).dim
        for k, by in growth.items() if known else ():
            most = dims.substitute(initial[k] + trips[step] * dims.maximum(by, 0), caps)
            caps[k] = Symbol(k.name, k.lo, k.hi, from_data=True, at_most=most).dim
    return trips, caps


def cost_summary(plan: s.Plan) -> list[costs.Step]:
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

    trips, caps = _counted_loops(plan)

    def bounded(e: Dim) -> Dim:
        return dims.substitute(e, caps)

    def hold(owner: Buffer | s.Reserve, above: dict[Buffer, list[Buffer]]) -> costs.Hold:
        number = {buffer: i for i, buffer in enumerate(above)}
        places = [
            costs.Place(
                name(b), bounded(b.size * b.dtype.itemsize), first[b], last[b], [number[other] for other in below]
            )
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
                    found.append(costs.Work(earlier.flops + bounded(flops(step))))
                case s.Reserve():
                    found.append(hold(step, step.above))
                case s.Allocate() | s.Append() | s.Alias():
                    found += [] if step.buffer in ports else [hold(step.buffer, {step.buffer: []})]
                case s.Assign():
                    found += [hold(buffer, {buffer: []}) for buffer in step.buffers if buffer not in ports]
                case s.Release():
                    found.append(costs.Free(name(step.owner)))
                case s.Control():
                    found.append(costs.Control(bounded(trips.get(step, step.condition)), list(map(of, step.bodies))))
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
        | {"shape": list(source.shape), "source_name": source.name or None, "node": source.origin}
        for buffer, numbers in readers.items()
        if (source := buffer.source)
    ]


def constant_bytes(plan: s.Plan) -> int:
    """The size of the constants that its launches read, before they are packed."""
    buffers = {buffer for step in launches(plan) for buffer in step.reads()}
    return sum(buffer.data.nbytes for buffer in buffers if buffer.data is not None)
