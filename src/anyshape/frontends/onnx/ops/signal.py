"""Fourier transforms and the mel filter bank. The windows are their schemas' bodies."""

from __future__ import annotations

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import fourier
from anyshape.dims import Dim
from anyshape.dtypes import F64, I64
from anyshape.frontends.onnx.registry import operator
from anyshape.frontends.onnx.tensors import dtype_of
from anyshape.ir import Value

_MEL_CORNER_HERTZ = 700


def _parts(x: Value) -> list[Value]:
    """The real part and, unless there is certainly none, the imaginary part that the last axis holds."""
    count = x.shape[-1]
    b.require((count >= 1) & (count <= 2), "takes a last axis of ", count, " as a real or complex number")
    if b.prove(dims.eq(count, 1)):
        return [x[..., 0]]
    return [x[..., 0], b.where(count > 1, x[..., count - 1], 0)]


def _spectrum(parts: list[Value], onesided: int, inverse: int = 0) -> list[Value]:
    return list(fourier.dft(*parts, inverse=bool(inverse), bins=parts[0].shape[-1] // 2 + 1 if onesided else None))


@operator("DFT", since=17)
def dft_17(x: Value, length: Value | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0) -> Value:
    axis = b.normal_axis(axis, x.rank)
    if axis == x.rank - 1:
        raise b.reject("transforms along the axis that holds the real and imaginary parts")
    parts = [b.moveaxis(part, axis, -1) for part in _parts(x)]
    to_real = inverse and onesided
    n = b.read_scalar(length) if length is not None else 2 * (x.shape[axis] - 1) if to_real else x.shape[axis]
    b.require((n >= 1) & (n <= dims.MAX_EXTENT), "transforms a signal of length ", n)
    if to_real:
        imag = parts[1] if len(parts) == 2 else b.full(parts[0].shape, 0, x.dtype)
        results = [fourier.inverse_real_dft(parts[0], imag, n)]
    else:
        results = _spectrum([fourier.fitted(part, n) for part in parts], onesided, inverse)
    return b.stack([b.moveaxis(part / n if inverse else part, -1, axis) for part in results], -1)


@operator("DFT", since=20)
def dft(
    x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    def along(axis: int) -> Value:
        return dft_17(x, length, axis=axis, inverse=inverse, onesided=onesided)

    chosen = dims.dim(-2) if axis is None else b.read_scalar(axis)
    if chosen.value is not None:
        return along(chosen.value)
    signal_axes = x.rank - 1
    valid = (chosen >= -x.rank) & (chosen < signal_axes) & dims.ne(chosen, -1)
    b.require(valid, "transforms along axis ", chosen, f" of a tensor of rank {x.rank}")
    # The chosen axis is swapped with the first, so that one transform serves every case.
    normal = dims.select(chosen < 0, chosen + x.rank, chosen)
    return _swapped(dft_17(_swapped(x, normal), length, axis=0, inverse=inverse, onesided=onesided), normal)


def _swapped(x: Value, axis: Dim, candidate: int = 1) -> Value:
    """`x` with its first axis and another, which is not its last, exchanged."""
    if candidate >= x.rank - 1:
        return x
    exchanged = b.cond(
        dims.eq(axis, candidate), lambda: [b.swapaxes(x, 0, candidate)], lambda: [_swapped(x, axis, candidate + 1)]
    )
    return exchanged[0]


@operator("STFT", since=17)
def stft(
    signal: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    # PyTorch exports a real signal without its last axis.
    signal = signal[..., None] if signal.rank == 2 else signal
    if signal.rank != 3:
        raise b.reject(f"takes {signal.type} as a batch of signals")
    n = b.read_scalar(length) if length is not None else signal.shape[1] if window is None else window.size
    parts = [fourier.frames(part, n, b.read_scalar(step)) for part in _parts(signal)]
    if window is not None:
        b.require(dims.eq(window.size, n), "has a window of ", window.size, " for frames of ", n)
        parts = [part * b.flatten(window) for part in parts]
    return b.stack(_spectrum(parts, onesided), -1)


@operator("MelWeightMatrix", since=17)
def mel_weight_matrix(
    bands: Value, length: Value, rate: Value, lowest: Value, highest: Value, *, output_datatype: int = 1
) -> Value:
    count, n = b.read_scalar(bands), b.read_scalar(length)
    b.require((count >= 0) & (n >= 0), "makes ", count, " bands from a transform of length ", n)
    low, high = (b.log1p(b.cast(b.reshape(edge, ()), F64) / _MEL_CORNER_HERTZ) for edge in (lowest, highest))
    hertz = b.expm1(b.cast(b.iota(count + 2), F64) * ((high - low) / (count + 2)) + low) * _MEL_CORNER_HERTZ
    edges = b.floor(hertz * (n + 1) / b.cast(b.reshape(b.cast(rate, I64), ()), F64))
    left, peak, right = (b.narrow(edges, 0, i, count) for i in range(3))
    k = b.cast(b.iota(n // 2 + 1, 0, 2), F64)
    slope = b.where(k < peak, (k - left) / b.maximum(peak - left, 1), (right - k) / b.maximum(right - peak, 1))
    return b.cast(b.where(b.equal(k, peak), 1, b.maximum(slope, 0)), dtype_of(output_datatype))
