"""Turning the elements of small tensors into extents."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from anyshape import dims, prims
from anyshape.builder.arithmetic import cast
from anyshape.builder.core import current, emit_all, reject, require, simplify
from anyshape.builder.float_sizes import truncated
from anyshape.builder.folding import constant_of, dim_array, dims_of, has_meaning_on_dims, on_dims, trackable
from anyshape.dims import Dim, DimLike, Symbol
from anyshape.dtypes import I32, I64, U64
from anyshape.errors import Unsupported
from anyshape.ir import Array, Node, Value

_DEPTH = 24


def read_symbols(x: Value, names: Sequence[str], meaning: str) -> Array:
    """One symbol for each element of `x`. Reading the same value twice gives the same symbols."""
    builder = current()
    lo, hi = x.dtype.limits
    key = (prims.Read(()), (x,))
    if key not in builder.scope.seen:
        emit_all(
            prims.Read(tuple(Symbol(builder.fresh_name(n), lo, hi, meaning=meaning, from_data=True) for n in names)), x
        )
    return dim_array([symbol.dim for symbol in builder.scope.seen[key].prim.defines], [int(n) for n in x.shape])


def read_array(x: Value) -> Array:
    """The elements of an integer or bool tensor of known size, as an object array of Dims.

    Arithmetic that produced it is redone on the host, so that known parts stay known and no kernel is needed.
    """
    if x.dtype.is_float:
        raise reject(f"uses {x.type} as a size or an index")
    shape = dims.literals(x.shape)
    if shape is None:
        raise Unsupported(f"{current().origin} needs to know how many elements a {x.type} has")
    memo: dict[Value, Array] = {}

    def visit(x: Value, depth: int) -> Array:
        if x not in memo:
            found = dims_of(x)
            if found is None and (known := constant_of(x)) is not None:
                found = dim_array(known.astype(np.int64).ravel().tolist(), known.shape)
            if found is None and depth and x.node is not None and _on_host(x.node):
                prim = x.node.prim.map_dims(simplify)
                found = on_dims(prim, [visit(v, depth - 1) for v in x.operands], [v.dtype for v in x.operands], x.dtype)
            if found is None and isinstance(x.prim, prims.Cast) and x.dtype in (I32, I64):
                found = truncated(x.operands[0])
            memo[x] = _read_leaf(x) if found is None else found
        return memo[x]

    return visit(cast(x, I64) if x.dtype is U64 else x, _DEPTH)


def _on_host(node: Node) -> bool:
    if not all(trackable(x.type) for x in (*node.operands, *node.results)):
        return False
    return has_meaning_on_dims(node.prim.map_dims(simplify), [x.dtype for x in node.operands])


def _read_leaf(x: Value) -> Array:
    count = math.prod(map(int, x.shape))
    name = current().input_names.get(x)
    stem, source = (name, f"input '{name}'") if name is not None else ("value", x.node.origin if x.node else "a loop")
    names = [stem] if count == 1 else [f"{stem}[{i}]" for i in range(count)] if name else [stem] * count
    return read_symbols(x, names, f"read from {source}") if count else np.empty(dims.literals(x.shape) or (), object)


def read_list(x: Value, length: int | None = None) -> list[Dim]:
    """A vector's elements as extents. `length`, where the operator implies one, is guarded."""
    if length is not None:
        require(dims.eq(x.size, length), f"needs {length} entries and is given ", x.size)
        if dims.literals(x.shape) is None:
            (x,) = emit_all(prims.Reshape((dims.dim(length),)), x)
    return list(read_array(x).ravel())


def read_scalar(x: Value | DimLike) -> Dim:
    """The only element of a tensor, of any rank, as an extent. A bool gives a condition."""
    if not isinstance(x, Value):
        return simplify(x)
    (element,) = read_list(x, 1)
    return dims.truth(element) if x.dtype.kind == "b" else element


def inputs_behind(x: Value) -> list[str]:
    """The names of the model's inputs that `x` is computed from."""
    seen, pending = {x}, [x]
    while pending:
        fresh = set(pending.pop().operands) - seen
        seen |= fresh
        pending += fresh
    return [name for value, name in current().input_names.items() if value in seen]
