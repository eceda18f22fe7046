"""Affine quantisation, and products of quantised tensors."""

from __future__ import annotations

from dataclasses import dataclass

from anyshape import builder as b
from anyshape import dims, prims
from anyshape.dtypes import F32, I8, I32, U8, DType
from anyshape.ir import Inference, TensorType, Value, gives, invalid


def spread(parameter: Value, x: Value, axis: int = 1, block: int = 0) -> Value:
    """A scale or zero point, shaped to broadcast against `x`.

    It holds one value for the tensor, one for each position on `axis`, or one for each `block` positions on it.
    """
    if parameter.size == 1 and not block:
        return b.reshape(parameter, ())
    axis = b.normal_axis(axis, x.rank)
    extent = x.shape[axis]
    if not block:
        if parameter.rank != 1:
            raise b.reject(f"scales {x.type} along one axis by {parameter.type}")
        count = parameter.shape[0]
        b.require(dims.eq(count, 1) | dims.eq(count, extent), "has ", count, " scales for an axis of ", extent)
        return b.reshape(parameter, (count, *[1] * (x.rank - axis - 1)))
    if parameter.rank != x.rank:
        raise b.reject(f"scales {x.type} in blocks by {parameter.type}")
    shape = parameter.shape
    b.require(dims.eq(shape[axis], dims.ceildiv(extent, block)), "has ", shape[axis], " blocks for an axis of ", extent)
    repeated = b.broadcast_to(b.unsqueeze(parameter, axis + 1), (*shape[: axis + 1], block, *shape[axis + 1 :]))
    return b.narrow(b.flatten(repeated, axis, axis + 2), axis, 0, extent)


def quantize(x: Value, scale: Value, zero_point: Value | None, dtype: DType) -> Value:
    """`x / scale`, rounded to even, offset and saturated to an integer type. The parameters broadcast against `x`."""
    wide = x.dtype.arithmetic if x.dtype.is_float else F32
    steps = b.rint(b.cast(x / b.cast(scale, x.dtype) if x.dtype.is_float else b.cast(x, wide) / scale, wide))
    if zero_point is not None:
        steps = steps + b.cast(zero_point, wide)
    return b.cast(b.clamp(steps, *map(float, dtype.limits)), dtype)


def dequantize(x: Value, scale: Value, zero_point: Value | None = None, dtype: DType | None = None) -> Value:
    """`(x - zero_point) * scale`, in `dtype` or else the scale's type. The parameters broadcast against `x`."""
    dtype = dtype or scale.dtype
    wide = dtype.arithmetic
    steps = b.cast(x, wide) if zero_point is None else b.cast(x, wide) - b.cast(zero_point, wide)
    return b.cast(steps * b.cast(scale, wide), dtype)


def dynamic_quantize(x: Value) -> tuple[Value, Value, Value]:
    """`x` as uint8 over its own range, widened to hold 0, with the scale and the zero point."""
    low, high = b.minimum(b.reduce("min", x), 0), b.maximum(b.reduce("max", x), 0)
    scale = b.where(b.equal(high, low), 1, (high - low) / 255)
    zero_point = b.cast(b.rint(b.clamp(-low / scale, 0, 255)), U8)
    return quantize(x, scale, zero_point, U8), scale, zero_point


def _centred(x: Value, zero_point: Value | None) -> Value:
    return b.cast(x, I32) if zero_point is None else b.cast(x, I32) - b.cast(zero_point, I32)


@dataclass(frozen=True)
class IntegerMatmul(prims.Composite):
    """`(a - a_zero) @ (b - b_zero)` in int32, for bytes `[..., M, K]` and `[K, N]`, a scalar and `[N]` zero points."""

    def infer(self, *operands: TensorType) -> Inference:
        left, right = operands[:2]
        return prims.Matmul().infer(TensorType(I32, left.shape), TensorType(I32, right.shape))

    def decompose(self, *operands: Value) -> tuple[Value, ...]:
        left, right, left_zero, right_zero = operands
        return (b.matmul(_centred(left, left_zero), _centred(right, right_zero)),)


def integer_matmul(left: Value, right: Value, left_zero: Value | None = None, right_zero: Value | None = None) -> Value:
    """`(left - left_zero) @ (right - right_zero)` in int32. A vector of zero points is one for each row, or column."""
    left_zero = b.tensor(0, left.dtype) if left_zero is None else left_zero
    right_zero = b.tensor(0, right.dtype) if right_zero is None else right_zero
    is_bytes = {left.dtype, right.dtype} <= {I8, U8} and (left_zero.dtype, right_zero.dtype) == (
        left.dtype,
        right.dtype,
    )
    if is_bytes and left.rank >= 2 and right.rank == 2 and left_zero.size == 1 and right_zero.rank <= 1:
        zeros = b.reshape(left_zero, ()), b.broadcast_to(right_zero, right.shape[1:])
        return b.emit(IntegerMatmul(), left, right, *zeros)
    if left_zero.rank == 1 and left.rank >= 2:
        left_zero = b.unsqueeze(left_zero, 1)
    return b.matmul(_centred(left, left_zero), _centred(right, right_zero))


def integer_conv(
    x: Value,
    weights: Value,
    x_zero: Value | None,
    weights_zero: Value | None,
    window: prims.Window,
    groups: int = 1,
) -> Value:
    """The convolution of `x - x_zero` with `weights - weights_zero` in int32. Each filter may have a zero point."""
    x_zero = None if x_zero is None else b.reshape(x_zero, ())
    weights_zero = None if weights_zero is None else spread(weights_zero, weights, 0)
    return b.conv(_centred(x, x_zero), _centred(weights, weights_zero), window, groups)


def unpack_bits(packed: Value, bits: int) -> Value:
    """The fields of `bits` bits in each byte of the last axis, lowest first, as uint8."""
    if bits == 8:
        return packed
    shifts = b.cast(b.iota(8 // bits) * bits, U8)
    return b.flatten((b.unsqueeze(packed, -1) >> shifts) & ((1 << bits) - 1), packed.rank - 1)


@dataclass(frozen=True)
class BlockMatmul(prims.Composite):
    """float32 `[..., K]` times the transpose of `N` rows of weights that are quantised in blocks along `K`.

    The weights are uint8 `[N, blocks, bytes]`, each byte holding fields of `bits` bits, lowest first. The last block
    may run past `K`. Scales and zero points are float32 `[N, blocks]`.
    """

    bits: int

    def infer(self, *operands: TensorType) -> Inference:
        x, weights = operands[:2]
        if x.dtype is not F32 or x.rank < 2 or weights.dtype is not U8 or weights.rank != 3:
            return invalid(f"multiplies {x} by the quantised blocks {weights}")
        return gives(TensorType(F32, (*x.shape[:-1], weights.shape[0])))

    def decompose(self, *operands: Value) -> tuple[Value, ...]:
        x, weights, scales, zero_points = operands
        blocks = dequantize(unpack_bits(weights, self.bits), b.unsqueeze(scales, 2), b.unsqueeze(zero_points, 2))
        return (b.matmul(x, b.transpose(b.narrow(b.flatten(blocks, 1), 1, 0, x.shape[-1]), (1, 0))),)


def block_matmul(x: Value, weights: Value, scales: Value, zero_points: Value | None, bits: int) -> Value:
    """`BlockMatmul` for any float `x`. Zero points are unpacked, and default to the middle of the range."""
    rows, blocks, size = weights.shape
    needed = dims.ceildiv(x.shape[-1], size * (8 // bits))
    b.require(dims.eq(blocks, needed), "multiplies rows of ", x.shape[-1], " by ", blocks, " blocks of weights")
    zero_points = b.full((rows, blocks), 1 << (bits - 1), F32) if zero_points is None else zero_points
    parameters = (b.reshape(b.cast(p, F32), (rows, blocks)) for p in (scales, zero_points))
    left = b.cast(x if x.rank > 1 else b.unsqueeze(x, 0), F32)
    return b.cast(b.reshape(b.emit(BlockMatmul(bits), left, weights, *parameters), (*x.shape[:-1], rows)), x.dtype)
