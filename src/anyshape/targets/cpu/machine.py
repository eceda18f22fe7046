"""What the compiler knows about a CPU."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    """`features` are the instruction-set extensions that code may use, spelt as clang's -m flags spell them."""

    name: str
    architecture: str
    features: frozenset[str]

    @property
    def lanes(self) -> int:
        """AS_LANES of `vector.h`: the float32 elements in a vector."""
        return 16 if "avx512f" in self.features else 8 if "avx2" in self.features else 4

    @property
    def registers(self) -> int:
        return 32 if self.lanes == 16 or self.architecture == "aarch64" else 16
