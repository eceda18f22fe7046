"""The operators of `ai.onnx.ml` that scale, fill in, select and join numeric features."""

from __future__ import annotations

import math
from collections.abc import Sequence

from anyshape import builder as b
from anyshape import dims
from anyshape.dtypes import F32, F64, DType
from anyshape.frontends.onnx.operands import require_ranks
from anyshape.frontends.onnx.predictions import require_features
from anyshape.frontends.onnx.registry import ML, operator
from anyshape.ir import Value


def _for_each_feature(x: Value, numbers: Sequence[float], dtype: DType) -> Value:
    """A parameter that is given once, or for each of x's features."""
    if len(numbers) == 1:
        return b.constant(numbers[0], dtype)
    if x.rank == 0:
        raise b.reject(f"has parameters for {len(numbers)} features, and is given a scalar")
    require_features(x, len(numbers))
    return b.constant(numbers, dtype)


@operator("Scaler", domain=ML)
def scaler(x: Value, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Value:
    x = x if x.dtype is F64 else b.cast(x, F32)
    return b.cast((x - _for_each_feature(x, offset, x.dtype)) * _for_each_feature(x, scale, x.dtype), F32)


@operator("Normalizer", domain=ML)
def normalizer(x: Value, *, norm: str = "MAX") -> Value:
    """A row whose norm is 0 stays as it is. MAX divides by the greatest element, whatever its sign."""
    require_ranks([1, 2], x)
    x = b.cast(x, F32)
    match norm:
        case "MAX":
            size = b.reduce("max", b.where(b.isnan(x), -math.inf, x), -1, keepdims=True)
        case "L1":
            size = b.reduce("add", b.absolute(x), -1, keepdims=True)
        case "L2":
            size = b.sqrt(b.reduce("add", x * x, -1, keepdims=True))
        case _:
            raise b.reject(f"has the norm {norm!r}, which is not one of MAX, L1, L2")
    return x / b.where(b.equal(size, 0), 1, size)


@operator("Binarizer", domain=ML)
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    return b.cast((x if x.dtype is F64 else b.cast(x, F32)) > threshold, x.dtype)


@operator("Imputer", domain=ML)
def imputer(
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    imputed = imputed_value_floats if x.dtype.is_float else imputed_value_int64s
    replaced = replaced_value_float if x.dtype.is_float else replaced_value_int64
    if not imputed:
        raise b.reject(f"has no values to impute in {x.dtype}")
    missing = b.isnan(x) if math.isnan(replaced) else b.equal(x, replaced)
    return b.where(missing, _for_each_feature(x, imputed, x.dtype), x)


@operator("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Value, indices: Value) -> Value:
    """The indices are flattened, and a vector counts as one row."""
    if x.rank == 0:
        raise b.reject("selects features of a scalar")
    rows = b.unsqueeze(x, 0) if x.rank == 1 else x
    return b.take(rows, b.checked_index(b.flatten(indices), x.shape[-1], negative=False), -1, checked=False)


@operator("FeatureVectorizer", domain=ML)
def feature_vectorizer(*inputs: Value, inputdimensions: Sequence[int]) -> Value:
    """Each input is cut, or padded with zeros, to the width that is stated for it."""
    if len(inputs) != len(inputdimensions) or min(inputdimensions, default=-1) < 0:
        raise b.reject(f"has {len(inputs)} inputs, and {list(inputdimensions)} as their widths")
    pieces = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        rows = b.flatten(b.cast(x, F32), 1) if x.rank > 1 else b.reshape(b.cast(x, F32), (1, x.size))
        pieces.append(b.pad(rows[:, :width], (0, 0), (0, dims.maximum(width - rows.shape[1], 0)), 0))
    return b.concat(pieces, 1)
