"""Finds where a change of rounding would show, for every rewrite and algorithm that rounds otherwise than the graph.

The analysis runs backwards from each use. A use that makes a decision, or that magnifies noise about zero, marks its
operand, and the marks pass up through all arithmetic. Only a trained layer stops them: the graph leaves the order of
its sums open, so their last bits are already arbitrary, and its bias moves its results off any special number.
"""

from __future__ import annotations

import enum
from collections import Counter, defaultdict

import numpy as np

from anyshape import prims
from anyshape.analysis import constants
from anyshape.analysis.margins import Margins, is_continuous_choice
from anyshape.builder import patterns as p
from anyshape.composites.attention import Attention
from anyshape.composites.block_quantized import BlockMatmul
from anyshape.composites.col2im import OverlapAdd
from anyshape.composites.convolution import ConvTranspose, GroupedConv
from anyshape.composites.experts import ExpertBlockMatmul, ExpertMatmul
from anyshape.composites.fourier import Fft
from anyshape.composites.pool import MaxPool, Pool
from anyshape.composites.quantized import Dequantize, RepeatBlocks
from anyshape.ir import Block, Graph, Node, Value


class Seen(enum.Flag):
    """How a value's users can see its rounding."""

    NOWHERE = 0
    STORED = enum.auto()
    """Its elements are copied, as they are, to an output or to another tensor."""
    RETURNED = enum.auto()
    """It reaches an output through arithmetic that has no error of its own."""
    AT_ZERO = enum.auto()
    """Noise on an exact 0 is magnified: by a root, a logarithm or a division."""
    DECIDES = enum.auto()
    """Its last bit can change a comparison, a sign, an order or a rounding."""
    TIES = enum.auto()
    """Its elements are compared with each other, so equal inputs must give equal results."""


_PRODUCTS = (prims.Matmul, prims.Conv, GroupedConv, ConvTranspose, BlockMatmul, ExpertMatmul, ExpertBlockMatmul)
_COPIES = (prims.Concat, prims.Pad, prims.Gather, prims.Scatter, RepeatBlocks)
_SUMS = (prims.Reduce, prims.Scan, Pool, Dequantize, Fft, OverlapAdd)
_SELECTIONS = ("min", "max", "select")
_ACTIVATIONS = ("erf", "tanh", "sigmoid")
_HALF_DOMAINS = ("asin", "acos", "acosh", "atanh", "lgamma", "tan")
_LOGARITHMS = ("log", "log2", "log10")
# Noise of 2^-24 stays small after a division by the first of these. The second is its square.
_SAFE_DIVISOR, _SAFE_ROOT = 2.0**-11, 2.0**-22

_x = p.anything()
_ARG_REDUCTION = p.apply("eq", _x, p.op(prims.Reduce, _x)) | p.apply("ne", _x, _x)
_BIAS = p.constant(constants.is_trained_bias)
_BIASED = p.apply("add", _x, _BIAS)


class Rounding:
    """`rounding[x]` says how the graph can see the rounding of `x`. In a strict graph, it sees all of it."""

    def __init__(self, graph: Graph) -> None:
        self._strict = graph.strict
        self._seen: dict[Value, Seen] = defaultdict(lambda: Seen.NOWHERE)
        if graph.strict:
            return
        self._margins = Margins(graph)
        self._uses = Counter(x for node in graph.block.walk() for x in node.operands)
        self._biased: set[Value] = set()
        inputs, outputs = dict(graph.inputs), dict(graph.outputs)
        for x in graph.block.results:
            self._mark(x, Seen.STORED | Seen.RETURNED if x.dtype.is_float else Seen.DECIDES)
        self._repeat(graph.block, [(inputs[name], outputs[fed_by]) for name, fed_by in graph.state.items()])

    def __getitem__(self, x: Value) -> Seen:
        return ~Seen.NOWHERE if self._strict else self._seen[x]

    def hides_last_bit(self, x: Value) -> bool:
        """Whether `x` may be off by a few units in its last place."""
        return not self[x] & (Seen.DECIDES | Seen.TIES)

    def hides_noise(self, x: Value) -> bool:
        """Whether `x` may be off by a share of its neighbours' size, even where it should be exactly 0."""
        return self.hides_last_bit(x) and not self[x] & Seen.AT_ZERO

    def _mark(self, x: Value, seen: Seen) -> None:
        self._seen[x] |= seen

    def _repeat(self, block: Block, carried: list[tuple[Value, Value]]) -> None:
        """Marks a block, in which each parameter of `carried` takes the value of its result on the next run."""
        while True:
            for node in reversed(block.nodes):
                self._node(node)
            if all(self._seen[param] in self._seen[result] for param, result in carried):
                return
            for param, result in carried:
                self._mark(result, self._seen[param])

    def _node(self, node: Node) -> None:
        if isinstance(node.prim, prims.If | prims.While):
            self._control_flow(node)
            return
        seen = Seen.NOWHERE
        for result in node.results:
            seen |= self._seen[result]
        for region in node.regions:
            for result in region.results:
                self._mark(result, seen & ~(Seen.STORED | Seen.RETURNED))
            self._repeat(region, [])
        inner = Seen.NOWHERE
        for param in (param for region in node.regions for param in region.params):
            inner |= self._seen[param] & ~Seen.STORED
        for x, passed in zip(node.operands, self._operands(node, seen), strict=True):
            self._mark(x, passed | inner)

    def _control_flow(self, node: Node) -> None:
        for region in node.regions:
            for inner, outer in zip(region.results, node.results, strict=True):
                self._mark(inner, self._seen[outer] | Seen.STORED)
            self._repeat(region, list(zip(region.params, region.results, strict=False)))
            for first, inner in zip(node.operands, region.results, strict=False):
                self._mark(first, self._seen[inner])

    def _operands(self, node: Node, seen: Seen) -> list[Seen]:
        """How each operand is seen, if the results are `seen` so."""
        prim, count = node.prim, len(node.operands)
        computed = seen & ~Seen.STORED
        if isinstance(prim, prims.Map):
            return self._pointwise(node, prim.function, seen)
        if isinstance(prim, prims.VIEWS):
            return [seen]
        if not node.results or not all(x.dtype.is_float for x in node.results):
            return [Seen.DECIDES | Seen.STORED] * count
        if isinstance(prim, _PRODUCTS):
            passed = [self._through_product(node, computed)] * count
        elif isinstance(prim, Attention):
            passed = self._through_attention(prim, computed & ~Seen.RETURNED)
        elif isinstance(prim, MaxPool) or (isinstance(prim, prims.Reduce) and prim.combine in _SELECTIONS):
            passed = [seen]
        elif isinstance(prim, _COPIES):
            passed = [seen | Seen.STORED] * count
        elif isinstance(prim, (prims.Cast, *_SUMS)):
            passed = [computed] * count
        else:
            passed = [Seen.DECIDES | Seen.STORED | computed] * count
        return [each if x.dtype.is_float else Seen.DECIDES for x, each in zip(node.operands, passed, strict=True)]

    def _through_attention(self, prim: Attention, seen: Seen) -> list[Seen]:
        """A region that compares a score, or a mask, sees it as the same nodes would outside."""
        of_scores, of_masks = seen, []
        for region in filter(None, (prim.scores, prim.weights)):
            self._mark(region.block.results[0], seen)
            self._repeat(region.block, [])
            element, *masks = (self._seen[param] for param in region.block.params)
            of_scores |= element
            of_masks += masks
        return [of_scores, of_scores, seen, *([seen] if prim.has_sinks else []), *of_masks]

    def _through_product(self, node: Node, seen: Seen) -> Seen:
        weights = constants.stored_elements(node.operands[1])
        if weights is None:
            return seen & ~Seen.RETURNED | Seen.STORED
        if seen & (Seen.DECIDES | Seen.AT_ZERO) and constants.are_trained(weights):
            has_bias = node.results[0] in self._biased or len(node.operands) == 3
            return seen & Seen.TIES | (Seen.NOWHERE if has_bias else Seen.AT_ZERO)
        return seen if seen & Seen.RETURNED and constants.are_round(weights) else seen & ~Seen.RETURNED

    def _pointwise(self, node: Node, function: str, seen: Seen) -> list[Seen]:
        (result,), operands = node.results, node.operands
        computed = seen & ~Seen.STORED
        if prims.FUNCTIONS[function].compares:
            return [self._compared(result) if seen else Seen.NOWHERE] * 2
        if function == "select":
            return [Seen.NOWHERE if is_continuous_choice(result) else Seen.DECIDES, seen, seen]
        if prims.FUNCTIONS[function].jumps or not result.dtype.is_float:
            return [Seen.DECIDES | computed] * len(operands)
        if function in _SELECTIONS:
            return [seen, seen]
        if function in _ACTIVATIONS:
            return [computed & ~Seen.RETURNED]
        if function == "add" and (m := _BIASED.match(result)) and self._uses[m.wrapped(_x)] == 1:
            self._biased.add(p.unwrap(m.wrapped(_x), lambda y: p.views(y) and self._uses[y.operands[0]] == 1))
        return [computed | each for each in self._singular(function, operands)]

    def _compared(self, comparison: Value) -> Seen:
        with_each_other = all(constants.stored_elements(x) is None for x in comparison.operands)
        is_peak_test = any(isinstance(p.unwrap(x).prim, MaxPool) for x in comparison.operands)
        is_equality = comparison.prim in (prims.Map("eq"), prims.Map("ne")) and not _ARG_REDUCTION.match(comparison)
        return Seen.DECIDES | Seen.TIES if with_each_other and (is_equality or is_peak_test) else Seen.DECIDES

    def _singular(self, function: str, operands: tuple[Value, ...]) -> list[Seen]:
        """What a pole of the function, or the edge of its domain, shows of each operand."""
        margins, x, y = self._margins, operands[0], operands[-1]

        def near_zero(value: Value, safe: float, offset: float = 0) -> Seen:
            margin = margins[value] + offset
            return Seen.NOWHERE if margin >= safe else Seen.AT_ZERO if margin >= 0 else Seen.DECIDES

        if function == "sqrt":
            return [near_zero(x, _SAFE_ROOT)]
        if function in _LOGARITHMS or function == "log1p":
            return [near_zero(x, _SAFE_DIVISOR, offset=function == "log1p")]
        if function in _HALF_DOMAINS:
            return [Seen.DECIDES]
        if function == "div" and margins.may_vanish(y, _SAFE_DIVISOR):
            return [Seen.AT_ZERO, near_zero(y, _SAFE_DIVISOR)]
        if function == "mul":
            return [Seen.AT_ZERO if margins.may_blow_up(other, _SAFE_DIVISOR) else Seen.NOWHERE for other in (y, x)]
        if function == "pow":
            exponent = p.number_of(y)
            if exponent is None or exponent < 0 or exponent != np.floor(exponent):
                is_mild = exponent is not None and exponent >= -0.5
                return [near_zero(x, _SAFE_ROOT if is_mild else _SAFE_DIVISOR), Seen.NOWHERE]
        return [Seen.NOWHERE] * len(operands)
