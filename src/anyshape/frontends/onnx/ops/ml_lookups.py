"""The operators of `ai.onnx.ml` that look categories up, and those that make or read maps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import strings
from anyshape.composites.lookup import find
from anyshape.composites.strings import Strings
from anyshape.composites.strings.runs import put
from anyshape.dtypes import F32, F64, I64
from anyshape.frontends.onnx.functions import attribute_types, schema_of
from anyshape.frontends.onnx.maps import Map
from anyshape.frontends.onnx.ops.casts import cast
from anyshape.frontends.onnx.predictions import Labels, as_rows, entries
from anyshape.frontends.onnx.registry import ML, NodeInfo, operator, require_known
from anyshape.ir import Array, Value

_CAST_TYPES = {"TO_FLOAT": TensorProto.FLOAT, "TO_INT64": TensorProto.INT64, "TO_STRING": TensorProto.STRING}
_LISTS = {"strings": object, "int64s": np.int64, "floats": np.float32}
_DEFAULTS = {"O": ("default_string", "_Unused"), "i": ("default_int64", -1), "f": ("default_float", -0.0)}


def _float_codes(x: Value) -> Value:
    """Integers that are equal where the floats are, or are both NaN."""
    x = b.cast(x, F64)
    return b.where(b.isnan(x), -1, b.where(b.equal(x, 0), 0, b.bitcast(x, I64)))


def _positions(x: Value | Strings, keys: Array, last: bool = False) -> Value:
    """For each element, the position of the first (or last) key that equals it, or else -1."""
    if len(keys) and keys.dtype.kind != ("O" if isinstance(x, Strings) else x.dtype.kind):
        raise b.reject(f"looks {x.dtype} up among keys of {'string' if keys.dtype == object else keys.dtype}")
    if isinstance(x, Value) and x.dtype.is_float:
        x, keys = _float_codes(x), np.where(np.isnan(keys), -1, (keys.astype(np.float64) + 0).view(np.int64))
    if not last or len(set(keys.tolist())) == len(keys):
        return find(x, keys)
    from_end = find(x, keys[::-1])
    return b.where(from_end < 0, -1, len(keys) - 1 - from_end)


def _mapped(x: Value | Strings, keys: Array, values: Array, default: Any, last: bool) -> Value | Strings:
    if len(keys) != len(values):
        raise b.reject(f"has {len(keys)} keys and {len(values)} values")
    table = np.concatenate([np.array([default], values.dtype), values])
    return entries(
        strings.constant(table) if table.dtype == object else b.constant(table), _positions(x, keys, last) + 1
    )


@operator("CategoryMapper", domain=ML)
def category_mapper(
    x: Value | Strings,
    *,
    cats_strings: Sequence[str] = (),
    cats_int64s: Sequence[int] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Value | Strings:
    names, numbers = np.array(cats_strings, object), np.array(cats_int64s, np.int64)
    if isinstance(x, Strings):
        return _mapped(x, names, numbers, default_int64, last=True)
    return _mapped(x, numbers, names, default_string, last=True)


@operator("LabelEncoder", domain=ML)
def label_encoder_1(x: Value | Strings, *, classes_strings: Sequence[str] = (), **defaults: Any) -> Value | Strings:
    require_known(defaults, ("default_int64", "default_string"))
    return category_mapper(x, cats_strings=classes_strings, cats_int64s=range(len(classes_strings)), **defaults)


def _listed(attributes: Mapping[str, Any], side: str) -> Array:
    given = [
        np.array(attributes[name], dtype) for kind, dtype in _LISTS.items() if (name := f"{side}_{kind}") in attributes
    ]
    given += [attributes[f"{side}_tensor"].ravel()] if f"{side}_tensor" in attributes else []
    given = [array for array in given if len(array)] or given[:1]
    if len(given) != 1:
        raise b.reject(f"needs one list of {side}, and has {len(given)}")
    return given[0]


@operator("LabelEncoder", since=2, domain=ML)
def label_encoder(x: Value | Strings, *, site: NodeInfo, **attributes: Any) -> Value | Strings:
    require_known(attributes, attribute_types(schema_of(ML, "LabelEncoder", 4)))
    keys, values = _listed(attributes, "keys"), _listed(attributes, "values")
    if values.dtype.kind not in _DEFAULTS:
        raise b.reject(f"maps to values of {values.dtype}")
    default = attributes.get(*_DEFAULTS[values.dtype.kind])
    if (tensor := attributes.get("default_tensor")) is not None:
        if tensor.size != 1 or tensor.dtype != values.dtype:
            raise b.reject(f"needs one {values.dtype} as its default, and has {tensor.size} of {tensor.dtype}")
        default = tensor.item()
    if site.opset < 4 and keys.dtype.kind == "f" and len(keys) == len(values):
        # Until then ONNX Runtime, which converters are tested against, matches nothing to NaN.
        keys, values = keys[~np.isnan(keys)], values[~np.isnan(keys)]
    return _mapped(x, keys, values, default, last=site.opset >= 4)


def _require_all(holds: Value, reason: str) -> None:
    b.require(b.read_scalar(b.reduce("min", holds)), reason, kind="value", essential=False)


@operator("OneHotEncoder", domain=ML)
def one_hot_encoder(
    x: Value | Strings, *, cats_strings: Sequence[str] = (), cats_int64s: Sequence[int] = (), zeros: int = 1
) -> Value:
    """A float stands for the integer that it truncates to."""
    if bool(cats_strings) == bool(cats_int64s):
        raise b.reject("needs its categories either as integers or as strings")
    categories = np.array(cats_strings, object) if cats_strings else np.array(cats_int64s, np.int64)
    positions = _positions(x if isinstance(x, Strings) else b.cast(x, I64), categories, last=True)
    if isinstance(x, Value) and x.dtype.is_float:
        positions = b.where(b.isnan(x), -1, positions)
    if not zeros:
        _require_all(positions >= 0, "takes only the categories that it lists")
    return b.cast(b.equal(positions[..., None], b.iota(len(categories))), F32)


@operator("ZipMap", domain=ML)
def zip_map(x: Value, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()) -> Map:
    labels, rows = Labels(classlabels_int64s, classlabels_strings), as_rows(x)
    b.require(dims.eq(rows.shape[1], len(labels)), f"has {len(labels)} labels for ", rows.shape[1], " scores")
    return Map(labels.vector(), rows)


def _require_one_map(x: Map) -> None:
    if x.values.rank != 1:
        raise b.reject("needs a map, and is given a sequence of them")


def _spread(values: Value | Strings, places: Value, count: int) -> Value | Strings:
    """A vector of `count` zeros or empty strings, with values in their places. A place outside it drops its value."""

    def spread(numbers: Value) -> Value:
        return put(b.full([count + 2], 0, numbers.dtype), b.minimum(places, count) + 1, numbers)[1:-1]

    return values.moved(spread) if isinstance(values, Strings) else spread(values)


@operator("DictVectorizer", domain=ML)
def dict_vectorizer(
    x: Map, *, string_vocabulary: Sequence[str] = (), int64_vocabulary: Sequence[int] = ()
) -> Value | Strings:
    _require_one_map(x)
    vocabulary = np.array(string_vocabulary, object) if string_vocabulary else np.array(int64_vocabulary, np.int64)
    distinct, columns = np.unique(vocabulary, return_inverse=True)
    return entries(_spread(x.values, _positions(x.keys, distinct), len(distinct)), b.constant(columns[None], I64))


@operator("CastMap", domain=ML)
def cast_map(x: Map, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Value | Strings:
    """DENSE lists the values in the order of their keys. SPARSE puts each at its key, among `max_map` places."""
    _require_one_map(x)
    if cast_to not in _CAST_TYPES or map_form not in ("DENSE", "SPARSE") or (map_form == "SPARSE" and max_map < 1):
        raise b.reject(f"has the cast_to {cast_to!r}, the map_form {map_form!r} and the max_map {max_map}")
    if isinstance(x.keys, Strings):
        raise b.reject("needs a map whose keys are integers")
    values = cast(x.values, to=_CAST_TYPES[cast_to])
    if map_form == "DENSE":
        return entries(values, b.argsort(x.keys, 0)[None])
    _require_all(x.keys >= 0, "takes no negative key")
    return entries(_spread(values, x.keys, max_map), b.iota(max_map)[None])
