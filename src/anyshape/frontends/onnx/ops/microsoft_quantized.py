"""The `com.microsoft` operators that ONNX Runtime's quantisation tools write."""

from __future__ import annotations

import math
from typing import Any

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import activations, normalization, quantized
from anyshape.composites.block_quantized import BlockWeights, block_gather, block_matmul, unpack_bits
from anyshape.dtypes import F32, U8
from anyshape.errors import Unsupported
from anyshape.frontends.onnx.ops.pooling import average_pool
from anyshape.frontends.onnx.ops.quantization import dequantize_linear, quantize_linear
from anyshape.frontends.onnx.ops.recurrent import lstm
from anyshape.frontends.onnx.registry import MICROSOFT, NodeInfo, operator, with_attributes
from anyshape.ir import Value

_FP4 = tuple(sign * level / 12 for sign in (1, -1) for level in (0.0, 0.0625, 8, 12, 4, 6, 2, 3))
# Quantiles of a normal distribution, from "QLoRA: Efficient Finetuning of Quantized LLMs".
_NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
_CODE_BOOKS = {0: _FP4, 1: _NF4}

operator("QuantizeLinear", domain=MICROSOFT)(quantize_linear)
operator("DequantizeLinear", domain=MICROSOFT)(dequantize_linear)


@operator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    x: Value,
    weights: Value,
    scales: Value,
    zero_points: Value | None = None,
    group_index: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` permits less precision than float32. Only 4 is used, which permits int8."""
    if weight_prepacked:
        raise Unsupported(f"{b.current().origin} has weights that are laid out for a GPU")
    if bits not in (2, 4, 8) or block_size < 1 or block_size * bits % 8 or weights.dtype is not U8 or x.rank == 0:
        raise b.reject(f"multiplies {x.type} by {weights.type}, as {bits} bits in blocks of {block_size}")
    b.require(dims.eq(x.shape[-1], K), "multiplies rows of ", x.shape[-1], f" by columns of {K}")
    if weights.size == 0:
        # This is how a model leaves out an optional projection, such as a LoRA adapter's.
        y = b.full((*x.shape[:-1], N), 0, x.dtype)
        return y if bias is None else y + bias
    blocks = -(-K // block_size)
    weights, scales = b.reshape(weights, (N, blocks, block_size * bits // 8)), b.reshape(scales, (N, blocks))
    if zero_points is not None and zero_points.dtype is U8:
        row_bytes = -(-blocks * bits // 8)
        zero_points = b.narrow(unpack_bits(b.reshape(zero_points, (N, row_bytes)), bits), 1, 0, blocks)
    if group_index is None:
        y = block_matmul(x, BlockWeights(weights, scales, zero_points, bits), block_size if accuracy_level == 4 else 0)
    else:
        groups = b.narrow(b.flatten(group_index), 0, 0, K)
        steps = b.narrow(b.flatten(unpack_bits(weights, bits), 1), 1, 0, K)
        middle = b.constant(1 << (bits - 1), U8)
        zero = middle if zero_points is None else b.take(b.reshape(zero_points, (N, blocks)), groups, 1)
        y = b.matmul(x, b.transpose(quantized.dequantize(steps, b.take(scales, groups, 1), zero, x.dtype), (1, 0)))
    return y if bias is None else y + bias


@operator("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    x: Value,
    codes: Value,
    peaks: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """The blocks run through all of `[N, K]`, whatever its rows. The first code of a byte is in its upper half."""
    if quant_type not in _CODE_BOOKS or block_size < 2 or block_size % 2 or codes.dtype is not U8 or x.rank == 0:
        raise b.reject(f"multiplies {x.type} by {codes.type}, as codes of type {quant_type} in blocks of {block_size}")
    levels, blocks = _CODE_BOOKS[quant_type], -(-N * K // block_size)
    codes, peaks = b.reshape(codes << 4 | codes >> 4, [-(-N * K // 2)]), b.reshape(peaks, (blocks, 1))
    if transB and (block := math.gcd(K, block_size)) % 2 == 0:
        b.require(dims.eq(x.shape[-1], K), "multiplies rows of ", x.shape[-1], f" by columns of {K}")
        scales = b.flatten(b.broadcast_to(peaks, (blocks, block_size // block)))[: N * K // block]
        return block_matmul(x, BlockWeights(b.reshape(codes, (N, K // block, block // 2)), scales, None, 4, levels))
    codes = b.reshape(b.pad(codes, [0], [blocks * block_size // 2 - codes.size]), (1, blocks, block_size // 2))
    row = block_gather(BlockWeights(codes, peaks, None, 4, levels), b.constant(0), N * K)
    weights = b.cast(b.reshape(row, (N, K)), x.dtype)
    return b.matmul(x, b.swapaxes(weights, 0, 1) if transB else weights)


@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantized_lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    h: Value | None,
    c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    **attributes: Any,
) -> list[Value]:
    """The weights are `[directions, inputs, units]`, and stay bytes. The activations are not rounded."""

    def rows(steps: Value, *parameters: Value) -> Value:
        if steps.rank != 3 or any(each.rank not in (1, 2) for each in parameters):
            raise b.reject(f"scales {steps.type} by {parameters[0].type} about {parameters[1].type}")
        scale, zero_point = (b.unsqueeze(each, range(1, 4 - each.rank)) for each in parameters)
        return b.swapaxes(quantized.dequantize(steps, scale, zero_point), 1, 2)

    return lstm(x, rows(w, w_scale, w_zero), rows(r, r_scale, r_zero), bias, lengths, h, c, peepholes, **attributes)


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    left: Value,
    right: Value,
    left_scale: Value,
    right_scale: Value,
    left_zero: Value | None = None,
    right_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = quantized.integer_matmul(left, right, left_zero, right_zero)
    y = b.cast(b.cast(sums, F32) * (b.cast(left_scale, F32) * b.cast(right_scale, F32)), left_scale.dtype)
    return y if bias is None else y + bias


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    x: Value, weights: Value, scale: Value, zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    steps, x_scale, x_zero = quantized.dynamic_quantize(x)
    return matmul_integer_to_float(steps, weights, x_scale, scale, x_zero, zero_point, bias)


@operator("QGemm", domain=MICROSOFT)
def quantized_gemm(
    left: Value,
    left_scale: Value,
    left_zero: Value,
    right: Value,
    right_scale: Value,
    right_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    left, right = (b.transpose(x, (1, 0) if flipped else (0, 1)) for x, flipped in ((left, transA), (right, transB)))
    sums = quantized.integer_matmul(left, right, left_zero, right_zero)
    y = b.cast(sums if bias is None else sums + bias, F32) * (left_scale * right_scale * alpha)
    return y if scale is None else _quantized(y, scale, zero_point, left)


def _real(x: Value, scale: Value, zero_point: Value | None) -> Value:
    return quantized.dequantize(x, b.reshape(scale, ()), None if zero_point is None else b.reshape(zero_point, ()))


def _quantized(y: Value, scale: Value, zero_point: Value | None, like: Value) -> Value:
    zero_point = b.tensor(0, like.dtype) if zero_point is None else b.reshape(zero_point, ())
    return quantized.quantize(y, b.reshape(scale, ()), zero_point, zero_point.dtype)


def _register_binary(name: str, function: str) -> None:
    @operator(name, domain=MICROSOFT)
    def binary(
        x: Value,
        x_scale: Value,
        x_zero: Value | None,
        y: Value,
        y_scale: Value,
        y_zero: Value | None,
        scale: Value,
        zero_point: Value | None = None,
    ) -> Value:
        return _quantized(b.apply(function, _real(x, x_scale, x_zero), _real(y, y_scale, y_zero)), scale, zero_point, x)


_register_binary("QLinearAdd", "add")
_register_binary("QLinearMul", "mul")


@operator("QLinearSigmoid", domain=MICROSOFT)
def sigmoid(x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero_point: Value | None = None) -> Value:
    return _quantized(b.sigmoid(_real(x, x_scale, x_zero)), scale, zero_point, x)


@operator("QLinearLeakyRelu", domain=MICROSOFT)
def leaky_relu(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero_point: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    return _quantized(activations.leaky_relu(_real(x, x_scale, x_zero), alpha), scale, zero_point, x)


@operator("QLinearSoftmax", domain=MICROSOFT)
def softmax(
    x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero_point: Value, *, opset: int, axis: int = -1
) -> Value:
    axis = b.normal_axis(axis, x.rank)
    rows = _real(x if opset >= 13 else b.flatten(x, axis), x_scale, x_zero)
    return _quantized(b.reshape(normalization.softmax(rows, axis), x.shape), scale, zero_point, x)


@operator("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_average_pool(
    x: Value, x_scale: Value, x_zero: Value, scale: Value, zero_point: Value, *, channels_last: int = 0
) -> Value:
    spatial = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return _quantized(b.mean(_real(x, x_scale, x_zero), spatial, keepdims=True), scale, zero_point, x)


@operator("QLinearAveragePool", domain=MICROSOFT)
def quantized_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero_point: Value | None = None,
    *,
    channels_last: int = 0,
    site: NodeInfo,
    **window: Any,
) -> Value:
    channels = -1 if channels_last else 1
    y = with_attributes(average_pool, {**window, "site": site})(b.moveaxis(_real(x, x_scale, x_zero), channels, 1))
    return _quantized(b.moveaxis(y, 1, channels), scale, zero_point, x)


@operator("QLinearWhere", domain=MICROSOFT)
def where(condition: Value, *inputs: Value) -> Value:
    if len(inputs) != 8:
        raise b.reject("needs two tensors, and a scale and a zero point for each and for its result")
    return _quantized(b.where(condition, _real(*inputs[:3]), _real(*inputs[3:6])), inputs[6], inputs[7], inputs[0])


@operator("QLinearConcat", domain=MICROSOFT)
def concat(scale: Value, zero_point: Value, *inputs: Value, axis: int) -> Value:
    if len(inputs) % 3:
        raise b.reject("needs a scale and a zero point for each tensor")
    parts = (_real(*inputs[i : i + 3]) for i in range(0, len(inputs), 3))
    return b.concat([_quantized(part, scale, zero_point, zero_point) for part in parts], axis)
