"""Moves each launch that can be an epilogue into the call whose result it reads."""

from __future__ import annotations

from collections import Counter

from anyshape.dims import Symbol
from anyshape.kernels.buffers import Buffer
from anyshape.kernels.epilogue import absorb
from anyshape.plan.steps import Assign, Call, Check, Control, Launch, Step

_MOVED = Step()  # holds the place of a call that has moved, so that positions stay valid
_FURTHEST_MOVE = 32


def fuse_epilogues(steps: list[Step], results: set[Buffer]) -> None:
    """Rewrites `steps` and their bodies in place. `results` are read after the last step."""
    writers = Counter(buffer for step in steps for buffer in set(step.writes()))
    whole = {buffer for buffer, count in writers.items() if count == 1}
    kept: list[Step] = []
    written_at: dict[Buffer, int] = {}
    defined_at: dict[Symbol, int] = {}
    for step in steps:
        for body in step.bodies:
            fuse_epilogues(body, set())
        at = len(kept)
        if isinstance(step, Launch):
            # The launch can move up to the last step that it depends on, or that writes where it writes.
            needs = [written_at.get(buffer, -1) for buffer in step.reads() + step.writes()]
            sizes = [buffer.size for buffer in step.writes()]
            needs += [defined_at.get(symbol, -1) for e in step.kernel.extents() + sizes for symbol in e.symbols]
            sources = sorted({written_at[buffer] for buffer in step.reads() if buffer in written_at}, reverse=True)
            for source in sources:
                call, is_ready = kept[source], source == max(needs)
                if not (isinstance(call, Call) and call.epilogue and (is_ready or _can_wait(call, kept, source))):
                    continue
                fused = absorb(call.epilogue, step.kernel, whole)
                if fused is None:
                    continue
                call.epilogue = fused
                if is_ready:
                    at = source
                else:
                    # The launch needs something that is made after the call, so the call moves down to it instead.
                    kept[source], step = _MOVED, call
                break
        if at == len(kept):
            kept.append(step)
        written_at.update(dict.fromkeys(step.writes(), at))
        defined_at.update(dict.fromkeys(_symbols_settled(step), at))
    needed = results | {buffer for step in kept for buffer in step.reads()}
    for step in kept:
        if isinstance(step, Call) and step.epilogue and needed & set(step.writes()):
            step.epilogue = step.epilogue.keeping(needed)
    steps[:] = [step for step in kept if step is not _MOVED]


def _can_wait(call: Call, steps: list[Step], position: int) -> bool:
    """Whether the call could run after all the steps that follow it."""
    reads, writes = set(call.reads()), set(call.writes())
    return len(steps) - position <= _FURTHEST_MOVE and not any(
        isinstance(step, Assign | Control) or writes.intersection(step.reads()) or (reads | writes) & set(step.writes())
        for step in steps[position + 1 :]
    )


def _symbols_settled(step: Step) -> tuple[Symbol, ...]:
    """A launch must stay behind both the definition of its symbols and the checks on them."""
    return tuple(step.requirement.holds.symbols) if isinstance(step, Check) else step.defines
