"""Products of bytes with constant bytes, by `csrc/byte_matmul.c`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anyshape import builder as b
from anyshape import dims, prims
from anyshape.composites.quantized import IntegerMatmul
from anyshape.dims import Dim
from anyshape.dtypes import I8, I32, U8, DType
from anyshape.ir import Inference, Node, TensorType, Value
from anyshape.kernels.buffers import Ref
from anyshape.passes.rebuild import Rebuilder
from anyshape.targets.cpu.byte_panels import WORD, activation_type, pack_bytes
from anyshape.targets.cpu.machine import Machine
from anyshape.targets.cpu.routines.base import CpuRoutine, Site
from anyshape.targets.cpu.routines.matmul import product_flops, row_stride


@dataclass(frozen=True)
class ByteMatmul(prims.Composite):
    """`[..., M, K]` of the machine's activation type times a constant int8 `[K, N]`, in int32. `K` is whole words."""

    def infer(self, *operands: TensorType) -> Inference:
        return IntegerMatmul().infer(*operands)

    def decompose(self, *operands: Value) -> tuple[Value, ...]:
        return (b.matmul(*(b.cast(x, I32) for x in operands)),)


def with_signedness(x: Value, dtype: DType) -> Value:
    """Bytes as `dtype`, moved by 128 if they were of the other kind. Differences between them stay the same."""
    return x if x.dtype is dtype else b.bitcast(b.bitcast(x, U8) ^ 0x80, dtype)


def lower_integer_matmul(machine: Machine, node: Node, new: Rebuilder) -> Value | None:
    """Multiplies the bytes as they are. The terms of the zero points are pointwise, and so join the epilogue."""
    if not isinstance(node.prim, IntegerMatmul):
        return None
    left, right, left_zero, right_zero = new.operands(node)
    if b.constant_of(right) is None or right.size == 0:
        return None
    left, left_zero = (with_signedness(x, activation_type(machine)) for x in (left, left_zero))
    weights, weights_zero = b.constant_of(with_signedness(right, I8)), b.cast(with_signedness(right_zero, I8), I32)
    assert weights is not None
    depth = len(weights)
    if spare := -depth % WORD:
        left = b.pad(left, [0] * left.rank, [0] * (left.rank - 1) + [spare])
        weights = np.pad(weights, [(0, spare), (0, 0)])
    result = b.emit(ByteMatmul(), left, b.constant(weights))
    if not _is_zero(left_zero):
        result -= b.cast(left_zero, I32) * (b.constant(weights.sum(0, np.int32)) - weights_zero * depth)
    if not _is_zero(weights_zero):
        result -= weights_zero * b.reduce("add", b.cast(left, I32), -1, keepdims=True)
    return result


def _is_zero(x: Value) -> bool:
    known = b.constant_of(x)
    return known is not None and not known.any()


class ByteMatmulRoutine(CpuRoutine):
    header = "byte_matmul.h"
    column_axes = 1

    @classmethod
    def takes(cls, node: Node) -> bool:
        return isinstance(node.prim, ByteMatmul)

    @property
    def flops(self) -> Dim:
        return product_flops(self.node)

    def accepts(self, index: int, ref: Ref) -> bool:
        return index == 1 or row_stride(ref) is not None

    def call(self, operands: Sequence[Ref], site: Site) -> str:
        left, right = operands
        weights, stride = right.constant(), row_stride(left)
        assert weights is not None and stride is not None
        depth, columns = weights.shape
        arguments = [
            site.context,
            site.pointer(left),
            *map(site.number, (stride, dims.product(left.shape[:-1]), depth // WORD)),
            site.weights(("bytes", right), lambda: pack_bytes(weights[None], self.machine)),
            site.number(columns),
            site.result,
        ]
        return f"as_byte_matmul({', '.join(arguments)})"
