"""Operators that carry a state from one chunk of a sequence to the next."""

from __future__ import annotations

from anyshape import builder as b
from anyshape import dims
from anyshape.composites.activations import silu
from anyshape.frontends.onnx.registry import operator
from anyshape.ir import Value

_MOST_UNROLLED = 16


@operator("CausalConvWithState", since=27)
def causal_conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Value, Value]:
    """The schema's body needs a known number of channels."""
    if (x.rank, weights.rank) != (3, 3) or dilation < 1 or activation not in ("none", "silu", "swish"):
        raise b.reject(f"convolves {x.type} with {weights.type}, dilated by {dilation}, and then {activation!r}")
    (batch, channels, length), size, wide = x.shape, weights.shape[2], x.dtype.arithmetic
    b.require(size >= 1, "has a kernel of ", size)
    b.require(dims.eq(weights.shape[0], channels), "has ", weights.shape[0], " kernels for ", channels, " channels")
    history = (size - 1) * dilation
    joined = b.concat([b.full((batch, channels, history), 0, x.dtype) if past is None else past, x], 2)
    b.require(dims.eq(joined.shape[2] - length, history), "needs a history of ", history, " samples")
    samples, kernels = b.cast(joined, wide), b.cast(b.squeeze(weights, 1), wide)
    if size.value is None or size.value > _MOST_UNROLLED:
        taps = b.take(samples, b.iota(size, 0, 2) * dilation + b.iota(length), 2, checked=False)
        y = b.reduce("add", taps * kernels[..., None], 2)
    else:
        first, *rest = (b.narrow(samples, 2, i * dilation, length) * kernels[:, i : i + 1] for i in range(size.value))
        y = sum(rest, first)
    y = y if bias is None else y + b.reshape(b.cast(bias, wide), (channels, 1))
    return b.cast(y if activation == "none" else silu(y), x.dtype), b.narrow(joined, 2, length, history)
