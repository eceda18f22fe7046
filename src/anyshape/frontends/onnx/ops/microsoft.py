"""ONNX Runtime's fused normalisations, activations and products, and its operators on matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import activations, linear_algebra, normalization
from anyshape.errors import Unsupported
from anyshape.frontends.onnx.operands import refuse, require_ranks
from anyshape.frontends.onnx.ops.convolution import conv
from anyshape.frontends.onnx.ops.positional import trilu
from anyshape.frontends.onnx.ops.products import gemm, scaled_product
from anyshape.frontends.onnx.ops.sampling import grid_sample
from anyshape.frontends.onnx.registry import MICROSOFT, NEWEST_OPSET, NodeInfo, find, operator, with_attributes
from anyshape.ir import Value

operator("GridSample", domain=MICROSOFT)(grid_sample)
operator("Trilu", domain=MICROSOFT)(trilu)


def wide_sum(x: Value, *addends: Value | None) -> Value:
    """A sum in the type that carries x's arithmetic, to which the addends broadcast."""
    total = b.cast(x, x.dtype.arithmetic)
    for addend in addends:
        total = total if addend is None else total + b.broadcast_to(b.cast(addend, total.dtype), total.shape)
    return total


@operator("Gelu", domain=MICROSOFT)
def gelu(x: Value) -> Value:
    return activations.gelu(x)


@operator("BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Value, bias: Value) -> Value:
    return b.cast(activations.gelu(wide_sum(x, bias)), x.dtype)


@operator("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return b.cast(activations.gelu(wide_sum(x, bias), approximate=True), x.dtype)


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return activations.silu(x, alpha)


@operator("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(x: Value, bias: Value) -> Value:
    value, gate = b.split(wide_sum(x, bias), -1, [x.shape[-1] // 2] * 2)
    return b.cast(value * activations.gelu(gate), x.dtype)


def _inverse_root_mean_square(x: Value, axes: normalization.Axes, epsilon: float) -> Value:
    return normalization.inverse_deviation(b.mean(x * x, axes, keepdims=True), epsilon)


@operator("SimplifiedLayerNormalization")
@operator("SimplifiedLayerNormalization", domain=MICROSOFT)
def simplified_layer_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, Value]:
    axes, wide = range(b.normal_axis(axis, x.rank), x.rank), wide_sum(x)
    y = normalization.rms_norm(wide, axes, scale, epsilon)
    return b.cast(y, scale.dtype), _inverse_root_mean_square(wide, axes, epsilon)


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Value, skip: Value, gamma: Value, beta: Value | None = None, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = wide_sum(x, bias, skip)
    mean, variance = normalization.moments(total, -1)
    y = normalization.layer_norm(total, -1, gamma, beta, epsilon)
    return b.cast(y, x.dtype), mean, normalization.inverse_deviation(variance, epsilon), b.cast(total, x.dtype)


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = wide_sum(x, bias, skip)
    y, inverse = normalization.rms_norm(total, -1, gamma, epsilon), _inverse_root_mean_square(total, -1, epsilon)
    return b.cast(y, x.dtype), b.full(inverse.shape, 0.0, inverse.dtype), inverse, b.cast(total, x.dtype)


@operator("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    left: Value,
    right: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, batch_second: int, transposed: int) -> Value:
        x = b.moveaxis(x, 0, -2) if batch_second else x
        return b.swapaxes(x, -1, -2) if transposed and x.rank > 1 else x

    product = scaled_product(arranged(left, transBatchA, transA), arranged(right, transBatchB, transB), alpha)
    return b.cast(product, left.dtype)


@operator("Inverse", domain=MICROSOFT)
def inverse(x: Value) -> Value:
    if x.rank < 2:
        raise b.reject(f"takes {x.type} as a matrix")
    lu, exchanges = linear_algebra.lu_factor(wide_sum(x))
    return b.cast(linear_algebra.lu_solve(lu, exchanges, linear_algebra.identity(lu)), x.dtype)


@operator("CDist", domain=MICROSOFT)
def distances(x: Value, y: Value, *, metric: str = "sqeuclidean") -> Value:
    """The square is not expanded into a product, which would lose the distance of near points."""
    refuse(**{f"the metric {metric!r}": metric not in ("euclidean", "sqeuclidean")})
    require_ranks((2,), x, y)
    b.require(dims.eq(x.shape[1], y.shape[1]), "compares rows of ", x.shape[1], " with rows of ", y.shape[1])
    differences = x[:, None] - y
    squares = b.reduce("add", differences * differences, 2)
    return b.sqrt(squares) if metric == "euclidean" else squares


def _activated(y: Value, name: str, parameters: dict[str, float]) -> Value:
    """`y` through the standard operator of this name. Until opset 10, even the limits of Clip are attributes."""
    site = NodeInfo(NEWEST_OPSET if find("", name, 10) is None else 10, (True,), (None,))
    if (activation := find("", name, site.opset)) is None:
        raise Unsupported(f"{b.current().origin} has the activation '{name}', which is not supported")
    (result,) = activation([y], parameters, site)
    assert isinstance(result, Value)
    return result


@operator("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "Identity",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Value:
    y = with_attributes(conv, window)(x, weights, bias)
    names = ("min", "max") if activation == "Clip" else ("alpha", "beta")
    return _activated(
        y if addend is None else y + addend, activation, dict(zip(names, activation_params, strict=False))
    )


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    x: Value, y: Value, bias: Value | None = None, *, activation: str = "Identity", **attributes: Any
) -> Value:
    names = [name.removeprefix("activation_") for name in attributes if name.startswith("activation_")]
    own = {name: attributes.pop(f"activation_{name}") for name in names}
    return _activated(with_attributes(gemm, attributes)(x, y, bias), activation, own)
