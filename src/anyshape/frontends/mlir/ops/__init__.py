"""The rules, which register themselves."""

from anyshape.frontends.mlir.ops import arith, control, shape, tensor, tosa_elementwise, tosa_layout, tosa_windows
