"""The `torch.compile` backend named "anyshape", for inference."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.descriptors import PlainAOTInput, SubclassGetAttrAOTInput

from anyshape.adapters.dynamo import artifacts, floats, recording, weights
from anyshape.errors import InvalidModel, Unsupported
from anyshape.frontends.torch.decomposition import decompositions
from anyshape.frontends.torch.traced import Traced

_MOST_VARIANTS = 64
_OPTIONS = ("freeze", "assume_valid", "strict", "quantize")
_Variant = Callable[[Sequence[Any]], list[Any]]


def backend(module: fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None) -> Any:
    """`options` may hold `freeze`, which is true by default, and some options of `anyshape.compile`."""
    given = dict(options or {})
    if unknown := sorted(set(given) - set(_OPTIONS)):
        raise Unsupported(f"there is no option '{unknown[0]}'; the known ones are {', '.join(map(repr, _OPTIONS))}")
    for x in examples:
        if isinstance(x, torch.Tensor) and x.device.type != "cpu":
            raise Unsupported(f"anyshape runs on the CPU, and is given a tensor on {x.device}")
    floats.fix_settings(module)
    # Only now can Dynamo still add a guard, or fall back to eager if the graph is refused. So both of these compile.
    function = _recorded(module, examples, given) or _functionalized(module, examples, given)
    differentiable = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in examples)
    return functools.partial(_without_gradient, function) if differentiable else function


def _recorded(module: fx.GraphModule, examples: Sequence[Any], options: dict[str, Any]) -> Callable[..., Any] | None:
    if (graph := recording.recorded(module)) is None:
        return None
    marks = [node.meta.get("tensor_dict", {}) for node in module.graph.find_nodes(op="placeholder")]
    static = {i: PlainAOTInput(i) for i, mark in enumerate(marks) if mark.get("_dynamo_static_input_type")}
    function = _Function(graph, static, **options)
    try:
        function.prepare(examples)
    except (Unsupported, InvalidModel):
        # AOT Autograd takes operators further apart, and drops those whose results are not used.
        return None
    return lambda *arguments: function(arguments)


def _functionalized(module: fx.GraphModule, examples: Sequence[Any], options: dict[str, Any]) -> Callable[..., Any]:
    functions: list[_Function] = []

    def take(graph: fx.GraphModule, _: Any) -> _Function:
        known = torch._guards.TracingContext.get().fw_metadata
        unchanged = set(known.static_input_indices) - set(known.mutated_inp_runtime_indices)
        sources = [node.meta.get("desc") for node in graph.graph.find_nodes(op="placeholder")]
        static = {i: sources[i] for i in sorted(unchanged) if _is_given(sources[i])}
        functions.append(_Function(graph, static, **options))
        return functions[-1]

    lower = aot_autograd(fw_compiler=take, decompositions=decompositions(), keep_inference_input_mutations=False)
    with torch.no_grad():
        function: Callable[..., Any] = lower(module, examples)
    for each in functions:
        each.prepare(examples)
    return function


class _Function:
    """One traced graph, compiled for each set of weights that it meets."""

    _boxed_call = True

    def __init__(self, module: fx.GraphModule, static: Mapping[int, Any], freeze: bool = True, **options: Any) -> None:
        self.traced, self.options = Traced(module), options
        self.weights = {i: source for i, source in static.items() if freeze and self.traced.can_freeze(i)}
        """For each weight's position in this graph, where it is among Dynamo's arguments."""
        self.variants: dict[tuple[Hashable | None, ...], _Variant] = {}

    def prepare(self, examples: Sequence[Any]) -> None:
        self._variant([_given(source, examples) for source in self.weights.values()])

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        return self._variant([arguments[i] for i in self.weights])(arguments)

    def _variant(self, tensors: list[torch.Tensor]) -> _Variant:
        key = tuple(map(weights.identity, tensors))
        if key not in self.variants:
            weights.take_out_of_files(tensors)
            key = tuple(map(weights.identity, tensors))
        if key not in self.variants and len(self.variants) >= _MOST_VARIANTS:
            key = (None,) * len(key)
        if key not in self.variants:
            frozen = {i: x for i, x, known in zip(self.weights, tensors, key, strict=True) if known is not None}
            hashed = {x.const_data_ptr(): known for x, known in zip(tensors, key, strict=True) if known is not None}
            model = artifacts.compiled(self.traced.graph(frozen), self.options, hashed)
            self.variants[key] = self.traced.caller(model, set(frozen))
        return self.variants[key]


def _is_given(source: Any) -> bool:
    """Whether it is an argument, or a tensor inside one, as the steps and scales of a quantised weight are."""
    return _is_given(source.base) if isinstance(source, SubclassGetAttrAOTInput) else isinstance(source, PlainAOTInput)


def _given(source: Any, arguments: Sequence[Any]) -> Any:
    if isinstance(source, SubclassGetAttrAOTInput):
        return getattr(_given(source.base, arguments), source.attr)
    return arguments[source.idx]


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    """Lets a model run with gradients enabled, and fails only if they are asked for."""

    @staticmethod
    def forward(context: Any, function: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
        return tuple(function(*arguments))

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise Unsupported("the anyshape backend is for inference, and computes no gradients")


def _without_gradient(function: Callable[..., Any], *arguments: Any) -> Any:
    return _NoBackward.apply(function, *arguments)
