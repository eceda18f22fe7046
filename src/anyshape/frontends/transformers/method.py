"""A function of a transformers model, with named inputs and axes, that becomes one method of the compiled model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import torch

from anyshape import builder as b
from anyshape.builder.inputs import Extent
from anyshape.errors import Unsupported
from anyshape.frontends.torch.modules import export, import_least_narrowed, inferring, warn_of_narrowing
from anyshape.frontends.transformers.checkpoint import quietly
from anyshape.frontends.transformers.tracing import adjusted
from anyshape.ir import Graph

Tensors: TypeAlias = dict[str, torch.Tensor]
BATCH, SEQ, PAST, SOURCE = 3, 7, 5, 11
"""The sizes that are traced. They differ, so that no two axes are taken for one."""


class Input(NamedTuple):
    """An example, and a name or a formula for each of its axes that may vary."""

    example: torch.Tensor
    axes: Mapping[int, Extent]


class _Call(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self, model: torch.nn.Module, function: Callable[[Tensors], Tensors], inputs: dict[str, Input]
    ) -> None:
        super().__init__()
        self.model, self.function, self.axes = model, function, {name: x.axes for name, x in inputs.items()}

    def forward(self, tensors: list[torch.Tensor]) -> Tensors:
        """PyTorch is told that axes of one name are equal, or it would give each a symbol of its own."""
        sizes: dict[Extent, Any] = {}
        for x, axes in zip(tensors, self.axes.values(), strict=True):
            for axis, name in axes.items():
                torch._check(sizes.setdefault(name, x.shape[axis]) == x.shape[axis])
        with adjusted(self.model):
            return self.function(dict(zip(self.axes, tensors, strict=True)))


@dataclass(frozen=True, eq=False)
class Method:
    """`model` holds every weight that `function` uses. `state` and `tame_masked_keys` are as in a Graph."""

    model: torch.nn.Module
    function: Callable[[Tensors], Tensors]
    inputs: dict[str, Input]
    state: dict[str, str] = field(default_factory=dict)
    tame_masked_keys: bool = False

    @functools.cached_property
    def _program(self) -> Any:
        return self._trace()

    def _trace(self) -> Any:
        examples = [x.example.clone() for x in self.inputs.values()]
        axes = {id(example): list(x.axes) for example, x in zip(examples, self.inputs.values(), strict=True)}
        with inferring(self.model), quietly():
            return export(_Call(self.model, self.function, self.inputs), ((examples,), {}), lambda x: axes[id(x)])

    def graph(self, options: b.ImportOptions) -> Graph:
        shapes: dict[str, Any] = {
            name: [x.axes.get(axis, size) for axis, size in enumerate(x.example.shape)]
            for name, x in self.inputs.items()
        }
        options = replace(options, shapes={**shapes, **options.shapes}, method=None)
        graph, assumed = import_least_narrowed(self._program, self._trace, options, list(self.inputs))
        if graph.state:
            raise Unsupported(f"the model keeps state outside its cache, in the buffer {next(iter(graph.state))}")
        warn_of_narrowing([*self._fixed_axes(), *assumed])
        return replace(graph, state=dict(self.state), tame_masked_keys=self.tame_masked_keys)

    def _fixed_axes(self) -> list[str]:
        """The named axes that the trace gave one size."""
        traced = [node.meta["val"] for node in self._program.graph.find_nodes(op="placeholder")][-len(self.inputs) :]
        sizes = {
            name: fake.shape[axis]
            for x, fake in zip(self.inputs.values(), traced, strict=True)
            for axis, name in x.axes.items()
        }
        return [f"{name} == {size}" for name, size in sizes.items() if isinstance(name, str) and str(size).isdecimal()]


def agree(found: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether two results differ by no more than float32's rounding explains."""
    finite = expected.isfinite()
    return bool((found - expected)[finite].norm() <= 1e-4 * expected[finite].norm())
