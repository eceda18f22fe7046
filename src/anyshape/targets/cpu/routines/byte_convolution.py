"""Convolution of bytes with constant bytes, by `csrc/byte_conv.c`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anyshape import builder as b
from anyshape import prims
from anyshape.composites.integer_convolution import IntegerConv
from anyshape.dims import Dim
from anyshape.dtypes import I8, I32
from anyshape.ir import Array, Inference, Node, TensorType, Value
from anyshape.kernels.buffers import Ref
from anyshape.passes.rebuild import Rebuilder
from anyshape.targets.cpu.byte_panels import activation_type, pack_bytes, stays_whole
from anyshape.targets.cpu.machine import Machine
from anyshape.targets.cpu.routines.base import CpuRoutine, Site
from anyshape.targets.cpu.routines.byte_matmul import with_signedness
from anyshape.targets.cpu.routines.convolution import SPATIAL_AXES, Windowed

# With this many channels a tap is a long enough segment by itself, and the border needs no copies.
_LONG_TAP = 128


@dataclass(frozen=True)
class ByteConv(prims.Composite):
    """The Conv in int32 of the machine's activation type with constant int8, padded with the third operand."""

    window: prims.Window

    def infer(self, *operands: TensorType) -> Inference:
        return IntegerConv(self.window, 1).infer(*operands)

    def decompose(self, *operands: Value) -> tuple[Value, ...]:
        x, weights, fill = (b.cast(operand, I32) for operand in operands)
        padded = b.pad(x, (0, 0, *self.window.before), (0, 0, *self.window.after), fill)
        return (b.conv(padded, weights, b.window(x.rank - 2, self.window.strides, self.window.dilations)),)


def lower_integer_conv(machine: Machine, node: Node, new: Rebuilder) -> Value | None:
    """Multiplies the bytes as they are. The terms of the zero points are pointwise, and so join the epilogue."""
    if not isinstance(node.prim, IntegerConv) or node.prim.groups > 1:
        return None
    x, weights, x_zero, weights_zero = new.operands(node)
    if b.constant_of(weights) is None or weights.size == 0 or x.rank > SPATIAL_AXES + 2:
        return None
    x, x_zero = (with_signedness(operand, activation_type(machine)) for operand in (x, x_zero))
    filters = b.constant_of(with_signedness(weights, I8))
    assert filters is not None
    conv, channels = ByteConv(node.prim.window.map_dims(new.dim)), range(1, x.rank - 1)

    def centred_product(steps: Array) -> Value:
        sums = b.emit(conv, x, b.constant(steps), x_zero)
        totals = b.unsqueeze(b.constant(steps.reshape(len(steps), -1).sum(1, np.int32)), channels)
        return sums if b.splat_of(x_zero) == 0 else sums - b.cast(x_zero, I32) * totals

    zeros = b.cast(with_signedness(weights_zero, I8), I32)
    if (known := b.constant_of(zeros)) is not None and not known.any():
        return centred_product(filters)
    window_sums = centred_product(np.ones_like(filters[:1]))
    return centred_product(filters) - b.unsqueeze(zeros, channels) * window_sums


class ByteConvolution(CpuRoutine, Windowed):
    header = "byte_conv.h"

    @classmethod
    def takes(cls, node: Node) -> bool:
        return isinstance(node.prim, ByteConv)

    @property
    def flops(self) -> Dim:
        return self.node.results[0].type.size * math.prod(self.node.operands[1].type.shape[1:]) * 2

    def accepts(self, index: int, ref: Ref) -> bool:
        return index > 0 or ref.is_dense(self.result_order())

    def call(self, operands: Sequence[Ref], site: Site) -> str:
        (x, weights, fill), conv = operands, self.node.prim
        filters = weights.constant()
        assert filters is not None
        assert isinstance(conv, ByteConv)
        count, channels, *sizes = filters.shape
        joined = sizes[-1] if conv.window.dilations[-1] == 1 and channels < _LONG_TAP else 1
        whole = stays_whole(b.splat_of(self.node.operands[2]), self.machine)

        def pack() -> Array:
            rows = filters.transpose(*range(2, filters.ndim), 1, 0)
            return pack_bytes(rows.reshape(-1, joined * channels, count), self.machine, whole)

        packed = site.weights(("byte_conv", weights, joined, whole), pack)
        windows = self.windows(x, sizes, conv.window, site)
        arguments = site.context, windows, site.pointer(fill), packed, int(whole), joined, count, site.result
        return f"as_byte_conv({', '.join(map(str, arguments))})"
