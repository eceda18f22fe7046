"""What the routines that slide a window share: the description of `csrc/window.h`, and the filters of a Conv."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from anyshape import dims, prims
from anyshape.composites.convolution import GroupedConv
from anyshape.composites.pool import MaxPool, Pool, SumPool
from anyshape.dims import Dim, DimLike, Shape
from anyshape.dtypes import F32
from anyshape.ir import Array, Node, Value
from anyshape.kernels.buffers import Ref
from anyshape.kernels.routine import Routine
from anyshape.targets.c.routine import CallSite

SPATIAL_AXES = 3
FEW_CHANNELS = 4
"""As many as an image has. They would leave most lanes of a vector idle."""
_NO_SLIDE = dims.as_shape((1, 0, 1, 0, 1, 1, 1))
_SIZE = 4  # among the fields of an `as_slide`
_MOST_SOURCES = 32
_KEEP_LAYOUT = (prims.Map, prims.Cast, prims.Pad, prims.Concat, prims.Slice, prims.Reshape, prims.Broadcast)


def slides(node: Node, x: Ref, sizes: Sequence[DimLike], window: prims.Window) -> list[Shape]:
    """The fields of an `as_slide` for each spatial axis."""
    positions = node.results[0].type.shape[2:]
    fields = (x.shape[2:], x.strides[2:], positions, window.before, sizes, window.strides, window.dilations)
    return [dims.as_shape(axis) for axis in zip(*fields, strict=True)]


def windows_literal(x: Ref, batch: Shape, axes: Sequence[Shape], site: CallSite) -> str:
    """A pointer to an `as_windows`. `batch` is an extent and a stride."""
    head = (*batch, x.shape[1], 1 if x.has_unit_stride(1) else x.strides[1])
    axes = [*[_NO_SLIDE] * (SPATIAL_AXES - len(axes)), *axes]
    fields = [*map(site.number, head), *("{" + ", ".join(map(site.number, axis)) + "}" for axis in axes)]
    return f"&(as_windows){{{site.pointer(x)}, {', '.join(fields)}}}"


def rows_as_windows(x: Ref, site: CallSite) -> str:
    """Rows that form one matrix, as a line of pixels under a window of one tap."""
    rows, stride = dims.product(x.shape[:-1]), x.merged_stride(range(len(x.shape) - 1))
    assert stride is not None
    pixels = dataclasses.replace(x, shape=(rows, x.shape[-1]), strides=(stride, dims.ONE))
    return windows_literal(pixels, dims.as_shape((1, 0)), [dims.as_shape((rows, stride, rows, 0, 1, 1, 1))], site)


def first_group(x: Ref, groups: int) -> Ref:
    return x.sliced(1, dims.ZERO, x.shape[1] // groups)


class Windowed(Routine):
    """A routine that takes the `as_windows` of `window.h`, and works on channels-last memory."""

    column_axes = 1
    has_tall_tiles = True

    def result_order(self) -> tuple[int, ...]:
        return (0, *range(2, self.node.results[0].rank), 1)

    def operand_order(self, index: int) -> tuple[int, ...]:
        return self.result_order() if index == 0 else super().operand_order(index)

    def accepts(self, index: int, ref: Ref) -> bool:
        return index > 0 or (ref.buffer.dtype is F32 and ref.has_unit_stride(1))

    def windows(self, x: Ref, sizes: Sequence[DimLike], window: prims.Window, site: CallSite) -> str:
        """A pointer to the description."""
        batch, *axes = self._merged_slides(x, sizes, window)
        return windows_literal(x, batch[:2], axes, site)

    def line_taps(self, x: Ref, sizes: Sequence[DimLike], window: prims.Window) -> Dim:
        """The window's size along the last axis of the description, which need not be the last of the tensor."""
        return self._merged_slides(x, sizes, window)[-1][_SIZE]

    def _merged_slides(self, x: Ref, sizes: Sequence[DimLike], window: prims.Window) -> list[Shape]:
        """The batch and three axes. Those along which nothing slides are merged or dropped, to lengthen lines."""
        batch, still = (x.shape[0], x.strides[0], x.shape[0], 0, 1, 1, 1), dims.as_shape((0, 1, 1, 1))
        axes: list[tuple[Dim, ...]] = []
        for axis in map(dims.as_shape, [batch, *slides(self.node, x, sizes, window)]):
            extent, stride = axis[:2]
            if not axes or axis[2:] != (extent, *still):
                axes.append(axis)
            elif extent == 1:
                continue
            elif axes[-1][2:] == (axes[-1][0], *still) and axes[-1][1] == extent * stride:
                axes[-1] = dims.as_shape((axes[-1][0] * extent, stride, axes[-1][0] * extent, *still))
            else:
                axes.append(axis)
        return [_NO_SLIDE] * (SPATIAL_AXES + 1 - len(axes)) + axes


def _is_float_window(node: Node) -> bool:
    x = node.operands[0]
    return x.dtype.arithmetic is F32 and x.rank <= SPATIAL_AXES + 2


def is_float_conv(node: Node) -> bool:
    return isinstance(node.prim, prims.Conv | GroupedConv) and _is_float_window(node) and node.operands[1].size != 0


def is_float_pool(node: Node) -> bool:
    """A separable pool is left to decompose into one for each axis."""
    return isinstance(node.prim, MaxPool | SumPool) and _is_float_window(node) and not node.prim.is_separable


def multiplier(node: Node) -> int | None:
    """How many filters of a Conv read each channel, if each reads only one."""
    channels, (filters, depth, *_) = node.operands[0].shape[1], node.operands[1].shape
    ratio = dims.exact_quotient(filters, channels) if depth == 1 else None
    return None if ratio is None else ratio.value


def arrives_in_planes(x: Value) -> bool:
    """Whether `x` comes from inputs, which are row-major, with nothing on the way that would put channels last."""
    pending = [x]
    for _ in range(_MOST_SOURCES):
        if not pending:
            return True
        node = pending.pop().node
        if node is None or not node.operands:
            continue
        if isinstance(node.prim, Pool) or (is_float_conv(node) and multiplier(node)):
            pending.append(node.operands[0])
        elif isinstance(node.prim, _KEEP_LAYOUT):
            pending += node.operands
        else:
            return False
    return False


class Filtered(Routine):
    """A routine that runs a Conv. `filters` is None if only the call knows them."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        assert isinstance(node.prim, prims.Conv | GroupedConv)
        weights = node.operands[1]
        self.window, self.groups, self.shape = node.prim.window, dims.dim(node.prim.groups), weights.shape
        self.filters: Array | None = weights.prim.data.array if isinstance(weights.prim, prims.Constant) else None
        self.is_marked_strict = node.prim.strict

    @property
    def flops(self) -> Dim:
        return 2 * self.node.results[0].type.size * dims.product(self.shape[1:])

    @property
    def strict(self) -> int:
        """Filters that nobody has looked at may promise exact results."""
        return int(self.is_marked_strict or self.filters is None)

    def accepts_filters(self, ref: Ref) -> bool:
        return self.filters is not None or Routine.accepts(self, 1, ref)

    def dense_filters(self, ref: Ref, site: CallSite) -> str:
        """The address of the filters in float32, dense in their operand's order."""
        filters, order = self.filters, self.operand_order(1)
        if filters is None:
            return site.pointer(ref)
        key = ("filters", self.node.operands[1].prim, order)
        return site.weights(key, lambda: np.ascontiguousarray(filters.transpose(order), np.float32))
