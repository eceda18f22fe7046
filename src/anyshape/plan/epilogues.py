"""Moves each launch that can be an epilogue into the call whose result it reads."""

from __future__ import annotations

from collections import Counter

from anyshape.dims import Symbol
from anyshape.kernels.buffers import Buffer
from anyshape.kernels.epilogue import absorb
from anyshape.plan.steps import Append, Call, Check, Launch, Step


class _Sequence:
    """The steps so far. A call that moves later leaves a gap, so that the positions of the rest hold."""

    def __init__(self, whole: set[Buffer]) -> None:
        self.whole = whole
        self.steps: list[Step | None] = []
        self.written_at: dict[Buffer, int] = {}
        self.extended_at: dict[Buffer, int] = {}
        self.read: set[Buffer] = set()
        self.defined_at: dict[Symbol, int] = {}
        # A launch stays behind every check: its accesses may rely on one whose symbols were simplified out of it.
        self.checked_at = -1

    def add(self, step: Step) -> None:
        at = self._fuse(step) if isinstance(step, Launch) else None
        if at is None:
            at = len(self.steps)
            self.steps.append(step)
        placed = self.steps[at]
        assert placed is not None
        self.read.update(placed.reads())
        self.written_at.update({buffer: max(at, self.written_at.get(buffer, at)) for buffer in placed.writes()})
        self.extended_at.update({step.buffer: at} if isinstance(step, Append) else {})
        self.defined_at.update(dict.fromkeys(step.defines, at))
        self.checked_at = at if isinstance(step, Check) else self.checked_at

    def _fuse(self, launch: Launch) -> int | None:
        """Where the launch has gone, if into a call. Launches that write parts of one buffer never overlap."""
        extents = launch.kernel.extents() + [buffer.size for buffer in launch.writes()]
        sources = sorted({self.written_at[b] for b in launch.reads() if b in self.written_at}, reverse=True)
        limits = [self.checked_at, *(self.extended_at.get(buffer, -1) for buffer in launch.writes())]
        limits += [self.defined_at.get(symbol, -1) for e in extents for symbol in e.symbols]
        for at in sources:
            call = self.steps[at]
            if not (isinstance(call, Call) and call.epilogue):
                continue
            waits = max(sources + limits) > at
            if waits and not (self.read.isdisjoint(call.writes()) and self.whole.issuperset(call.writes())):
                continue
            if (fused := absorb(call.epilogue, launch.kernel, self.whole)) is not None:
                call.epilogue = fused
                if not waits:
                    return at
                self.steps[at] = None
                self.steps.append(call)
                return len(self.steps) - 1
        return None


def fuse_epilogues(steps: list[Step], results: set[Buffer]) -> None:
    """Rewrites `steps` and their bodies in place. `results` are read after the last step."""
    writers = Counter(buffer for step in steps for buffer in set(step.writes()))
    sequence = _Sequence({buffer for buffer, count in writers.items() if count == 1})
    for step in steps:
        for body in step.bodies:
            fuse_epilogues(body, set())
        sequence.add(step)
    steps[:] = [step for step in sequence.steps if step is not None]
    needed = results | sequence.read
    for step in steps:
        if isinstance(step, Call) and step.epilogue and needed & set(step.writes()):
            step.epilogue = step.epilogue.keeping(needed)
