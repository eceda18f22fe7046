"""The type of a tensor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from anyshape.dims import Dim, Shape, format_shape, product
from anyshape.dtypes import DType


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def map_dims(self, f: Callable[[Dim], Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(map(f, self.shape)))

    def __repr__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"
