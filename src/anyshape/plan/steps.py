"""The Plan: what the host does, in order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from anyshape.dims import ZERO, Dim, InputBinding, Requirement, Symbol
from anyshape.ir import TensorType
from anyshape.kernels.buffers import Buffer, Ref
from anyshape.kernels.epilogue import Epilogue
from anyshape.kernels.kernel import Kernel
from anyshape.kernels.routine import Routine


@dataclass(eq=False)
class Step:
    def reads(self) -> list[Buffer]:
        return []

    def writes(self) -> list[Buffer]:
        return []

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return ()

    @property
    def bodies(self) -> tuple[list[Step], ...]:
        return ()


@dataclass(eq=False)
class Check(Step):
    requirement: Requirement


@dataclass(eq=False)
class Launch(Step):
    kernel: Kernel

    def reads(self) -> list[Buffer]:
        return [e.buffer for e in self.kernel.loads()]

    def writes(self) -> list[Buffer]:
        return [store.buffer for store in self.kernel.stores]


@dataclass(eq=False)
class Call(Step):
    """Runs a routine. With an epilogue, `result` only describes the shape, and the epilogue does the storing."""

    routine: Routine
    operands: tuple[Ref, ...]
    result: Ref
    epilogue: Epilogue | None

    @property
    def regions(self) -> tuple[Epilogue, ...]:
        return self.routine.regions(self.operands)

    def reads(self) -> list[Buffer]:
        fused = [e.buffer for e in self.epilogue.kernel.loads()] if self.epilogue else []
        return [ref.buffer for ref in self.operands] + fused

    def writes(self) -> list[Buffer]:
        return [store.buffer for store in self.epilogue.kernel.stores] if self.epilogue else [self.result.buffer]

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return self.routine.node.prim.defines

    @property
    def origins(self) -> tuple[str, ...]:
        own = (self.routine.node.origin, *(self.epilogue.kernel.origins if self.epilogue else ()))
        return tuple(dict.fromkeys(filter(None, own)))


@dataclass(eq=False)
class Read(Step):
    """Each symbol takes the element at its offset."""

    buffer: Buffer
    offsets: dict[Symbol, Dim]

    def reads(self) -> list[Buffer]:
        return [self.buffer]

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return tuple(self.offsets)


@dataclass(eq=False)
class Fill(Step):
    """A step in which the host itself makes a buffer's contents."""

    buffer: Buffer

    def writes(self) -> list[Buffer]:
        return [self.buffer]


@dataclass(eq=False)
class Write(Fill):
    values: tuple[Dim, ...]


@dataclass(eq=False)
class Draw(Fill):
    seed: int | None


@dataclass(eq=False)
class Append(Fill):
    """Gives a heap buffer memory that begins with `kept` elements from `offset` in `source`: in place, if it can."""

    source: Buffer
    kept: Dim
    offset: Dim = ZERO

    def reads(self) -> list[Buffer]:
        return [self.source]


@dataclass(eq=False)
class Alias(Fill):
    """Gives a heap buffer the memory that is at `offset` in `source`, with its contents."""

    source: Buffer
    offset: Dim

    def reads(self) -> list[Buffer]:
        return [self.source]


@dataclass(eq=False)
class Unshare(Step):
    """Moves a buffer to a copy if its memory is borrowed, or another buffer has it too. It may then be updated."""

    buffer: Buffer

    def reads(self) -> list[Buffer]:
        return [self.buffer]


@dataclass(eq=False)
class LogUndo(Step):
    """If a session holds the buffer's memory, keeps `length` elements from each of `starts` until the call succeeds."""

    buffer: Buffer
    starts: Buffer
    length: Dim

    def reads(self) -> list[Buffer]:
        return [self.buffer, self.starts]


@dataclass(eq=False)
class Assign(Step):
    """Sets symbols and heap buffers all at once. A buffer then shares its source's memory."""

    symbols: dict[Symbol, Dim]
    buffers: dict[Buffer, Buffer]

    def reads(self) -> list[Buffer]:
        return list(self.buffers.values())

    def writes(self) -> list[Buffer]:
        return list(self.buffers)

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return tuple(self.symbols)


@dataclass(eq=False)
class Control(Step):
    """A step with bodies. Each ends in an Assign, which is all that outlives it."""

    condition: Dim
    blocks: tuple[list[Step], ...]

    @property
    def bodies(self) -> tuple[list[Step], ...]:
        return self.blocks

    def _assignment(self) -> Assign:
        return next(step for step in reversed(self.blocks[0]) if isinstance(step, Assign))

    def reads(self) -> list[Buffer]:
        steps = [step for body in self.blocks for step in body]
        local = {buffer for step in steps for buffer in step.writes()}
        return [buffer for step in steps for buffer in step.reads() if buffer not in local]

    def writes(self) -> list[Buffer]:
        return self._assignment().writes()

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return self._assignment().defines


class Branch(Control):
    """Runs the first body if the condition holds, and otherwise the second."""


class Loop(Control):
    """Runs its body while the condition holds. An Assign before it gives the first values."""


@dataclass(eq=False)
class Reserve(Step):
    """Allocates one arena. Each buffer lies above those listed for it, which come before it: true at every shape."""

    above: dict[Buffer, list[Buffer]]


@dataclass(eq=False)
class Allocate(Step):
    buffer: Buffer


@dataclass(eq=False)
class Release(Step):
    owner: Buffer | Reserve


@dataclass(frozen=True)
class Port:
    """An input or output: dense, with its axes in memory in `order`, outermost first."""

    name: str
    type: TensorType
    order: tuple[int, ...]
    buffer: Buffer


@dataclass
class Plan:
    inputs: list[Port]
    outputs: list[Port]
    binding: InputBinding
    steps: list[Step] = field(default_factory=list)

    def walk(self) -> Iterator[Step]:
        return walk(self.steps)


def walk(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in step.bodies:
            yield from walk(body)


def launches(plan: Plan) -> list[Launch | Call]:
    """The steps that compute, in the order that numbers them everywhere."""
    return [step for step in plan.walk() if isinstance(step, Launch | Call)]


def kernel_of(step: Launch | Call) -> Kernel | None:
    return step.kernel if isinstance(step, Launch) else step.epilogue.kernel if step.epilogue else None
