"""The backward operators that training programs hold beside the forward ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyshape import builder as b
from anyshape.composites import pool
from anyshape.composites.convolution import conv_transpose
from anyshape.dims import DimLike
from anyshape.frontends.aten import spatial
from anyshape.frontends.aten.registry import rule
from anyshape.frontends.aten.scalars import literal
from anyshape.frontends.aten.spatial import Sizes
from anyshape.ir import Value
from anyshape.prims import Window


def _weight_gradient(x: Value, outputs: Value, sizes: Sequence[DimLike], window: Window, groups: int) -> Value:
    """A convolution in which batch and channels trade places, as do strides and dilations."""
    batch, channels, *extents = x.shape
    grouped = b.reshape(x, (batch, groups, channels // groups, *extents))
    images = b.flatten(b.moveaxis(grouped, (0, 2), (2, 0)), 1, 3)
    swapped = b.window(len(extents), window.dilations, window.strides, window.before, window.after)
    result = b.swapaxes(b.conv(images, b.swapaxes(outputs, 0, 1), swapped, groups), 0, 1)
    for axis, size in enumerate(sizes, 2):
        result = b.narrow(result, axis, 0, size)
    return result


def _input_gradient(x: Value, outputs: Value, weight: Value, window: Window, groups: int) -> Value:
    spans = zip(x.shape[2:], weight.shape[2:], window.before, window.dilations, window.strides, strict=True)
    unreached = [
        (extent + 2 * pad - (size - 1) * dilation - 1) % stride for extent, size, pad, dilation, stride in spans
    ]
    return conv_transpose(outputs, weight, window, groups, None, unreached)


@rule("convolution_backward")
def convolution_backward(
    gradient: Value,
    x: Value,
    weight: Value,
    bias_sizes: Any,
    stride: Sequence[DimLike],
    padding: Sequence[DimLike],
    dilation: Sequence[DimLike],
    transposed: bool,
    output_padding: Any,
    groups: DimLike,
    output_mask: Sequence[bool],
) -> tuple[Value | None, ...]:
    rank, count = weight.rank - 2, literal(groups, "number of groups")
    window = spatial.window_of(rank, stride, padding, dilation)
    larger, smaller = (gradient, x) if transposed else (x, gradient)

    def of_input() -> Value:
        if not transposed:
            return _input_gradient(x, gradient, weight, window, count)
        return b.conv(gradient, weight, window, count)[(..., *(slice(extent) for extent in x.shape[2:]))]

    return (
        of_input() if output_mask[0] else None,
        _weight_gradient(larger, smaller, weight.shape[2:], window, count) if output_mask[1] else None,
        b.reduce("add", gradient, [0, *range(2, gradient.rank)]) if output_mask[2] else None,
    )


@rule("max_pool2d_with_indices_backward")
def max_pool_backward(gradient: Value, x: Value, *arguments: Any) -> Value:
    """The last argument holds each maximum's position in its plane, which makes the window's own irrelevant."""
    planes, positions, updates = (
        b.flatten(v, v.rank - 2) for v in (b.full(x.shape, 0, x.dtype), arguments[-1], gradient)
    )
    return b.reshape(b.put_along(planes, positions, updates, -1, "add"), x.shape)


@rule("_adaptive_avg_pool2d_backward")
def adaptive_average_pool_backward(gradient: Value, x: Value) -> Value:
    for extent in x.shape[-2:]:
        gradient = b.swapaxes(gradient, -1, -2)
        count = gradient.shape[-1]
        cell, position = b.iota(count, 0, 2), b.iota(extent)
        inside = b.cast(((position + 1) * count > cell * extent) & (position * count < (cell + 1) * extent), x.dtype)
        gradient = b.matmul(gradient, inside / b.reduce("add", inside, 1, keepdims=True))
    return gradient


@rule("avg_pool2d_backward")
def average_pool_backward(
    gradient: Value,
    x: Value,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Value:
    sizes = spatial.each(kernel, 2)
    window = spatial.window_of(2, spatial.each(stride, 2) or sizes, padding, 1)
    ones = b.full((1, 1, *x.shape[-2:]), 1, x.dtype)
    share = pool.average_pool(ones, sizes, window, ceil_mode, count_include_pad)
    share = share / pool.sum_pool(ones, sizes, window, ceil_mode)
    planes = b.reshape(gradient / divisor if divisor else gradient * share[0], (-1, 1, *gradient.shape[-2:]))
    spread = conv_transpose(planes, b.full((1, 1, *sizes), 1, x.dtype), b.window(2, window.strides))
    beyond = [n + pad - reached for n, pad, reached in zip(x.shape[-2:], window.before, spread.shape[2:], strict=True)]
    return b.reshape(b.pad(spread, [0, 0, *(-pad for pad in window.before)], [0, 0, *beyond]), x.shape)
