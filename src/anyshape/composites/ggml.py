"""Decoding GGML's quantised blocks to float32.

Every intermediate is a matrix with one row for each block, and integers are int32.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from anyshape import builder as b
from anyshape.dtypes import F16, F32, I8, I32, U16
from anyshape.ir import Array, Value

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class Blocks:
    """Rows of bytes, and where to find the lookup tables of the IQ formats."""

    data: Value
    codebook: Callable[[str], Array]

    def bytes(self, start: int, count: int) -> Value:
        return b.cast(b.narrow(self.data, 1, start, count), I32)

    def signed(self, start: int, count: int) -> Value:
        return b.cast(b.bitcast(b.narrow(self.data, 1, start, count), I8), I32)

    def words(self, start: int, count: int, size: int) -> Value:
        return _joined(self.bytes(start, count * size), 8, size)

    def half(self, start: int) -> Value:
        return _as_half(self.words(start, 1, 2))

    def planes(self, start: int, count: int, bits: int, run: int = 1) -> Value:
        """Fields of `bits`: the lowest of each of `run` bytes, then the next lowest, and so on for each run."""
        return _fields(self.bytes(start, count), bits, 8 // bits, run)

    def look_up(self, name: str, indices: Value) -> Value:
        return _looked_up(self.codebook(name), indices)


def _fields(words: Value, bits: int, count: int, run: int = 1) -> Value:
    runs = b.reshape(words, (words.shape[0], words.shape[1] // run, 1, run))
    return b.flatten((runs >> b.cast(b.iota(count, 0, 2) * bits, I32)) & ((1 << bits) - 1), 1)


def _joined(fields: Value, bits: int, count: int) -> Value:
    return sum((fields[:, i::count] << (bits * i) for i in range(1, count)), fields[:, ::count])


def _as_half(word: Value) -> Value:
    return b.cast(b.bitcast(b.cast(word, U16), F16), F32)


def _looked_up(table: Array | Sequence[float], indices: Value) -> Value:
    return b.flatten(b.take(b.constant(table, F32), indices, 0, checked=False), 1)


def _spread(x: Value, like: Value) -> Value:
    """Each column of `x`, repeated to cover an equal share of the columns of `like`."""
    return b.flatten(b.broadcast_to(x[..., None], (*x.shape, like.shape[1] // x.shape[1])), 1)


def _scaled(*factors: Value) -> Value:
    """The product of ever finer factors, taken in that order."""
    result = b.cast(factors[0], F32)
    for factor in factors[1:]:
        result = _spread(result, factor) * b.cast(factor, F32)
    return result


def _less_minimums(values: Value, scale: Value, minimums: Value) -> Value:
    return values - _spread(_scaled(scale, minimums), values)


def _five_bits(x: Blocks, start: int) -> Value:
    return x.planes(start + 4, 16, 4, 16) | x.planes(start, 4, 1) << 4


def _q2_k(x: Blocks) -> Value:
    packed = x.bytes(0, 16)
    return _less_minimums(_scaled(x.half(80), packed & 15, x.planes(16, 64, 2, 32)), x.half(82), packed >> 4)


def _q3_k(x: Blocks) -> Value:
    scales = (x.planes(96, 8, 4, 8) | x.planes(104, 4, 2, 4) << 4) - 32
    return _scaled(x.half(108), scales, (x.planes(32, 64, 2, 32) | x.planes(0, 32, 1, 32) << 2) - 4)


def _with_six_bit_scales(x: Blocks, levels: Value) -> Value:
    scales, minimums = (
        b.concat([first & 63, rest | first >> 6 << 4], 1)
        for first, rest in ((x.bytes(4, 4), x.bytes(12, 4) & 15), (x.bytes(8, 4), x.bytes(12, 4) >> 4))
    )
    return _less_minimums(_scaled(x.half(0), scales, levels), x.half(2), minimums)


def _q6_k(x: Blocks) -> Value:
    return _scaled(x.half(208), x.signed(192, 16), (x.planes(0, 128, 4, 64) | x.planes(128, 64, 2, 32) << 4) - 32)


def _iq4_xs(x: Blocks) -> Value:
    scales = (x.planes(4, 4, 4) | x.planes(2, 2, 2) << 4) - 32
    return _scaled(x.half(0), scales, _looked_up(_NONLINEAR_LEVELS, x.planes(8, 128, 4, 16)))


def _signed(values: Value, signs: Value) -> Value:
    return b.where(b.equal(_fields(signs, 1, 8), 0), values, -values)


def _with_parity(seven_bits: Value) -> Value:
    folded = seven_bits
    for shift in (4, 2, 1):
        folded = folded ^ folded >> shift
    return seven_bits | (folded & 1) << 7


def _odd_scaled(x: Blocks, fraction: float, scales: Value, levels: Value, signs: Value) -> Value:
    return _signed(_scaled(x.half(0) * fraction, 2 * scales + 1, levels), signs)


def _extra_small(x: Blocks, fraction: float, levels: Value, words: Value) -> Value:
    """Each word holds the signs of four groups, and then their scale."""
    return _odd_scaled(x, fraction, words >> 28 & 15, levels, _with_parity(_fields(words, 7, 4)))


def _iq2_xxs(x: Blocks) -> Value:
    words = x.words(2, 16, 4)
    return _extra_small(x, 1 / 8, x.look_up("iq2xxs", _fields(words[:, ::2], 8, 4)), words[:, 1::2])


def _iq2_xs(x: Blocks) -> Value:
    words = x.words(2, 32, 2)
    return _odd_scaled(x, 1 / 8, x.planes(66, 8, 4), x.look_up("iq2xs", words & 511), _with_parity(words >> 9))


def _iq2_s(x: Blocks) -> Value:
    levels = x.look_up("iq2s", x.bytes(2, 32) | x.planes(66, 8, 2) << 8)
    return _odd_scaled(x, 1 / 8, x.planes(74, 8, 4), levels, x.bytes(34, 32))


def _iq3_s(x: Blocks) -> Value:
    levels = x.look_up("iq3s", x.bytes(2, 64) | x.planes(66, 8, 1) << 8)
    return _odd_scaled(x, 1, x.planes(106, 4, 4), levels, x.bytes(74, 32))


def _shifted_ternary(x: Blocks, scale: Value, scales: Value, indices: Value, downward: Value) -> Value:
    levels = x.look_up("iq1s", indices)
    return _scaled(scale, 2 * scales + 1, levels + _spread(0.125 - b.cast(downward, F32) * 0.25, levels))


def _iq1_s(x: Blocks) -> Value:
    words = x.words(34, 8, 2)
    return _shifted_ternary(x, x.half(0), words >> 12 & 7, x.bytes(2, 32) | _fields(words, 3, 4) << 8, words >> 15)


def _iq1_m(x: Blocks) -> Value:
    words, high = x.words(48, 4, 2), x.planes(32, 16, 4)
    scale = _as_half(_joined(words >> 12, 4, 4))
    return _shifted_ternary(x, scale, _fields(words, 3, 4), x.bytes(0, 32) | (high & 7) << 8, high >> 3)


def _tq1_0(x: Blocks) -> Value:
    """A byte is a base-3 fraction, whose digits come to the top as it is tripled."""

    def digits(start: int, count: int, places: int) -> Value:
        powers = b.constant([[3**place] for place in range(places)], I32)
        return b.flatten((x.bytes(start, count)[:, None] * powers & 255) * 3 >> 8, 1)

    return _scaled(x.half(52), b.concat([digits(0, 32, 5), digits(32, 16, 5), digits(48, 4, 4)], 1) - 1)


def _mxfp4(x: Blocks) -> Value:
    halved = _looked_up([2.0 ** (exponent - 128) for exponent in range(256)], x.bytes(0, 1))
    return _scaled(halved, _looked_up(_DOUBLED_FLOAT4, x.planes(1, 16, 4, 16)))


def _nvfp4(x: Blocks) -> Value:
    """Scales are float8 with four bits of exponent and no sign. The code of NaN stands for 0."""
    halved = [(code % 8 + 8 * (code >= 8)) * 2.0 ** (max(code // 8, 1) - 11) for code in range(128)] * 2
    halved[127] = 0
    return _scaled(_looked_up(halved, x.bytes(0, 4)), _looked_up(_DOUBLED_FLOAT4, x.planes(4, 32, 4, 8)))


# The elements and bytes in a block, and its decoder.
FORMATS: dict[str, tuple[int, int, Callable[[Blocks], Value]]] = {
    "q1_0": (128, 18, lambda x: _scaled(x.half(0), 2 * x.planes(2, 16, 1) - 1)),
    "q2_0": (64, 18, lambda x: _scaled(x.half(0), x.planes(2, 16, 2) - 1)),
    "q4_0": (32, 18, lambda x: _scaled(x.half(0), x.planes(2, 16, 4, 16) - 8)),
    "q4_1": (32, 20, lambda x: _scaled(x.half(0), x.planes(4, 16, 4, 16)) + x.half(2)),
    "q5_0": (32, 22, lambda x: _scaled(x.half(0), _five_bits(x, 2) - 16)),
    "q5_1": (32, 24, lambda x: _scaled(x.half(0), _five_bits(x, 4)) + x.half(2)),
    "q8_0": (32, 34, lambda x: _scaled(x.half(0), x.signed(2, 32))),
    "q8_1": (32, 36, lambda x: _scaled(x.half(0), x.signed(4, 32))),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda x: _with_six_bit_scales(x, x.planes(16, 128, 4, 32))),
    "q5_k": (256, 176, lambda x: _with_six_bit_scales(x, x.planes(48, 128, 4, 32) | x.planes(16, 32, 1, 32) << 4)),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (256, 292, lambda x: _scaled(b.bitcast(x.words(0, 1, 4), F32), x.signed(4, 256))),
    "iq1_s": (256, 50, _iq1_s),
    "iq1_m": (256, 56, _iq1_m),
    "iq2_xxs": (256, 66, _iq2_xxs),
    "iq2_xs": (256, 74, _iq2_xs),
    "iq2_s": (256, 82, _iq2_s),
    "iq3_xxs": (256, 98, lambda x: _extra_small(x, 1 / 4, x.look_up("iq3xxs", x.bytes(2, 64)), x.words(66, 8, 4))),
    "iq3_s": (256, 110, _iq3_s),
    "iq4_nl": (32, 18, lambda x: _scaled(x.half(0), _looked_up(_NONLINEAR_LEVELS, x.planes(2, 16, 4, 16)))),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda x: _scaled(x.half(64), x.planes(0, 64, 2, 32) - 1)),
    "mxfp4": (32, 17, _mxfp4),
    "nvfp4": (64, 36, _nvfp4),
}
