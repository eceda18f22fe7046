"""Merges pointwise kernels into the epilogue of the routine whose result they read."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from anyshape import dims, prims
from anyshape.dims import Dim
from anyshape.dtypes import DType
from anyshape.kernels.buffers import Buffer, Ref
from anyshape.kernels.fusion import rounded
from anyshape.kernels.kernel import Kernel, Store, typical
from anyshape.kernels.scalar import Affine, Apply, Axis, Expr, Load, Rewriter, Tile, flat_position, new_axis, volume

_NARROWEST_ROW = 8


@dataclass(frozen=True)
class Epilogue:
    """A kernel over a routine's result. Its first `rank` axes span the routine's rows, and the rest its columns."""

    kernel: Kernel
    rank: int

    @property
    def rows(self) -> tuple[Axis, ...]:
        return self.kernel.parallel[: self.rank]

    @property
    def columns(self) -> tuple[Axis, ...]:
        return self.kernel.parallel[self.rank :]

    def keeping(self, buffers: set[Buffer]) -> Epilogue:
        stores = tuple(store for store in self.kernel.stores if store.buffer in buffers)
        return Epilogue(dataclasses.replace(self.kernel, stores=stores), self.rank)


def plain_epilogue(result: Ref, order: Sequence[int], column_axes: int, dtype: DType) -> Epilogue:
    """Stores each tile as it is."""
    extents = [result.shape[axis] for axis in order]
    axes = (new_axis(dims.product(extents[:-column_axes])), new_axis(dims.product(extents[-column_axes:])))
    store = Store(result.buffer, flat_position(axes), rounded(Tile(dtype.arithmetic, axes), dtype))
    return Epilogue(Kernel(axes, (), (store,)), 1)


def _as_matrix(kernel: Kernel, address: Affine, width: Dim, size: Dim) -> Epilogue | None:
    """The kernel with its axes in the order of `address`, split where a row of `width` ends, if that covers `size`."""
    axes = sorted(kernel.parallel, key=lambda axis: -typical(address.stride(axis)))
    if not address.same_as(flat_position(axes)) or volume(axes) is not size:
        return None
    kernel = dataclasses.replace(kernel, parallel=tuple(axes)).coalesced()
    axes = list(kernel.parallel)
    for cut in range(len(axes), -1, -1):
        missing = dims.exact_quotient(width, volume(axes[cut:]))
        if missing == 1:
            return Epilogue(kernel, cut)
        outer = dims.exact_quotient(axes[cut - 1].extent, missing) if cut and missing is not None else None
        if missing is not None and outer is not None and outer != 1:
            halves = [new_axis(outer), new_axis(missing)]
            rewriter = Rewriter({axes[cut - 1]: flat_position(halves)})
            return Epilogue(kernel.rewritten(rewriter, axes[: cut - 1] + halves + axes[cut:]), cut)
    return None


def _common(a: Sequence[Axis], b: Sequence[Axis], positions: dict[Axis, Affine]) -> Sequence[Axis] | None:
    """Axes that can stand for both runs, which span the same space. `positions` gets the replacements."""
    if len(b) <= 1 or len(a) <= 1:
        fine, coarse = (a, b) if len(b) <= 1 and len(a) >= len(b) else (b, a)
        positions.update((axis, flat_position(fine)) for axis in coarse)
        return fine
    if [axis.extent for axis in a] == [axis.extent for axis in b]:
        positions.update((theirs, ours.position) for ours, theirs in zip(a, b, strict=True))
        return a
    return None


def absorb(epilogue: Epilogue, kernel: Kernel, whole: set[Buffer]) -> Epilogue | None:
    """The epilogue that also does the kernel's work, if the kernel reads each of its results once, where it is made.

    `whole` holds the buffers that nothing but the epilogue writes.
    """
    if kernel.row or kernel.ordered or kernel.running or kernel.sweeps():
        return None
    stores = {store.buffer: store for store in epilogue.kernel.stores}
    reads = [e for e in kernel.loads() if e.buffer in stores]
    dense = flat_position(epilogue.kernel.parallel)
    if not all(
        e.buffer in whole and stores[e.buffer].address.same_as(dense) and e.address.same_as(reads[0].address)
        for e in reads
    ):
        return None
    other = _as_matrix(kernel, reads[0].address, volume(epilogue.columns), volume(epilogue.kernel.parallel))
    if other is None:
        return None
    positions: dict[Axis, Affine] = {}
    rows, columns = _common(epilogue.rows, other.rows, positions), _common(epilogue.columns, other.columns, positions)
    if rows is None or columns is None or _is_wasteful(other.kernel, columns):
        return None
    axes = [*rows, *columns]
    first = epilogue.kernel.rewritten(Rewriter(positions), axes)
    values = {store.buffer: store.value for store in first.stores}

    def forwarded(e: Expr) -> Expr | None:
        return values.get(e.buffer) if isinstance(e, Load) else None

    second = other.kernel.rewritten(Rewriter(positions, forwarded), axes)
    origins = tuple(dict.fromkeys(first.origins + second.origins))
    merged = dataclasses.replace(first, stores=first.stores + second.stores, origins=origins, reason=second.reason)
    return Epilogue(merged, len(rows))


def _is_wasteful(kernel: Kernel, columns: Sequence[Axis]) -> bool:
    """Costly functions on a few columns at a time would leave most of each vector idle."""
    costly = any(isinstance(e, Apply) and prims.FUNCTIONS[e.function].costly for e in kernel.expressions())
    return costly and (not columns or columns[-1].extent.hi < _NARROWEST_ROW)
