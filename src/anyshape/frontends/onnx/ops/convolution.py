"""Convolution and its transpose."""

from __future__ import annotations

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import convolution
from anyshape.frontends.onnx.registry import operator
from anyshape.frontends.onnx.windows import SAME, Ints, filter_sizes, window_of
from anyshape.ir import Value


@operator("Conv")
def conv(
    x: Value,
    weights: Value,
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
    return b.conv(x, weights, window, group, bias)


@operator("ConvTranspose")
def conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    sizes = filter_sizes(weights, kernel_shape)
    window = window_of(x, sizes, "VALID" if auto_pad in SAME else auto_pad, pads, strides, dilations)
    rank, extra = len(sizes), output_padding or [0] * len(sizes)
    if len(extra) != rank or len(output_shape or extra) not in (rank, rank + 2):
        raise b.reject(f"has an output_padding or output_shape that does not fit {rank} spatial axes")
    if output_shape or auto_pad in SAME:
        totals = []
        for axis, (n, stride, dilation) in enumerate(zip(x.shape[2:], window.strides, window.dilations, strict=True)):
            natural = stride * (n - 1) + extra[axis] + (sizes[axis] - 1) * dilation + 1
            totals.append(
                natural - output_shape[axis - rank] if output_shape else dims.maximum(natural - n * stride, 0)
            )
        # A result longer than the natural one grows at its end.
        crops = [dims.maximum(total, 0) for total in totals]
        before = [crop // 2 if auto_pad == "SAME_UPPER" else crop - crop // 2 for crop in crops]
        window = b.window(rank, strides, dilations, before, [t - low for t, low in zip(totals, before, strict=True)])
    return convolution.conv_transpose(x, weights, window, group, bias, extra)
