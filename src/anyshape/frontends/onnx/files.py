"""Reading a model from a file or from bytes, and saying what is wrong with one that is not a model."""

from __future__ import annotations

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from anyshape.errors import InvalidModel
from anyshape.frontends.onnx.tensors import TensorReader, is_lfs_pointer, map_file

Source = str | os.PathLike[str] | onnx.ModelProto | bytes


def read_model(source: Source) -> tuple[onnx.ModelProto, TensorReader]:
    if isinstance(source, onnx.ModelProto):
        return source, TensorReader(None)
    if isinstance(source, bytes):
        return onnx.load_model_from_string(source), TensorReader(None)
    path = Path(source)
    data = map_file(path)
    if is_lfs_pointer(data):
        raise InvalidModel("this is a Git LFS pointer")
    if path.suffix.lower() == ".onnxtxt":
        return onnx.parser.parse_model(str(data, "utf-8-sig")), TensorReader(path.parent)
    try:
        return onnx.load_model_from_string(bytes(data)), TensorReader(path.parent)
    except DecodeError:
        raise InvalidModel("this is not an ONNX model") from None
