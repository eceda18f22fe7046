"""One product with several constant matrices, by `csrc/matmul.c`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anyshape import builder as b
from anyshape.dims import Dim
from anyshape.dtypes import F32
from anyshape.ir import Node
from anyshape.kernels.buffers import Ref
from anyshape.targets.c.routine import CallSite
from anyshape.targets.cpu.packing.float_weights import MatrixPanels
from anyshape.targets.cpu.prims import MergedMatmul
from anyshape.targets.cpu.routines.base import CpuRoutine
from anyshape.targets.cpu.routines.matmul import panel_function, product_flops, row_stride, shared_matrix_product


class MergedMatmulRoutine(CpuRoutine):
    header = "matmul.h"
    column_axes = 1

    @classmethod
    def takes(cls, node: Node) -> bool:
        return isinstance(node.prim, MergedMatmul)

    @property
    def name(self) -> str:
        return "matmul"

    @property
    def flops(self) -> Dim:
        return product_flops(self.node)

    def accepts(self, index: int, ref: Ref) -> bool:
        return index > 0 or (ref.buffer.dtype is F32 and row_stride(ref) is not None)

    def call(self, operands: Sequence[Ref], site: CallSite) -> str:
        matrices = [np.asarray(b.constant_of(x)) for x in self.node.operands[1:]]
        panels = MatrixPanels.of(matrices, self.machine)
        packed = site.weights(("merged", *operands[1:]), lambda: panels.pack(*matrices))
        right = f"{{{packed}, {', '.join(map(str, panels.strides))}}}"
        columns, storage = self.node.results[0].shape[-1], f"{panels.storage}, 0, 0, {{0}}"
        product = shared_matrix_product(operands[0], columns, right, storage, site)
        return f"{panel_function(matrices, self.machine, site)}({site.context}, {product}, {site.result})"
