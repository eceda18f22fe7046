"""The rules that every Plan keeps."""

from __future__ import annotations

from typing import NoReturn

from anyshape.dims import Dim, Symbol
from anyshape.errors import InternalError
from anyshape.kernels.buffers import Buffer, Home
from anyshape.kernels.verifier import verify_kernel
from anyshape.plan import steps as s
from anyshape.plan.steps import Plan, Step, kernel_of


def _extents(step: Step) -> list[Dim]:
    match step:
        case s.Check():
            return [symbol.dim for symbol in step.requirement.symbols]
        case s.Launch() | s.Call():
            kernel = kernel_of(step)
            return kernel.extents() if kernel else []
        case s.Control():
            return [step.condition]
        case s.Assign():
            return list(step.symbols.values())
        case s.Reserve():
            return [buffer.size for buffer in step.above]
        case s.Allocate() | s.Unshare():
            return [step.buffer.size]
        case s.Append() | s.Alias():
            return [step.buffer.size, step.offset]
        case s.LogUndo():
            return [step.starts.size, step.length]
    return []


def verify_plan(plan: Plan) -> None:
    """Every symbol is defined, and every buffer has memory and contents, before it is used."""

    def fail(step: Step, problem: str) -> NoReturn:
        raise InternalError(f"invalid plan: a {type(step).__name__} {problem}")

    def check(steps: list[Step], symbols: set[Symbol], backed: set[Buffer], filled: set[Buffer]) -> set[Buffer]:
        for step in steps:
            if any(not e.symbols <= symbols for e in _extents(step)):
                fail(step, "uses a symbol before it is defined")
            for body in step.bodies:
                check(body, set(symbols), set(backed), set(filled))
            if isinstance(step, s.Reserve | s.Allocate | s.Append | s.Alias):
                backed.update(step.above if isinstance(step, s.Reserve) else [step.buffer])
            elif isinstance(step, s.Assign | s.Control):
                backed.update(step.writes())
            elif isinstance(step, s.Release):
                backed.difference_update(step.owner.above if isinstance(step.owner, s.Reserve) else [step.owner])
            elif isinstance(step, s.Launch | s.Call) and (kernel := kernel_of(step)) is not None:
                verify_kernel(kernel, isinstance(step, s.Call))
            for region in step.regions if isinstance(step, s.Call) else ():
                verify_kernel(region.kernel, is_epilogue=True)
            owned = [buffer for buffer in step.reads() if buffer.home in (Home.ARENA, Home.HEAP)]
            if not backed.issuperset(owned + step.writes()):
                fail(step, "uses a buffer that has no memory")
            if any(buffer.home in (Home.INPUT, Home.CONSTANT) for buffer in step.writes()):
                fail(step, "writes to an input or a weight")
            if not filled.issuperset(owned):
                fail(step, "reads a buffer that nothing has written")
            filled.update(step.writes())
            symbols.update(step.defines)
        return backed

    if not check(plan.steps, set(plan.binding.sources), set(), set()).issuperset(port.buffer for port in plan.outputs):
        raise InternalError("invalid plan: an output has no memory")
