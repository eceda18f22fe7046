"""Finds the tensors that no instruction makes: state, and views that exist only in the memory plan.

The exporter drops a reshape of static size. That leaves a tensor that nothing writes, planned at its base's address.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from anyshape.pte import schema
from anyshape.pte.calls import Step, members, reads, writes


@dataclass
class Aliases:
    """`views` maps a tensor to the one whose memory it lies in. `state` lists those that last from call to call."""

    views: dict[int, int] = field(default_factory=dict)
    state: list[int] = field(default_factory=list)


def _lies_in(view: schema.Tensor, base: schema.Tensor) -> bool:
    inner, outer = view.allocation, base.allocation
    if inner is None or outer is None or inner.memory_id != outer.memory_id:
        return False
    return outer.offset <= inner.offset and inner.offset + view.nbytes <= outer.offset + base.nbytes


def find_aliases(method: schema.Method, steps: Sequence[Step]) -> Aliases:
    tensors = {
        index: x
        for index, x in enumerate(method.values)
        if isinstance(x, schema.Tensor) and x.nbytes and not (x.has_data and x.allocation is None)
    }
    found = Aliases(state=[index for index, x in tensors.items() if x.has_data])
    written = [index for index in method.inputs if index in tensors]
    known = {*written, *found.state}

    def meet(index: int, bases: Sequence[int], otherwise: list[int]) -> None:
        if index in tensors and index not in known:
            known.add(index)
            base = next((base for base in reversed(bases) if _lies_in(tensors[index], tensors[base])), None)
            if base is None:
                otherwise.append(index)
            else:
                found.views[index] = base

    # State has its memory to itself. Any other address holds whatever was last written there.
    for step in steps:
        for index in reads(method, step):
            meet(index, written + found.state if index not in known else (), found.state)
        for index in writes(step):
            meet(index, found.state, written)
    for index in members(method, method.outputs):
        meet(index, written + found.state, found.state)
    return found
