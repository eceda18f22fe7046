"""Packs int8 weights for `csrc/byte_tile.h` and `csrc/byte_channelwise.h`."""

from __future__ import annotations

import numpy as np

from anyshape.dtypes import I8, I32, U8, DType
from anyshape.ir import Array
from anyshape.targets.cpu.machine import Machine
from anyshape.targets.cpu.packing.float_weights import pack_panels, padded_columns, panel_width

WORD = 4
_MOST_WEIGHT = 128  # 255 times weights of one sign that add up to this much still fits in 16 bits
_SMALL_ACTIVATION = 48
_BYTES_AT_ONCE = 1 << 18  # their temporaries are ten times as large
_MOST_UNPAIRED = 0.1  # past this share of pairs, their remainders cost about what pairing saves


def activation_type(machine: Machine) -> DType:
    """The bytes that the machine's instructions multiply int8 weights by."""
    return I8 if machine.architecture == "aarch64" else U8


def _saturates(machine: Machine) -> bool:
    vnni = "avx512vnni" if machine.lanes == 16 else "avxvnni"
    return machine.architecture == "x86_64" and vnni not in machine.features


def stays_whole(activation_zero: int | None, machine: Machine) -> bool:
    """Whether to find overflows among the activations, which gather about their zero point, and not the weights."""
    is_small = activation_zero is not None and activation_zero <= _SMALL_ACTIVATION
    return is_small and _saturates(machine) and "avx2" in machine.features


def pack_bytes(weights: Array, machine: Machine, whole: bool = False) -> Array:
    """int8 `[segments, depth, columns]` as the `data` of an `as_byte_weights`. Zeros pad a segment to whole words."""
    segments, depth, columns = weights.shape
    words, width = -(-depth // WORD), panel_width(machine)
    column_bytes, panel_count = segments * words * WORD, -(-columns // width)
    panel_bytes = padded_columns(columns, machine) * column_bytes
    # Remainders are appended as they are found, after the room for the table of where each panel's begin.
    packed = bytearray(panel_bytes + (column_bytes if whole else (panel_count + 2) * I32.itemsize))
    ceilings = np.zeros((segments, words, WORD), np.int8)
    counts, is_paired = np.zeros(panel_count, np.int32), None
    step = max(_BYTES_AT_ONCE // max(column_bytes * width, 1), 1) * width
    for first in range(0, columns, step):
        grid = _in_words(weights[..., first : first + step], machine)
        if whole:
            ceilings = np.minimum(ceilings, np.minimum(grid.min(2), -np.maximum(grid.max(2), 0)))
        elif _saturates(machine):
            remainders, is_paired = _take_remainders(grid, machine, is_paired)
            panel, remainders[:, 2] = np.divmod(first + remainders[:, 2] * machine.lanes, width)
            counts += np.bincount(panel, minlength=panel_count)
            packed += remainders.astype(np.int32).tobytes()
        panels = pack_panels(grid.view(np.int32).reshape(segments * words, grid.shape[2]), machine, I32)
        packed[first * column_bytes : first * column_bytes + panels.nbytes] = panels.tobytes()
    table = (ceilings if whole else np.array([1 + bool(is_paired), 0, *np.cumsum(counts)], np.int32)).tobytes()
    packed[panel_bytes : panel_bytes + len(table)] = table
    return np.frombuffer(packed, np.int32)


def _in_words(weights: Array, machine: Machine) -> Array:
    """`[segments, words, padded columns, WORD]`."""
    segments, depth, columns = weights.shape
    grid = np.zeros((segments, -(-depth // WORD), padded_columns(columns, machine), WORD), np.int8)
    for byte in range(WORD):
        layer = weights[:, byte::WORD]
        grid[:, : layer.shape[1], :columns, byte] = layer
    return grid


def _take_remainders(grid: Array, machine: Machine, is_paired: bool | None) -> tuple[Array, bool]:
    """Takes out of the grid whatever could overflow, in order of columns. Unless told, it decides whether to pair."""
    vectors = grid.reshape(*grid.shape[:2], grid.shape[2] // machine.lanes, machine.lanes * WORD)
    risky = _overflows(vectors.astype(np.int16))
    moved = [_remainders(vectors, risky, kept=vectors[risky] >> 1)]
    # From here on, no word saturates by itself. Two of them wrap if their total does not fit.
    first, second = vectors[:, : vectors.shape[1] - 1 : 2], vectors[:, 1::2]
    clashes = np.zeros(vectors.shape[:3], bool)
    for bound in (np.maximum, np.minimum):
        clashes[:, 1::2] |= _overflows(bound(first, 0).astype(np.int16) + bound(second, 0))
    if is_paired is None:
        is_paired = "avx2" in machine.features and bool(clashes.sum() <= _MOST_UNPAIRED * clashes.size / 2)
    if is_paired:
        moved.append(_remainders(vectors, clashes))
    remainders = np.concatenate(moved)
    return remainders[np.argsort(remainders[:, 2], kind="stable")], is_paired


def pack_byte_groups(stack: Array, machine: Machine, whole: bool) -> Array:
    """The vector at which each group begins, and then what `pack_bytes` gives for each."""
    parts = [np.zeros(len(stack), np.int32), *(pack_bytes(weights, machine, whole) for weights in stack)]
    parts = [np.pad(part, (0, -len(part) % machine.lanes)) for part in parts]
    parts[0][: len(stack)] = np.cumsum([len(part) // machine.lanes for part in parts[:-1]])
    return np.concatenate(parts)


def pack_depthwise_bytes(lines: Array, machine: Machine) -> Array:
    """int8 `[channels, lines, taps]` as the weights of `as_byte_depthwise_conv`."""
    dtype = np.dtype(np.int16 if _saturates(machine) else np.int8)
    word_taps = WORD // dtype.itemsize
    starts = range(0, lines.shape[2], word_taps)
    words = np.zeros((padded_columns(len(lines), machine), lines.shape[1], len(starts), word_taps), dtype)
    for index, start in enumerate(starts):
        taps = lines[..., start : start + word_taps]
        words[: len(lines), :, index, : taps.shape[2]] = taps[..., ::-1]
    return words.view(np.int32).reshape(len(words) // machine.lanes, machine.lanes, -1).swapaxes(1, 2)


def _overflows(vectors: Array) -> Array:
    """Which vectors have two neighbouring weights whose products may not add up in 16 bits."""
    return np.asarray((np.abs(vectors[..., ::2] + vectors[..., 1::2]) > _MOST_WEIGHT).any(axis=-1))


def _remainders(vectors: Array, chosen: Array, kept: Array | int = 0) -> Array:
    """Leaves `kept` of the chosen vectors. For each, gives its segment, word and index, and the words that it lost."""
    lost = vectors[chosen] - kept
    vectors[chosen] = kept
    return np.column_stack([*np.nonzero(chosen), lost.view(np.int32)])
