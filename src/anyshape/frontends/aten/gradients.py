"""The backward operators that training programs hold beside the forward ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyshape import builder as b
from anyshape.composites.convolution import conv_transpose
from anyshape.dims import DimLike
from anyshape.frontends.aten.registry import rule
from anyshape.frontends.aten.scalars import literal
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
    strides, pads, dilations = (list(n) * (rank if len(n) == 1 else 1) for n in (stride, padding, dilation))
    window = b.window(rank, literal(strides, "stride"), literal(dilations, "dilation"), pads, pads)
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
