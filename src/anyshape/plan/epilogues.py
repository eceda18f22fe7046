"""Moves each launch that can be an epilogue into the call whose result it reads."""

from __future__ import annotations

from collections import Counter

from anyshape.dims import Symbol
from anyshape.kernels.buffers import Buffer
from anyshape.kernels.epilogue import absorb
from anyshape.plan.steps import Call, Check, Launch, Step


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
            call = kept[max(needs)] if max(needs, default=-1) >= 0 else None
            if isinstance(call, Call) and call.epilogue and set(call.writes()) & set(step.reads()):
                fused = absorb(call.epilogue, step.kernel, whole)
                if fused is not None:
                    call.epilogue, at = fused, max(needs)
        if at == len(kept):
            kept.append(step)
        written_at.update(dict.fromkeys(step.writes(), at))
        defined_at.update(dict.fromkeys(_symbols_settled(step), at))
    needed = results | {buffer for step in kept for buffer in step.reads()}
    for step in kept:
        if isinstance(step, Call) and step.epilogue and needed & set(step.writes()):
            step.epilogue = step.epilogue.keeping(needed)
    steps[:] = kept


def _symbols_settled(step: Step) -> tuple[Symbol, ...]:
    """A launch must stay behind both the definition of its symbols and the checks on them."""
    return tuple(step.requirement.holds.symbols) if isinstance(step, Check) else step.defines
