"""Matrix products."""

from __future__ import annotations

from anyshape import builder as b
from anyshape.dtypes import F64
from anyshape.frontends.onnx.registry import operator
from anyshape.ir import Value


@operator("MatMul")
def matmul(x: Value, y: Value) -> Value:
    return b.matmul(x, y)


def scaled_product(x: Value, y: Value, alpha: float) -> Value:
    """`alpha * x @ y`. Narrow floats are widened unless alpha is 1, since it is often what keeps them in range."""
    if alpha != 1 and x.dtype.is_float and x.dtype is y.dtype:
        x, y = b.cast(x, x.dtype.arithmetic), b.cast(y, y.dtype.arithmetic)
    product = b.matmul(x, y)
    return (product if x.dtype.is_float or alpha.is_integer() else b.cast(product, F64)) * alpha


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
    left, right = b.swapaxes(x, -1, -2) if transA and x.rank > 1 else x, b.swapaxes(y, 0, 1) if transB else y
    result = scaled_product(left, right, alpha)
    if bias is not None and beta != 0:
        wide = result.dtype if x.dtype.is_float or beta.is_integer() else F64
        result = b.cast(result, wide) + b.broadcast_to(b.cast(bias, wide) * beta, result.shape)
    return b.cast(result, x.dtype)
