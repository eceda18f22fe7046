"""Packs int8 weights for `csrc/byte_tile.h`."""

from __future__ import annotations

import numpy as np

from anyshape.dtypes import I8, I32, U8, DType
from anyshape.ir import Array
from anyshape.targets.cpu.machine import Machine
from anyshape.targets.cpu.panels import pack_panels, padded_columns, panel_width

WORD = 4


def activation_type(machine: Machine) -> DType:
    """The bytes that the machine's instructions multiply int8 weights by."""
    return I8 if machine.architecture == "aarch64" else U8


def _saturates(machine: Machine) -> bool:
    vnni = "avx512vnni" if machine.lanes == 16 else "avxvnni"
    return machine.architecture != "aarch64" and vnni not in machine.features


def pack_bytes(weights: Array, machine: Machine) -> Array:
    """int8 `[segments, depth, columns]` as the `data` of an `as_byte_weights`. Zeros pad a segment to whole words."""
    segments, depth, columns = weights.shape
    words, padded = -(-depth // WORD), padded_columns(columns, machine)
    grid = np.zeros((segments, words, padded, WORD), np.int8)
    for byte in range(WORD):
        layer = weights[:, byte::WORD]
        grid[:, : layer.shape[1], :columns, byte] = layer

    vectors = grid.reshape(segments, words, padded // machine.lanes, machine.lanes * WORD)
    risky = np.zeros(vectors.shape[:3], bool)
    if _saturates(machine):
        # 255 times a pair of weights fits in 16 bits if the pair adds up to 128 or less, as any of unlike signs does.
        risky = (np.abs(vectors[..., ::2].astype(np.int16) + vectors[..., 1::2]) > 128).any(axis=-1)
    vector, segment, word = np.nonzero(risky.transpose(2, 0, 1))
    whole = vectors[segment, word, vector]
    vectors[segment, word, vector] = whole >> 1

    width = panel_width(machine)
    panel, column = np.divmod(vector * machine.lanes, width)
    starts = np.searchsorted(panel, np.arange(-(-columns // width) + 1))
    remainders = np.column_stack([segment, word, column, (whole - (whole >> 1)).view(np.int32)])
    packed = pack_panels(grid.view(np.int32).reshape(segments * words, padded), machine, I32)
    return np.concatenate([packed, starts, remainders.ravel()], dtype=np.int32)
