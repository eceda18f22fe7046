"""Indexing by tensors. Negative indices count from the end, and one that is out of range is an InvalidInput."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape import dims, prims
from anyshape.builder.arithmetic import cast, iota, where
from anyshape.builder.core import current, emit, normal_axes, normal_axis, prove, reject, require
from anyshape.builder.folding import dims_of
from anyshape.builder.reductions import reduce
from anyshape.builder.scalars import inputs_behind, read_symbols
from anyshape.builder.shaping import broadcast, broadcast_to, moveaxis, reshape
from anyshape.builder.slicing import pick, stack
from anyshape.dims import Dim
from anyshape.dtypes import I64
from anyshape.ir import Value

_DEPTH = 12


def _exact_range(x: Value, depth: int = _DEPTH) -> tuple[Dim, Dim] | None:
    """The least and greatest element of an integer tensor that is not empty, where shapes alone decide them."""
    prim = x.prim
    if isinstance(prim, prims.Iota):
        return dims.ZERO, prim.count - 1
    if isinstance(prim, prims.Constant) and prim.data.array.size:
        return dims.dim(int(prim.data.array.min())), dims.dim(int(prim.data.array.max()))
    if isinstance(prim, prims.FromDims) and prim.dims:
        return dims.minimum(*prim.dims), dims.maximum(*prim.dims)
    ranges = (
        [_exact_range(v, depth - 1) if depth and v.dtype.is_integer else None for v in x.operands]
        if _keeps_range(x)
        else [None]
    )
    known = [r for r in ranges if r is not None]
    if len(known) < len(ranges):
        return None
    if not isinstance(prim, prims.Map):
        return known[0]
    (a, b), (c, d) = known
    if a is b or c is d:
        rule = prims.FUNCTIONS[prim.function].on_dims
        assert rule is not None
        return dims.minimum(rule(a, c), rule(b, d)), dims.maximum(rule(a, c), rule(b, d))
    return None


def _keeps_range(x: Value) -> bool:
    if isinstance(x.prim, prims.Map):
        return x.prim.function in ("add", "sub", "mul", "min", "max") and x.dtype is I64
    if isinstance(x.prim, prims.Cast):
        return x.dtype.holds(x.operands[0].dtype)
    return isinstance(x.prim, prims.Broadcast | prims.Reshape | prims.Transpose)


def _table_behind(x: Value) -> tuple[Dim, Dim] | None:
    """The range of the tensor that all of x's elements are taken from, such as a stored list of positions."""
    while isinstance(x.prim, (*prims.VIEWS, prims.Gather)) or (isinstance(x.prim, prims.Cast) and _keeps_range(x)):
        x = x.operands[0]
    return _exact_range(x) if x.dtype.is_integer else None


def checked_index(index: Value, extent: Dim, negative: bool = True) -> Value:
    """`index` as int64 in `[0, extent)`, guarded. Without `negative`, an index below 0 is an error too."""
    if not index.dtype.is_integer:
        raise reject(f"indexes by {index.dtype}")
    index = cast(index, I64)
    exact = _exact_range(index)
    reason = ("indexes an axis of ", extent, " rows")
    floor = -extent if negative else dims.ZERO
    if exact is not None:
        empty = dims.any_of(dims.eq(n, 0) for n in index.shape)
        for holds, end in ((exact[0] >= floor, exact[0]), (exact[1] < extent, exact[1])):
            require(empty | holds, *reason, " at ", end)
        negative = negative and not prove(exact[0] >= 0)
    elif (table := _table_behind(index)) is not None and prove((table[0] >= floor) & (table[1] < extent)):
        negative = negative and not prove(table[0] >= 0)
    elif not current().trusting:
        ends = stack([reduce("min", index), reduce("max", index)], 0)
        sources = inputs_behind(index)
        meaning = "computed from input " + " and ".join(map(repr, sources)) if sources else "computed by the model"
        least, most = read_symbols(ends, ["least_index", "greatest_index"], meaning)
        for holds in (most < extent, least >= floor):
            require(holds, *reason, kind="value", essential=False)
    return where(index < 0, index + extent, index) if negative else index


def _positions(x: Value, axes: tuple[int, ...], indices: Sequence[Value], checked: bool) -> list[Value]:
    pairs = zip(axes, indices, strict=True)
    return broadcast(*(checked_index(index, x.shape[axis]) if checked else cast(index, I64) for axis, index in pairs))


def gather(x: Value, axes: Sequence[int], indices: Sequence[Value], checked: bool = True) -> Value:
    """Index each of `axes` by one tensor. The result has the indices' broadcast shape, and then x's other axes.

    Unless `checked`, indices are clamped to their axes instead, negative ones included.
    """
    normal = normal_axes(axes, x.rank)
    return emit(prims.Gather(normal), x, *_positions(x, normal, indices, checked))


def take(x: Value, index: Value, axis: int, checked: bool = True) -> Value:
    """NumPy's take: the index's axes replace `axis`."""
    axis = normal_axis(axis, x.rank)
    if checked and index.size == 1 and (known := dims_of(index)) is not None:
        return reshape(pick(x, axis, known.ravel()[0]), x.shape[:axis] + index.shape + x.shape[axis + 1 :])
    taken = gather(x, [axis], [index], checked)
    return moveaxis(taken, range(index.rank), range(axis, axis + index.rank))


def _along(x: Value, index: Value, axis: int, checked: bool) -> list[Value]:
    """An index for every axis of x: `index` for one, and each element's own position for the others."""
    axis = normal_axis(axis, x.rank)
    if index.rank != x.rank:
        raise reject(f"indexes {x.type} element by element with {index.type}")
    for i, (count, extent) in enumerate(zip(index.shape, x.shape, strict=True)):
        if i != axis:
            require(count <= extent, "has ", count, f" indices along axis {i}, of extent ", extent)
    index = checked_index(index, x.shape[axis]) if checked else index
    return [index if i == axis else iota(count, i, x.rank) for i, count in enumerate(index.shape)]


def take_along(x: Value, index: Value, axis: int, checked: bool = True) -> Value:
    """ONNX's GatherElements and PyTorch's gather: the result has the index's shape."""
    return gather(x, range(x.rank), _along(x, index, axis, checked), checked=False)


def scatter(
    x: Value,
    axes: Sequence[int],
    indices: Sequence[Value],
    updates: Value,
    combine: str | None = None,
    checked: bool = True,
) -> Value:
    """The converse of `gather`. `updates` broadcasts to what that would return. `combine` is add, mul, min or max."""
    normal = normal_axes(axes, x.rank)
    positions = _positions(x, normal, indices, checked)
    shape = positions[0].shape + tuple(extent for axis, extent in enumerate(x.shape) if axis not in normal)
    return emit(prims.Scatter(normal, combine), x, broadcast_to(updates, shape), *positions)


def put_along(
    x: Value, index: Value, updates: Value, axis: int, combine: str | None = None, checked: bool = True
) -> Value:
    """The converse of `take_along`."""
    return scatter(x, range(x.rank), _along(x, index, axis, checked), updates, combine, checked=False)
