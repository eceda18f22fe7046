"""The attributes that say how a window slides, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape import builder as b
from anyshape import dims, prims
from anyshape.composites.convolution import same_padding
from anyshape.dims import DimLike
from anyshape.ir import Value

Ints = Sequence[int] | None
SAME = ("SAME_UPPER", "SAME_LOWER")


def window_of(
    x: Value, sizes: Sequence[DimLike], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints
) -> prims.Window:
    rank = x.rank - 2
    if rank < 1 or len(sizes) != rank:
        raise b.reject(f"slides a window of {len(sizes)} axes over {x.type}")
    if auto_pad in SAME:
        return same_padding(x.shape[2:], sizes, strides, dilations, lower=auto_pad == "SAME_LOWER")
    if auto_pad not in ("NOTSET", "VALID", ""):
        raise b.reject(f"has the unknown auto_pad '{auto_pad}'")
    amounts = [0] * 2 * rank if auto_pad == "VALID" or not pads else pads
    if len(amounts) != 2 * rank:
        raise b.reject(f"pads {rank} axes by {len(amounts)} amounts")
    return b.window(rank, strides, dilations, amounts[:rank], amounts[rank:])


def filter_sizes(weights: Value, kernel_shape: Ints) -> dims.Shape:
    """The filters' spatial extents, which the attribute must agree with."""
    if kernel_shape:
        if len(kernel_shape) != weights.rank - 2:
            raise b.reject(f"has the kernel_shape {list(kernel_shape)} and the filters {weights.type}")
        for stated, size in zip(kernel_shape, weights.shape[2:], strict=True):
            b.require(dims.eq(size, stated), f"has a kernel_shape of {stated} and filters of ", size)
    return weights.shape[2:]
