"""Affine quantisation, and the products of quantised tensors."""

from __future__ import annotations

from anyshape import builder as b
from anyshape.composites import quantized
from anyshape.composites.integer_convolution import integer_conv
from anyshape.dtypes import F32, U8, DType
from anyshape.frontends.onnx.ops.casts import convert
from anyshape.frontends.onnx.registry import operator
from anyshape.frontends.onnx.tensors import dtype_of
from anyshape.frontends.onnx.windows import Ints, filter_sizes, window_of
from anyshape.ir import Value


def _spread(parameter: Value, x: Value, axis: int, block: int) -> Value:
    if block < 0:
        raise b.reject(f"has a block_size of {block}")
    if not block and not -x.rank <= axis < x.rank:
        # The default axis need not exist when one value serves the whole tensor.
        return b.reshape(parameter, ()) if x.rank != 1 else quantized.spread(parameter, x, 0)
    return quantized.spread(parameter, x, axis, 0 if parameter.rank == 0 else block)


@operator("QuantizeLinear", since=10)
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else U8 if zero_point is None else zero_point.dtype
    if zero_point is not None and zero_point.dtype is not dtype:
        raise b.reject(f"quantises to {dtype} with a zero point of {zero_point.dtype}")
    division = dtype_of(precision) if precision else scale.dtype
    division = division if division.is_float and division is not DType.F8E8M0 else F32
    x, scale = b.cast(x, division), b.cast(_spread(scale, x, axis, block_size), division)
    zero_point = None if zero_point is None else _spread(zero_point, x, axis, block_size)
    if dtype.is_integer:
        return quantized.quantize(x, scale, zero_point, dtype)
    steps = x / scale
    return convert(steps if zero_point is None else steps + b.cast(zero_point, division), dtype, bool(saturate))


@operator("DequantizeLinear", since=10)
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    zero_point = None if zero_point is None else _spread(zero_point, x, axis, block_size)
    dtype = dtype_of(output_dtype) if output_dtype else None
    return quantized.dequantize(x, _spread(scale, x, axis, block_size), zero_point, dtype)


@operator("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Value) -> tuple[Value, ...]:
    return quantized.dynamic_quantize(x)


@operator("MatMulInteger", since=10)
def matmul_integer(left: Value, right: Value, left_zero: Value | None = None, right_zero: Value | None = None) -> Value:
    return quantized.integer_matmul(left, right, left_zero, right_zero)


@operator("ConvInteger", since=10)
def conv_integer(
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window = window_of(x, filter_sizes(weights, kernel_shape), auto_pad, pads, strides, dilations)
    return integer_conv(x, weights, x_zero, weights_zero, window, group)


def _plain(parameter: Value) -> Value:
    return b.reshape(parameter, ()) if parameter.size == 1 else parameter


def _requantized(sums: Value, scales: tuple[Value, Value, Value], zero_point: Value) -> Value:
    first, second, result = (b.cast(scale, F32) for scale in scales)
    return quantized.quantize(
        b.cast(sums, F32) * (first * second / result), b.tensor(1, F32), zero_point, zero_point.dtype
    )


@operator("QLinearMatMul", since=10)
def quantized_matmul(
    left: Value,
    left_scale: Value,
    left_zero: Value,
    right: Value,
    right_scale: Value,
    right_zero: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    if left.dtype.is_float or right.dtype.is_float or zero_point.dtype.is_float:
        product = b.matmul(
            quantized.dequantize(left, _by_row(left_scale, left), _by_row(left_zero, left), F32),
            quantized.dequantize(right, _plain(right_scale), _plain(right_zero), F32),
        )
        return quantize_linear(product, b.cast(scale, F32), zero_point, axis=-2)
    sums = quantized.integer_matmul(left, right, left_zero, right_zero)
    scales = _by_row(left_scale, left), _plain(right_scale), _by_row(scale, sums)
    return _requantized(sums, scales, _by_row(zero_point, sums))


def _by_row(parameter: Value, x: Value) -> Value:
    return parameter[:, None] if _plain(parameter).rank == 1 and x.rank >= 2 else _plain(parameter)


@operator("QLinearConv", since=10)
def quantized_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weights: Value,
    weights_scale: Value,
    weights_zero: Value,
    scale: Value,
    zero_point: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window = window_of(x, filter_sizes(weights, kernel_shape), auto_pad, pads, strides, dilations)
    sums = integer_conv(x, weights, x_zero, weights_zero, window, group)
    sums = sums if bias is None else sums + quantized.spread(bias, sums)
    scales = b.reshape(x_scale, ()), quantized.spread(weights_scale, sums), b.reshape(scale, ())
    return _requantized(sums, scales, b.reshape(zero_point, ()))
