"""Any sequence of additions to attention's scores and replacements of them, reduced to one form."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from anyshape import builder as b
from anyshape.composites.causality import causal_mask, split_causal, two_valued
from anyshape.dims import Dim, DimLike
from anyshape.dtypes import BF16, F16, DType
from anyshape.ir import Value

Hiding: TypeAlias = Literal["replace", "replace_first", "add"]
"""What a hidden score becomes: the fill, the fill plus the bias, or the fill plus what it would have been."""

# In these types, adding so low a bias rounds away any score below 16.
_ABSORBING_BIAS = {F16: -(2.0**15), BF16: -(2.0**12)}


@dataclass(frozen=True)
class Masking:
    """The bias is added to each score, unless it is hidden.

    That is where the mask is false, or its key lies more than `causal` places after its query. Setting `causal` is
    always the last step.
    """

    bias: Value | None = None
    mask: Value | None = None
    fill: float = -math.inf
    hiding: Hiding = "replace"
    causal: Dim | None = None

    def apply(self, scores: Value) -> Value:
        bias, mask = self.bias, self.mask
        if self.causal is not None:
            mask = self._keeping(causal_mask(scores.shape[-2], scores.shape[-1], self.causal)).mask
        scores = scores if bias is None else scores + bias
        if mask is None:
            return scores
        beside_fill = {"replace": None, "replace_first": bias, "add": scores}[self.hiding]
        return b.where(mask, scores, self.fill if beside_fill is None else beside_fill + self.fill)

    def cast(self, dtype: DType) -> Masking:
        return self if self.bias is None else replace(self, bias=b.cast(self.bias, dtype))

    def then_add(self, bias: Value) -> Masking:
        """Where a sum in the bias's narrow type would lose the score, it is dropped: a masked row stays uniform."""
        limit, bias = _ABSORBING_BIAS.get(bias.dtype), b.cast(bias, bias.dtype.arithmetic)
        before = self if limit is None else self._additive(bias.dtype)._keeping(~(bias <= limit))
        if before.bias is None:
            return replace(before, bias=bias, hiding="replace_first")
        if before.hiding == "replace":
            before = before._additive(bias.dtype)
        return replace(before, bias=before._bias_or_zero(bias.dtype) + bias)

    def then_keep(self, mask: Value, fill: float | Value, dtype: DType) -> Masking:
        """Replace the scores, of `dtype`, where the mask is false."""
        if not isinstance(fill, Value) and self._can_replace_by(fill):
            return replace(self._keeping(mask), fill=fill, hiding="replace")
        before = self._additive(dtype)
        return replace(before._keeping(mask), bias=b.where(mask, before._bias_or_zero(dtype), fill))

    def then_causal(self, queries: Dim, keys: Dim, offset: DimLike, fill: float, dtype: DType) -> Masking:
        if self._can_replace_by(fill):
            return replace(self, fill=fill, hiding="replace", causal=b.simplify(offset))
        return self.then_keep(causal_mask(queries, keys, offset), fill, dtype)

    def with_causality_found(self, queries: Dim, keys: Dim) -> Masking:
        """The same, with a triangle that was spelt out stated as `causal`, so that it takes no memory."""
        masking = self
        if self.mask is None and self.bias is not None and (choice := two_valued(self.bias)) is not None:
            condition, then, otherwise = choice
            if then == 0 or otherwise == 0:
                masking = Masking(None, condition if then == 0 else ~condition, then + otherwise, "add")
        if self.causal is not None or masking.mask is None:
            return self
        offset, rest = split_causal(masking.mask, queries, keys)
        return self if offset is None else replace(masking, mask=rest, causal=offset)

    def _can_replace_by(self, fill: float) -> bool:
        return self.mask is None or (fill, self.hiding) == (self.fill, "replace")

    def _keeping(self, mask: Value) -> Masking:
        return replace(self, mask=mask if self.mask is None else self.mask & mask)

    def _bias_or_zero(self, dtype: DType) -> Value:
        return b.tensor(0.0, dtype) if self.bias is None else self.bias

    def _additive(self, dtype: DType) -> Masking:
        """The same, with the fill moved into the bias."""
        if self.mask is None or (self.fill, self.hiding) == (0, "replace_first"):
            return replace(self, fill=0.0, hiding="replace_first")
        return Masking(self.apply(b.tensor(0.0, dtype)), self.mask, 0.0, "replace_first")
