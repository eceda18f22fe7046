"""Which elements of a buffer a step touches."""

from __future__ import annotations

from typing import NamedTuple

from anyshape import dims
from anyshape.dims import ZERO, Dim
from anyshape.kernels.buffers import Buffer, Ref
from anyshape.kernels.kernel import Store, typical
from anyshape.kernels.scalar import Affine, Axis, Load, volume
from anyshape.plan.steps import Call, Launch, Read, Step, kernel_of


class Span(NamedTuple):
    """The elements from `start` up to `end`. An access lies within its span, but need not fill it."""

    start: Dim
    end: Dim

    def moved(self, offset: Dim) -> Span:
        return Span(self.start + offset, self.end + offset)

    def may_overlap(self, other: Span) -> bool:
        return (self.end <= other.start) != 1 and (other.end <= self.start) != 1


def whole(buffer: Buffer) -> Span:
    return Span(ZERO, buffer.size)


def _strided(buffer: Buffer, base: Dim, steps: list[tuple[Dim, Dim]]) -> Span:
    if any(stride.lo < 0 for _, stride in steps):
        return whole(buffer)
    return Span(base, base + sum(((extent - 1) * stride for extent, stride in steps), ZERO) + 1)


def _span(access: Load | Store | Ref) -> Span:
    if isinstance(access, Ref):
        return _strided(access.buffer, access.offset, list(zip(access.shape, access.strides, strict=True)))
    steps = [(index.extent, stride) for index, stride in access.address.terms if isinstance(index, Axis)]
    direct = len(steps) == len(access.address.terms)
    return _strided(access.buffer, access.address.base, steps) if direct else whole(access.buffer)


def spans_read(step: Step, buffer: Buffer) -> list[Span]:
    if isinstance(step, Read):
        return [Span(offset, offset + 1) for offset in step.offsets.values()]
    if not isinstance(step, Launch | Call):
        return [whole(buffer)]
    kernel = kernel_of(step)
    accesses: list[Load | Ref] = [
        *(kernel.loads() if kernel else ()),
        *(step.operands if isinstance(step, Call) else ()),
    ]
    return [_span(access) for access in accesses if access.buffer is buffer]


def stores_to(step: Step, buffer: Buffer) -> list[Store]:
    kernel = kernel_of(step) if isinstance(step, Launch | Call) else None
    return [store for store in kernel.stores if store.buffer is buffer] if kernel else []


def spans_written(step: Step, buffer: Buffer) -> list[Span]:
    return list(map(_span, stores_to(step, buffer))) or [whole(buffer)]


def in_one_step(count: Dim, cache_size: Dim) -> int:
    """A plausible count of elements when a step brings one row: input extents that the cache lacks are taken as 1."""
    lengths = {
        symbol: dims.dim(max(symbol.lo, 1)) for symbol in count.symbols - cache_size.symbols if not symbol.from_data
    }
    return typical(dims.substitute(count, lengths))


class Copy(NamedTuple):
    """A launch that gives `size` elements of `target` the values that are `shift` further on in `source`."""

    source: Buffer
    target: Buffer
    shift: Dim
    size: Dim


def as_copy(step: Step) -> Copy | None:
    if not isinstance(step, Launch) or step.kernel.running or len(step.kernel.stores) != 1:
        return None
    (store,) = step.kernel.stores
    load = store.value
    if not isinstance(load, Load) or store.combine or load.buffer.dtype is not store.buffer.dtype:
        return None
    if not Affine(load.address.terms).same_as(Affine(store.address.terms)) or load.buffer is store.buffer:
        return None
    if step.kernel.ordered or not all(isinstance(index, Axis) for index in store.address.indices):
        return None
    size = volume(step.kernel.parallel + step.kernel.row)
    return Copy(load.buffer, store.buffer, load.address.base - store.address.base, size)
