"""Follows attention's scores, and then its weights, through the pointwise functions and views that modify them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from anyshape import builder as b
from anyshape import prims
from anyshape.builder import patterns as p
from anyshape.composites.masking import Masking, add_bias
from anyshape.composites.region import function_of
from anyshape.dtypes import F32, DType
from anyshape.ir import Value
from anyshape.passes.layouts import Axis, Layout, Placed, after_view, factors, same_layout, source_of
from anyshape.passes.rebuild import Rebuilder


class Unfusable(Exception):
    """Why a softmax between two products is not fused."""


def steps_between(start: Value, end: Value, following: Collection[Value]) -> list[Value]:
    """The values after `start` that `end` is made from, and `end`, in order. They are among those `following`."""
    steps: dict[Value, None] = {}

    def visit(x: Value) -> None:
        if x is not start and x in following and x not in steps:
            for operand in x.operands:
                visit(operand)
            steps[x] = None

    visit(end)
    return list(steps)


def follow(start: Value, layout: Layout, steps: Sequence[Value], what: str, keys: Axis = ()) -> dict[Value, Layout]:
    """The layout of each step. `what` they are is for the reason, and the `keys` must keep their extent."""
    layouts = {start: layout}
    for x in steps:
        given = [layouts[operand] for operand in x.operands if operand in layouts]
        if not given or not isinstance(
            x.prim, prims.Map | prims.Cast | prims.Reshape | prims.Transpose | prims.Broadcast
        ):
            raise Unfusable(f"its {what} pass through a {x.prim and x.prim.name}")
        found = after_view(x, given[0], factors(keys)) if p.views(x) else given[0]
        if found is None or not all(same_layout(given[0], other) for other in given[1:]):
            raise Unfusable(f"the axes of its {what} are mixed by a {x.prim and x.prim.name}")
        layouts[x] = found
    return layouts


@dataclass(frozen=True)
class Path:
    """The pointwise functions and views from `start` on, with each operand that comes from elsewhere."""

    start: Value
    steps: Sequence[Value]
    others: dict[tuple[Value, int], Placed]

    @staticmethod
    def of(start: Value, steps: Sequence[Value], layouts: dict[Value, Layout]) -> Path:
        uses = ((x, i, y) for x in steps for i, y in enumerate(x.operands) if y not in layouts)
        return Path(start, steps, {(x, i): source_of(y, layouts[x]) for x, i, y in uses})

    def rest(self) -> Path:
        """From the first step on."""
        first, *steps = self.steps
        return Path(first, steps, {use: y for use, y in self.others.items() if use[0] is not first})

    def is_smooth(self, own: Collection[DType]) -> bool:
        """Whether it makes no decision, and has no types but the model's `own`. It is then computed in float32."""
        jumps = any(prims.FUNCTIONS[function].jumps for function in map(function_of, self.steps) if function)
        return not jumps and all(x.dtype in own for x in self.steps)

    def masking(self, target: Layout, new: Rebuilder, *, widened: bool) -> Masking:
        """For float32 elements, with the operands in the `target` layout."""

        def function(element: Value, *operands: Value) -> Value:
            others = dict(zip(self.others, operands, strict=True))
            made = {self.start: element if widened else b.cast(element, self.start.dtype)}
            for x in self.steps:
                args = [made[y] if y in made else b.cast(others[x, i], y.dtype) for i, y in enumerate(x.operands)]
                made[x] = _step(x, args, widened)
            return b.cast(made[self.steps[-1]], F32) if self.steps else element

        return Masking(function, tuple(y.arranged(target, new) for y in self.others.values()))


def _step(x: Value, args: list[Value], widened: bool) -> Value:
    function = function_of(x)
    if function is None:
        return b.cast(args[0], x.dtype) if p.casts(x) and not widened else args[0]
    if not widened:
        return b.apply(function, *args)
    if function == "add":
        return add_bias(*sorted(args, key=lambda arg: arg.dtype is not F32))
    return b.apply(function, *(b.cast(arg, F32) if arg.dtype.is_float else arg for arg in args))
