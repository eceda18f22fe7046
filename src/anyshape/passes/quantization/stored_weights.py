"""Finds the integers, scales and zero points that constant weights are computed from, however a model spells that."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from anyshape import prims
from anyshape.analysis import constants
from anyshape.builder import patterns as p
from anyshape.composites.quantized import Dequantize, RepeatBlocks
from anyshape.dtypes import F32, DType
from anyshape.ir import Array, Graph, Value
from anyshape.passes.quantization.blockwise import Blockwise


@dataclass(frozen=True)
class Affine:
    """`(steps - zero_point) * scale`, for integer steps. If `is_exact`, the graph's own arithmetic rounds alike."""

    steps: Array
    scale: Blockwise
    zero_point: Blockwise
    is_exact: bool = True

    @staticmethod
    def of(steps: Array) -> Affine:
        return Affine(steps, Blockwise.full(steps.shape, 1), Blockwise.full(steps.shape, 0))

    def transposed(self) -> Affine:
        scale, zero_point = self.scale.transposed((1, 0)), self.zero_point.transposed((1, 0))
        return Affine(self.steps.T, scale, zero_point, self.is_exact)

    def then(self, function: str, parameter: Blockwise) -> Affine:
        """The result of `add`, `sub`, `mul` or `div` with a parameter on the right."""
        is_unscaled = self.is_exact and bool((self.scale.values == 1).all())
        if function in ("mul", "div"):
            scale = self.scale.combined(parameter, np.multiply if function == "mul" else np.divide)
            return replace(self, scale=scale, is_exact=is_unscaled and function == "mul")
        in_steps = parameter.combined(self.scale, np.divide)
        shifted = self.zero_point.combined(in_steps, np.subtract if function == "add" else np.add)
        are_whole = np.array_equal(parameter.values, np.rint(parameter.values))
        return replace(self, zero_point=shifted, is_exact=is_unscaled and are_whole)


class StoredWeights:
    """Reads the values of a graph that are made of constants alone."""

    def __init__(self, graph: Graph) -> None:
        self._constant: set[Value] = set()
        for node in graph.block.walk():
            is_pure = node.prim.foldable or isinstance(node.prim, prims.Constant | Dequantize | RepeatBlocks)
            if is_pure and not node.regions and self._constant.issuperset(node.operands) and not node.symbols_used():
                self._constant.update(node.results)

    def is_computed(self, x: Value) -> bool:
        """Whether `x` is made of constants, without being one."""
        return x in self._constant and bool(x.operands) and x.type.size != 0

    def affine(self, x: Value) -> Affine | None:
        """The float tensor `x` in terms of its integers, if no step on the way rounds more than its own type does."""
        found = _affine(x, x.dtype) if self.is_computed(x) and x.dtype.arithmetic is F32 else None
        if found is None or not all(np.isfinite(each.values).all() for each in (found.scale, found.zero_point)):
            return None
        return replace(found, scale=found.scale.coarsest(), zero_point=found.zero_point.coarsest())


def _shape(x: Value) -> tuple[int, ...]:
    return tuple(map(int, x.type.shape))


def _affine(x: Value, least_precise: DType) -> Affine | None:
    if x.dtype.is_integer:
        return _difference(x) or _stored(x)
    if not x.dtype.is_float or not x.dtype.holds(least_precise):
        return None
    match x.prim:
        case Dequantize():
            steps, scale, zero_point = constants.evaluated(x.operands[0]), *map(_parameter, x.operands[1:])
            if steps is not None and scale is not None and zero_point is not None:
                return Affine(steps, scale.broadcast(steps.shape), zero_point.broadcast(steps.shape))
        case prims.Cast():
            return _affine(x.operands[0], least_precise)
        case prims.Map(function) if function in ("add", "sub", "mul", "div"):
            orders = [x.operands, x.operands[::-1]] if function in ("add", "mul") else [x.operands]
            for first, second in orders:
                if (inner := _affine(first, least_precise)) and (parameter := _parameter(second)):
                    return inner.then(function, parameter)
        case prims.Transpose() | prims.Reshape() | prims.Slice():
            return _viewed_affine(x, _affine(x.operands[0], least_precise))
    return None


def _stored(x: Value) -> Affine | None:
    """Integers as they are stored, or as they are unpacked from what is."""
    steps = constants.evaluated(p.unwrap(x, p.exact_casts))
    return None if steps is None else Affine.of(steps)


def _difference(x: Value) -> Affine | None:
    """Integers less a zero point, in a type that is wide enough for that not to wrap."""
    if x.prim != prims.Map("sub") or x.dtype.kind != "i" or x.dtype.bits < 32:
        return None
    inner, zero_point = _stored(x.operands[0]), _parameter(x.operands[1])
    if inner is None or zero_point is None or np.abs(zero_point.values).max() > 1 << 16:
        return None
    return inner.then("sub", zero_point)


def _viewed_affine(x: Value, source: Affine | None) -> Affine | None:
    if source is None or x.prim is None:
        return None
    scale, zero_point = _viewed(x, source.scale), _viewed(x, source.zero_point)
    return Affine(x.prim.evaluate(source.steps), scale, zero_point, source.is_exact) if scale and zero_point else None


def _viewed(x: Value, source: Blockwise) -> Blockwise | None:
    """`source` through the view that gives `x`."""
    match prim := x.prim:
        case prims.Broadcast():
            return source.broadcast(_shape(x))
        case RepeatBlocks():
            return source.repeated(prim.axis, prim.block, int(prim.extent))
        case prims.Transpose():
            return source.transposed(prim.order)
        case prims.Reshape():
            return source.reshaped(_shape(x))
        case prims.Slice() if prim.step == 1:
            return source.sliced(prim.axis, int(prim.start), int(prim.count))
    return None


def _parameter(x: Value) -> Blockwise | None:
    if p.casts(x) and x.dtype.holds(x.operands[0].dtype):
        return _parameter(x.operands[0])
    source = _parameter(x.operands[0]) if p.views(x) or isinstance(x.prim, RepeatBlocks) else None
    if source and (found := _viewed(x, source)):
        return found
    known = constants.evaluated(x)
    return None if known is None or not known.size else Blockwise.of(known)
