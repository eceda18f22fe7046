"""DequantizePacked, whose formats are in `composites.ggml`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import ggml
from anyshape.dtypes import U8
from anyshape.errors import Unsupported
from anyshape.frontends.onnx.registry import operator
from anyshape.frontends.onnx.tensors import dtype_of
from anyshape.ir import Array, Value


def _codebook(name: str) -> Array:
    """The lookup tables are part of the ONNX standard, and the `onnx` package holds them."""
    try:
        from onnx.reference.ops._gguf_codebooks import CODEBOOKS
    except ImportError:
        raise Unsupported(f"{b.current().origin} needs a lookup table that this version of onnx lacks") from None
    width, levels, bits, digits = CODEBOOKS[f"{name}_grid"]
    fields = np.unpackbits(np.frombuffer(bytes.fromhex(digits), np.uint8), bitorder="little").reshape(-1, bits)
    return np.float32(levels)[fields @ (1 << np.arange(bits))].reshape(-1, width)  # type: ignore[arg-type,index]


@operator("DequantizePacked", since=29)
def dequantize_packed(x: Value, *, format: str, shape: Sequence[int], output_dtype: int = 1) -> Value:
    family, _, name = format.partition(":")
    if family != "gguf" or name not in ggml.FORMATS:
        raise Unsupported(f"{b.current().origin} unpacks the format {format!r}, which is not supported")
    elements, size, decode = ggml.FORMATS[name]
    if x.dtype is not U8 or x.rank != 1 or not shape or min(shape) < 0 or shape[-1] % elements:
        raise b.reject(f"unpacks {x.type} to {list(shape)}, in blocks of {elements}")
    count = math.prod(shape) // elements
    b.require(dims.eq(x.size, count * size), f"needs {count * size} bytes and is given ", x.size)
    values = decode(ggml.Blocks(b.reshape(x, (count, size)), _codebook))
    return b.cast(b.reshape(values, shape), dtype_of(output_dtype))
