"""Puts values in memory: as views where strides allow, and otherwise by launching kernels."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence

import numpy as np

from anyshape import dims, prims
from anyshape.dims import ZERO, Dim, Shape
from anyshape.dtypes import DType
from anyshape.ir import Node, Value
from anyshape.kernels import fusion
from anyshape.kernels.buffers import Buffer, Home, Ref, Source, allocate, dense_strides
from anyshape.kernels.fusion import FinerAxes, Fuser
from anyshape.kernels.kernel import Kernel, Store, typical
from anyshape.kernels.scalar import Affine, Expr, Rewriter
from anyshape.kernels.storage import Order, Storage, order_behind, outermost
from anyshape.plan.steps import Append, Draw, Launch, Step, Write


def _constant(held: prims.Data, origin: str) -> Ref:
    """A constant keeps its own layout, so that a transposed weight is not copied just to be packed."""
    array = held.array
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    shape = dims.as_shape(array.shape)
    data = np.ascontiguousarray(array.transpose(order)).reshape(-1)
    name, source_shape = held.source or ("", array.shape)
    source = Source(name, source_shape, origin)
    buffer = Buffer(DType.of(array.dtype), dims.dim(array.size), Home.CONSTANT, data, source)
    return Ref(buffer, shape, dense_strides(shape, order))


def viewed(prim: object, ref: Ref, value: Value) -> Ref | None:
    match prim:
        case prims.Broadcast():
            return ref.broadcast(value.shape)
        case prims.Transpose(order):
            return ref.transposed(order)
        case prims.Slice(axis=axis):
            return ref.sliced(axis, prim.start, value.shape[axis], prim.step)
    return ref.reshaped(value.shape)


class Placer:
    """The memory of one block. A region sees where its enclosing blocks have put their values."""

    def __init__(self, storage: Storage, results: Sequence[Value], outer: Placer | None) -> None:
        self.steps: list[Step] = []
        self.refs: ChainMap[Value, Ref] = outer.refs.new_child() if outer else ChainMap()
        self.growing: set[Buffer] = set()
        self._constants: dict[prims.Data, Ref] = outer._constants if outer else {}
        self._storage, self._results = storage, set(results)

    def view(self, value: Value) -> Ref | None:
        views: list[Value] = []
        while value not in self.refs and isinstance(value.prim, prims.VIEWS):
            views.append(value)
            (value,) = value.operands
        ref = self.refs.get(value)
        if isinstance(prim := value.prim, prims.Constant):
            if prim.data not in self._constants:
                self._constants[prim.data] = _constant(prim.data, value.node.origin if value.node else "")
            ref = self._constants[prim.data]
        while views and ref is not None and (ref := viewed(views[-1].prim, ref, views[-1])) is not None:
            self.refs[views.pop()] = ref
        return ref

    def place(self, value: Value, reason: str) -> Ref:
        ref = self.view(value)
        if ref is None:
            assert value.node is not None
            ref = self.refs[value] = self._make(value, value.node, reason)
        return ref

    def new(self, value: Value, order: Sequence[int]) -> Ref:
        """A buffer for a value. Narrow types stay wide, unless they leave the block."""
        return allocate(value.dtype if value in self._results else value.dtype.arithmetic, value.shape, order)

    def copy(self, source: Ref, order: Sequence[int], dtype: DType, reason: str) -> Ref:
        target = allocate(dtype, source.shape, order)
        position = fusion.positions(source.shape)
        store = Store(target.buffer, fusion.address_in(target, position), fusion.load(source, position))
        self.steps.append(Launch(Fuser(self).kernel(fusion.in_memory_order(target, position), store, reason)))
        return target

    def _make(self, value: Value, node: Node, reason: str) -> Ref:
        prim, row_major = node.prim, range(value.rank)
        if isinstance(prim, prims.VIEWS):
            behind = self.place(node.operands[0], reason)
            ref = viewed(prim, behind, value)
            if ref is not None:
                return ref
            order = order_behind(prim, node.operands[0], value, self._storage.orders.get(value, tuple(row_major)))
            ref = self.copy(behind, order, value.dtype.arithmetic, "a reshape merges its axes").reshaped(value.shape)
            assert ref is not None
            return ref
        if isinstance(prim, prims.FromDims | prims.Random):
            ref = self.new(value, row_major)
            self.steps.append(
                Write(ref.buffer, prim.dims) if isinstance(prim, prims.FromDims) else Draw(ref.buffer, prim.seed)
            )
            return ref
        if isinstance(prim, prims.Concat) and (appended := self._append(value, node, prim.axis)) is not None:
            return appended
        ref = self.new(value, self._storage.orders.get(value) or self._unasked_order(value))
        self._write(value, ref, reason)
        return ref

    def _unasked_order(self, value: Value) -> Order:
        """The natural order, unless a sweep would then gather single elements where it could take whole vectors."""
        order = self._natural_order(value) or tuple(range(value.rank))
        for_sweep = self._storage.sweep_orders.get(value, order)
        natural, wanted = ([axis for axis in axes if value.shape[axis] != 1] for axes in (order, for_sweep))
        return for_sweep if natural[-1:] == wanted[:1] else order

    def _natural_order(self, value: Value) -> Order | None:
        if self.view(value) is None and isinstance(value.prim, prims.Concat | prims.Pad | prims.Scan | prims.Scatter):
            pieces = value.operands if isinstance(value.prim, prims.Concat) else value.operands[:1]
            return self._natural_order(max(pieces, key=lambda x: (sum(n != 1 for n in x.shape), typical(x.size))))
        _, position, e = self._pulled(value, value.shape)
        return fusion.natural_order(position, e)

    def _append(self, value: Value, node: Node, axis: int) -> Ref | None:
        """Extend state or a carried value in place, which needs its growing axis to be outermost."""
        first, order = self.view(node.operands[0]), outermost(axis, value.rank)
        if first is None or first.buffer not in self.growing or not first.is_dense(order):
            return None
        if first.offset == 0 and value.size is first.buffer.size:
            return None  # It overwrites rows, and adds none.
        self.growing.remove(first.buffer)
        ref = allocate(first.buffer.dtype, value.shape, order, Home.HEAP)
        self.steps.append(Append(ref.buffer, first.buffer, node.operands[0].size, first.offset))
        self.write_pieces(node.operands[1:], ref, axis, node.operands[0].shape[axis])
        return ref

    def write_pieces(self, pieces: Sequence[Value], ref: Ref, axis: int, start: Dim) -> None:
        for piece in pieces:
            self._write(
                piece, ref.sliced(axis, start, piece.shape[axis]), "it is written in place, as part of a concat"
            )
            start += piece.shape[axis]

    def _write(self, value: Value, ref: Ref, reason: str) -> None:
        """Launch whatever makes `ref` hold the value."""
        operands = value.operands
        match prim := value.prim if self.view(value) is None else None:
            case prims.Concat(axis):
                self.write_pieces(operands, ref, axis, ZERO)
            case prims.Pad(before, after):
                for axis, extent in enumerate(operands[0].shape):
                    for start, count in ((ZERO, before[axis]), (before[axis] + extent, after[axis])):
                        if count != 0:
                            self._launch(operands[1], ref.sliced(axis, start, count), "it is padding")
                    ref = ref.sliced(axis, before[axis], extent)
                self._write(operands[0], ref, "it is written in place, inside its padding")
            case prims.Scatter():
                self._write(operands[0], ref, "a scatter starts from it")
                self._scatter(value, prim, ref, reason)
            case prims.Scan():
                self._scan(value, prim, ref, reason)
            case _:
                self._launch(value, ref, reason)

    def _pulled(self, value: Value, shape: Shape) -> tuple[Fuser, fusion.Position, Expr]:
        """The element of a value, or a scalar's one, at a new position in this shape."""
        position = fusion.positions(shape)
        while True:
            fuser, launched = Fuser(self, fusion.axes_of(position)), len(self.steps)
            try:
                e = fuser.pull(value, position[: value.rank])
            except FinerAxes as finer:
                position = tuple(map(Rewriter(finer.positions).affine, position))
                continue
            # Whatever a pull has to put in memory on its way, the next one loads instead of computing.
            if launched == len(self.steps):
                return fuser, position, e

    def _launch(self, value: Value, ref: Ref, reason: str) -> None:
        fuser, position, e = self._pulled(value, ref.shape)
        store = Store(ref.buffer, fusion.address_in(ref, position), e)
        self.steps.append(Launch(fuser.kernel(fusion.in_memory_order(ref, position), store, reason)))

    def _serial_fuser(self, value: Value, position: fusion.Position) -> Fuser:
        assert value.node is not None
        fuser = Fuser(self)
        fuser.forbid_sweeps(position)
        fuser.cover(value.node)
        return fuser

    def _scatter(self, value: Value, prim: prims.Scatter, ref: Ref, reason: str) -> None:
        _, updates, *indices = value.operands
        position = fusion.positions(updates.shape)
        fuser = self._serial_fuser(value, position)
        address = fusion.address_in(ref, fuser.indexed(ref.shape, prim.axes, indices, position))
        store = Store(ref.buffer, address, fuser.pull(updates, position), prim.combine)
        kernel = Kernel(
            tuple(fusion.axes_of(position)), (), (store,), ordered=True, origins=fuser.origins, reason=reason
        )
        self.steps.append(Launch(kernel.coalesced()))
        if prim.combine and ref.buffer.dtype is not value.dtype:
            self._round_in_place(ref, value.dtype)

    def _scan(self, value: Value, prim: prims.Scan, ref: Ref, reason: str) -> None:
        position = fusion.positions(ref.shape)
        fuser = self._serial_fuser(value, position)
        store = Store(ref.buffer, fusion.address_in(ref, position), fuser.pull(value.operands[0], position))
        row = tuple(fusion.axes_of([position[prim.axis]]))
        parallel = tuple(axis for axis in fusion.in_memory_order(ref, position) if axis not in row)
        running = (prim.combine, prims.identity_of(prim.combine, value.dtype))
        self.steps.append(Launch(Kernel(parallel, row, (store,), False, running, fuser.origins, reason).coalesced()))
        if ref.buffer.dtype is not value.dtype:
            self._round_in_place(ref, value.dtype)

    def _round_in_place(self, ref: Ref, dtype: DType) -> None:
        position = fusion.positions(ref.shape)
        store = Store(ref.buffer, fusion.address_in(ref, position), fusion.rounded(fusion.load(ref, position), dtype))
        self.steps.append(
            Launch(Fuser(self).kernel(fusion.in_memory_order(ref, position), store, "it is rounded once"))
        )

    def offsets(self, ref: Ref, count: int) -> list[Dim]:
        """Where each of a tensor's `count` elements is, in row-major order. Only a guard may have fixed its shape."""
        steps = [dims.product(ref.shape[axis + 1 :]) for axis in range(len(ref.shape))]

        def position(flat: int) -> fusion.Position:
            indices = (
                flat // step % n if axis else flat // step
                for axis, (step, n) in enumerate(zip(steps, ref.shape, strict=True))
            )
            return tuple(Affine((), index) for index in indices)

        return [fusion.address_in(ref, position(flat)).base for flat in range(count)]
