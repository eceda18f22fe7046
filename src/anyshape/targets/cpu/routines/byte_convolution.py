"""Convolution and pooling of bytes, by `csrc/byte_conv.c`, `csrc/word_conv.c` and `csrc/byte_channelwise_*.c`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from anyshape import builder as b
from anyshape.composites.pool import MaxPool
from anyshape.dims import Dim
from anyshape.dtypes import I8, U8
from anyshape.ir import Array, Node
from anyshape.kernels.buffers import Ref
from anyshape.targets.c.routine import CallSite
from anyshape.targets.cpu.machine import Machine
from anyshape.targets.cpu.packing.int8_weights import pack_byte_groups, pack_depthwise_bytes, stays_whole
from anyshape.targets.cpu.packing.word_weights import filter_matrices, pack_words
from anyshape.targets.cpu.prims import ByteConv
from anyshape.targets.cpu.routines.base import CpuRoutine
from anyshape.targets.cpu.routines.windows import SPATIAL_AXES, Windowed, first_group

# With this many channels a tap is a long enough segment by itself, and the border needs no copies.
_LONG_TAP = 128


class ByteConvolution(CpuRoutine, Windowed):
    def __init__(self, node: Node, machine: Machine) -> None:
        super().__init__(node, machine)
        assert isinstance(node.prim, ByteConv)
        self.window, self.groups = node.prim.window, node.prim.groups
        self.filters = np.asarray(b.constant_of(node.operands[1]))
        self.header = self.header_for(machine)

    @staticmethod
    def header_for(machine: Machine) -> str:
        return "word_conv.h" if machine.has_amx else "byte_conv.h"

    @classmethod
    def takes(cls, node: Node) -> bool:
        return isinstance(node.prim, ByteConv)

    @property
    def flops(self) -> Dim:
        return self.node.results[0].type.size * int(self.filters[0].size) * 2

    def accepts(self, index: int, ref: Ref) -> bool:
        return index > 0 or ref.is_dense(self.result_order())

    def call(self, operands: Sequence[Ref], site: CallSite) -> str:
        x, weights, fill = operands
        count = len(self.filters) // self.groups
        windows = self.windows(first_group(x, self.groups), self.filters.shape[2:], self.window, site)
        start = f"{site.context}, {windows}, {site.pointer(fill)}"
        if not self.machine.has_amx:
            return f"as_byte_conv({start}, {self._in_segments(weights, site)}, {count}, {site.result})"
        filters, groups = self.filters, self.groups
        key = ("byte_words", weights, groups)
        packed = site.weights(key, lambda: pack_words([filter_matrices(filters, groups)], I8))
        return f"as_byte_word_conv({start}, {packed}, {self.groups}, {count}, {site.result})"

    def _in_segments(self, weights: Ref, site: CallSite) -> str:
        """The arguments of `as_byte_conv` that describe the weights."""
        _, channels, *sizes = self.filters.shape
        are_adjacent = self.window.dilations[-1] == 1 and self.groups == 1
        joined = sizes[-1] if are_adjacent and channels < _LONG_TAP else 1
        whole = stays_whole(b.splat_of(self.node.operands[2]), self.machine)
        filters, groups, machine = self.filters, self.groups, self.machine

        def pack() -> Array:
            matrices = filter_matrices(filters, groups)
            return pack_byte_groups(matrices.reshape(groups, -1, joined * channels, matrices.shape[2]), machine, whole)

        packed = site.weights(("byte_conv", weights, self.groups, joined, whole), pack)
        return f"{packed}, {int(whole)}, {joined}, {self.groups}"


class ByteDepthwiseConvolution(ByteConvolution):
    @staticmethod
    def header_for(machine: Machine) -> str:
        return "byte_channelwise.h"

    @property
    def name(self) -> str:
        return "byte_depthwise_conv"

    @classmethod
    def takes(cls, node: Node) -> bool:
        return (
            isinstance(node.prim, ByteConv)
            and node.prim.groups > 1
            and node.operands[1].shape[:2] == (node.prim.groups, 1)
        )

    def call(self, operands: Sequence[Ref], site: CallSite) -> str:
        x, weights, fill = operands
        sizes = self.filters.shape[2:]
        lines = self.filters.reshape(len(self.filters), -1, int(self.line_taps(x, sizes, self.window)))
        key = ("byte_depthwise", weights, lines.shape)
        packed = site.weights(key, partial(pack_depthwise_bytes, lines, self.machine))
        windows = self.windows(x, sizes, self.window, site)
        return f"as_byte_depthwise_conv({site.context}, {windows}, {site.pointer(fill)}, {packed}, {site.result})"


class BytePooling(CpuRoutine, Windowed):
    header = "byte_channelwise.h"

    @property
    def name(self) -> str:
        return "byte_max_pool"

    @classmethod
    def takes(cls, node: Node) -> bool:
        if not isinstance(node.prim, MaxPool) or node.prim.is_separable:
            return False
        return node.operands[0].dtype in (I8, U8) and node.operands[0].rank <= SPATIAL_AXES + 2

    def accepts(self, index: int, ref: Ref) -> bool:
        return ref.has_unit_stride(1)

    def call(self, operands: Sequence[Ref], site: CallSite) -> str:
        pool, is_signed = self.node.prim, self.node.results[0].dtype is I8
        assert isinstance(pool, MaxPool)
        windows = self.windows(operands[0], pool.sizes, pool.covering, site)
        return f"as_byte_max_pool({site.context}, {windows}, {int(is_signed)}, {site.result})"
