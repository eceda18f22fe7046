"""Matrix products."""

from __future__ import annotations

from anyshape import builder as b
from anyshape.dtypes import F64
from anyshape.frontends.onnx.registry import operator
from anyshape.ir import Value


@operator("MatMul")
def matmul(x: Value, y: Value) -> Value:
    return b.matmul(x, y)


@operator("Gemm")
def gemm(
    x: Value,
    y: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Value:
    if y.rank != 2:
        raise b.reject(f"multiplies {x.type} by {y.type}, which is not a matrix")
    product = b.matmul(b.swapaxes(x, -1, -2) if transA and x.rank > 1 else x, b.swapaxes(y, 0, 1) if transB else y)
    fractional = x.dtype.is_integer and not (alpha.is_integer() and beta.is_integer())
    wide = F64 if fractional else x.dtype
    result = b.cast(product, wide) * alpha
    if bias is not None and beta != 0:
        result = result + b.broadcast_to(b.cast(bias, wide) * beta, result.shape)
    return b.cast(result, x.dtype)
