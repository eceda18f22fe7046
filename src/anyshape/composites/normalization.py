"""Softmax and the normalisations. Narrow floats are computed in float32 and rounded once."""

from __future__ import annotations

import math
from collections.abc import Sequence

from anyshape import builder as b
from anyshape import dims
from anyshape.composites.activations import rounded_once
from anyshape.dims import DimLike
from anyshape.ir import Value

Axes = int | Sequence[int]


@rounded_once
def softmax(x: Value, axes: Axes = -1) -> Value:
    powers = b.exp(x - b.reduce("max", x, axes, keepdims=True))
    return powers * (1 / b.reduce("add", powers, axes, keepdims=True))


@rounded_once
def log_softmax(x: Value, axes: Axes = -1) -> Value:
    shifted = x - b.reduce("max", x, axes, keepdims=True)
    return shifted - log_sum_shifted(shifted, axes)


@rounded_once
def log_sum_shifted(shifted: Value, axes: Axes) -> Value:
    """`log(sum(exp(shifted)))` where the maximum is 0. Its term, 1, is kept apart, or it would swamp tiny ones."""
    at_peak = b.equal(shifted, 0)
    peaks = b.reduce("add", b.cast(at_peak, shifted.dtype), axes, keepdims=True)
    return b.log1p(b.reduce("add", b.where(at_peak, 0, b.exp(shifted)), axes, keepdims=True) + (peaks - 1))


@rounded_once
def log_sum_exp(x: Value, axes: Axes) -> Value:
    """The reduced axes stay, with extent 1."""
    peak = b.reduce("max", x, axes, keepdims=True)
    shift = b.where(b.absolute(peak) < math.inf, peak, 0)
    return b.log(b.reduce("add", b.exp(x - shift), axes, keepdims=True)) + shift


def moments(x: Value, axes: Axes) -> tuple[Value, Value]:
    """The mean and the biased variance, in the type that carries x's arithmetic. The axes stay, with extent 1."""
    x = b.cast(x, x.dtype.arithmetic)
    mean = b.mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, b.mean(centred * centred, axes, keepdims=True)


def inverse_deviation(variance: Value, epsilon: float) -> Value:
    return 1 / b.sqrt(variance + epsilon)


def _affine(x: Value, scale: Value | None, bias: Value | None) -> Value:
    x = x if scale is None else x * b.broadcast_to(b.cast(scale, x.dtype), x.shape)
    return x if bias is None else x + b.broadcast_to(b.cast(bias, x.dtype), x.shape)


def per_channel(vector: Value, like: Value) -> Value:
    """A vector with one element for each channel, laid along axis 1 of `like`."""
    if like.rank < 2:
        raise b.reject(f"needs a batch axis and a channel axis, and is given {like.type}")
    channels = like.shape[1]
    b.require(dims.eq(vector.size, channels), "has ", vector.size, " parameters for ", channels, " channels")
    return b.reshape(vector, (channels, *[1] * (like.rank - 2)))


@rounded_once
def layer_norm(
    x: Value, axes: Axes, scale: Value | None = None, bias: Value | None = None, epsilon: float = 1e-5
) -> Value:
    """`scale` and `bias` broadcast to x."""
    mean, variance = moments(x, axes)
    return _affine((x - mean) * inverse_deviation(variance, epsilon), scale, bias)


@rounded_once
def rms_norm(x: Value, axes: Axes, scale: Value | None = None, epsilon: float = 1e-5) -> Value:
    return _affine(x * inverse_deviation(b.mean(x * x, axes, keepdims=True), epsilon), scale, None)


@rounded_once
def batch_norm(
    x: Value, scale: Value | None, bias: Value | None, mean: Value, variance: Value, epsilon: float = 1e-5
) -> Value:
    """Normalise axis 1 by the given vectors, as one multiplication and one addition that a convolution can absorb."""

    def channels(vector: Value) -> Value:
        return per_channel(b.cast(vector, x.dtype), x)

    factor = inverse_deviation(channels(variance), epsilon)
    factor = factor if scale is None else factor * channels(scale)
    offset = -(channels(mean) * factor)
    return x * factor + (offset if bias is None else offset + channels(bias))


@rounded_once
def group_norm(
    x: Value, groups: DimLike, scale: Value | None = None, bias: Value | None = None, epsilon: float = 1e-5
) -> Value:
    """Normalise each sample's groups of channels. `scale` and `bias` have one element for each channel."""
    if x.rank < 2:
        raise b.reject(f"needs a batch axis and a channel axis, and is given {x.type}")
    batch, channels, *spatial = x.shape
    groups = dims.dim(groups)
    if groups is channels:
        normal = layer_norm(x, range(2, x.rank), epsilon=epsilon)
    else:
        b.require((groups >= 1) & dims.eq(channels % groups), "splits ", channels, " channels into ", groups, " groups")
        with b.trusted():
            grouped = b.reshape(x, (batch, groups, channels // groups, *spatial))
            normal = b.reshape(layer_norm(grouped, range(2, grouped.rank), epsilon=epsilon), x.shape)
    return _affine(normal, *(None if v is None else per_channel(v, x) for v in (scale, bias)))
