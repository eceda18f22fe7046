"""Lifts large initializers out of a serialised model, because protobuf would copy each on parsing and again on use."""

from __future__ import annotations

from collections.abc import Iterator

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, StringStringEntryProto, TensorProto

FIRST_BYTE = ModelProto.IR_VERSION_FIELD_NUMBER << 3
LIFTED = "\0lifted"
"""The key, among a tensor's external data entries, of its position in the list of lifted weights."""

_PATH = (ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER, TensorProto.RAW_DATA_FIELD_NUMBER)
_LARGE = 1 << 14
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class Truncated(Exception):
    """The data stops before `end`, where its last field does."""

    def __init__(self, end: int) -> None:
        self.end = end


def without_weights(data: memoryview) -> tuple[bytes, list[memoryview]]:
    """The model with a reference in place of each large initializer's bytes, and those bytes."""
    weights: list[memoryview] = []

    def stripped(message: memoryview, depth: int) -> bytes:
        pieces: list[bytes | memoryview] = []
        copied = 0
        for number, start, payload, end in _fields(message):
            if number != _PATH[depth] or end - payload < _LARGE:
                continue
            pieces.append(message[copied:start])
            copied = end
            if depth + 1 < len(_PATH):
                try:
                    inner = stripped(message[payload:end], depth + 1)
                except Truncated:
                    raise DecodeError from None
                pieces += [_encoded(number << 3 | _DELIMITED), _encoded(len(inner)), inner]
            else:
                entry = StringStringEntryProto(key=LIFTED, value=str(len(weights)))
                pieces.append(TensorProto(external_data=[entry]).SerializeToString())
                weights.append(message[payload:end])
        return b"".join([*pieces, message[copied:]])

    return stripped(data, 0), weights


def _fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where it starts, where its payload starts, and where it ends."""
    end = 0
    while (start := end) < len(message):
        tag, payload = _varint(message, start)
        kind = tag & 7
        if kind == _DELIMITED:
            length, payload = _varint(message, payload)
            end = payload + length
        elif kind == _VARINT:
            end = _varint(message, payload)[1]
        elif kind in _FIXED_WIDTHS:
            end = payload + _FIXED_WIDTHS[kind]
        else:
            raise DecodeError
        if end > len(message):
            raise Truncated(end)
        if not tag >> 3:
            raise DecodeError
        yield tag >> 3, start, payload, end


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for at in range(start, start + 10):
        if at >= len(message):
            raise Truncated(at + 1)
        value |= (message[at] & 0x7F) << 7 * (at - start)
        if message[at] < 0x80:
            return value, at + 1
    raise DecodeError


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
