"""Turns a copy that is then updated into an update in place.

Lowering gives every value a buffer of its own, so a scatter starts by copying its operand, and a concat copies each
piece. Here the buffers that such copies connect are laid over one another, and the copies go. That is right as long as
nothing reads what another of them has overwritten.

Whether the memory may be written at all is known only at run time: it can be a caller's array, or be shared through
control flow. `Unshare` copies it then.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from anyshape.dims import ZERO, Dim
from anyshape.kernels.buffers import Buffer, Home
from anyshape.kernels.kernel import typical
from anyshape.kernels.scalar import volume
from anyshape.plan import steps as s
from anyshape.plan.accesses import Copy, Span, as_copy, spans_read, spans_written, stores_to, whole
from anyshape.plan.reordering import Sequence
from anyshape.plan.steps import kernel_of
from anyshape.plan.undo import logging_steps

_IN_PLACE_FROM_BYTES = 1024
"""A smaller buffer is copied, which is as quick."""
_REPAIRS_PER_BUFFER = 8


@dataclass
class _Overlay:
    """Buffers that are to lie in the memory of `root`, each at an offset, and the copies that then move nothing."""

    root: Buffer
    offsets: dict[Buffer, Dim]
    idle: dict[int, Copy] = field(default_factory=dict)

    @property
    def guests(self) -> list[Buffer]:
        return list(self.offsets)[1:]


class _Hazard(NamedTuple):
    """The step at `writer` would overwrite, through `new`, what the step at `reader` wants from `old`."""

    old: Buffer
    new: Buffer
    writer: int
    reader: int


class _Block:
    """`given` buffers come from outside, and nothing there reads them again. `results` are read after the last step."""

    def __init__(self, steps: list[s.Step], given: set[Buffer], results: dict[Buffer, bool]) -> None:
        self.steps, self.given = steps, given
        self.sequence = Sequence(steps)
        self.escaping = dict(results)
        """What shares its memory with something that outlives the block, and whether that is carried on."""
        for step in s.walk(steps):
            if isinstance(step, s.Assign | s.Append):
                self.escaping.update(dict.fromkeys(step.reads(), True))

    def overlays(self, repairing: bool) -> list[_Overlay]:
        found: list[_Overlay] = []
        taken: set[Buffer] = set()
        for root in dict.fromkeys(copy.source for copy in filter(None, map(as_copy, self.steps))):
            if root not in taken and self._may_host(root) and (overlay := self._settle(root, taken, repairing)):
                found.append(overlay)
                taken.update(overlay.offsets)
        return found

    def _may_host(self, root: Buffer) -> bool:
        small = root.size.value is not None and root.size.value * root.dtype.itemsize < _IN_PLACE_FROM_BYTES
        return not small and (root in self.given or bool(self.sequence.written_at[root]))

    def _settle(self, root: Buffer, taken: set[Buffer], repairing: bool) -> _Overlay | None:
        """The largest overlay that is safe. A buffer that cannot be made safe is left out, and keeps its copy."""
        excluded = set(taken)
        attempts: dict[Buffer, list[list[s.Step]]] = defaultdict(list)
        while self._is_worthwhile(overlay := self._gather(root, excluded)):
            if unwanted := self._mostly_rewritten(overlay) or self._second_escapes(overlay):
                excluded.update(unwanted)
            elif hazard := next(self._hazards(overlay), None):
                earlier = attempts[hazard.new]
                earlier.append(list(self.steps))
                if not (repairing and len(earlier) <= _REPAIRS_PER_BUFFER and self._repair(overlay, hazard)):
                    excluded.add(hazard.new)
                    self.sequence.restore(earlier[0])
            else:
                return overlay
        return None

    def _gather(self, root: Buffer, excluded: set[Buffer]) -> _Overlay:
        overlay, pending = _Overlay(root, {root: ZERO}), [root]
        while pending:
            source = pending.pop()
            for at in self.sequence.read_at[source]:
                if (copy := as_copy(self.steps[at])) is None:
                    continue
                offset = overlay.offsets[source] + copy.shift
                if (
                    copy.target not in overlay.offsets
                    and copy.target not in excluded
                    and self._fits(root, copy, offset)
                ):
                    overlay.offsets[copy.target] = offset
                    pending.append(copy.target)
                if overlay.offsets.get(copy.target) is offset:
                    overlay.idle[at] = copy
        return overlay

    def _fits(self, root: Buffer, copy: Copy, offset: Dim) -> bool:
        """Whether the copy's target lies inside the root, and is first written once its place there is known."""
        sequence, target = self.sequence, copy.target
        writers = sequence.written_at[target]
        if not all(stores_to(self.steps[at], target) for at in writers):
            return False
        ready = [at for at in sequence.written_at[root] if not self._is_final_assignment(at)]
        ready += [sequence.defined_at.get(symbol, -1) for symbol in offset.symbols]
        inside = copy.size is target.size or ((offset >= 0) == 1 and (offset + target.size <= root.size) == 1)
        return inside and max(ready, default=-1) < writers[0]

    def _is_final_assignment(self, at: int) -> bool:
        return at == len(self.steps) - 1 and isinstance(self.steps[at], s.Assign)

    def _is_worthwhile(self, overlay: _Overlay) -> bool:
        """Memory that cannot be written is copied whole, which a small part of it does not repay."""
        root, sizes = overlay.root, [guest.size for guest in overlay.guests]
        if root.home is Home.ARENA:
            return any(size is root.size for size in sizes)
        grown = any(isinstance(self.steps[at], s.Append) for at in self.sequence.written_at[root])
        return any(grown or 4 * typical(size) >= typical(root.size) for size in sizes)

    def _mostly_rewritten(self, overlay: _Overlay) -> list[Buffer]:
        """Logging and overwriting more than half of a buffer takes longer than copying the rest."""

        def written(guest: Buffer) -> Dim:
            updates = (self.steps[at] for at in self.sequence.written_at[guest] if at not in overlay.idle)
            return sum((volume(store.address.axes) for step in updates for store in stores_to(step, guest)), ZERO)

        return [guest for guest in overlay.guests if (2 * written(guest) > guest.size) == 1]

    def _second_escapes(self, overlay: _Overlay) -> list[Buffer]:
        """No two results may share memory. It goes to the one that is carried on, and then to the latest."""
        escaping = [buffer for buffer in overlay.offsets if buffer in self.escaping]
        escaping.sort(key=lambda b: (b is overlay.root, self.escaping[b], self.sequence.written_at[b][:1]))
        return escaping[:-1]

    def _hazards(self, overlay: _Overlay) -> Iterator[_Hazard]:
        sequence, end = self.sequence, len(self.steps)
        writes = [
            (at, guest, span.moved(overlay.offsets[guest]))
            for guest in overlay.guests
            for at in sequence.written_at[guest]
            if at not in overlay.idle
            for span in spans_written(self.steps[at], guest)
        ]
        writes.sort(key=lambda write: write[0])
        for old, offset in overlay.offsets.items():
            born = -1 if old is overlay.root else sequence.written_at[old][0]
            for reader in sequence.read_at[old] + ([end] if old in self.escaping else []):
                # What is written to a copy's target before the copy is another piece of it.
                beside = overlay.idle[reader].target if reader in overlay.idle else old
                rivals = [w for w in writes if born <= w[0] <= reader and w[1] is not old and w[1] is not beside]
                # An extent's own bounds seldom show that an access stays inside its buffer, but it does.
                outer = [whole(buffer).moved(overlay.offsets[buffer]) for buffer in (old, beside)]
                for span in self._spans_read(reader, old) if rivals else ():
                    for writer, new, written in rivals:
                        around = [whole(new).moved(overlay.offsets[new]), written]
                        if all(a.may_overlap(b) for a in around for b in (*outer, span.moved(offset))):
                            yield _Hazard(old, new, writer, reader)

    def _spans_read(self, at: int, buffer: Buffer) -> list[Span]:
        return spans_read(self.steps[at], buffer) if at < len(self.steps) else [whole(buffer)]

    def _repair(self, overlay: _Overlay, hazard: _Hazard) -> bool:
        sequence, (old, new, writer, reader) = self.sequence, hazard
        if reader == len(self.steps):
            return False
        if sequence.defer_stores(writer, new):
            return True
        if reader in overlay.idle:
            return sequence.sink(writer, reader)
        # To sink one update below another would only swap their roles.
        updates = not overlay.offsets.keys().isdisjoint(self.steps[reader].writes())
        return (not updates and sequence.sink(writer, reader)) or sequence.stage_loads(reader, old)

    def apply(self, overlays: list[_Overlay], has_state: bool) -> None:
        before: dict[int, list[s.Step]] = defaultdict(list)
        logs: dict[int, list[s.Step]] = defaultdict(list)
        written_at = self.sequence.written_at
        for overlay in overlays:
            root = overlay.root
            fresh = root not in self.given and isinstance(self.steps[written_at[root][0]], s.Launch | s.Call)
            before[min(written_at[guest][0] for guest in overlay.guests)].append(s.Unshare(root))
            for guest in overlay.guests:
                before[written_at[guest][0]].append(s.Alias(guest, root, overlay.offsets[guest]))
                for at in written_at[guest] if has_state and not fresh else ():
                    logs[at] += [] if at in overlay.idle else _logging(self.steps[at], guest)
            for buffer in overlay.offsets:
                buffer.home = Home.HEAP if buffer.home is Home.ARENA else buffer.home
        idle = {at for overlay in overlays for at in overlay.idle}
        self.steps[:] = [
            item
            for at, step in enumerate(self.steps)
            for item in (*before[at], *logs[at], *([] if at in idle else [step]))
        ]


def _logging(step: s.Step, buffer: Buffer) -> list[s.Step]:
    assert isinstance(step, s.Launch | s.Call)
    kernel = kernel_of(step)
    assert kernel is not None
    return [part for store in stores_to(step, buffer) for part in logging_steps(kernel, store)]


def update_in_place(steps: list[s.Step], state: set[Buffer], results: dict[Buffer, bool]) -> None:
    """Rewrites `steps` and their bodies. `state` are the inputs that a session holds, and `results` says of each
    output whether it feeds one."""
    _rewrite(steps, state, results, bool(state))


def _rewrite(steps: list[s.Step], given: set[Buffer], results: dict[Buffer, bool], has_state: bool) -> None:
    if any(map(as_copy, steps)):
        block = _Block(steps, given, results)
        # A repair for one overlay moves steps under the others, so all are settled again once the order is final.
        block.overlays(repairing=True)
        block.apply(block.overlays(repairing=False), has_state)
    if not given and not any(step.bodies for step in steps):
        return
    last_read = {buffer: at for at, step in enumerate(steps) for buffer in step.reads()}
    owned = set(given)
    for at, step in enumerate(steps):
        if isinstance(step, s.Loop):
            handed = set(step.writes())
        else:
            handed = (
                {b for b in step.reads() if b in owned and last_read[b] == at and b not in results}
                if step.bodies
                else set()
            )
        for body in step.bodies:
            _rewrite(body, handed, {}, has_state)
        owned.update(step.writes())
    if any(isinstance(step, s.Unshare) for step in s.walk(steps)):
        # Memory is written in place only through its one reference, so none is held for longer than it is needed.
        for buffer, at in sorted(last_read.items(), key=lambda item: -item[1]):
            if buffer in given and buffer.home is not Home.ARENA and not isinstance(steps[at], s.Assign):
                steps.insert(at + 1, s.Release(buffer))
